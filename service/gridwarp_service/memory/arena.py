"""The shared memory that holds every upload, input, result and stored field.

It is one sparse anonymous file that each process maps once, so an array crosses between them as an
offset, a shape and strides.
"""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridwarp_service.memory.budget import Budget, Claim, full, never_fits
from gridwarp_service.memory.counter import Quota, SharedCounter
from gridwarp_service.memory.free_list import FreeList, Span
from gridwarp_service.protocol import ArrayRef, name_of

_PAGE = mmap.PAGESIZE
_COUNT_BYTES = 8
# A growing upload needs its old place and its new one, and has left a gap before both. A request
# that borrows from stalled ones needs addresses while they still have theirs.
_ADDRESSES_PER_BYTE = 3


class Regions(NamedTuple):
    """The file's parts, in order: resident pages, counters, each front's others, fields and maps.

    A front may need the whole budget, so each has addresses for it. Unused, they cost nothing.
    The counters' page keeps any array from being half pinned, which CUDA's copies do not accept.
    """

    budget: int
    resident: int
    fields: int
    maps: int
    fronts: int

    @classmethod
    def within(
        cls, budget: int, resident_each: int, fields: int = 0, maps: int = 0, fronts: int = 1
    ) -> Self:
        """The largest regions of whole pages that keep within these sizes."""
        sizes = budget, min(resident_each, budget // 4 // fronts), fields, maps
        budget, resident_each, fields, maps = (size // _PAGE * _PAGE for size in sizes)
        return cls(budget, resident_each * fronts, fields, maps, fronts)

    def resident_span(self, front: int) -> Span:
        each = self.resident // self.fronts
        return Span(front * each, (front + 1) * each)

    def counter_span(self, which: int) -> Span:
        start = self.resident + which * self.fronts * _COUNT_BYTES
        return Span(start, start + self.fronts * _COUNT_BYTES)

    def request_span(self, front: int) -> Span:
        each = _ADDRESSES_PER_BYTE * (self.budget - self.resident // self.fronts)
        start = self.resident + _PAGE + front * each
        return Span(start, start + each)

    @property
    def field_span(self) -> Span:
        start = self.request_span(self.fronts - 1).stop
        return Span(start, start + self.fields)

    @property
    def map_span(self) -> Span:
        return Span(self.field_span.stop, self.field_span.stop + self.maps)


@dataclass
class Allocation:
    """The pages and the claim that go back when an array's last view is gone."""

    span: Span
    claim: Claim


class Arena:
    """Hands out arrays in shared memory, and takes each back when its last view is gone.

    There is no `free`. Whoever might still touch an array (a decoding thread, a job that a worker
    is running, a socket sending the reply) holds a reference to it, so its memory cannot pass to
    another request too early, however the request ends.

    The lowest free address is used first, and the resident bytes keep their pages between requests:
    steady traffic takes no page faults, and GPU workers pin that range once. Pages above it go back
    to the system as soon as they are free.

    Stored fields and cameras' maps outlive requests, so each has a region of its own, where it can
    neither crowd the others out nor break up their space. Only the hub allocates there.
    """

    def __init__(self, regions: Regions, fd: int | None = None, front: int = 0) -> None:
        """Make a new arena, or join the one whose file is `fd` as one of its fronts."""
        self.regions = regions
        self.fd = _anonymous_file(regions.map_span.stop) if fd is None else fd
        weakref.finalize(self, os.close, self.fd)
        self._memory = mmap.mmap(self.fd, 0)
        self._address = _address_of(np.frombuffer(self._memory, np.uint8))
        self._request_space = FreeList(regions.resident_span(front), regions.request_span(front))
        counters = [self.at(regions.counter_span(which)).data.cast("q") for which in range(7)]
        self.requests = Quota(counters[0], counters[1], counters[2], front)
        self.claimed = Quota(counters[3], counters[4], counters[5], front)
        self.faltering = SharedCounter(counters[6], front)
        """How many transfers have slowed, and may be about to count as stalled."""
        self.budget = Budget(regions.budget, self.claimed)
        self.largest = regions.budget - regions.resident
        """The most that one request may take."""
        self.is_fragmented = False
        """Set when the budget had room for an array, and this front's addresses had none."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Like `numpy.empty`. The array holds old bytes: write all of it before sending it.

        Raises:
            TooLargeError: The array would not fit even in an idle arena.
            OverloadedError: It does not fit now.
        """
        root, _ = self.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return root.view(dtype).reshape(shape)

    def allocate(
        self, nbytes: int, replacing: Allocation | None = None
    ) -> tuple[NDArray[np.uint8], Allocation]:
        """As `empty`. It takes over the claim of a smaller array that is about to be dropped."""
        self.check_fits(nbytes)
        held = replacing.span.stop - replacing.span.start if replacing else 0
        claim = self.budget.claim(_whole_pages(nbytes) - held)
        if (span := self._request_space.take(_whole_pages(nbytes))) is None:
            claim.release()
            self.is_fragmented = True
            raise full()
        if replacing:
            claim.absorb(replacing.claim)
        allocation = Allocation(span, claim)
        return self._root(span, nbytes, self._free, allocation), allocation

    def shrink(self, allocation: Allocation, nbytes: int) -> None:
        """Take back all but the first bytes. Nothing may touch the rest of the array again."""
        start, stop = allocation.span
        if (cut := start + _whole_pages(nbytes)) < stop:
            allocation.span = Span(start, cut)
            self._give_back(self._request_space, Span(cut, stop))
            allocation.claim.shrink(cut - start)

    def empty_in(self, space: FreeList, nbytes: int) -> NDArray[np.uint8] | None:
        """As `empty`, but in a store's space and outside the budget. None if there is no room."""
        if (span := space.take(_whole_pages(nbytes))) is None:
            return None
        return self._root(span, nbytes, self._give_back, space, span)

    def copy_of(self, array: NDArray[Any]) -> NDArray[Any]:
        """NumPy lets go of the GIL while it copies."""
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def check_fits(self, nbytes: int) -> None:
        """Refuse for good what no amount of waiting would make room for."""
        if nbytes > self.largest:
            raise never_fits(nbytes, self.largest)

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
        for counter in (self.requests, self.claimed, self.faltering):
            counter.clear(front)

    def holds(self, data: memoryview) -> bool:
        """Whether the bytes lie in this arena."""
        return 0 <= _address_of(np.asarray(data)) - self._address < len(self._memory)

    def locate(self, array: NDArray[Any]) -> ArrayRef:
        """Describe an array of this arena so that a worker can find it."""
        offset = _address_of(array) - self._address
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return ArrayRef(offset, array.shape, strides, name_of(array.dtype))

    @property
    def in_use(self) -> int:
        """The bytes that requests hold, here and elsewhere."""
        return self.budget.in_use

    def _root(
        self, span: Span, nbytes: int, when_gone: Callable[..., None], *arguments: object
    ) -> NDArray[np.uint8]:
        root = self.at(Span(span.start, span.start + nbytes))
        weakref.finalize(root, when_gone, *arguments).atexit = False
        return root

    def _free(self, allocation: Allocation) -> None:
        self._give_back(self._request_space, allocation.span)
        allocation.claim.release()

    def _give_back(self, space: FreeList, span: Span) -> None:
        if span.start > self.regions.resident:
            self._drop_pages(span)
        space.give_back(span)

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
