"""Steps through JSON that is still arriving.

JSON libraries, the streaming ones too, hold each string whole on the heap, and here a string may be
a file of a gigabyte. So this finds where values end, and leaves the short ones to `json`.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from gridwarp import GridwarpError, RequestError

# The most that is worked on before other requests get a turn.
_STEP_BYTES = 2**16
_SPACE = re.compile(rb"[ \t\r\n]*")
_QUOTE, _BACKSLASH = b'"\\'


class Scanner:
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._steps = _in_steps(chunks)
        self._data = b""
        self._at = 0
        self._passed = 0

    async def peek(self) -> bytes:
        """The next byte that is not white space, or none at the end."""
        while space := _SPACE.match(self._data, self._at):
            self._at = space.end()
            if self._at < len(self._data) or not await self._read_on():
                break
        return self._data[self._at : self._at + 1]

    async def accept(self, token: bytes) -> bool:
        """Pass the token if it comes next, and say whether it did."""
        if await self.peek() != token[:1]:
            return False
        if is_next := await self.ahead(len(token)) == token:
            self._at += len(token)
        return is_next

    async def ahead(self, count: int) -> bytes:
        """Give the next `count` bytes, or as many as are left, without passing them."""
        while len(self._data) - self._at < count and await self._read_on():
            pass
        return self._data[self._at : self._at + count]

    async def expect(self, token: bytes) -> None:
        if not await self.accept(token):
            raise self.malformed(f"`{token.decode()}` should come")

    async def items(self, closing: bytes) -> AsyncIterator[None]:
        """Stop before each item of the array or object that has just been opened."""
        if await self.accept(closing):
            return
        yield
        while await self.accept(b","):
            yield
        if not await self.accept(closing):
            raise self.malformed(f"`,` or `{closing.decode()}` should come")

    async def value(self, max_bytes: int, too_long: Callable[[], GridwarpError]) -> Any:
        """The next value, which is refused as soon as its text has passed `max_bytes`."""
        await self.peek()
        text, extent = bytearray(), _Extent()
        while True:
            ahead = self._data[self._at : self._at + max_bytes + 1 - len(text)]
            text += ahead[: (length := extent.within(ahead))]
            self._at += length
            if len(text) > max_bytes:
                raise too_long()
            if extent.has_ended or not await self._read_on():
                break
        try:
            return json.loads(text.decode())
        except (ValueError, RecursionError):
            raise self.malformed("no sound value ends") from None

    async def string_pieces(self, opening: bytes) -> AsyncIterator[bytes]:
        """Yield the rest of a string after `opening`, up to any quote, with escapes as they are."""
        await self.expect(opening)
        while (end := self._data.find(b'"', self._at)) < 0:
            piece, self._at = self._data[self._at :], len(self._data)
            yield piece
            if not await self._read_on():
                raise self.malformed("a string is cut short")
        piece, self._at = self._data[self._at : end], end + 1
        yield piece

    def malformed(self, fault: str) -> RequestError:
        place = f"at byte {self._passed + self._at:,}"
        detail = f"The body is not a JSON object: {fault} {place}. Let a JSON library write it."
        return RequestError(detail, code="malformed_body")

    async def _read_on(self) -> bool:
        step = await anext(self._steps, b"")
        self._passed += self._at
        self._data, self._at = self._data[self._at :] + step, 0
        return bool(step)


class _Extent:
    """Follows the strings and brackets of one value, to find where it ends."""

    def __init__(self) -> None:
        self.has_ended = False
        self._depth = 0
        self._is_quoted = self._is_escaped = False

    def within(self, text: bytes) -> int:
        """How many of these further bytes belong to the value."""
        for index, byte in enumerate(text):
            if self._is_escaped:
                self._is_escaped = False
            elif self._is_quoted:
                self._is_escaped, self._is_quoted = byte == _BACKSLASH, byte != _QUOTE
            elif not self._depth and byte in b",:]} \t\r\n":
                self.has_ended = True
                return index
            else:
                self._is_quoted = byte == _QUOTE
                self._depth += (byte in b"[{") - (byte in b"]}")
        return len(text)


async def _in_steps(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        for start in range(0, len(chunk), _STEP_BYTES):
            if start:
                await asyncio.sleep(0)
            yield chunk[start : start + _STEP_BYTES]
