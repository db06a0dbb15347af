"""Runs pieces of work on the calling thread and a shared pool, each with scratch memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

import numpy as np
import torch

from gridwarp_kernels._progress import between_steps
from .simd.memory import CACHE_LINE

Piece = Callable[[], None]

# Costs count taps × channels. Waking a thread takes about as long as this much work.
GRAIN = 2**19
# One call of machine code does about this much at most, since nothing can interrupt it.
_STEP = 2**26
# Several pieces for each thread let the others make up for a slow one.
_PIECES_PER_THREAD = 4
# A thread keeps this much scratch memory between calls, to spare the page faults of fresh memory.
_KEPT_BYTES = 2**24


def piece_count(cost: int) -> int:
    """Into how many pieces to split a task."""
    threads = torch.get_num_threads()
    return 1 if threads == 1 else max(1, min(threads * _PIECES_PER_THREAD, cost // GRAIN))


def split(count: int, parts: int) -> list[range]:
    """`range(count)` in at most `parts` nearly equal ranges."""
    parts = max(1, min(parts, count))
    return [range(count * k // parts, count * (k + 1) // parts) for k in range(parts)]


def steps(units: range, cost_each: int) -> Iterator[range]:
    """A piece's work in order, in parts between which its caller can stop it."""
    length = max(1, _STEP // cost_each)
    for start in range(0, len(units), length):
        between_steps()
        yield units[start : start + length]


def run(pieces: Sequence[Piece], cost: int) -> None:
    """Run every piece. None is still running when this returns, or raises."""
    queue = deque(pieces)
    threads = min(torch.get_num_threads(), len(pieces), cost // GRAIN)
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
    """The address of `size` bytes that are this thread's until its next piece."""
    if size > _memory.size:
        _memory.allocate(size)
    return _memory.address


def aligned(size: int) -> int:
    """Round up to whole cache lines."""
    return size + -size % CACHE_LINE


class _Memory(threading.local):
    size = 0

    def allocate(self, size: int) -> None:
        self._buffer = np.empty(size + CACHE_LINE, np.uint8)
        self.address = aligned(self._buffer.ctypes.data)
        self.size = size


_memory = _Memory()


def _drain(queue: deque[Piece]) -> None:
    while True:
        try:
            piece = queue.popleft()
        except IndexError:
            break
        piece()
    if _memory.size > _KEPT_BYTES:
        _memory.allocate(0)


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start only as they are needed.
    return ThreadPoolExecutor(max(os.cpu_count() or 1, torch.get_num_threads()), "gridwarp")


if hasattr(os, "register_at_fork"):
    # A child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
