"""The shared memory that holds every upload, input, result and stored field.

It is one sparse anonymous file that the front and each worker map once, so an array crosses
between processes as an offset, a shape and strides.
"""

import bisect
import math
import mmap
import os
import tempfile
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridwarp_service._budget import Budget, Claim, full, never_fits
from gridwarp_service._protocol import ArrayRef

_PAGE = mmap.PAGESIZE


class _Space:
    """The free parts of some ranges of addresses. The lowest that fits is taken first."""

    def __init__(self, *ranges: tuple[int, int]) -> None:
        self._free = list(ranges)
        self._lock = threading.Lock()
        # Finalizers run on any thread, even one that holds the lock, so they only append here.
        self._returned: deque[tuple[int, int]] = deque()

    @property
    def free_bytes(self) -> int:
        with self._lock:
            self._merge_returned()
            return sum(stop - start for start, stop in self._free)

    def take(self, nbytes: int) -> tuple[int, int] | None:
        with self._lock:
            self._merge_returned()
            for index, (start, stop) in enumerate(self._free):
                if stop - start >= nbytes:
                    rest = start + nbytes
                    self._free[index : index + 1] = [(rest, stop)] if rest < stop else []
                    return start, rest
        return None

    def give_back(self, start: int, stop: int) -> None:
        self._returned.append((start, stop))

    def _merge_returned(self) -> None:
        while self._returned:
            start, stop = self._returned.popleft()
            index = bisect.bisect(self._free, (start, stop))
            if index < len(self._free) and self._free[index][0] == stop:
                stop = self._free.pop(index)[1]
            if index > 0 and self._free[index - 1][1] == start:
                index -= 1
                start = self._free.pop(index)[0]
            self._free.insert(index, (start, stop))


class Arena:
    """Hands out arrays in shared memory, and takes each back when its last view is gone.

    There is no `free`. Whoever might still touch an array (a decoding thread, a job that a worker
    is running, a socket sending the reply) holds a reference to it, so its memory cannot pass to
    another request too early, however the request ends.

    The lowest free address is used first, and the first `resident` bytes keep their pages between
    requests: steady traffic takes no page faults, and GPU workers pin that range once. Pages above
    it go back to the system as soon as they are free.

    Stored fields outlive requests, so they have a `shelf` of their own beyond `size`, where they
    can neither crowd requests out nor break up their space.
    """

    def __init__(self, size: int, resident: int, shelf: int = 0) -> None:
        self.size = size // _PAGE * _PAGE
        self.resident = min(resident, self.size // 4) // _PAGE * _PAGE
        self.shelf = shelf // _PAGE * _PAGE
        self.budget = Budget(self.size)
        # The unused page after the resident ones keeps any array from being half pinned, which
        # CUDA's copies do not accept.
        end = self.size + _PAGE
        self._requests = _Space((0, self.resident), (self.resident + _PAGE, end))
        self._shelf = _Space((end, end + self.shelf))
        self.fd = _anonymous_file()
        weakref.finalize(self, os.close, self.fd)
        os.ftruncate(self.fd, end + self.shelf)
        self._memory = mmap.mmap(self.fd, 0)
        self._address = _address_of(np.frombuffer(self._memory, np.uint8))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Like `numpy.empty`. The array holds old bytes: write all of it before sending it.

        Raises:
            TooLargeError: The array would not fit even in an idle arena.
            OverloadedError: It does not fit now.
        """
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        self.check_fits(nbytes)
        claim = self.budget.claim(_whole_pages(nbytes))
        if (root := self._allocate(self._requests, nbytes, claim)) is None:
            claim.release()
            raise full()
        return root.view(dtype).reshape(shape)

    def empty_on_shelf(self, nbytes: int) -> NDArray[np.uint8] | None:
        """Bytes on the shelf, if it has room. The array lives as long as any view of it."""
        return self._allocate(self._shelf, nbytes)

    def check_fits(self, nbytes: int) -> None:
        """Refuse for good what no amount of waiting would make room for."""
        if nbytes > (largest := self.size - self.resident):
            raise never_fits(nbytes, largest)

    def lend(self, array: NDArray[Any]) -> memoryview:
        """A dense array's bytes, as a view that does not keep them from being reused."""
        start = self.locate(array).offset
        return memoryview(self._memory)[start : start + array.nbytes]

    def holds(self, data: memoryview) -> bool:
        """Whether the bytes lie in this arena."""
        return 0 <= _address_of(np.asarray(data)) - self._address < len(self._memory)

    def locate(self, array: NDArray[Any]) -> ArrayRef:
        """Describe an array of this arena so that a worker can find it."""
        offset = _address_of(array) - self._address
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return ArrayRef(offset, array.shape, strides, array.dtype.name)

    @property
    def in_use(self) -> int:
        """The bytes that requests hold, here and elsewhere."""
        return self.budget.in_use

    @property
    def on_shelf(self) -> int:
        """The bytes that stored fields hold."""
        return self.shelf - self._shelf.free_bytes

    def _allocate(
        self, space: _Space, nbytes: int, claim: Claim | None = None
    ) -> NDArray[np.uint8] | None:
        if (taken := space.take(_whole_pages(nbytes))) is None:
            return None
        # NumPy makes this array the base of every view that derives from it.
        root = np.frombuffer(self._memory, np.uint8, nbytes, taken[0])
        weakref.finalize(root, self._give_back, space, *taken, claim).atexit = False
        return root

    def _give_back(self, space: _Space, start: int, stop: int, claim: Claim | None) -> None:
        if start > self.resident and hasattr(mmap, "MADV_REMOVE"):
            self._memory.madvise(mmap.MADV_REMOVE, start, stop - start)
        space.give_back(start, stop)
        if claim:
            claim.release()


def _whole_pages(nbytes: int) -> int:
    return -(-max(nbytes, 1) // _PAGE) * _PAGE


def _anonymous_file() -> int:
    # Unlike /dev/shm, which Docker caps at 64 MB, a memfd is bounded only by memory.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("gridwarp")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])
