"""The shared memory that holds every upload, input, result and stored field.

It is one sparse anonymous file that each process maps once, so an array crosses between them as an
offset, a shape and strides.
"""

import math
import mmap
import os
import tempfile
import weakref
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridwarp_service.memory.budget import Budget, Claim, full, never_fits
from gridwarp_service.memory.counter import SharedCounter
from gridwarp_service.memory.free_list import FreeList, Span
from gridwarp_service.protocol import ArrayRef

_PAGE = mmap.PAGESIZE
_COUNT_BYTES = 8


class Regions(NamedTuple):
    """The file's parts, in order: resident pages, counters, each front's other pages, and fields.

    A front may need the whole budget, so each has addresses for it. Unused, they cost nothing.
    The counters' page keeps any array from being half pinned, which CUDA's copies do not accept.
    """

    budget: int
    resident: int
    fields: int
    fronts: int

    @classmethod
    def within(cls, budget: int, resident_each: int, fields: int = 0, fronts: int = 1) -> Self:
        """The largest regions of whole pages that keep within these sizes."""
        sizes = budget, min(resident_each, budget // 4 // fronts), fields
        budget, resident_each, fields = (size // _PAGE * _PAGE for size in sizes)
        return cls(budget, resident_each * fronts, fields, fronts)

    def resident_span(self, front: int) -> Span:
        each = self.resident // self.fronts
        return Span(front * each, (front + 1) * each)

    def counter_span(self, which: int) -> Span:
        start = self.resident + which * self.fronts * _COUNT_BYTES
        return Span(start, start + self.fronts * _COUNT_BYTES)

    def request_span(self, front: int) -> Span:
        each = self.budget - self.resident // self.fronts
        start = self.resident + _PAGE + front * each
        return Span(start, start + each)

    @property
    def field_span(self) -> Span:
        start = self.request_span(self.fronts - 1).stop
        return Span(start, start + self.fields)


class Arena:
    """Hands out arrays in shared memory, and takes each back when its last view is gone.

    There is no `free`. Whoever might still touch an array (a decoding thread, a job that a worker
    is running, a socket sending the reply) holds a reference to it, so its memory cannot pass to
    another request too early, however the request ends.

    The lowest free address is used first, and the resident bytes keep their pages between requests:
    steady traffic takes no page faults, and GPU workers pin that range once. Pages above it go back
    to the system as soon as they are free.

    Stored fields outlive requests, so they have a region of their own, where they can neither crowd
    requests out nor break up their space. Only the hub allocates there.
    """

    def __init__(self, regions: Regions, fd: int | None = None, front: int = 0) -> None:
        """Make a new arena, or join the one whose file is `fd` as one of its fronts."""
        self.regions = regions
        self.fd = _anonymous_file(regions.field_span.stop) if fd is None else fd
        weakref.finalize(self, os.close, self.fd)
        self._memory = mmap.mmap(self.fd, 0)
        self._address = _address_of(np.frombuffer(self._memory, np.uint8))
        self._request_space = FreeList(regions.resident_span(front), regions.request_span(front))
        self._field_space = FreeList(regions.field_span)
        self.requests, self._claimed = (
            SharedCounter(self.at(regions.counter_span(which)).data.cast("q"), front)
            for which in range(2)
        )
        self.budget = Budget(regions.budget, self._claimed)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Like `numpy.empty`. The array holds old bytes: write all of it before sending it.

        Raises:
            TooLargeError: The array would not fit even in an idle arena.
            OverloadedError: It does not fit now.
        """
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        self.check_fits(nbytes)
        claim = self.budget.claim(_whole_pages(nbytes))
        if (root := self._allocate(self._request_space, nbytes, claim)) is None:
            claim.release()
            raise full()
        return root.view(dtype).reshape(shape)

    def empty_in_field_store(self, nbytes: int) -> NDArray[np.uint8] | None:
        """Bytes for a stored field, if there is room. The array lives as long as any view of it."""
        return self._allocate(self._field_space, nbytes)

    def copy_of(self, array: NDArray[Any]) -> NDArray[Any]:
        """NumPy lets go of the GIL while it copies."""
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def check_fits(self, nbytes: int) -> None:
        """Refuse for good what no amount of waiting would make room for."""
        if nbytes > (largest := self.regions.budget - self.regions.resident):
            raise never_fits(nbytes, largest)

    def lend(self, array: NDArray[Any]) -> memoryview:
        """A dense array's bytes, as a view that does not keep them from being reused."""
        return self.at(self.span_of(array)).data

    def at(self, span: Span) -> NDArray[np.uint8]:
        """The bytes there, whoever holds them. NumPy makes this the base of all its views."""
        return np.frombuffer(self._memory, np.uint8, span.stop - span.start, span.start)

    def span_of(self, array: NDArray[Any]) -> Span:
        """Where a dense array of this arena lies."""
        start = _address_of(array) - self._address
        return Span(start, start + array.nbytes)

    def clear(self, front: int) -> None:
        """Take back all that a dead front held, once no worker is at any of its jobs."""
        self._drop_pages(self.regions.request_span(front))
        self.requests.clear(front)
        self._claimed.clear(front)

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
    def in_field_store(self) -> int:
        """The bytes that stored fields hold."""
        return self.regions.fields - self._field_space.free_bytes

    def _allocate(
        self, space: FreeList, nbytes: int, claim: Claim | None = None
    ) -> NDArray[np.uint8] | None:
        if (taken := space.take(_whole_pages(nbytes))) is None:
            return None
        root = self.at(Span(taken.start, taken.start + nbytes))
        weakref.finalize(root, self._give_back, space, taken, claim).atexit = False
        return root

    def _give_back(self, space: FreeList, span: Span, claim: Claim | None) -> None:
        if span.start > self.regions.resident:
            self._drop_pages(span)
        space.give_back(span)
        if claim:
            claim.release()

    def _drop_pages(self, span: Span) -> None:
        if hasattr(mmap, "MADV_REMOVE"):
            self._memory.madvise(mmap.MADV_REMOVE, span.start, span.stop - span.start)


def _whole_pages(nbytes: int) -> int:
    return -(-max(nbytes, 1) // _PAGE) * _PAGE


def _anonymous_file(nbytes: int) -> int:
    # Unlike /dev/shm, which Docker caps at 64 MB, a memfd is bounded only by memory.
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("gridwarp")
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, nbytes)
    return fd


def _address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])
