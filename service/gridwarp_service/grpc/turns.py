"""Lets a burst of large messages arrive a few at a time, and puts nobody behind an idle sender.

A sender with a large message cannot be told from an idle one until its read begins. So a read keeps
its turn only while bytes pour in, and each turn that was wasted is replaced by two. A thousand idle
senders are then passed in eight short steps. Their reads go on, without turns.
"""

import asyncio
import math
import time

from gridwarp_service.grpc.unfinished import PendingRead

ROUND_SECONDS = 0.01
_LONGEST_TURN_SECONDS = 1.0
_SLOWEST_BYTES_PER_SECOND = 20 * 2**20


class Turns:
    """Calls each read's `begin` in order. Call `review` each round while `is_wanted` is set."""

    def __init__(self, count: int) -> None:
        self.is_wanted = asyncio.Event()
        self._usual = self._count = count
        self._waiting: dict[PendingRead, None] = {}
        self._began: dict[PendingRead, float] = {}
        self._doubted: set[PendingRead] = set()

    def ask(self, read: PendingRead) -> None:
        self._waiting[read] = None
        self._grant()

    def leave(self, read: PendingRead, *, was_large: bool = False) -> None:
        self._waiting.pop(read, None)
        self._doubted.discard(read)
        if self._began.pop(read, None) and was_large:
            self._count = self._usual
        self._grant()

    @property
    def is_due(self) -> bool:
        """Whether a read is waiting behind one that has had a round to show what it is."""
        oldest = next(iter(self._began.values()), math.inf)
        return bool(self._waiting) and time.monotonic() - oldest >= ROUND_SECONDS

    def review(self, *, is_quiet: bool, may_grow: bool) -> None:
        """End turns that look wasted twice running. Unless all `is_quiet`, measure senders first.

        Once is not enough: a message also stops pouring in when all of it is there.
        """
        now = time.monotonic()
        unused = {
            read for read, began in self._began.items() if is_quiet or not _pours(read, now - began)
        }
        wasted, self._doubted = unused & self._doubted, unused - self._doubted
        for read in wasted:
            del self._began[read]
        self._count = self._count + len(wasted) if may_grow else self._usual
        self._grant()

    def _grant(self) -> None:
        while self._waiting and len(self._began) < self._count:
            del self._waiting[read := next(iter(self._waiting))]
            self._began[read] = time.monotonic()
            read.begin(read)
        if self._waiting:
            self.is_wanted.set()
        else:
            self.is_wanted.clear()
            self._count = self._usual


def _pours(read: PendingRead, age: float) -> bool:
    is_fast = read.sender.is_sending and read.sender.held >= age * _SLOWEST_BYTES_PER_SECOND
    return is_fast and age < _LONGEST_TURN_SECONDS
