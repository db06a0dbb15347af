"""Measures what a costly request does to small ones beside it, and prints Markdown tables.

The server starts with empty kernel caches. Another process sends each costly request over and over,
while this one warps 64×64 pixels as npy and PNG, over REST and gRPC, one call at a time. Then that
process is killed, and the last column is how long the server takes to hold nothing of its job.

A second table has a new caller's first frame or REST call, beside 1,000 streams or uploads that
have been silent for a second. Its last column calls at once, while the server still opens those.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import numpy as np

import gridwarp
from benchmarks.cpu_inputs import FULL_HD, motion, photo
from benchmarks.sizing import as_file
from gridwarp.v1.gridwarp_pb2 import Frame
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.grpc_api.messages import channel_to, warp
from tests.service.grpc_api.wire import Wire
from tests.service.process import Server, wait_for

Send = Callable[[], object]
TWELVE_MP, SMALL = (3000, 4000), (64, 64)
FOOTPRINTS = {"mode": "lanczos", "antialias": True}


def first_uses(client: Any) -> Send:
    dtypes = (np.uint16, np.int16, np.float16, np.float64, np.int32, np.int8)
    kinds = itertools.cycle(itertools.product(dtypes, (1, 2, 4), ("bicubic", "lanczos")))

    def send() -> None:
        dtype, channels, mode = next(kinds)
        client.warp(photo(SMALL, channels).astype(dtype), motion(SMALL), mode=mode)

    return send


def gradient(client: Any, op: str, size: tuple[int, int], field: Any, **options: Any) -> Send:
    image = photo(size, dtype=np.float32)
    return partial(client.backward, op, image, field, grad=image, **options)


COSTLY: dict[str, Callable[[Any], Send]] = {
    "Kernels that must be compiled": first_uses,
    "Antialiased lanczos warp of 1080p by a noisy flow": lambda client: partial(
        client.warp, photo(FULL_HD), motion(FULL_HD, "random"), **FOOTPRINTS
    ),
    "Its gradient, at 200×200": lambda client: gradient(
        client, "warp", (200, 200), motion((200, 200), "random"), **FOOTPRINTS
    ),
    "Its gradient, at 1080p": lambda client: gradient(
        client, "warp", FULL_HD, motion(FULL_HD, "random"), **FOOTPRINTS
    ),
    "A matrix's gradient, at 12 MP": lambda client: gradient(
        client, "transform", TWELVE_MP, np.eye(3)
    ),
    "Splat of 12 MP": lambda client: partial(client.splat, photo(TWELVE_MP), motion(TWELVE_MP)),
    "1080p to 200 MP, as npy": lambda client: partial(client.resize, photo(FULL_HD), scale=10),
    "1080p to 33 MP, as PNG": lambda client: partial(
        client.resize, photo(FULL_HD), scale=4, format="png"
    ),
    "100 PNGs of 1080p": lambda client: partial(
        client.resize, [as_file(photo(FULL_HD), "png")] * 100, scale=0.5
    ),
}


def hog(url: str, name: str, has_begun: Event) -> None:
    with gridwarp.Client(url) as client:
        send = COSTLY[name](client)
        has_begun.set()
        while True:
            send()


def milliseconds(probes: list[Send], seconds: float) -> Iterator[float]:
    deadline = time.perf_counter() + seconds
    for probe in itertools.cycle(probes):
        if (began := time.perf_counter()) > deadline:
            return
        probe()
        yield 1000 * (time.perf_counter() - began)
        time.sleep(0.01)


def is_computing(server: Server) -> bool:
    return bool(server.worker()["running_jobs"])


def measure(server: Server, url: str, name: str, probes: list[Send], seconds: float) -> str:
    context = multiprocessing.get_context("spawn")
    caller = context.Process(target=hog, args=(url, name, has_begun := context.Event()))
    caller.start()
    try:
        wait_for(lambda: has_begun.is_set() or not caller.is_alive())
        times = list(milliseconds(probes, seconds))
        if not caller.is_alive():
            raise SystemExit(f"The server did not take this request: {name}.")
        wait_for(partial(is_computing, server))
    finally:
        caller.kill()
    left = time.perf_counter()
    server.wait_until_idle()
    figures = statistics.median(times), max(times), 1000 * (time.perf_counter() - left)
    return row(name, *figures)


def first_frame(idle: Callable[[Any], object], server: Server, pause_seconds: float) -> float:
    frames = iter([Frame(warp=warp(photo(SMALL), motion(SMALL)))])
    with Wire(server) as wire, channel_to(server) as channel:
        for _ in range(1000):
            idle(wire)
        time.sleep(pause_seconds)
        began = time.perf_counter()
        if next(GridwarpStub(channel).Stream(frames)).HasField("error"):
            raise SystemExit("The server refused a new stream's frame.")
        milliseconds = 1000 * (time.perf_counter() - began)
    time.sleep(1)  # The server has 1,000 calls to end.
    return milliseconds


def first_call(sent_bytes: int, server: Server, pause_seconds: float) -> float:
    start = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n' + bytes(sent_bytes)
    image, flow = photo(SMALL), motion(SMALL)
    with gridwarp.Client(server.url, retries=0) as client, ExitStack() as uploads:
        for _ in range(1000):
            uploads.enter_context(server.begin_upload(2**25)).sendall(start)
        time.sleep(pause_seconds)
        began = time.perf_counter()
        client.warp(image, flow)
        milliseconds = 1000 * (time.perf_counter() - began)
    time.sleep(1)  # The server has 1,000 requests to end.
    return milliseconds


IDLERS: dict[str, Callable[[Server, float], float]] = {
    "1,000 idle streams": partial(first_frame, lambda wire: wire.open("Stream")),
    "1,000 half-sent frames": partial(first_frame, lambda wire: wire.half_send("Stream", 10_000)),
    "1,000 uploads of 32 MiB that stop after 100 bytes": partial(first_call, 100),
    "1,000 that stop after 100 kB, and fill the memory for uploads": partial(first_call, 100_000),
}


def row(name: str, *figures: float) -> str:
    return " | ".join(["", name, *(f"{each:.0f}" for each in figures), ""]).strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.neighbours", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="how long to run each row")
    parser.add_argument("--only", default="", help="part of the name of the rows to run")
    parser.add_argument("--grpc", action="store_true", help="send the costly requests by gRPC")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "TRITON_CACHE_DIR": f"{folder}/triton"}
        with Server(Path(folder), caches, device="auto") as server:
            server.wait_until_ready()
            report(server, options)
            report_idlers(server, options)


def report(server: Server, options: argparse.Namespace) -> None:
    images, flow = (photo(SMALL), as_file(photo(SMALL), "png")), motion(SMALL)
    with gridwarp.Client(server.url) as rest, gridwarp.Client(server.grpc_url) as grpc:
        probes: list[Send] = [
            partial(client.warp, image, flow) for client in (rest, grpc) for image in images
        ]
        alone = statistics.median(milliseconds(probes, 1))
        print(f"On {server.worker()['device_name']}, a small warp alone takes {alone:.0f} ms.\n")
        print("| Beside | Median, ms | Slowest, ms | Stops in, ms |\n|---|--:|--:|--:|")
        url = server.grpc_url if options.grpc else server.url
        for name in (name for name in COSTLY if options.only in name):
            print(measure(server, url, name, probes, options.seconds), flush=True)


def report_idlers(server: Server, options: argparse.Namespace) -> None:
    print("\n| Beside | Median, ms | Slowest, ms | Behind their opening, ms |\n|---|--:|--:|--:|")
    for name in (name for name in IDLERS if options.only in name):
        times = [IDLERS[name](server, 1) for _ in range(10)]
        behind = statistics.median(IDLERS[name](server, 0) for _ in range(10))
        print(row(name, statistics.median(times), max(times), behind), flush=True)


if __name__ == "__main__":
    main()
