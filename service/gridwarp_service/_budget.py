"""The count of bytes in flight, wherever they lie: shared memory, the heap or a worker."""

import threading
import weakref
from collections import deque
from typing import Self

import numpy as np

from gridwarp._errors import OverloadedError, TooLargeError


class Budget:
    """Grants claims on a fixed number of bytes. Any thread may use it."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._claimed = 0
        self._lock = threading.Lock()
        # A claim may die on any thread, even one that holds the lock, so it only appends here.
        self._returned: deque[int] = deque()

    @property
    def in_use(self) -> int:
        with self._lock:
            return self._settle()

    def claim(self, nbytes: int) -> "Claim":
        """Raise `TooLargeError` for what can never fit, and `OverloadedError` if it cannot now."""
        if nbytes > self.total:
            raise never_fits(nbytes, self.total)
        with self._lock:
            if self._settle() + nbytes > self.total:
                raise full()
            self._claimed += nbytes
        return Claim(nbytes, self._returned)

    def overdraw(self, nbytes: int) -> "Claim":
        """Count bytes that exist already, so that refusing them would free nothing."""
        with self._lock:
            self._claimed += nbytes
        return Claim(nbytes, self._returned)

    def count(self, content: bytes) -> memoryview:
        """A view of the bytes, which are counted for as long as anything refers to it."""
        array = np.frombuffer(content, np.uint8)
        weakref.finalize(array, self.overdraw(len(content)).release).atexit = False
        return array.data

    def _settle(self) -> int:
        while self._returned:
            self._claimed -= self._returned.popleft()
        return self._claimed


class Claim:
    """Bytes that count as taken until its `with` block ends, or the last reference to it goes."""

    def __init__(self, nbytes: int, returned: deque[int]) -> None:
        self._nbytes = nbytes
        self._returned = returned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __del__(self) -> None:
        self.release()

    def release(self) -> None:
        nbytes, self._nbytes = self._nbytes, 0
        self._returned.append(nbytes)


def full() -> OverloadedError:
    return OverloadedError("Requests in flight fill `memory_bytes`. Try again shortly.")


def never_fits(nbytes: int, largest: int) -> TooLargeError:
    return TooLargeError(
        f"The request needs {nbytes:,} bytes of memory, and `memory_bytes` leaves one request "
        f"{largest:,}. Send less at a time."
    )
