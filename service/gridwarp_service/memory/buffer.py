"""Shared memory for bytes that are still arriving."""

import asyncio

import numpy as np

from gridwarp_service.memory.arena import Allocation, Arena

# Copying this much is quicker than the trip to a thread.
_SMALL_BYTES = 2**20


class Buffer:
    """Bytes in the arena that can grow and shrink. Keep no view of `data` across either."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._allocation: Allocation | None = None
        self.data = memoryview(bytearray())

    async def grow(self, nbytes: int, keep: int) -> None:
        """Move the first `keep` bytes to a larger place, or raise as `Arena.empty` does."""
        array, self._allocation = self._arena.allocate(nbytes, replacing=self._allocation)
        kept, self.data = np.asarray(self.data[:keep]), array.data
        if keep > _SMALL_BYTES:
            await asyncio.to_thread(np.copyto, array[:keep], kept)
        elif keep:
            array[:keep] = kept

    def shrink(self, nbytes: int) -> None:
        """Give back all but the first bytes, which stay where they are."""
        if self._allocation and nbytes < len(self.data):
            self.data = self.data[:nbytes]
            self._arena.shrink(self._allocation, nbytes)
