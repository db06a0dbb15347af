"""Keeps a worker from dying before its parent, or taking all memory. Most of it is Linux's."""

import contextlib
import gc
import resource
import signal
import sys
from pathlib import Path

import psutil

from gridwarp_service.settings import is_killed_as_a_group

_COMPILER_BYTES = 384 * 2**20
_BYTES_PER_THREAD = 48 * 2**20
_STACK_BYTES = 8 * 2**20
_TURN_SECONDS = 2e-4


def leave_signals_to_parent() -> None:
    """Some service managers signal every process, and the server needs its workers to drain."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, compilers do not inherit this.


def die_first() -> None:
    """If memory runs out after all, have the system kill this process, which is replaceable.

    Where its whole container would die with it, that would only make the server the first victim of
    a node that some other container has filled.
    """
    if not is_killed_as_a_group():
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def share_the_interpreter() -> None:
    """Keep a lane that compiles, which is mostly Python, from holding up the others.

    A small job asks for the GIL dozens of times, and by default waits 5 ms for it each time. A full
    collection of all that the libraries have loaded would hold it for a tenth of a second.
    """
    sys.setswitchinterval(_TURN_SECONDS)
    gc.freeze()


def limit_heap(nbytes: int, threads: int, lanes: int) -> None:
    """Make a job that needs far more than was foreseen fail to allocate, and not be killed."""
    if sys.platform == "linux":
        used = psutil.Process().memory_info().data
        for_threads = threads * (_BYTES_PER_THREAD + lanes * _STACK_BYTES)
        limit = used + _COMPILER_BYTES + for_threads + nbytes
        with contextlib.suppress(ValueError):  # A stricter limit is in force already.
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
