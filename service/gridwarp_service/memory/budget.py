"""The count of bytes in flight, wherever they lie: shared memory, the heap or a worker."""

import weakref
from typing import Self

import numpy as np

from gridwarp import OverloadedError, TooLargeError
from gridwarp_service.memory.counter import SharedCounter


class Budget:
    """Grants claims on a fixed number of bytes, which all fronts share. Any thread may use it."""

    def __init__(self, total: int, claimed: SharedCounter) -> None:
        self.total = total
        self._claimed = claimed

    @property
    def in_use(self) -> int:
        return self._claimed.total

    def claim(self, nbytes: int) -> "Claim":
        """Raise `TooLargeError` for what can never fit, and `OverloadedError` if it cannot now."""
        if nbytes > self.total:
            raise never_fits(nbytes, self.total)
        if not self._claimed.add_within(nbytes, self.total):
            raise full()
        return Claim(nbytes, self._claimed)

    def overdraw(self, nbytes: int) -> "Claim":
        """Count bytes that exist already, so that refusing them would free nothing."""
        self._claimed.add(nbytes)
        return Claim(nbytes, self._claimed)

    def count(self, content: bytes) -> memoryview:
        """A view of the bytes, which are counted for as long as anything refers to it."""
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

    def __del__(self) -> None:
        self.release()

    def absorb(self, other: "Claim") -> None:
        """Take over the other's bytes."""
        self._nbytes, other._nbytes = self._nbytes + other._nbytes, 0

    def shrink(self, nbytes: int) -> None:
        """Release all but this many."""
        released, self._nbytes = self._nbytes - nbytes, nbytes
        self._claimed.add(-released)

    def release(self) -> None:
        nbytes, self._nbytes = self._nbytes, 0
        self._claimed.add(-nbytes)


def full() -> OverloadedError:
    return OverloadedError("Requests in flight fill `memory_bytes`. Try again shortly.")


def never_fits(nbytes: int, largest: int) -> TooLargeError:
    return TooLargeError(
        f"The request needs {nbytes:,} bytes of memory, and `memory_bytes` leaves one request "
        f"{largest:,}. Send less at a time."
    )
