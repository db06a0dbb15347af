"""Times `gridwarp run` beside a `multiprocessing` pool on OpenCV, and prints a Markdown table.

Each side reads JPEGs from the page cache, resizes them and writes JPEGs of quality 95. The pool has
a process for each core, with one thread each. A rate counts the whole command, start-up included.
The exit status is 1 if the sides' pictures differ.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import psutil

from benchmarks.cpu import cpu_name
from benchmarks.cpu_inputs import FULL_HD, photo
from benchmarks.service import print_row

DISTINCT_FILES, FILES_PER_FOLDER = 50, 1000


class Case(NamedTuple):
    name: str
    count: int
    size: tuple[int, int]
    width: int


CASES = [
    Case("1080p JPEGs to 1280 wide", 5000, FULL_HD, 1280),
    Case("1080p JPEGs to 640 wide", 5000, FULL_HD, 640),
    Case("128×128 JPEGs to 64 wide, few", 10_000, (128, 128), 64),
    Case("128×128 JPEGs to 64 wide, many", 100_000, (128, 128), 64),
]


def make_dataset(folder: Path, case: Case) -> list[str]:
    """Write the jobs and their images, of which most are hard links. Give the images' names."""
    scene = photo(case.size)
    names = [f"{n // FILES_PER_FOLDER}/{n}.jpg" for n in range(case.count)]
    with (folder / "jobs.jsonl").open("w") as jobs:
        for number, name in enumerate(names):
            (path := folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            if number < DISTINCT_FILES:
                cv2.imwrite(str(path), np.roll(scene, 7 * number, axis=1))
            else:
                path.hardlink_to(folder / "in" / names[number % DISTINCT_FILES])
            job = {"op": "resize", "image": f"in/{name}", "width": case.width, "quality": 95}
            print(json.dumps(job | {"output": f"ours/{name}"}), file=jobs)
    return names


def resize(folder: Path, width: int, name: str) -> None:
    image = cv2.imread(str(folder / "in" / name))
    size = width, round(width * image.shape[0] / image.shape[1])
    (path := folder / "peer" / name).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def time_pool(folder: Path, names: list[str], width: int) -> float:
    began, cores = time.perf_counter(), len(os.sched_getaffinity(0))
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        for _ in pool.imap_unordered(partial(resize, folder, width), names, chunksize=16):
            pass
    return time.perf_counter() - began


def measure(command: list[str], folder: Path, **settings: Any) -> tuple[float, int]:
    """Give a command's seconds, and the most memory that its own process held."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, cwd=folder, **settings) as run:
        while run.poll() is None:
            peak = max(peak, run.memory_info().rss)
            time.sleep(0.05)
    if run.returncode:
        sys.exit(f"`{' '.join(command)}` ended with status {run.returncode}.")
    return time.perf_counter() - began, peak


def time_run(folder: Path, device: str) -> tuple[float, int]:
    command = [sys.executable, "-m", "gridwarp", "run", "jobs.jsonl", "--device", device]
    return measure(command, folder, stderr=subprocess.DEVNULL)


def race(case: Case, device: str) -> list[str]:
    """The peer runs before and after, and its mean counts, in case the machine's speed drifts."""
    with tempfile.TemporaryDirectory() as name:
        names = make_dataset(folder := Path(name), case)
        before = time_pool(folder, names, case.width)
        shutil.rmtree(folder / "peer")
        seconds, peak = time_run(folder, device)
        peer = (before + time_pool(folder, names, case.width)) / 2
        again, _ = time_run(folder, device)
        pictures = (cv2.imread(str(folder / side / names[-1])) for side in ("ours", "peer"))
        if cv2.absdiff(*pictures).mean() > 3:  # OpenCV has another filter.
            sys.exit(f"The two sides differ: {case.name}.")
    rates = (f"{case.count / each:,.0f}" for each in (seconds, peer))
    figures = f"{peer / seconds:.2f}×", f"{peak / 2**20:.0f}", f"{case.count / again:,.0f}"
    return [case.name, f"{case.count:,}", *rates, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.datasets", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--device", default="cpu", help="gridwarp's; the peer uses the CPU")
    parser.add_argument("--share", type=float, default=1, help="of each row's number of files")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    print(f"{cpu_name()}, OpenCV {cv2.__version__}.\n")
    print_row("Job", "Files", "Ours, /s", "Pool, /s", "Speed-up", "Peak, MiB", "Passed over, /s")
    print("|---|" + "--:|" * 6)
    for case in CASES:
        if any(part in case.name for part in options.filters or [""]):
            print_row(*race(case._replace(count=int(options.share * case.count)), options.device))


if __name__ == "__main__":
    main()
