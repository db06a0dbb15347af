"""Reads a multipart form as it arrives, with each file going straight into shared memory."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import lru_cache, partial

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from gridwarp import InvalidInputError, RequestError, TooLargeError
from gridwarp.contract import npy
from gridwarp.contract.calls import Call
from gridwarp.contract.chains import MAX_STEPS_BYTES, steps_too_long
from gridwarp.contract.errors import option_too_long
from gridwarp.contract.ops import Op
from gridwarp.contract.spelling import MAX_NPY_BYTES, MAX_NUMBERS, RANKS, read_name
from gridwarp_service.front.upload import Upload
from gridwarp_service.settings import Settings

_MAX_HEADER_BYTES = 8192

parse_header = lru_cache(maxsize=64)(parse_options_header)
"""Splits a header into its value and parameters. A client sends the same ones every time."""


class Arguments:
    """The parts and options that a form, or JSON, has given so far. Files go to `upload`."""

    def __init__(self, op: Op, upload: Upload, limits: Settings) -> None:
        self.op = op
        self.upload = upload
        self.limits = limits
        self.parts: dict[str, list[slice]] = defaultdict(list)
        self.options: dict[str, str | bytes] = {}
        self.filenames: list[str] = []
        """What a form calls each file of the op's subject."""
        self._count = 0

    def begin(self, name: str) -> None:
        """Count one more file or option, and refuse it before it is read if it does not belong."""
        self._count += 1
        if self._count > (limit := self.limits.max_parts):
            detail = f"The body has more files and options than `max_parts`, {limit}. Split it."
            raise TooLargeError(detail)
        if name not in self.op.parts and not self.op.takes_option(name):
            raise self.op.unknown_name(name)
        if name in self.options:
            detail = f"`{name}` is given twice. Give it once; lists are comma-separated."
            raise InvalidInputError(detail, code="invalid_option")

    def limit_of(self, name: str) -> tuple[int, Callable[[], RequestError]]:
        """Give the most bytes that an option's text may have, and what builds the refusal."""
        if name == "steps":
            return MAX_STEPS_BYTES, steps_too_long
        limit = self.limits.max_option_bytes
        return limit, partial(option_too_long, name, limit)

    def to_call(self) -> Call:
        """Validate them. Ask only once the whole body has been read."""
        parts = {name: list(map(self.upload.view, files)) for name, files in self.parts.items()}
        return Call.parse(self.op, parts, self.options)


async def read_form(
    chunks: AsyncIterator[bytes], boundary: bytes | None, arguments: Arguments
) -> None:
    if not boundary:
        raise _malformed("its Content-Type names no boundary")
    reader = _Reader(arguments)
    try:
        parser = reader.parser(boundary)
        async for chunk in chunks:
            await arguments.upload.expect(len(chunk))
            parser.write(chunk)
    except FormParserError as error:
        raise _malformed(str(error)) from None
    if not reader.is_complete:
        raise _malformed("it ends before its closing boundary")


class _Reader:
    """Sorts the parser's events into files and options. A part's name decides which it is."""

    def __init__(self, arguments: Arguments) -> None:
        self.is_complete = False
        self._arguments = arguments
        self._op = arguments.op
        self._upload = arguments.upload
        self._name = self._filename = ""
        self._header, self._text = bytearray(), bytearray()

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_text,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
            max_header_size=_MAX_HEADER_BYTES,
        )

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_text(self, data: bytes, start: int, end: int) -> None:
        self._text += data[start:end]

    def _on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            _, parameters = parse_header(bytes(self._text))
            self._name = parameters.get(b"name", b"").decode(errors="replace")
            self._filename = parameters.get(b"filename", b"").decode(errors="replace")
        self._header.clear()
        self._text.clear()

    def _on_headers_finished(self) -> None:
        if not self._name:
            raise _malformed("a part has no name")
        self._arguments.begin(self._name)

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._name in self._op.parts:
            self._upload.write(memoryview(data)[start:end])
            return
        self._on_text(data, start, end)
        limit, too_long = self._arguments.limit_of(self._name)
        if len(self._text) <= limit:
            return
        if not self._is_npy():
            raise too_long()
        if len(self._text) > MAX_NPY_BYTES:
            detail = f"`{self._name}` has over {MAX_NUMBERS:,} numbers. Send fewer at a time."
            raise TooLargeError(detail)

    def _is_npy(self) -> bool:
        return self._text.startswith(npy.SIGNATURE) and read_name(self._name) in RANKS

    def _on_part_end(self) -> None:
        if self._name in self._op.parts:
            # A browser sends a file input that was left alone as a part with no name or bytes.
            file = self._upload.finish()
            if file.stop > file.start or self._filename:
                self._arguments.parts[self._name].append(file)
                if self._name == self._op.subject:
                    self._arguments.filenames.append(self._filename)
        else:
            text = self._text.decode(json.detect_encoding(self._text), errors="replace")
            self._arguments.options[self._name] = bytes(self._text) if self._is_npy() else text
        self._name = ""
        self._text.clear()

    def _on_end(self) -> None:
        self.is_complete = True


def _malformed(fault: str) -> RequestError:
    detail = (
        f"The body is not a multipart form: {fault}. Let the HTTP client build it and its type."
    )
    return RequestError(detail, code="malformed_body")
