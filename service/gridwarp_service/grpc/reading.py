"""Reads gRPC messages, and limits the memory that unfinished ones take.

gRPC gathers a message on the heap, and tells neither its size nor its progress until all of it is
there. An idle stream and a half-sent gigabyte look the same, so a fixed limit on reads would either
keep small requests waiting or bound nothing. gRPC's own memory quota has no Python interface. So
the process watches its own size, and ends calls when that grows too much.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice

import psutil

from gridwarp import OverloadedError
from gridwarp_service import heap
from gridwarp_service.memory.budget import Budget

Receive = Callable[[], Awaitable[object]]

MESSAGE_COPIES = 3
"""How many times a message lies on the heap while gRPC assembles it."""

_TURNS, _SLOW_TURN_SECONDS = 2, 0.1
# A process that grows by this much in a shortest pause is receiving large messages.
_GROWTH_BYTES = 2**20
# A stream whose last frame took less than this share of the room needs no turn for its next.
_SMALL_SHARE = 64
# With less room, the growth of caches and the loading of codecs would pass for messages.
_LEAST_ROOM_BYTES = 2**26
_FASTEST_BYTES_PER_SECOND = 4 * 2**30
_SHORTEST_PAUSE_SECONDS = 0.01


class Received:
    """Holds a message's bytes until they are taken, so that no caller keeps them once parsed."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.nbytes = len(data)
        self._unparsed = [data]

    def take(self) -> bytes | memoryview:
        return self._unparsed.pop()


class _Line:
    """Starts reads a few at a time, so that a burst of messages passes through the same pages.

    A sender that is slow or silent would hold up the line. So once its turn has lasted too long,
    waiting reads start beside it: twice as many after each pause in which memory did not grow.
    """

    def __init__(self, measure: Callable[[], int]) -> None:
        self._measure = measure
        self._waiting: dict[Callable[[], None], None] = {}
        self._turns: dict[Callable[[], None], asyncio.TimerHandle] = {}

    def join(self, start: Callable[[], None]) -> None:
        self._waiting[start] = None
        self._advance()

    def leave(self, start: Callable[[], None]) -> None:
        self._waiting.pop(start, None)
        if timer := self._turns.pop(start, None):
            timer.cancel()
            self._advance()

    def _advance(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting and len(self._turns) < _TURNS:
            del self._waiting[start := next(iter(self._waiting))]
            self._turns[start] = loop.call_later(_SLOW_TURN_SECONDS, self._overtake, start)
            start()

    def _overtake(self, slow: Callable[[], None], count: int = 0, last_size: int = 0) -> None:
        size = self._measure()
        count = 0 if size > last_size + _GROWTH_BYTES else 2 * count or 1
        for start in list(islice(self._waiting, count)):
            del self._waiting[start]
            start()
        if self._waiting:
            self._turns[slow] = asyncio.get_running_loop().call_later(
                _SHORTEST_PAUSE_SECONDS, self._overtake, slow, count, size
            )
        else:
            del self._turns[slow]


class MessageReader:
    """Reads for all of a front's calls. Keep `limit_memory` running beside them.

    A read gives None if its call has no more messages. It may raise `OverloadedError`, and then the
    call must end at once, since only that stops its message.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # Any more than this could not be claimed once it had arrived.
        self._room = max(budget.total // MESSAGE_COPIES, _LEAST_ROOM_BYTES)
        self._measure = partial(_private_bytes, psutil.Process())
        # Two lines, so that idle streams delay no call.
        self._calls, self._streams = _Line(self._measure), _Line(self._measure)
        # An event for each read, oldest first, that is set when its message comes or to end it.
        self._unfinished: dict[asyncio.Event, None] = {}
        self._tasks: set[asyncio.Future[object]] = set()  # The loop keeps only weak references.

    async def message(self, receive: Receive) -> Received | None:
        """Read a unary call's request, in its turn."""
        return await self._read(receive, self._calls)

    async def chunk(self, receive: Receive) -> Received | None:
        """Read a message that should be short, without a turn."""
        return await self._read(receive, None)

    def frames(self, receive: Receive) -> Callable[[], Awaitable[Received | None]]:
        """Make the read of a stream. It pauses while a frame like the last would be refused."""
        last: int | None = None

        async def read_frame() -> Received | None:
            nonlocal last
            if last:
                await self._wait_for_room(MESSAGE_COPIES * last)
            is_small = last is not None and last < self._room // _SMALL_SHARE
            frame = await self._read(receive, None if is_small else self._streams)
            last = frame.nbytes if frame else 0
            return frame

        return read_frame

    async def limit_memory(self) -> None:
        """For ever, end the newest reads while the process has grown by more than it claims."""
        usual = self._measure()

        def measure_spare() -> int:
            nonlocal usual
            usual = min(usual, size := self._measure())
            return usual + self._budget.in_use + self._room - size

        spare = self._room
        while True:
            earlier = list(self._unfinished)  # Small messages end during the pause, and are spared.
            await asyncio.sleep(max(spare / _FASTEST_BYTES_PER_SECOND, _SHORTEST_PAUSE_SECONDS))
            if (spare := measure_spare()) >= 0 or not earlier:
                continue
            heap.trim()  # Freed pages are not messages.
            if (spare := measure_spare()) >= 0:
                continue
            suspects = [is_over for is_over in earlier if not is_over.is_set()]
            # Ending half at a time spares old idle streams, but is too slow for a flood.
            kept = len(suspects) // (2 if -spare < self._room // 2 else 16)
            for is_over in suspects[kept:]:
                is_over.set()
            if not self._tasks:  # Something else has grown, and ending calls would not free it.
                usual += self._room // 2 - spare

    async def _read(self, receive: Receive, line: _Line | None) -> Received | None:
        is_over = asyncio.Event()
        reading: asyncio.Future[object] | None = None

        def start() -> None:
            # On a task that is never cancelled, since gRPC would leak a message that came later.
            nonlocal reading
            self._tasks.add(reading := asyncio.ensure_future(receive()))
            reading.add_done_callback(partial(self._finish, is_over))

        self._unfinished[is_over] = None
        try:
            if line:
                line.join(start)
            else:
                start()
            await is_over.wait()
        finally:
            del self._unfinished[is_over]
            is_over.set()
            if line:
                line.leave(start)
        if not (reading and reading.done()):
            raise too_much_arriving()
        return Received(data) if isinstance(data := reading.result(), bytes) else None

    def _finish(self, is_over: asyncio.Event, reading: asyncio.Future[object]) -> None:
        self._tasks.remove(reading)
        is_over.set()
        if not reading.cancelled():
            reading.exception()  # Or asyncio would log the failure of a read that was given up.

    async def _wait_for_room(self, nbytes: int) -> None:
        await asyncio.sleep(0)  # The last frame makes its claim first.
        while True:
            with suppress(OverloadedError):
                # A guess must leave room for the work that would free memory.
                return self._budget.claim(min(nbytes, self._budget.total // 4)).release()
            await asyncio.sleep(2 * _SHORTEST_PAUSE_SECONDS)


def too_much_arriving() -> OverloadedError:
    """Make the error for a call that was ended while its message was arriving."""
    return OverloadedError(
        "Unfinished messages take too much of `memory_bytes`. Try again shortly, and send a long "
        "request by `Chunked`."
    )


def _private_bytes(process: psutil.Process) -> int:
    """Give the process's resident memory without shared pages. Only Linux tells; elsewhere 0."""
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", memory.rss))
