"""Which addresses of the arena are free."""

import bisect
import threading
from collections import deque
from typing import NamedTuple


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
