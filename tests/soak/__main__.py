"""`python -m tests.soak [REQUESTS]` exits 0 if no reply was wrong or lost and nothing leaked."""

import sys
import tempfile
import time
from pathlib import Path

from tests.soak.faults import DEATHS, NUISANCES
from tests.soak.run import USERS, growth, soak
from tests.soak.server import PLACES, SoakedServer

PLAN = [[*NUISANCES, death] for death in DEATHS] + [NUISANCES] * 9


def main(requests=200_000):
    print(f"{requests:,} requests from {USERS} users, to two fronts with {PLACES} places.")
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        SoakedServer(Path(folder), cache=Path(folder, "numba")) as server,
    ):
        tally = soak(server, requests, PLAN)
    for counts in (tally.done, tally.faults):
        print(", ".join(f"{count:,} {kind}" for kind, count in counts.most_common()))
    print(f"{tally.refusals:,} more got 429, and {tally.resent:,} met an outage.")
    # The last process to be replaced has had a whole round to warm up.
    failures = [*tally.failures, *growth(tally.looks[len(DEATHS)], tally.looks[-1])]
    print(*failures[:20], sep="\n")
    print(f"{len(failures)} failures in {time.monotonic() - began:.0f} s.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
