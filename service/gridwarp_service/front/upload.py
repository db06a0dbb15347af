"""Where a body's files lie while it arrives, and how much memory it may hold meanwhile."""

from functools import partial

from gridwarp_service.front.front import Front
from gridwarp_service.front.transfers import Progress
from gridwarp_service.memory.buffer import Buffer

# An npy file aligns its values to 64 bytes from its start, so kernels can read them in place.
_ALIGNMENT = 64
_EARNEST_BYTES = 2**16


class Upload(Progress):
    """Lays files one after another in the arena.

    A sender that has begun in earnest gets room for all that it declared. So its bytes are not
    moved again, and of a burst that does not fit, the excess is refused at the start. Any other,
    and one that has stalled, holds at most twice what has come.
    """

    grace_seconds = 1.0
    is_seen = True

    def __init__(self, front: Front) -> None:
        super().__init__()
        self.received = 0
        self._front = front
        self._buffer = Buffer(front.arena)
        self._padding = _ALIGNMENT * front.settings.max_parts
        self._declared = self._start = self._end = 0
        self._has_stalled = False

    def declare(self, length: int) -> None:
        """Refuse a length that can never fit. Zero stands for an unknown one."""
        if length:
            self._front.arena.check_fits(length + self._padding)
        self._declared = length

    async def expect(self, nbytes: int) -> None:
        """Make room for this much more of the body, before any of it is written."""
        self.received += nbytes
        if self._needed > self.held:
            self.is_held_up = True
            grow = partial(self._buffer.grow, self._capacity(), min(self._end, self.held))
            await self._front.admission.patiently(grow)
            self.held, self.is_held_up = len(self._buffer.data), False

    def write(self, data: memoryview) -> None:
        self._buffer.data[self._end : self._end + len(data)] = data
        self._end += len(data)

    def finish(self) -> slice:
        """End the current file, and return where it lies."""
        file = slice(self._start, self._end)
        self._start = self._end = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        return file

    def view(self, file: slice) -> memoryview:
        """A file's bytes. Ask only once the whole body has come, since until then they may move."""
        return self._buffer.data[file]

    def moved(self) -> int:
        return self.received

    def on_stalled(self) -> None:
        self._has_stalled = self.received > 0
        self._buffer.shrink(2 * self.received)
        self.held = len(self._buffer.data)

    @property
    def _needed(self) -> int:
        # A part's boundary and headers are not kept, and are longer than half of its padding.
        return self.received + min(self.received, self._padding)

    def _capacity(self) -> int:
        whole = self._declared + self._padding if self._declared else self._front.arena.largest
        is_in_earnest = self.received >= min(self._declared, _EARNEST_BYTES)
        if self._declared and is_in_earnest and not self._has_stalled:
            return whole
        return max(min(2 * self.received, whole), self._needed)
