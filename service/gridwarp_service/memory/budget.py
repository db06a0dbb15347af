"""The count of bytes in flight, wherever they lie: shared memory, the heap or a worker."""

import os
import threading
import weakref
from typing import Self

import numpy as np

from gridwarp import OverloadedError, TooLargeError


class SharedCounter:
    """A number that all of a server's fronts add to: the sum of a share for each of them.

    A front writes only its own share. So no lock spans processes, and a death holds nobody up.
    """

    def __init__(self, shares: memoryview, own: int) -> None:
        self._shares = shares
        self._own = own
        self._process = os.getpid()
        # Reentrant, since a finalizer may add on a thread that is in the middle of something else.
        self._lock = threading.RLock()

    @property
    def total(self) -> int:
        return sum(self._shares)

    def add(self, amount: int) -> None:
        if os.getpid() == self._process:  # A forked child may collect its parent's claims.
            with self._lock:
                self._shares[self._own] += amount

    def add_within(self, amount: int, limit: int) -> bool:
        """Add unless the total would pass the limit, and say whether it was added."""
        with self._lock:
            if sum(self._shares) + amount > limit:
                return False
            self._shares[self._own] += amount
        if sum(self._shares) <= limit:
            return True
        self.add(-amount)  # Another front took the same room at the same moment.
        return False

    def clear(self, front: int) -> None:
        """Forget the share of a front that has died."""
        self._shares[front] = 0


class Budget:
    """Grants claims on a fixed number of bytes, which all fronts share. Any thread may use it."""

    def __init__(self, total: int, claimed: SharedCounter, refusals: SharedCounter) -> None:
        self.total = total
        self.refusals = refusals
        """How many claims were ever refused for want of room."""
        self._claimed = claimed

    @property
    def in_use(self) -> int:
        return self._claimed.total

    def claim(self, nbytes: int, leaving: int = 0) -> "Claim":
        """Take `nbytes`, provided that `leaving` bytes stay free for others.

        Raises:
            TooLargeError: They could never fit.
            OverloadedError: They do not fit now.
        """
        if nbytes > self.total:
            raise never_fits(nbytes, self.total)
        if not self._claimed.add_within(nbytes, self.total - leaving):
            raise self.refuse()
        return Claim(nbytes, self._claimed)

    def refuse(self) -> OverloadedError:
        """Count a refusal, on which every front ends its stalled transfers, and give its error."""
        self.refusals.add(1)
        return OverloadedError("Requests in flight fill `memory_bytes`. Try again shortly.")

    def overdraw(self, nbytes: int) -> "Claim":
        """Count bytes that exist already, so that refusing them would free nothing."""
        self._claimed.add(nbytes)
        return Claim(nbytes, self._claimed)

    def count(self, content: bytes) -> memoryview:
        """Give a view of the bytes, which are counted for as long as anything refers to it."""
        array = np.frombuffer(content, np.uint8)
        weakref.finalize(array, self.overdraw(len(content)).release).atexit = False
        return array.data


class Claim:
    """Bytes that count as taken until its `with` block ends, or the last reference to it goes."""

    def __init__(self, nbytes: int, claimed: SharedCounter) -> None:
        self._nbytes = nbytes
        self._claimed = claimed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def absorb(self, other: "Claim") -> None:
        """Take over the other claim's bytes."""
        self._nbytes, other._nbytes = self._nbytes + other._nbytes, 0

    def release(self) -> None:
        nbytes, self._nbytes = self._nbytes, 0
        if nbytes:
            self._claimed.add(-nbytes)

    __del__ = release


def never_fits(nbytes: int, largest: int) -> TooLargeError:
    return TooLargeError(
        f"The request needs {nbytes:,} bytes of memory, and `memory_bytes` leaves one request "
        f"{largest:,}. Send less at a time."
    )
