"""A number that all of a server's fronts add to."""

import threading


class SharedCounter:
    """The sum of a share for each front, which may lie in shared memory.

    A front writes only its own share. So no lock spans processes, and a death holds nobody up.
    """

    def __init__(self, shares: memoryview, own: int) -> None:
        self._shares = shares
        self._own = own
        # Reentrant, since a finalizer may add on a thread that is in the middle of something else.
        self._lock = threading.RLock()

    @property
    def total(self) -> int:
        return sum(self._shares)

    def add(self, amount: int) -> None:
        with self._lock:
            self._shares[self._own] += amount

    def set(self, share: int) -> None:
        with self._lock:
            self._shares[self._own] = share

    def add_within(self, amount: int, limit: int) -> bool:
        """Add unless the total would pass the limit, and say whether it was added."""
        with self._lock:
            if self.total + amount > limit:
                return False
            self.add(amount)
        if self.total <= limit:
            return True
        self.add(-amount)  # Another front took the same room at the same moment.
        return False

    def clear(self, front: int) -> None:
        """Forget the share of a front that has died."""
        self._shares[front] = 0


class Quota(SharedCounter):
    """A counter whose limit may be passed by as much as stalled clients hold.

    Whoever needs their room takes it at once, from any thread of any front. The front that serves
    them then sees that it was borrowed, and sends them away; see `front.transfers`.
    """

    def __init__(
        self, shares: memoryview, stalled: memoryview, borrowed: memoryview, own: int
    ) -> None:
        super().__init__(shares, own)
        self.stalled = SharedCounter(stalled, own)
        self.borrowed = SharedCounter(borrowed, own)
        """All that was ever taken beyond the limit. It only grows."""

    def add_within(self, amount: int, limit: int) -> bool:
        if super().add_within(amount, limit):
            return True
        if not super().add_within(amount, limit + min(self.stalled.total, limit)):
            return False
        self.borrowed.add(max(min(amount, self.total - limit), 0))
        return True

    def clear(self, front: int) -> None:
        super().clear(front)
        self.stalled.clear(front)
