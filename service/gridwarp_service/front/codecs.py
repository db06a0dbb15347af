"""A pool of the threads that read and write files."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from typing import TypeVar

from gridwarp_service.front.records import client_left

_T = TypeVar("_T")
_PATIENCE_SECONDS = 0.05


class _Thread(threading.local):
    is_abandoned: threading.Event | None = None


_thread = _Thread()


class Codecs:
    def __init__(self, threads: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        # Waiting in the pool's own queue, a cancelled request would keep its memory.
        self._free = asyncio.Semaphore(threads)

    async def run(self, step: Callable[..., _T], *arguments: object) -> _T:
        """If this is cancelled, the step goes on until its next item from `while_wanted`."""
        is_abandoned = threading.Event()

        def run() -> _T:
            _thread.is_abandoned = is_abandoned
            return step(*arguments)

        async with self._free:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._pool, run)
            finally:
                is_abandoned.set()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def while_wanted(items: Iterable[_T]) -> Iterator[_T]:
    """The items, unless the request that this thread works for ends first."""
    for item in items:
        if _thread.is_abandoned and _thread.is_abandoned.is_set():
            raise client_left()
        yield item


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold the lock for the block, unless this thread's request ends while it waits for it."""
    for seconds in while_wanted(repeat(_PATIENCE_SECONDS)):
        if lock.acquire(timeout=seconds):
            break
    try:
        yield
    finally:
        lock.release()
