"""Times the CPU backend beside OpenCV, torch and Pillow, and prints two Markdown tables.

Contenders take turns within each round, so that they meet the same machine, and each figure is a
median. The exit status is 1 if any peer's result differs from ours by more than it should.
"""

import argparse
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numba
import PIL
import torch

from benchmarks import costly_cases, cpu_cases, drop_in_cases
from benchmarks.cpu_cases import Race

CASES = cpu_cases.CASES | drop_in_cases.CASES
MIN_ROUNDS = 5
# torch's threads spin for some milliseconds after an op, and take cores from whoever comes next.
WARM_UP_SECONDS = 0.03


def medians(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Each call's median time in milliseconds."""
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < MIN_ROUNDS or time.perf_counter() < deadline:
        for call, taken in zip(calls, times, strict=True):
            warm = time.perf_counter() + WARM_UP_SECONDS
            while time.perf_counter() < warm:
                call()
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [1000 * statistics.median(taken) for taken in times]


def report(name: str, race: Race, seconds: float) -> bool:
    """Print a row for each peer, and say whether all of them agree with us."""
    ours = race.as_tensor(race.ours())
    errors = [(peer.as_ours(peer.run()).float() - ours.float()).abs().max() for peer in race.peers]
    own, *others = medians([race.ours, *(peer.run for peer in race.peers)], seconds)
    agreed = [bool(error <= race.tolerance) for error in errors]
    for peer, taken, error, agrees in zip(race.peers, others, errors, agreed, strict=True):
        difference = f"{error:.2g}" + ("" if agrees else " (too large)")
        cells = name, f"{own:.3g}", peer.name, f"{taken:.3g}", f"{taken / own:.2f}×", difference
        print("|", " | ".join(cells), "|", flush=True)
    return all(agreed)


def report_cost(name: str, call: Callable[..., torch.Tensor], seconds: float) -> bool:
    """Print what an op costs in plain warps, and say whether it agrees with the reference."""
    ours, exact = (call(backend=backend).double() for backend in ("cpu", "reference"))
    # A value that is NaN in only one of them differs by 1,000 or so.
    error = (ours.nan_to_num(1e3) - exact.nan_to_num(1e3)).abs().max()
    agrees = bool(error <= (1e-4 if call().is_floating_point() else 1))
    own, plain = medians([call, costly_cases.plain_warp()], seconds)
    difference = f"{error:.2g}" + ("" if agrees else " (too large)")
    print(f"| {name} | {own:.2f} | {plain:.2f} | {own / plain:.1f} | {difference} |", flush=True)
    return agrees


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=1.5, help="how long to time each row")
    options = parser.parse_args()
    names, costly = (
        [name for name in cases if any(part in name for part in options.filters or [""])]
        for cases in (CASES, costly_cases.CASES)
    )
    if not names + costly:
        parser.error("no row matches; the rows are:\n" + "\n".join([*CASES, *costly_cases.CASES]))

    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (torch, numba, cv2, PIL))
    print(f"{cpu_name()}, threads: {options.threads} (Pillow always has 1). {versions}.\n")
    print("| Work | Ours, ms | Peer | Peer, ms | Speed-up | Largest difference |")
    print("|---|--:|---|--:|--:|--:|")
    agreed = [report(name, CASES[name](), options.seconds) for name in names]
    print("\n| Op | Ours, ms | A plain warp, ms | In plain warps | Largest difference |")
    print("|---|--:|--:|--:|--:|")
    agreed += [report_cost(name, costly_cases.CASES[name](), options.seconds) for name in costly]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
