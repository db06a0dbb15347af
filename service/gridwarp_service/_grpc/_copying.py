"""Runs the copying that protobuf's messages take."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_SLIGHT_BYTES = 2**20


async def copying(nbytes: int, work: Callable[..., _T], *arguments: object) -> _T:
    """On a thread, unless there is so little to copy that the trip would take longer."""
    if nbytes <= _SLIGHT_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)
