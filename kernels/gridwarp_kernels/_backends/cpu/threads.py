"""The two sets of threads, and their scratch memory.

torch's OpenMP threads start within microseconds and compete with none of its ops, but run machine
code only. The threads of our own pool run Python, and so can be stopped.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial

import numpy as np
import torch

from .simd.memory import CACHE_LINE

# Costs count taps × channels. Less work than this is not worth handing to another thread.
GRAIN = 2**17
# Waking a thread of the pool takes as long as this many grains.
_POOL_GRAINS = 4
# Several pieces for each thread let the others make up for a slow one.
_PIECES_PER_THREAD = 4
# This much scratch memory is kept for each thread, to spare the page faults of fresh memory.
_KEPT_BYTES = 2**24
_OMP_PAUSE_SOFT = 1


def piece_count(cost: int, threads: int, each: int = _PIECES_PER_THREAD) -> int:
    """Choose how many pieces to split a task into: at most `each` for a thread."""
    return 1 if threads == 1 else max(1, min(threads * each, cost // GRAIN))


def split(count: int, parts: int) -> list[range]:
    """Split `range(count)` into at most `parts` nearly equal ranges."""
    parts = max(1, min(parts, count))
    return [range(count * k // parts, count * (k + 1) // parts) for k in range(parts)]


def run_on_pool(pieces: Sequence[Callable[[], None]], cost: int) -> None:
    """Run every piece. None is still running when this returns, or raises."""
    queue = deque(pieces)
    threads = min(torch.get_num_threads(), len(pieces), cost // (_POOL_GRAINS * GRAIN))
    others = [_pool().submit(copy_context().run, _drain, queue) for _ in range(threads - 1)]
    try:
        _drain(queue)
    finally:
        queue.clear()
        # A thread that is still busy with another caller's work is not waited for.
        errors = [other.exception() for other in others if not other.cancel()]
    for error in filter(None, errors):
        raise error


def scratch(size: int) -> int:
    """Return the address of `size` bytes that are this thread's until it asks again."""
    if size > _memory.size:
        _memory.allocate(size)
    return _memory.address


def is_kept(scratch_bytes: int) -> bool:
    return scratch_bytes <= _KEPT_BYTES


def aligned(size: int) -> int:
    """Round up to whole cache lines."""
    return size + -size % CACHE_LINE


class _Memory(threading.local):
    size = address = 0

    def allocate(self, size: int) -> None:
        self._buffer = np.empty(size + CACHE_LINE, np.uint8)
        self.address = aligned(self._buffer.ctypes.data)
        self.size = size


_memory = _Memory()


def _drain(queue: deque[Callable[[], None]]) -> None:
    before = _memory.size
    while True:
        try:
            piece = queue.popleft()
        except IndexError:
            break
        piece()
    if _memory.size > max(before, _KEPT_BYTES):
        _memory.allocate(0)


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start only as they are needed.
    return ThreadPoolExecutor(max(os.cpu_count() or 1, torch.get_num_threads()), "gridwarp")


def _find_torchs_threads() -> int | None:
    """Find `torch_parallel_for`, of torch's stable ABI. None if a fork cannot be made safe."""
    libraries = ctypes.CDLL(torch._C.__file__)
    needed = "torch_parallel_for", "omp_pause_resource_all"
    if not (all(hasattr(libraries, name) for name in needed) and hasattr(os, "register_at_fork")):
        return None
    # A child would wait for ever on GNU OpenMP's threads, which it lacks. They restart on demand.
    os.register_at_fork(before=partial(libraries.omp_pause_resource_all, _OMP_PAUSE_SOFT))
    return ctypes.cast(libraries.torch_parallel_for, ctypes.c_void_p).value


PARALLEL_FOR = _find_torchs_threads()

if hasattr(os, "register_at_fork"):
    # A child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
