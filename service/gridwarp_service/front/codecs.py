"""The threads that read and write files, and the rule for which of them runs a step."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from typing import TypeVar

from gridwarp_service.front.access import client_left

SMALL_BYTES = 4 * 2**20
"""A step that goes through no more than this takes a few tens of milliseconds at most."""

_T = TypeVar("_T")
_PATIENCE_SECONDS = 0.05


class _Thread(threading.local):
    is_abandoned: threading.Event | None = None


_thread = _Thread()


class Codecs:
    """A codec cannot be interrupted, so small steps have threads that no large one can take."""

    def __init__(self, threads: int) -> None:
        self._for_small = _Pool(max(threads, 2), "small-codec")
        self._for_large = _Pool(threads, "codec")

    async def run(self, nbytes: float, step: Callable[..., _T], *arguments: object) -> _T:
        """Run a step that goes through `nbytes` of files and pixels. With none it runs at once.

        If this is cancelled, the step goes on until its next item from `while_wanted`.
        """
        if not nbytes:
            return step(*arguments)
        pool = self._for_small if nbytes <= SMALL_BYTES else self._for_large
        is_abandoned = threading.Event()

        def run() -> _T:
            _thread.is_abandoned = is_abandoned
            return step(*arguments)

        async with pool.free:
            try:
                return await asyncio.get_running_loop().run_in_executor(pool, run)
            finally:
                is_abandoned.set()

    def close(self) -> None:
        for pool in (self._for_small, self._for_large):
            pool.shutdown(wait=False, cancel_futures=True)


class _Pool(ThreadPoolExecutor):
    def __init__(self, threads: int, name: str) -> None:
        super().__init__(threads, thread_name_prefix=name)
        # Waiting in the executor's own queue, a cancelled request would keep its memory.
        self.free = asyncio.Semaphore(threads)


def while_wanted(items: Iterable[_T]) -> Iterator[_T]:
    """Yield the items, but raise once the request that this thread works for has ended."""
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
