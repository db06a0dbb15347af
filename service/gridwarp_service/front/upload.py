"""Where a body's files lie while it arrives, and how much memory it may hold meanwhile."""

import asyncio

import numpy as np

from gridwarp_service.front.admission import UPLOAD_STALL_SECONDS, Deadline
from gridwarp_service.front.front import Front
from gridwarp_service.memory.arena import Block

# An npy file aligns its values to 64 bytes from its start, so kernels can read them in place.
_ALIGNMENT = 64
# A sender has begun in earnest, or is making progress, once it has sent this much.
_STEP_BYTES = 2**16
# Copying this much is quicker than the trip to a thread.
_SMALL_BYTES = 2**20
# Copying this much takes a few milliseconds. Other requests then get a turn.
TURN_BYTES = 2**23


class Upload:
    """Lays files one after another in shared memory.

    A sender that has begun in earnest gets room for all that it declared. So its bytes are not
    moved again, and of a burst that does not fit, the excess is refused at the start. Any other
    holds at most twice what has come. Large uploads leave `resident_bytes` of the budget free, so
    that small requests fit beside them.

    Args:
        front: Whose memory it takes.
        deadline: The open deadline of the upload, which is told of its progress.
        declared: The body's length, or 0 if that is unknown.
    """

    def __init__(self, front: Front, deadline: Deadline, declared: int) -> None:
        self.received = 0
        self._front = front
        self._deadline = deadline
        self._padding = _ALIGNMENT * front.settings.max_parts
        self._declared = declared
        self._block: Block | None = None
        self._data = memoryview(bytearray())
        self._start = self._end = self._next_step = 0
        if declared:
            front.arena.check_fits(declared + self._padding)

    async def expect(self, nbytes: int) -> None:
        """Make room for this much more of the body, before any of it is written."""
        self.received += nbytes
        # A part's boundary and headers are not kept, and are longer than half of its padding.
        if (needed := self.received + min(self.received, self._padding)) > len(self._data):
            await self._grow(needed)
        if self.received >= self._next_step:
            # Whoever holds much has to move in proportion, or a trickle would keep it all.
            pace = len(self._data) / self._front.settings.upload_timeout_seconds
            self._next_step = self.received + max(int(pace * UPLOAD_STALL_SECONDS), _STEP_BYTES)
            self._deadline.end_if_stalled(UPLOAD_STALL_SECONDS)

    def write(self, data: memoryview) -> None:
        start, self._end = self._end, self._end + len(data)
        self._data[start : self._end] = data

    async def add(self, file: memoryview) -> memoryview:
        """Copy one of the declared files, which is at hand. The copy never moves."""
        if self._block is None:
            await self._grow(self._declared + self._padding)
        for start in range(0, len(file), TURN_BYTES):
            if start:
                await asyncio.sleep(0)
            self.write(file[start : start + TURN_BYTES])
        return self.view(self.finish())

    def finish(self) -> slice:
        """End the current file, and return where it lies."""
        file = slice(self._start, self._end)
        self._start = self._end = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        return file

    def view(self, file: slice) -> memoryview:
        """Give a file's bytes. Ask only once the whole body has come: until then they may move."""
        return self._data[file]

    async def _grow(self, needed: int) -> None:
        arena, nbytes = self._front.arena, self._declared + self._padding
        if not self._declared or self.received < min(self._declared, _STEP_BYTES):
            most = nbytes if self._declared else arena.largest
            nbytes = max(min(2 * self.received, most), needed)
        leaving = arena.regions.resident if nbytes > 2 * _SMALL_BYTES else 0
        self._block = arena.allocate(nbytes, self._block, leaving)
        kept, self._data = self._data[: self._end], self._block.array.data
        if len(kept) > _SMALL_BYTES:
            await asyncio.to_thread(np.copyto, self._block.array[: len(kept)], np.asarray(kept))
        else:
            self._data[: len(kept)] = kept
