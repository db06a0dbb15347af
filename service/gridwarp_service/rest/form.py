"""Reads a multipart form as it arrives, with each file going straight into shared memory."""

from collections.abc import AsyncIterator
from functools import lru_cache

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from gridwarp import RequestError
from gridwarp_service.front.arguments import Arguments

_MAX_HEADER_BYTES = 8192

parse_header = lru_cache(maxsize=64)(parse_options_header)
"""Splits a header into its value and parameters. A client sends the same ones every time."""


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
        self._arguments.check_length(self._name, self._text, bool(self._filename))

    def _on_part_end(self) -> None:
        if self._name in self._op.parts:
            # A browser sends a file input that was left alone as a part with no name or bytes.
            file = self._upload.finish()
            if file.stop > file.start or self._filename:
                self._arguments.parts[self._name].append(file)
                if self._name == self._op.subject:
                    self._arguments.filenames.append(self._filename)
        else:
            self._arguments.set_option(self._name, self._text, bool(self._filename))
        self._name = ""
        self._text.clear()

    def _on_end(self) -> None:
        self.is_complete = True


def _malformed(fault: str) -> RequestError:
    detail = (
        f"The body is not a multipart form: {fault}. Let the HTTP client build it and its type."
    )
    return RequestError(detail, code="malformed_body")
