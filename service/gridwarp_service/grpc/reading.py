"""Reads messages, whose size is not known until all of one is on the heap.

A read that has begun lets its sender go on to the message's end, and only ending the call stops it.
It claims nothing, since the message may never come. Two things keep such messages from filling
memory: reads begin in turns, and if they pile up all the same, some of their calls end with 429.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial

from gridwarp import OverloadedError
from gridwarp_service.front.admission import connection_limit
from gridwarp_service.grpc import sockets
from gridwarp_service.grpc.heap import heap_bytes
from gridwarp_service.grpc.sockets import Peer
from gridwarp_service.grpc.turns import ROUND_SECONDS, Turns
from gridwarp_service.grpc.unfinished import PendingRead, Sender, Senders, shed
from gridwarp_service.memory.budget import Budget
from gridwarp_service.settings import Settings

Read = Callable[[], Awaitable[object]]

MESSAGE_COPIES = 3
"""How many times a message lies on the heap while gRPC assembles it."""

_FEWEST_TURNS, _FEWEST_TURNS_EACH = 4, 2
# A stream whose last frame took less than this share of the room needs no turn for its next.
_SMALL_SHARE = 64
_FASTEST_BYTES_PER_SECOND = 2 * 2**30
_LONGEST_PAUSE_SECONDS = 1.0
_POLL_SECONDS = 0.02
_LATE_SECONDS = 0.03
_NOISE_BYTES = 2**20


class MessageReader:
    """Reads for all of a front's calls. Keep `watch` running beside them."""

    def __init__(self, settings: Settings, budget: Budget, fronts: int) -> None:
        self._budget = budget
        # Any more than this could not be claimed once it had arrived.
        self._room = budget.total // MESSAGE_COPIES
        self._own_room = self._room // fronts
        self._harmless = self._own_room // 2
        self._small = self._own_room // _SMALL_SHARE
        turns = max(self._room // settings.max_body_bytes, _FEWEST_TURNS) // fronts
        self._turns = Turns(max(turns, _FEWEST_TURNS_EACH))
        self._senders = Senders(connection_limit(settings))
        self._holders: list[Sender] = []
        # The loop keeps only weak references to tasks.
        self._reading: set[asyncio.Future[object]] = set()

    async def message(self, peer: Peer, read: Read) -> object:
        """What `read` gives, or an `OverloadedError`, after which the call must end at once."""
        return await self._read(peer, read, is_stream=False, needs_turn=True)

    def frames(self, peer: Peer, read: Read) -> Read:
        """Likewise for a stream. It pauses while a frame like the last would be refused."""
        last: int | None = None

        async def read_frame() -> object:
            nonlocal last
            if last:
                await self._wait_for_room(MESSAGE_COPIES * last)
            needs_turn = last is None or last > self._small
            frame = await self._read(peer, read, is_stream=True, needs_turn=needs_turn)
            last = len(frame) if isinstance(frame, bytes) else 0
            return frame

        return read_frame

    async def watch(self, port: int) -> None:
        """Measuring the senders takes time, so it is done only when the heap gives a reason."""
        lowest = measured = heap_bytes()
        is_late = False
        while True:
            heap, began = heap_bytes(), time.monotonic()
            lowest = min(lowest, heap)
            is_arriving = any(not each.is_stalled for each in self._holders)
            is_quiet = not is_arriving and abs(heap - measured) < _NOISE_BYTES
            # While the loop is held up, reads do not begin and whole messages are not handed over.
            needs_review = self._turns.is_due and not is_late
            matters = needs_review or heap - lowest > self._harmless
            if (matters and not is_quiet) or self._senders.has_many_gone:
                await self._measure_and_shed(port, lowest)
                measured = heap
            if needs_review:
                pouring = sum(each.held for each in self._holders if each.is_sending)
                self._turns.review(is_quiet=is_quiet, may_grow=pouring < self._harmless)
            held = sum(each.held for each in self._holders) if matters else heap - lowest
            is_late = await self._pause(self._harmless - held, spent=time.monotonic() - began)

    async def _measure_and_shed(self, port: int, lowest_heap: int) -> None:
        connections = await sockets.traffic(port)
        self._holders = self._senders.measure(connections, max(heap_bytes() - lowest_heap, 0))
        if self._holders:
            shed(self._holders, self._room, self._own_room)

    async def _pause(self, spare_bytes: int, spent: float) -> bool:
        """Until the spare room could have filled, or a read waits. Say if the loop was held up."""
        due = time.monotonic() + (least := max(ROUND_SECONDS, spent))
        await asyncio.sleep(least)
        is_late = time.monotonic() > due + _LATE_SECONDS
        with contextlib.suppress(TimeoutError):
            seconds = min(spare_bytes / _FASTEST_BYTES_PER_SECOND, _LONGEST_PAUSE_SECONDS)
            async with asyncio.timeout(seconds):
                await self._turns.is_wanted.wait()
        return is_late

    async def _read(self, peer: Peer, read: Read, *, is_stream: bool, needs_turn: bool) -> object:
        pending = PendingRead(self._senders.at(peer), is_stream, partial(self._begin, read))
        pending.sender.reads[pending] = None
        try:
            if needs_turn:
                self._turns.ask(pending)
            else:
                pending.begin(pending)
            await pending.is_over.wait()
        finally:
            pending.sender.reads.pop(pending, None)
            self._turns.leave(pending)
        if not (pending.result and pending.result.done()):
            raise too_much_arriving()
        return pending.result.result()

    def _begin(self, read: Read, pending: PendingRead) -> None:
        # It is never cancelled, since gRPC would then leak a message that came after all.
        pending.result = asyncio.ensure_future(read())
        pending.result.add_done_callback(partial(self._finish, pending))
        self._reading.add(pending.result)

    def _finish(self, pending: PendingRead, done: asyncio.Future[object]) -> None:
        self._reading.discard(done)
        pending.sender.reads.pop(pending, None)
        pending.is_over.set()
        if not (done.cancelled() or done.exception()) and isinstance(data := done.result(), bytes):
            pending.sender.deliver(len(data))
            self._turns.leave(pending, was_large=len(data) > self._small)

    async def _wait_for_room(self, nbytes: int) -> None:
        await asyncio.sleep(0)  # The last frame makes its claim first.
        while True:
            with contextlib.suppress(OverloadedError):
                # A guess must leave room for the work that would free memory.
                self._budget.claim(min(nbytes, self._budget.total // _FEWEST_TURNS)).release()
                return
            await asyncio.sleep(_POLL_SECONDS)


def too_much_arriving() -> OverloadedError:
    detail = "Unfinished messages take too much of `memory_bytes`. Try again shortly."
    return OverloadedError(detail)
