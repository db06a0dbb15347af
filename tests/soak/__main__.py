"""`python -m tests.soak [REQUESTS]` exits 0 if no reply was wrong or lost and nothing leaked."""

import sys
import tempfile
import time
from pathlib import Path

from tests.soak.run import PLACES, USERS, growth, soak


def main(requests=20_000):
    print(f"{requests:,} requests from {USERS} users, to a server with {PLACES} places.")
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        tally = soak(Path(directory), requests)
    print(", ".join(f"{count:,} {kind}" for kind, count in tally.done.most_common()))
    print(f"{tally.refusals:,} more got 429. {tally.restarts} workers were replaced.")
    failures = [*tally.failures, *growth(tally.looks)]
    print(*failures[:20], sep="\n")
    print(f"{len(failures)} failures in {time.monotonic() - began:.0f} s.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
