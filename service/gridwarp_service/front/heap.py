"""Has glibc's allocator keep freed pages during work, and hand them back after it."""

import asyncio
import ctypes

from gridwarp_service.front.admission import Admission

_QUIET_SECONDS = 1.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_pages() -> None:
    """Call it before any thread starts. Fresh pages would cost gRPC more than its copies do."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)  # The threads' own heaps are unmapped as soon as they empty.
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


async def trim_when_idle(admission: Admission) -> None:
    """Trim after each spell of work, and never during one, which would reuse those pages."""
    if (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is None:
        return
    seen = trimmed = admission.total
    while True:
        await asyncio.sleep(_QUIET_SECONDS)
        if admission.total == seen != trimmed and not admission.count:
            await asyncio.to_thread(trim, ctypes.c_size_t(0))
            trimmed = seen
        seen = admission.total
