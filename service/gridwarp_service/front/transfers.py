"""Uploads and downloads that fall behind give way to requests that need their room.

A transfer is *faltering* while it is slower than its pace, and *stalled* once that has used up its
grace. It then keeps its whole timeout unless someone borrows what it holds: see `Quota`.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from gridwarp_service.memory.arena import Arena
from gridwarp_service.memory.counter import Quota

TICK_SECONDS = 0.05
_SLOWEST_BYTES_PER_SECOND = 2**16


class Progress:
    """What a transport can tell of a transfer. This base tells nothing, so only time counts."""

    grace_seconds = 5.0
    is_seen = False
    """Whether `moved` means anything."""
    is_held_up = False
    """Whether the server, and not the client, is the cause of the present wait."""

    def __init__(self, held: int = 0) -> None:
        self.held = held
        """The bytes of the budget that ending it would free."""

    def moved(self) -> int:
        """A count of bytes that grows as the client sends or reads."""
        return 0

    def on_stalled(self) -> None:
        """Give back whatever can be spared without ending it."""


@dataclass(eq=False)
class Transfer:
    """`give_way` ends it. Its argument names the setting whose room is needed."""

    progress: Progress
    timeout_seconds: float
    give_way: Callable[[str], None]
    has_place: bool = False
    moved: int = 0
    seconds_behind: float = 0
    is_faltering: bool = False
    is_stalled: bool = False
    is_leaving: bool = False
    offered_bytes: int = 0

    def tick(self) -> None:
        """Time is counted in ticks, so that a busy event loop is not held against a client."""
        progress = self.progress
        before, self.moved = self.moved, progress.moved()
        # Whoever holds much has to move in proportion, or a trickle would keep it all.
        pace = max(progress.held / self.timeout_seconds, _SLOWEST_BYTES_PER_SECOND)
        lost = 0 if progress.is_held_up else TICK_SECONDS - max(self.moved - before, 0) / pace
        self.seconds_behind = min(max(self.seconds_behind + lost, 0), 2 * progress.grace_seconds)
        self.is_stalled = self.seconds_behind >= progress.grace_seconds
        self.is_faltering = progress.is_seen and lost > 0 and not self.is_stalled
        if self.is_stalled and not progress.is_held_up:
            progress.on_stalled()
        self.offered_bytes = progress.held if self.is_stalled else 0


class Transfers:
    """Watches those of one front, and tells all fronts what the stalled ones hold."""

    def __init__(self, arena: Arena, max_requests: int) -> None:
        self._arena = arena
        self._places = _Demand(arena.requests, max_requests)
        self._bytes = _Demand(arena.claimed, arena.budget.total)
        self._open: dict[Transfer, None] = {}
        self._is_ticking = False

    def add(self, transfer: Transfer) -> None:
        self._open[transfer] = None
        if not self._is_ticking:
            self._is_ticking = True
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def remove(self, transfer: Transfer) -> None:
        del self._open[transfer]
        if transfer.is_stalled or transfer.is_faltering:
            self._arena.faltering.add(-transfer.is_faltering)
            self._arena.claimed.stalled.add(-transfer.offered_bytes)
            self._arena.requests.stalled.add(-(transfer.is_stalled and transfer.has_place))

    def free_a_connection(self) -> bool:
        """End a stalled transfer that has a connection to itself, and say whether there was one."""
        stalled = [each for each in self._stalled() if each.progress.is_seen]
        if stalled:
            _send_away(min(stalled, key=lambda each: each.moved), "max_connections")
        return bool(stalled)

    def _tick(self) -> None:
        self._is_ticking = bool(self._open)
        if self._open:
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        # First, since those whose room was borrowed owe it even if they have just recovered.
        self._free_memory()
        self._free_places()
        for transfer in self._open:
            transfer.tick()
        self._arena.faltering.set(sum(each.is_faltering for each in self._open))
        self._arena.claimed.stalled.set(sum(each.offered_bytes for each in self._open))
        places = sum(each.is_stalled and each.has_place for each in self._open)
        self._arena.requests.stalled.set(places)

    def _free_memory(self) -> None:
        wanted = self._bytes.take()
        # There is no telling which of them breaks up the free addresses.
        is_fragmented, self._arena.is_fragmented = self._arena.is_fragmented, False
        for transfer in sorted(self._stalled(), key=lambda each: -each.offered_bytes):
            if transfer.offered_bytes and (wanted > 0 or is_fragmented):
                wanted -= transfer.offered_bytes
                _send_away(transfer, "memory_bytes")

    def _free_places(self) -> None:
        if (wanted := self._places.take()) > 0:
            wanted -= sum(each.is_leaving and each.has_place for each in self._open)
            holders = [each for each in self._stalled() if each.has_place]
            for transfer in sorted(holders, key=lambda each: each.moved)[: max(wanted, 0)]:
                _send_away(transfer, "max_requests")

    def _stalled(self) -> list[Transfer]:
        """The newest first: of those that only seem stalled, the oldest are nearest their end."""
        return [each for each in reversed(self._open) if each.is_stalled and not each.is_leaving]


class _Demand:
    """How much of a quota the stalled have to give up."""

    def __init__(self, quota: Quota, limit: int) -> None:
        self._quota = quota
        self._limit = limit
        self._borrowed = 0

    def take(self) -> int:
        before, self._borrowed = self._borrowed, self._quota.borrowed.total
        return max(self._borrowed - before, self._quota.total - self._limit)


def _send_away(transfer: Transfer, setting: str) -> None:
    transfer.is_leaving = True
    transfer.give_way(setting)
