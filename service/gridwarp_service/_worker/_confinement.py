"""Keeps a worker from outliving the front, or taking the front's memory. Most of it is Linux's."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import threading
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_COMPILER_BYTES = 384 * 2**20
_BYTES_PER_THREAD = 48 * 2**20


def follow_parent() -> None:
    """End when the parent does, however it ends."""
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    if sys.platform == "linux":  # This also reaches a worker that is stopped, or holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def leave_signals_to_parent() -> None:
    """Some service managers signal every process, and the front needs its workers to drain."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, compilers do not inherit this.


def die_first() -> None:
    """If memory runs out after all, have the system kill this process, which is replaceable."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def limit_heap(nbytes: int, threads: int) -> None:
    """Make a job that needs far more than was foreseen fail to allocate, and not be killed."""
    if sys.platform == "linux":
        used = psutil.Process().memory_info().data
        limit = used + _COMPILER_BYTES + threads * _BYTES_PER_THREAD + nbytes
        with contextlib.suppress(ValueError):  # A stricter limit is in force already.
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _exit_when_stdin_closes() -> None:
    # The parent never writes to this pipe, and the system closes it however the parent ends.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
