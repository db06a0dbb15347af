"""A reply as HTTP: a file, or a ZIP of several, with the rest in headers."""

import asyncio
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from gridwarp.contract.calls import STAGES, UPRIGHT, Reply
from gridwarp.contract.formats import FILE_TYPES
from gridwarp.contract.ops import Op
from gridwarp_service.memory.budget import Budget

ZIP_COPIES = 2
ZIP_MEDIA_TYPE = "application/zip"
HEADERS = {
    "Content-Disposition": "A name to save the result under, with its format's extension.",
    "Server-Timing": "Milliseconds spent in decode, queue, compute and encode.",
    "X-Request-Id": "The request's own, or a new one.",
    "X-Batch-Size": "How many jobs were in the batch that ran this one.",
    "X-Backend": "triton, cpu or reference.",
    "X-Exif-Orientation": "The orientation by which a picture was turned upright, if one was.",
    "X-Warning": 'One for each option that probably did not do what was meant: `code; detail="…"`.',
}

_SERVER_TIMING = ", ".join(f"{stage};dur={{{stage}:.2f}}" for stage in STAGES)
# A reader shows progress by taking a slice. TLS copies each, outside the memory budget.
_SLICE_BYTES = 2**20
# Copying this much is quicker than one more write to the socket.
_JOINED_BYTES = 2**18
_EXTENSION = re.compile(r"\.\w{1,11}(\.gz)?\Z", re.IGNORECASE)
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]+")
# File systems take 255 bytes, and the op and the extension are still to come.
_MAX_STEM_BYTES = 160


async def to_response(reply: Reply, stem: str, request_id: str, budget: Budget) -> Response:
    """Build the response. A file is named `stem`, with the extension of its format."""
    pieces: Sequence[bytes | memoryview]
    match reply.files:
        case [] if reply.field_id:
            return JSONResponse({"id": reply.field_id}, headers=dict(_headers(reply, request_id)))
        case [file] if not file.target:
            pieces, suffix = file.pieces, file.suffix
            media_type = FILE_TYPES[file.format].media_type
        case _:
            pieces = [budget.count(await asyncio.to_thread(_zip, reply))]
            media_type, suffix = ZIP_MEDIA_TYPE, ".zip"
    described = (
        ("content-type", media_type),
        ("content-disposition", content_disposition(stem + suffix)),
    )
    return _PiecesResponse(pieces, [*described, *_headers(reply, request_id)])


def result_stem(op: Op, uploads: Sequence[str]) -> str:
    """Name a result so that it cannot replace its input: `photo-resize` for `photo.jpg`."""
    route = op.route.replace("/", "-")
    stem = _harmless_stem(uploads[0]) if len(uploads) == 1 else ""
    return f"{stem}-{route}" if stem else route


def content_disposition(filename: str) -> str:
    """Write RFC 6266's header, for a name that is made of a `result_stem` and an extension."""
    if filename.isascii():
        return f'attachment; filename="{filename}"'
    # curl reads only the plain parameter.
    plain = _BEYOND_ASCII.sub("_", filename)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(filename)}"


@lru_cache(maxsize=64)
def _harmless_stem(path: str) -> str:
    """Drop a name's folders, and whatever could make it a hidden file or a command's flag."""
    name = path.replace("\\", "/").rpartition("/")[2]
    stem = _EXTENSION.sub("", name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return "".join(each if _is_harmless(each) else "_" for each in stem).lstrip("._- ")


def _is_harmless(character: str) -> bool:
    """Accept a letter, a mark or a digit of any script, and what commonly stands between them."""
    return unicodedata.category(character)[0] in "LMN" or character in "._- "


def _headers(reply: Reply, request_id: str) -> Iterator[tuple[str, str]]:
    yield "x-request-id", request_id
    if reply.timing:
        yield "server-timing", _SERVER_TIMING.format_map(reply.timing)
        yield "x-batch-size", str(reply.batch_size)
        yield "x-backend", reply.backend
    if set(reply.exif_orientations) - {UPRIGHT}:
        yield "x-exif-orientation", ",".join(map(str, reply.exif_orientations))
    for warning in reply.warnings:
        # As a JSON string, any text is one line of ASCII, and survives a proxy's joining headers.
        yield "x-warning", f"{warning.code}; detail={json.dumps(warning.detail)}"


def _zip(reply: Reply) -> bytes:
    """Pack the files in order, as `0000.png`, `0001.npy` and so on, or by their targets."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, file in zip(reply.file_names(), reply.files, strict=True):
            # A ZipInfo is undated, so equal requests get equal bytes.
            archive.writestr(zipfile.ZipInfo(name + file.suffix), file.content)
    return packed.getvalue()


class _PiecesResponse(Response):
    """Sends a file piece by piece, so that a tensor goes from shared memory to the socket."""

    def __init__(
        self, pieces: Sequence[bytes | memoryview], headers: list[tuple[str, str]]
    ) -> None:
        length = sum(map(len, pieces))
        self.status_code, self.background = 200, None
        self.raw_headers = [(name.encode(), value.encode()) for name, value in headers]
        self.raw_headers.append((b"content-length", b"%d" % length))
        self._pieces = [
            memoryview(piece)[start : start + _SLICE_BYTES]
            for piece in ([b"".join(pieces)] if length <= _JOINED_BYTES else pieces)
            for start in range(0, len(piece), _SLICE_BYTES)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for count, piece in enumerate(self._pieces, 1):
            more = count < len(self._pieces)
            await send({"type": "http.response.body", "body": piece, "more_body": more})
