"""A reply as HTTP: a file, or a ZIP of several, with the rest in headers."""

import asyncio
import io
import json
import zipfile
from collections.abc import Iterator, Sequence

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from gridwarp.contract.calls import UPRIGHT, File, Reply
from gridwarp.contract.formats import FILE_TYPES
from gridwarp_service.memory.budget import Budget
from gridwarp_service.rest.connection import note_reply
from gridwarp_service.rest.filenames import content_disposition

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

# TLS encrypts all that it is given into a copy, which the memory budget does not count.
_SLICE_BYTES = 4 * 2**20
# Copying this much is quicker than one more write to the socket.
_JOINED_BYTES = 2**18


async def to_response(reply: Reply, stem: str, budget: Budget) -> Response:
    """A file is named `stem`, with the extension of its format."""
    response: Response
    match reply.files:
        case []:
            response = JSONResponse({"id": reply.field_id})
        case [file]:
            media_type = FILE_TYPES[file.format].media_type
            response = _PiecesResponse(file.pieces, media_type, stem + file.suffix)
        case _:
            packed = await asyncio.to_thread(_zip, reply.files)
            response = _PiecesResponse([budget.count(packed)], ZIP_MEDIA_TYPE, f"{stem}.zip")
    for name, value in _headers(reply):
        response.headers.append(name, value)
    return response


def _headers(reply: Reply) -> Iterator[tuple[str, str]]:
    if reply.timing:
        yield "Server-Timing", ", ".join(f"{k};dur={v:.2f}" for k, v in reply.timing.items())
        yield "X-Batch-Size", str(reply.batch_size)
        yield "X-Backend", reply.backend
    if set(reply.exif_orientations) - {UPRIGHT}:
        yield "X-Exif-Orientation", ",".join(map(str, reply.exif_orientations))
    for warning in reply.warnings:
        # As a JSON string, any text is one line of ASCII, and survives a proxy's joining headers.
        yield "X-Warning", f"{warning.code}; detail={json.dumps(warning.detail)}"


def _zip(files: Sequence[File]) -> bytes:
    """Pack files in order, as `0000.png`, `0001.npy` and so on."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for index, file in enumerate(files):
            # A ZipInfo is undated, so equal requests get equal bytes.
            entry = zipfile.ZipInfo(f"{index:04}{file.suffix}")
            archive.writestr(entry, file.content)
    return packed.getvalue()


class _PiecesResponse(Response):
    """Sends a file piece by piece, so that a tensor goes from shared memory to the socket."""

    def __init__(self, pieces: Sequence[bytes | memoryview], media_type: str, name: str) -> None:
        length = sum(map(len, pieces))
        headers = {"Content-Length": str(length), "Content-Disposition": content_disposition(name)}
        super().__init__(headers=headers, media_type=media_type)
        self._held = length if length > _JOINED_BYTES else 0
        self._pieces = [
            memoryview(piece)[start : start + _SLICE_BYTES]
            for piece in ([b"".join(pieces)] if length <= _JOINED_BYTES else pieces)
            for start in range(0, len(piece), _SLICE_BYTES)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        note_reply(scope, self._held)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for count, piece in enumerate(self._pieces, 1):
            more = count < len(self._pieces)
            await send({"type": "http.response.body", "body": piece, "more_body": more})
