"""Let asyncio use a blocking transport. Those for this node mostly copy, which needs a thread."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Protocol

from gridwarp._transports.forks import PerProcess
from gridwarp.contract.calls import Call, Reply

_MAX_CALLS_IN_FLIGHT = 100


class Interruptible(Protocol):
    """A blocking transport whose call another thread may end, by cancelling `wanted`."""

    def send(self, call: Call, wanted: Future[None] | None = None) -> Reply: ...

    def close(self) -> None: ...


class OnThreads:
    """Runs each call on a thread. Cancelling one cancels it on the server too."""

    def __init__(self, transport: Interruptible) -> None:
        self._transport = transport
        self._threads: PerProcess[ThreadPoolExecutor] = PerProcess()
        # A forked child that collected the loop would close it, and it would never wake the parent.
        self._loop: PerProcess[asyncio.AbstractEventLoop] = PerProcess()

    async def send(self, call: Call) -> Reply:
        threads = self._threads.get_or_open(lambda: ThreadPoolExecutor(_MAX_CALLS_IN_FLIGHT))
        wanted, loop = Future[None](), self._loop.replace(asyncio.get_running_loop())
        try:
            return await loop.run_in_executor(
                threads, copy_context().run, self._transport.send, call, wanted
            )
        except asyncio.CancelledError:
            wanted.cancel()
            raise

    async def close(self) -> None:
        await asyncio.to_thread(self._transport.close)
        if threads := self._threads.take():
            threads.shutdown(wait=False)
