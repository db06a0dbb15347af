"""Hands freed heap memory back to the system, which glibc's allocator seldom does by itself."""

import asyncio
import ctypes

from gridwarp_service._admission import Admission

_QUIET_SECONDS = 1.0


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
