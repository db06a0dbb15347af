"""A worker's entry point. Its arguments are the file descriptors of its lanes, or `--survey`.

Importing torch takes seconds, and the parent may die during them. So this module ties the process
to its parent first, and only then imports the rest of the worker.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path

from gridwarp_service import heap
from gridwarp_service.logs import log_to_stderr
from gridwarp_service.protocol import follow_parent
from gridwarp_service.settings import is_killed_as_a_group
from gridwarp_service.worker.survey import survey


def main(lane_fds: list[str]) -> None:
    heap.share_between_threads()
    follow_parent()
    # Some service managers signal every process, but the server needs its workers while it drains.
    # Unlike SIG_IGN, a handler is not inherited by the compilers that a worker starts.
    signal.signal(signal.SIGTERM, lambda *_: None)
    volunteer_for_oom_kill()
    log_to_stderr()
    # Otherwise torch's idle threads spin, and take cores from the kernels and from the front.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    from gridwarp_service.worker.startup import run_worker

    run_worker([socket.socket(fileno=int(fd)) for fd in lane_fds])


def volunteer_for_oom_kill() -> None:
    """Ask Linux to kill this process first if memory runs out, since the hub can replace it.

    It does not ask where the whole container would be killed with it. That would only make the
    server the first victim on a node that some other container has filled.
    """
    if not is_killed_as_a_group():
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    if sys.argv[1:] == ["--survey"]:
        print(json.dumps(survey()))
    else:
        main(sys.argv[1:])
