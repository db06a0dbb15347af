"""Measures the processor time that the server spends on one request, and prints a Markdown table.

The front process and the worker are counted apart, since a GPU takes over only the worker's share.
"""

import argparse
import io
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gridwarp
from benchmarks.cpu_inputs import FULL_HD, SMALL, motion, photo
from tests.service.process import Server

WARM_UPS = 3


def as_file(array: Any, format: str) -> bytes:
    file = io.BytesIO()
    if format == "npy":
        np.save(file, array)
    else:
        Image.fromarray(array).save(file, format, quality=90)
    return file.getvalue()


def cases(client: gridwarp.Client) -> dict[str, Callable[[], Any]]:
    npy, jpeg, png = (as_file(photo(FULL_HD), format) for format in ("npy", "jpeg", "png"))
    flow = as_file(motion(FULL_HD), "npy")
    stored = client.store_field(flow)
    return {
        "Warp 256×256, npy, with its flow": partial(client.warp, photo(SMALL), motion(SMALL)),
        "Resize 1080p to 640 wide, JPEG": partial(client.resize, jpeg, width=640, format="jpeg"),
        "Warp 1080p, npy, stored flow": partial(client.warp, npy, stored),
        "Warp 1080p, npy, with its flow": partial(client.warp, npy, flow),
        "Warp 1080p, JPEG, stored flow": partial(client.warp, jpeg, stored, format="jpeg"),
        "Warp 1080p, PNG, stored flow": partial(client.warp, png, stored),
    }


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cost(call: Callable[[], object], pids: list[int], seconds: float) -> list[float]:
    """Each process's milliseconds for one call, with calls made one at a time."""
    for _ in range(WARM_UPS):
        call()
    before = [processor_seconds(pid) for pid in pids]
    calls, deadline = 0, time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        call()
        calls += 1
    after = [processor_seconds(pid) for pid in pids]
    return [1000 * (end - start) / calls for start, end in zip(before, after, strict=True)]


def report(server: Server, seconds: float) -> None:
    pids = [server.process.pid, server.worker()["pid"]]
    with gridwarp.Client(server.url) as rest, gridwarp.Client(server.grpc_url) as grpc:
        over_grpc = cases(grpc)
        print("| Request | Front, REST | Front, gRPC | CPU worker |\n|---|--:|--:|--:|")
        for name, call in cases(rest).items():
            front, worker = cost(call, pids, seconds)
            grpc_front, _ = cost(over_grpc[name], pids, seconds)
            print(f"| {name} | {front:.1f} | {grpc_front:.1f} | {worker:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizing", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.2, help="how long to run each cell")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        server.wait_until_ready()
        print("Milliseconds of one core for each request.\n")
        report(server, seconds)


if __name__ == "__main__":
    main()
