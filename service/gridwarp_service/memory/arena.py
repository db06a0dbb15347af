"""The shared memory that holds every upload, input, result and stored field.

It is one sparse anonymous file that each process maps once, so an array crosses between them as an
offset, a shape and strides.
"""

import bisect
import ctypes
import math
import mmap
import os
import tempfile
import threading
import weakref
from collections import deque
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridwarp_service.memory.budget import Budget, Claim, SharedCounter, never_fits

_PAGE = mmap.PAGESIZE
_COUNT_BYTES = 8
# A growing upload needs its old place and its new one, and has left a gap before both.
_ADDRESSES_PER_BYTE = 3


class Span(NamedTuple):
    start: int
    stop: int


class FreeList:
    """The free parts of some spans of addresses. The lowest that fits is taken first."""

    def __init__(self, *spans: Span) -> None:
        self._free = [span for span in spans if span.start < span.stop]
        self._lock = threading.Lock()
        # Finalizers run on any thread, even one that holds the lock, so they only append here.
        self._returned: deque[Span] = deque()

    @property
    def free_bytes(self) -> int:
        with self._lock:
            self._merge_returned()
            return sum(stop - start for start, stop in self._free)

    def take(self, nbytes: int) -> Span | None:
        with self._lock:
            self._merge_returned()
            for index, (start, stop) in enumerate(self._free):
                if stop - start >= nbytes:
                    rest = start + nbytes
                    self._free[index : index + 1] = [Span(rest, stop)] if rest < stop else []
                    return Span(start, rest)
        return None

    def give_back(self, span: Span) -> None:
        self._returned.append(span)

    def _merge_returned(self) -> None:
        while self._returned:
            start, stop = self._returned.popleft()
            index = bisect.bisect(self._free, (start, stop))
            if index < len(self._free) and self._free[index].start == stop:
                stop = self._free.pop(index).stop
            if index > 0 and self._free[index - 1].stop == start:
                index -= 1
                start = self._free.pop(index).start
            self._free.insert(index, Span(start, stop))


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


class Block(NamedTuple):
    """Bytes that were taken from the arena, and their claim on the budget."""

    array: NDArray[np.uint8]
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
        self._address = address_of(self._memory)
        self._process = os.getpid()
        self._request_space = FreeList(regions.resident_span(front), regions.request_span(front))
        self.requests, self.places, self._claimed, refusals = (
            SharedCounter(self.at(regions.counter_span(which)).data.cast("q"), front)
            for which in range(4)
        )
        """`requests` counts those in progress, and `places` those that have wholly arrived."""
        self.budget = Budget(regions.budget, self._claimed, refusals)
        self.largest = regions.budget - regions.resident
        """The most that one request may take."""
        self._watchers: dict[int, tuple[weakref.ref[Any], FreeList, Span, Claim | None]] = {}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Like `numpy.empty`. The array holds old bytes: write all of it before sending it.

        Raises:
            TooLargeError: The array would not fit even in an idle arena.
            OverloadedError: It does not fit now.
        """
        root = self.allocate(math.prod(shape) * np.dtype(dtype).itemsize).array
        return root.view(dtype).reshape(shape)

    def allocate(self, nbytes: int, replacing: Block | None = None, leaving: int = 0) -> Block:
        """Take bytes as `empty` does.

        Args:
            nbytes: How many.
            replacing: A smaller block that is about to be dropped, whose claim is taken over.
            leaving: How much of the budget must stay free.
        """
        self.check_fits(nbytes)
        pages = _whole_pages(nbytes)
        held = _whole_pages(len(replacing.array)) if replacing else 0
        claim = self.budget.claim(pages - held, leaving)
        if (span := self._request_space.take(pages)) is None:
            claim.release()
            raise self.budget.refuse()
        if replacing:
            claim.absorb(replacing.claim)
        return Block(self._hand_out(self._request_space, span, nbytes, claim), claim)

    def empty_in(self, space: FreeList, nbytes: int) -> NDArray[np.uint8] | None:
        """As `empty`, but in a store's space and outside the budget. None if there is no room."""
        span = space.take(_whole_pages(nbytes))
        return span and self._hand_out(space, span, nbytes, None)

    def copy_of(self, array: NDArray[Any]) -> NDArray[Any]:
        """Copy an array into the arena. NumPy lets go of the GIL meanwhile."""
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def check_fits(self, nbytes: int) -> None:
        """Refuse for good what no amount of waiting would make room for."""
        if nbytes > self.largest:
            raise never_fits(nbytes, self.largest)

    def lend(self, data: memoryview) -> memoryview:
        """Give another view of the bytes, which does not keep them from being reused."""
        return self.at(self.span_of(data)).data

    def at(self, span: Span) -> NDArray[np.uint8]:
        """View the bytes there, whoever holds them. NumPy makes this the base of its views."""
        return np.frombuffer(self._memory, np.uint8, span.stop - span.start, span.start)

    def span_of(self, data: memoryview) -> Span:
        """Give where bytes of this arena lie."""
        start = address_of(data) - self._address
        return Span(start, start + len(data))

    def clear(self, front: int) -> None:
        """Take back all that a dead front held, once no worker is at any of its jobs."""
        self._drop_pages(self.regions.request_span(front))
        for counter in (self.requests, self.places, self._claimed):
            counter.clear(front)

    def offset_of(self, data: memoryview) -> int | None:
        """Give where the bytes start in this arena, or None if they lie outside it."""
        if data.readonly or not data:  # ctypes takes neither, and the arena's views are writable.
            return None
        offset = address_of(data) - self._address
        return offset if 0 <= offset < len(self._memory) else None

    @property
    def in_use(self) -> int:
        """The bytes that requests hold, here and elsewhere."""
        return self.budget.in_use

    def _hand_out(
        self, space: FreeList, span: Span, nbytes: int, claim: Claim | None
    ) -> NDArray[np.uint8]:
        array = np.frombuffer(self._memory, np.uint8, nbytes, span.start)
        watcher = weakref.ref(array, self._take_back)
        self._watchers[id(watcher)] = watcher, space, span, claim
        return array

    def _take_back(self, watcher: weakref.ref[Any]) -> None:
        """Runs on whichever thread drops an array's last view."""
        if os.getpid() != self._process:  # A forked child must leave its parent's pages alone.
            return
        _, space, span, claim = self._watchers.pop(id(watcher))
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


def address_of(data: memoryview | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(data))
