"""Paces the reading of messages whose size is not known until all of one is on the heap.

That is how gRPC reads. Left alone, a burst of large messages would fill memory before the budget
heard of any of them. So each read needs a turn, and a slow or idle sender's turn soon runs out:
its read goes on, and holds nobody up.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from gridwarp import OverloadedError
from gridwarp_service.memory.budget import Budget

Read = Callable[[], Awaitable[object]]

MESSAGE_COPIES = 3
"""How many times a message lies on the heap while gRPC assembles it, and again as it is parsed."""

_FEWEST_TURNS, _FEWEST_TURNS_EACH = 4, 2
_TURN_SECONDS = 1.0
_POLL_SECONDS = 0.02
# A generous allowance for what gRPC buffers of a call that waits for its turn.
_WINDOW_BYTES = 4 * 2**20


class ReadPacer:
    """Gives turns to read: a few at a time, or as the budget allows where the size is foreseen."""

    def __init__(self, budget: Budget, max_message_bytes: int, fronts: int) -> None:
        self._budget = budget
        largest_claim = MESSAGE_COPIES * max_message_bytes
        turns = max(max(budget.total // largest_claim, _FEWEST_TURNS) // fronts, _FEWEST_TURNS_EACH)
        # Apart, since a stream may open long before it has anything to send.
        self._calls, self._streams = asyncio.Semaphore(turns), asyncio.Semaphore(turns)

    async def read_message(self, read: Read) -> object:
        """Read a call's only message."""
        return await _read_in_turn(read, self._one_of(self._calls))

    def paced(self, read: Read) -> Read:
        """Wrap the reading of one stream's frames. Each is expected to be as large as the last."""
        expected = None

        async def read_frame() -> object:
            nonlocal expected
            turn = self._one_of(self._streams) if expected is None else self._room_for(expected)
            frame = await _read_in_turn(read, turn)
            expected = MESSAGE_COPIES * len(frame) if isinstance(frame, bytes) else 0
            return frame

        return read_frame

    @contextlib.asynccontextmanager
    async def _one_of(self, turns: asyncio.Semaphore) -> AsyncIterator[None]:
        with self._budget.claim(self._capped(_WINDOW_BYTES) if turns.locked() else 0):
            await turns.acquire()
        try:
            yield
        finally:
            turns.release()

    @contextlib.asynccontextmanager
    async def _room_for(self, nbytes: int) -> AsyncIterator[None]:
        while True:
            with contextlib.suppress(OverloadedError):
                claim = self._budget.claim(self._capped(nbytes))
                break
            await asyncio.sleep(_POLL_SECONDS)
        with claim:
            yield

    def _capped(self, nbytes: int) -> int:
        """A guess must leave room for the work that would free memory."""
        return min(nbytes, self._budget.total // _FEWEST_TURNS)


async def _read_in_turn(read: Read, turn: AbstractAsyncContextManager[None]) -> object:
    async with turn:
        reading = asyncio.ensure_future(read())
        try:
            await asyncio.wait([reading], timeout=_TURN_SECONDS)
        except asyncio.CancelledError:
            reading.cancel()
            raise
    return await reading
