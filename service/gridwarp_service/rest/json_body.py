"""Reads a JSON body as it arrives, with each file decoded straight into shared memory."""

import binascii
import codecs
import json
import re
from collections.abc import AsyncIterator
from functools import partial

from gridwarp import InvalidInputError, RequestError
from gridwarp.contract.ops import CAMERA_PARTS
from gridwarp_service.front.arguments import Arguments
from gridwarp_service.rest.json_scanner import Scanner

_MAX_NAME_BYTES = 1024
# An upload leaves room between files for a form's boundaries and headers, which JSON lacks.
_BETWEEN_FILES_BYTES = 64
_LONGEST_ESCAPE = len(r"\u002b")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_MAX_MEDIA_TYPE_BYTES = 4096
# Browsers leave commas and quotes in a media type's parameters, as in `codecs="vp8,opus"`.
_DATA_URL_OPENING = re.compile(rb'"data:(?:[^"\\]|\\.)*?; ?base64,', re.IGNORECASE)


async def read_json(chunks: AsyncIterator[bytes], arguments: Arguments) -> None:
    await _Reader(Scanner(chunks), arguments).read()


class _Reader:
    """Sorts an object's members into files and options. A member's name decides which it is."""

    def __init__(self, scanner: Scanner, arguments: Arguments) -> None:
        self._scanner = scanner
        self._arguments = arguments
        self._upload = arguments.upload
        self._given_parts: set[str] = set()

    async def read(self) -> None:
        await self._scanner.accept(codecs.BOM_UTF8)
        await self._scanner.expect(b"{")
        async for _ in self._scanner.items(b"}"):
            name = await self._read_name()
            if name in self._arguments.op.parts:
                await self._read_part(name)
            else:
                self._arguments.begin(name)
                self._arguments.options[name] = await self._read_text(name)
        if await self._scanner.peek():
            raise self._scanner.malformed("something follows it")

    async def _read_name(self) -> str:
        if await self._scanner.peek() != b'"':
            raise self._scanner.malformed("a name in double quotes should come")
        too_long = partial(self._scanner.malformed, f"a name passes {_MAX_NAME_BYTES:,} bytes")
        name: str = await self._scanner.value(_MAX_NAME_BYTES, too_long)
        await self._scanner.expect(b":")
        return name

    async def _read_text(self, name: str) -> str:
        """The next value as a form would spell it, so that both are validated as one."""
        match await self._scanner.value(*self._arguments.limit_of(name)):
            case None:
                return ""
            case str(text):  # JSON can spell half of a surrogate pair, which no reply could quote.
                return text.encode(errors="replace").decode()
            case value:
                return json.dumps(value)

    async def _read_part(self, name: str) -> None:
        if name in self._given_parts:
            detail = f"`{name}` is given twice. Give it once, with an array for several files."
            raise InvalidInputError(detail, code="invalid_option")
        self._given_parts.add(name)
        if await self._scanner.accept(b"["):
            async for _ in self._scanner.items(b"]"):
                await self._read_file(name)
        elif not await self._scanner.accept(b"null"):
            await self._read_file(name)

    async def _read_file(self, name: str) -> None:
        self._arguments.begin(name)
        if await self._scanner.accept(b'""'):  # Left out, as an empty field of a form is.
            return
        await self._upload.expect(_BETWEEN_FILES_BYTES)
        async for data in self._content(name):
            await self._upload.expect(len(data))
            self._upload.write(memoryview(data))
        self._arguments.parts[name].append(self._upload.finish())

    async def _content(self, name: str) -> AsyncIterator[bytes]:
        is_camera, first = name in CAMERA_PARTS, await self._scanner.peek()
        if is_camera and first == b"{":
            yield (await self._read_text(name)).encode()
        elif is_camera and await self._accept_panorama():
            yield b"equirect"
        elif first == b'"':
            decoder = _Base64(name)
            async for piece in self._scanner.string_pieces(await self._find_opening(name)):
                yield decoder.decode(piece)
            yield decoder.finish()
        elif first:
            raise _not_base64(name)
        else:
            raise self._scanner.malformed("it is cut short")

    async def _find_opening(self, name: str) -> bytes:
        """Give what comes before a string's base64: a quote, and any data URL's media type."""
        if (await self._scanner.ahead(len(b'"data:'))).lower() != b'"data:':
            return b'"'
        if opening := _DATA_URL_OPENING.match(await self._scanner.ahead(_MAX_MEDIA_TYPE_BYTES)):
            return opening[0]
        detail = (
            f"`{name}` is a data URL that is empty or not base64. "
            "Send one that starts like `data:image/png;base64,`."
        )
        raise RequestError(detail, code="malformed_body")

    async def _accept_panorama(self) -> bool:
        """Its names would pass for base64, and are meant as words."""
        accept = self._scanner.accept
        return await accept(b'"equirect"') or await accept(b'"equirectangular"')


class _Base64:
    """Decodes a JSON string's text, however it is cut into pieces.

    Either alphabet will do, and padding and line breaks are optional. Encoders escape some of it:
    PHP's the `/`, .NET's the `+` and Gson the `=`.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._escape = self._digits = b""

    def decode(self, piece: bytes) -> bytes:
        text = self._escape + piece
        # An escape near the end may be incomplete, so it waits for the next piece.
        cut = text.rfind(b"\\", 1 - _LONGEST_ESCAPE)
        text, self._escape = (text, b"") if cut < 0 else (text[:cut], text[cut:])
        digits = self._digits + self._digits_in(text)
        # So does the last group of four, which alone may have padding.
        cut = max(len(digits) - 1, 0) // 4 * 4
        digits, self._digits = digits[:cut], digits[cut:]
        if digits.endswith(b"="):
            raise _not_base64(self._name)
        return self._bytes_of(digits)

    def finish(self) -> bytes:
        digits = self._digits + self._digits_in(self._escape)
        return self._bytes_of(digits + b"=" * (-len(digits) % 4))

    def _digits_in(self, text: bytes) -> bytes:
        if b"\\" in text:
            try:
                text = json.loads(f'"{text.decode()}"').encode()
            except ValueError:
                raise _not_base64(self._name) from None
        return text.translate(_FROM_URL_SAFE, b"\r\n")

    def _bytes_of(self, digits: bytes) -> bytes:
        try:
            return binascii.a2b_base64(digits, strict_mode=True)
        except binascii.Error:
            raise _not_base64(self._name) from None


def _not_base64(name: str) -> RequestError:
    detail = (
        f"`{name}` is not base64. Send the file's bytes as a base64 string or a `data:` URL, or "
        "an array of those. The service reads no paths and fetches no URLs."
    )
    return RequestError(detail, code="malformed_body")
