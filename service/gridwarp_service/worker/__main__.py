"""A worker's entry point. Its arguments are the file descriptors of its lanes."""

import os
import socket
import sys

from gridwarp_service import heap
from gridwarp_service.logs import log_to_stderr
from gridwarp_service.protocol import follow_parent
from gridwarp_service.worker import limits


def main() -> None:
    heap.share_between_threads()
    follow_parent()
    limits.leave_signals_to_parent()
    limits.die_first()
    log_to_stderr()
    # Otherwise torch's idle threads spin, and take cores from the kernels and from the front.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Importing torch takes seconds, and the parent may die during them.
    from gridwarp_service.worker.lanes import serve_lanes

    serve_lanes([socket.socket(fileno=int(fd)) for fd in sys.argv[1:]])


if __name__ == "__main__":
    main()
