"""Has the lanes share one of glibc's heaps, and hands back what jobs have left in it."""

import ctypes
import select
import socket

_QUIET_SECONDS = 1.0
_M_ARENA_MAX = -8


def share_one() -> None:
    """Call it before any thread starts. A lane's own heap would keep its peak from the others."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def trim_if_idle(lane: socket.socket) -> None:
    """Unless another job comes at once, which would reuse those pages."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    poll = select.poll()
    poll.register(lane, select.POLLIN)
    if trim and not poll.poll(1000 * _QUIET_SECONDS):
        trim(ctypes.c_size_t(0))
