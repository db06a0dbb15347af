"""Measures how soon the server is ready, and one request's time and memory at two sizes.

Memory is the peak above idle of all the server's processes, as a multiple of the request's decoded
inputs plus its result. No shared pages are kept resident, so that they count too.
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import gridwarp
from benchmarks.cpu_inputs import FULL_HD, motion, photo
from benchmarks.service_load import memory_bytes
from benchmarks.sizing import as_file
from tests.service.process import Server

SIZES = {"1080p": FULL_HD, "10 × 1080p": (3416, 6072)}
REPEATS = 3
SAMPLING_SECONDS = 0.001
SETTLING_SECONDS = 2.5  # An idle server trims its heap within two seconds.


def cost(client: gridwarp.Client, image: bytes, flow: bytes, pids: list[int]) -> tuple[float, int]:
    """The seconds and the peak bytes of one request to an idle server."""
    time.sleep(SETTLING_SECONDS)
    idle = peak = memory_bytes(pids)
    with ThreadPoolExecutor(1) as pool:
        began, reply = time.perf_counter(), pool.submit(client.warp, image, flow)
        while wait([reply], SAMPLING_SECONDS).not_done:
            peak = max(peak, memory_bytes(pids))
    reply.result()
    return time.perf_counter() - began, peak - idle


def report(server: Server) -> None:
    pids = [server.process.pid, server.worker()["pid"]]
    print("| Request |", *(f"{name}, ms | Memory |" for name in SIZES))
    print("|---|" + "--:|" * 2 * len(SIZES))
    inputs = [(photo(size), motion(size)) for size in SIZES.values()]
    for transport, url, format in [
        *(("REST", server.url, format) for format in ("npy", "jpeg", "png")),
        ("gRPC", server.grpc_url, "npy"),
    ]:
        cells = []
        with gridwarp.Client(url) as client:
            for image, flow in inputs:
                measure = partial(cost, client, as_file(image, format), as_file(flow, "npy"), pids)
                seconds, peaks = zip(*(measure() for _ in range(REPEATS)), strict=True)
                multiple = max(peaks) / (2 * image.nbytes + flow.nbytes)
                cells.append(f"{1000 * statistics.median(seconds):,.0f} | {multiple:.1f}× |")
        print(f"| {format} + flow, {transport} |", *cells, flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with Server(Path(folder)) as warming:
            warming.wait_until_ready()
        began = time.perf_counter()
        with Server(Path(folder), resident_bytes=0) as server:
            server.wait_until_ready()
            print(f"Ready after {time.perf_counter() - began:.1f} s, with warm caches.\n")
            report(server)


if __name__ == "__main__":
    main()
