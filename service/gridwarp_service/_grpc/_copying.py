"""Keeps the copying that protobuf's messages take short, and off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from gridwarp._errors import RequestError

_T = TypeVar("_T")
_SLIGHT_BYTES = 2**20


class Received:
    """A message's bytes, which are let go as soon as they are parsed."""

    def __init__(self, data: bytes) -> None:
        self.nbytes = len(data)
        self._unparsed = [data]

    def parse(self, kind: type[Message]) -> Message:
        try:
            return kind.FromString(self._unparsed.pop())
        except DecodeError:
            detail = f"The message is not a {kind.DESCRIPTOR.name}. Build it from gridwarp.proto."
            raise RequestError(detail, code="malformed_body") from None


async def copying(nbytes: int, work: Callable[..., _T], *arguments: object) -> _T:
    """On a thread, unless there is so little to copy that the trip would take longer."""
    if nbytes <= _SLIGHT_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)
