"""Keeps a worker from dying before its parent, or taking all memory. Most of it is Linux's."""

import contextlib
import resource
import signal
import sys
from pathlib import Path

import psutil

_COMPILER_BYTES = 384 * 2**20
_BYTES_PER_THREAD = 48 * 2**20


def leave_signals_to_parent() -> None:
    """Some service managers signal every process, and the server needs its workers to drain."""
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
