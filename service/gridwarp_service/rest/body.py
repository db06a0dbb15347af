"""A body's bytes as they arrive: inflated if they are gzip, and never past `max_body_bytes`."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator

from starlette.requests import ClientDisconnect, Request

from gridwarp import RequestError, TooLargeError, UnsupportedFormatError
from gridwarp_service.front.records import client_left

# A few bytes may inflate to very many, so other requests get a turn after each step of this size.
_STEP_BYTES = 2**16
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class UnsupportedEncodingError(UnsupportedFormatError):
    """Its reply names the one encoding that is read, as RFC 9110 asks."""


class Body:
    """Refuses at once what the headers show to be unreadable or too long."""

    def __init__(self, http: Request, max_body_bytes: int) -> None:
        self._http = http
        self._limit = max_body_bytes
        self._inflater = _Inflater() if _is_gzip(http) else None
        declared = int(http.headers.get("content-length", 0))
        self._check(declared, "is longer than")
        self.length = 0 if self._inflater else declared
        """How many bytes `chunks` will give. Zero stands for an unknown number."""

    async def chunks(self) -> AsyncIterator[bytes]:
        sent = inflated = 0
        try:
            async for chunk in self._http.stream():
                self._check(sent := sent + len(chunk), "is longer than")
                if not self._inflater:
                    yield chunk
                    continue
                for step in self._inflater.inflate(chunk):
                    self._check(inflated := inflated + len(step), "inflates to more than")
                    yield step
                    await asyncio.sleep(0)
        except ClientDisconnect:
            raise client_left() from None
        if self._inflater and not self._inflater.is_complete:
            raise _not_gzip("it is cut short")

    def _check(self, length: int, fault: str) -> None:
        if length > self._limit:
            limit = f"`max_body_bytes`, {self._limit:,}"
            raise TooLargeError(f"The body {fault} {limit}. Send less at a time.")


class _Inflater:
    """Reads gzip, which may be several members one after another."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_WINDOW)

    @property
    def is_complete(self) -> bool:
        return self._member.eof

    def inflate(self, chunk: bytes) -> Iterator[bytes]:
        # zlib copies the input that a step leaves over, so it is given little at a time.
        for start in range(0, len(chunk), _STEP_BYTES):
            yield from self._steps(chunk[start : start + _STEP_BYTES])

    def _steps(self, data: bytes) -> Iterator[bytes]:
        # Output that is pending when the input runs out comes with the next, the trailer at least.
        while data:
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP_WINDOW)
            try:
                step = self._member.decompress(data, _STEP_BYTES)
            except zlib.error as error:
                raise _not_gzip(str(error).rpartition(": ")[2]) from None
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            yield step


def _is_gzip(http: Request) -> bool:
    given = ",".join(http.headers.getlist("content-encoding"))
    match [word for word in given.lower().replace(",", " ").split() if word != "identity"]:
        case []:
            return False
        case ["gzip" | "x-gzip"]:
            return True
    raise UnsupportedEncodingError(
        f"The `Content-Encoding` {given[:80]!r} is not read. Send the body as it is, or as gzip."
    )


def _not_gzip(fault: str) -> RequestError:
    detail = (
        f"The body is not the gzip that its `Content-Encoding` says: {fault}. "
        "Compress the whole body, or leave that header out."
    )
    return RequestError(detail, code="malformed_body")
