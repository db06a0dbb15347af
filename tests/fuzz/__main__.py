"""Mutates small generated files for each of our parsers. `make fuzz` runs it.

A file must give a result or a 4xx, within the caps on time and memory, and the same one whatever
the heap and shared memory held before. Each kind is tried in a process of its own, so that a crash
is reported too. A file that fails is kept in out/fuzz.
"""

import argparse
import logging
import os
import random
import resource
import signal
import subprocess
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.fuzz.mutations import mutated
from tests.fuzz.replies import reply_to
from tests.fuzz.samples import KINDS

SECONDS, BYTES = 5, 2**29
KEPT = Path("out/fuzz")
# glibc's and Python's own caches of small blocks would keep those from being poisoned.
NO_CACHES = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "PYTHONMALLOC": "malloc"}
# Each reading of these starts a process.
FEWER_ROUNDS = {"hdf5": 50}


def try_kind(kind, rounds, seed):
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    sound = KINDS[kind][2]
    assert isinstance(reply_to(kind, sound), list)  # Its libraries are loaded, too.
    cap = psutil.Process().memory_info().rss + BYTES
    _, hard = resource.getrlimit(resource.RLIMIT_AS)  # Kept, so the next kind can set its own.
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 8 * BYTES, hard))
    draw, outcomes, path = random.Random(f"{seed} {kind}"), Counter(), KEPT / kind
    for _ in range(rounds // FEWER_ROUNDS.get(kind, 1)):
        path.write_bytes(file := mutated(sound, draw))
        signal.alarm(SECONDS)
        reply = reply_to(kind, file)
        outcomes["read" if isinstance(reply, list) else reply[0]] += 1
        assert 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < cap, "too much memory"
    path.unlink(missing_ok=True)
    print(f"{kind}: {dict(outcomes)}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--rounds", type=int, default=5000, help="for each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--here", action="store_true", help="in this process, as for a debugger")
    options = parser.parse_args()
    KEPT.mkdir(parents=True, exist_ok=True)
    if options.here:
        for kind in options.kinds:
            try_kind(kind, options.rounds, options.seed)
        return False

    def fails(kind):
        flags = "--here", f"--rounds={options.rounds}", f"--seed={options.seed}"
        command = sys.executable, "-m", "tests.fuzz", kind, *flags
        if status := subprocess.run(command, env=os.environ | NO_CACHES).returncode:
            print(f"{kind}: FAILED with the status {status}, on {KEPT / kind}", flush=True)
        return bool(status)

    with ThreadPoolExecutor(2) as pool:
        return any(list(pool.map(fails, options.kinds)))


if __name__ == "__main__":
    sys.exit(main())
