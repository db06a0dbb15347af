"""Reads a multipart form as it arrives, with each file going straight into shared memory."""

from collections import defaultdict

import fastapi
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from gridwarp import InvalidInputError, RequestError, TooLargeError, UnsupportedFormatError
from gridwarp.contract.calls import Call
from gridwarp.contract.errors import option_too_long
from gridwarp.contract.ops import Op
from gridwarp_service.front.records import client_left
from gridwarp_service.memory.arena import Arena
from gridwarp_service.settings import Settings

_MAX_HEADER_BYTES = 8192
# An npy file aligns its values to 64 bytes from its start, so kernels can read them in place.
_ALIGNMENT = 64
_FIRST_BLOCK_BYTES = 2**20


async def read_call(http: fastapi.Request, op: Op, arena: Arena, limits: Settings) -> Call:
    """Read the body, refusing it at the first sign of a fault."""
    if http.scope["query_string"]:
        detail = "Options go in the form, not in the URL, as in `curl -F mode=bicubic`."
        raise InvalidInputError(detail, code="unknown_field")
    boundary = _boundary(http.headers.get("content-type"))
    declared = int(http.headers.get("content-length", 0))
    _check_length(declared, limits)

    capacity = declared + _ALIGNMENT * limits.max_parts if declared else _FIRST_BLOCK_BYTES
    reader = _Reader(op, _Files(arena, capacity), limits)
    received = 0
    try:
        parser = reader.parser(boundary)
        async for chunk in http.stream():
            received += len(chunk)
            _check_length(received, limits)
            parser.write(chunk)
    except FormParserError as error:
        raise _malformed(str(error)) from None
    except ClientDisconnect:
        raise client_left() from None
    if not reader.is_complete:
        raise _malformed("it ends before its closing boundary")
    return Call.parse(op, reader.parts, reader.options)


class _Files:
    """Lays files one after another in the arena."""

    def __init__(self, arena: Arena, capacity: int) -> None:
        self._arena = arena
        self._block = arena.empty((capacity,)).data
        self._start = self._end = 0

    def write(self, data: memoryview) -> None:
        if self._end + len(data) > len(self._block):
            self._grow(len(data))
        self._block[self._end : self._end + len(data)] = data
        self._end += len(data)

    def finish(self) -> memoryview:
        """End the current file and return it."""
        file = self._block[self._start : self._end]
        self._start = self._end = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        return file

    def _grow(self, extra: int) -> None:
        """Move the current file to a larger block. Only a body of undeclared length needs this."""
        begun = self._block[self._start : self._end]
        self._block = self._arena.empty((max(2 * (len(begun) + extra), _FIRST_BLOCK_BYTES),)).data
        self._block[: len(begun)] = begun
        self._start, self._end = 0, len(begun)


class _Reader:
    """Sorts the parser's events into files and options. A part's name decides which it is."""

    def __init__(self, op: Op, files: _Files, limits: Settings) -> None:
        self.parts: dict[str, list[memoryview]] = defaultdict(list)
        self.options: dict[str, str] = {}
        self.is_complete = False
        self._op = op
        self._files = files
        self._limits = limits
        self._count = 0
        self._name = ""
        self._is_unchosen = False
        self._header, self._text = bytearray(), bytearray()

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        self._check_header()

    def _on_text(self, data: bytes, start: int, end: int) -> None:
        self._text += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._on_text(data, start, end)
        self._check_header()

    def _check_header(self) -> None:
        if len(self._header) + len(self._text) > _MAX_HEADER_BYTES:
            raise _malformed(f"a part has a header of over {_MAX_HEADER_BYTES:,} bytes")

    def _on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            _, parameters = parse_options_header(bytes(self._text))
            self._name = parameters.get(b"name", b"").decode(errors="replace")
            self._is_unchosen = not parameters.get(b"filename")
        self._header.clear()
        self._text.clear()

    def _on_headers_finished(self) -> None:
        self._count += 1
        if self._count > (limit := self._limits.max_parts):
            detail = f"The form has more parts than `max_parts`, {limit}. Split it."
            raise TooLargeError(detail)
        if not self._name:
            raise _malformed("a part has no name")
        if self._name not in self._op.parts and not self._op.takes_option(self._name):
            raise self._op.unknown_name(self._name)
        if self._name in self.options:
            detail = f"`{self._name}` is given twice. Give it once; lists are comma-separated."
            raise InvalidInputError(detail, code="invalid_option")

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._name in self._op.parts:
            self._files.write(memoryview(data)[start:end])
        elif len(self._text) + end - start > self._limits.max_option_bytes:
            raise option_too_long(self._name, self._limits.max_option_bytes)
        else:
            self._on_text(data, start, end)

    def _on_part_end(self) -> None:
        if self._name in self._op.parts:
            # A browser sends a file input that was left alone as a part with no name or bytes.
            if (file := self._files.finish()) or not self._is_unchosen:
                self.parts[self._name].append(file)
        else:
            self.options[self._name] = self._text.decode(errors="replace")
        self._name = ""
        self._text.clear()

    def _on_end(self) -> None:
        self.is_complete = True


def _boundary(content_type: str | None) -> bytes:
    media_type, parameters = parse_options_header(content_type)
    if media_type.lower() != b"multipart/form-data":
        raise UnsupportedFormatError("Send the body as multipart/form-data, as `curl -F` does.")
    if not parameters.get(b"boundary"):
        raise _malformed("its Content-Type names no boundary")
    return parameters[b"boundary"]


def _check_length(length: int, limits: Settings) -> None:
    if length > limits.max_body_bytes:
        limit = f"`max_body_bytes`, {limits.max_body_bytes:,}"
        raise TooLargeError(f"The body is longer than {limit}. Send less at a time.")


def _malformed(fault: str) -> RequestError:
    detail = (
        f"The body is not a multipart form: {fault}. Let the HTTP client build it and its type."
    )
    return RequestError(detail, code="malformed_body")
