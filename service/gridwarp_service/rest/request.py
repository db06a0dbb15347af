"""From an HTTP request to a call: its body as it arrives, inflated and within its limit."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator

from starlette.requests import Request

from gridwarp import InvalidInputError, RequestError, TooLargeError, UnsupportedFormatError
from gridwarp.contract.calls import PREFER, Call
from gridwarp.contract.ops import Op
from gridwarp_service.front.access import client_left
from gridwarp_service.front.arguments import Arguments
from gridwarp_service.front.front import Front
from gridwarp_service.front.upload import Upload
from gridwarp_service.rest.form import parse_header, read_form
from gridwarp_service.rest.json_body import read_json

_FORM, _JSON = b"multipart/form-data", b"application/json"
# A few bytes may inflate to very many, so other requests get a turn after each step of this size.
_STEP_BYTES = 2**16
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class UnsupportedEncodingError(UnsupportedFormatError):
    """Its reply names the one encoding that is read, as RFC 9110 asks."""


async def read_call(front: Front, http: Request, op: Op) -> tuple[Call, list[str]]:
    """Read the body, refusing it at the first sign of a fault.

    Returns:
        The call, and what a form calls each file of the op's subject.
    """
    if http.scope["query_string"]:
        detail = "Options go in the body, not in the URL: as fields of the form or of the JSON."
        raise InvalidInputError(detail, code="unknown_field")
    media_type, parameters = parse_header(http.headers.get("content-type", ""))
    if media_type.lower() not in (_FORM, _JSON):
        raise UnsupportedFormatError(
            "Send the body as multipart/form-data, as `curl -F` does, or as application/json, "
            "and say which in `Content-Type`."
        )
    body = Body(http, front.settings.max_body_bytes)
    async with front.admission.uploading() as deadline:
        arguments = Arguments(op, Upload(front, deadline, body.length), front.settings)
        if media_type.lower() == _FORM:
            await read_form(body.chunks(), parameters.get(b"boundary"), arguments)
        else:
            await read_json(body.chunks(), arguments)
    call = await arguments.to_call()
    return call.preferring(http.headers.get(PREFER, "")), arguments.filenames


async def wait_for_hangup(http: Request) -> None:
    """Return once the client has left. Call it only when the body has been read."""
    while (await http.receive())["type"] != "http.disconnect":
        pass


class Body:
    """A request's bytes. It refuses at once what the headers show to be unreadable or too long."""

    def __init__(self, http: Request, max_body_bytes: int) -> None:
        self._http = http
        self._limit = max_body_bytes
        self._inflater = _Inflater() if _is_gzip(http) else None
        declared = int(http.headers.get("content-length", 0))
        self._check(declared, "is longer than")
        self.length = 0 if self._inflater else declared
        """How many bytes `chunks` will give. Zero stands for an unknown number."""

    async def chunks(self) -> AsyncIterator[bytes]:
        sent, inflated, has_more = 0, 0, True
        while has_more:
            if (message := await self._http.receive())["type"] == "http.disconnect":
                raise client_left()
            chunk, has_more = message.get("body", b""), message.get("more_body", False)
            self._check(sent := sent + len(chunk), "is longer than")
            if not self._inflater:
                yield chunk
                continue
            for step in self._inflater.inflate(chunk):
                self._check(inflated := inflated + len(step), "inflates to more than")
                yield step
                await asyncio.sleep(0)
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
