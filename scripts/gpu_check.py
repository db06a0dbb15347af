"""Proves and times gridwarp on a GPU host, in under nine minutes. `make gpu-check` runs it.

The parts run in order, each into a file of its own, and `summary.md` is rewritten as each ends. One
that fails or runs out of time does not stop the rest, but makes the exit status 1.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
GRACE_SECONDS = 3


class Part(NamedTuple):
    name: str
    seconds: int
    """Its share of the time. It also gets whatever those before it left."""
    command: str
    on_gpu: str
    in_rehearsal: str
    needs: str | None = None


PYTEST = "pytest -q --tb=short --durations=5 --dist=worksteal"
PARTS = [
    Part("doctor", 100, "gridwarp doctor", "--device=cuda", "--device=cpu"),
    Part(
        "server-tests",
        90,
        f"{PYTEST} tests/service/test_cuda.py -m ''",
        # Each process starts a server of its own, whose worker compiles one kernel at a time.
        "-n auto --maxprocesses=4",
        "-n 1 -k 'rubberwhale or overlapping'",
    ),
    Part(
        "kernel-tests",
        130,
        f"{PYTEST} tests/kernels",
        "-n auto --maxprocesses=16 -m 'cuda and not slow'",
        "-n 1 -m interpreted -k coarse_flow",
    ),
    Part(
        "requests",
        60,
        "benchmarks.service 256 stored '1080p npy' --skip torch ceiling",
        "--device=cuda --fronts=4 --connections 1 32 --seconds=1.5",
        "--device=cpu --fronts=2 --connections 2 --seconds=0.1",
    ),
    Part(
        "codec-tests",
        35,
        f"{PYTEST} -n 0 tests/service/test_device_codecs.py -m '' -k on_a_gpu",
        "",
        "",
        needs="torchcodec",
    ),
    Part(
        "codec-requests",
        25,
        "benchmarks.service stored --codecs=device --skip torch ceiling",
        "--device=cuda --fronts=4 --connections 1 32 --seconds=1.5",
        "--device=cpu --connections 2 --seconds=0.1",
        needs="torchcodec",
    ),
    Part("kernel-benchmarks", 70, "benchmarks.gpu", "", "--rehearse"),
    Part("cv-cuda", 20, "benchmarks.gpu_cvcuda", "", "--rehearse", needs="cvcuda"),
]


def main() -> int:
    began, options = time.monotonic(), parse_arguments()
    folders = [ROOT / name for name in ("api", "kernels", "service")]
    folders += [ROOT / "tests/rehearsal"] * options.rehearse
    sys.path[:0] = map(str, folders)
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*map(str, folders), *inherited])
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif subprocess.run([sys.executable, "-c", "import torch; torch.cuda.init()"]).returncode:
        sys.exit("No CUDA device. `gridwarp doctor --device cuda` says why.")

    options.results.mkdir(parents=True, exist_ok=True)
    rows, deadline, passed = ["| Part | Outcome | Seconds |", "|---|---|--:|"], began, True
    for part in options.parts:
        deadline += options.patience * part.seconds
        start = time.monotonic()
        flags = part.in_rehearsal if options.rehearse else part.on_gpu
        outcome = run(part, flags, options.results / f"{part.name}.txt", deadline)
        passed &= outcome in ("passed", "not installed")
        rows.append(f"| {part.name} | {outcome} | {time.monotonic() - start:.0f} |")
        (options.results / "summary.md").write_text("\n".join(rows) + "\n")
    print("", *rows, f"\nThe results are in {options.results}.", sep="\n")
    return 0 if passed else 1


def parse_arguments() -> argparse.Namespace:
    names = [part.name for part in PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="parts to run")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time allowed")
    parser.add_argument("--rehearse", action="store_true", help="use tiny sizes and the CPU")
    options = parser.parse_args()
    options.parts = [part for part in PARTS if part.name in options.only]
    return options


def run(part: Part, flags: str, file: Path, deadline: float) -> str:
    if part.needs and not find_spec(part.needs):
        return "not installed"
    arguments = ["-m", *shlex.split(f"{part.command} {flags}")]
    print(f"\n== {part.name}: python {shlex.join(arguments)}", flush=True)
    # Tests fill the cores with processes, so a thread for every core in each would only contend.
    env = os.environ | ({"OMP_NUM_THREADS": "1"} if part.command.startswith(PYTEST) else {})
    with file.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=ROOT,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = process.wait(deadline - time.monotonic() - GRACE_SECONDS)
        return "failed" if status else "passed"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then reports the tests that did run.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(file.read_text(errors="replace"), end="", flush=True)


if __name__ == "__main__":
    sys.exit(main())
