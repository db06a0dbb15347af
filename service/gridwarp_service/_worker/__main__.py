"""A worker's entry point. Its arguments are the file descriptors of its lanes."""

import os
import socket
import sys
import threading

from gridwarp_service._logging import log_to_stderr


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_to_stderr()
    # Importing torch takes seconds, and the parent may die during them.
    from gridwarp_service._worker._lanes import serve_lanes

    serve_lanes([socket.socket(fileno=int(fd)) for fd in sys.argv[1:]])


def _exit_with_parent() -> None:
    # The parent never writes to this pipe, and the system closes it however the parent ends.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
