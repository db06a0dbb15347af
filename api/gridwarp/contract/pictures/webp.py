"""Writes WebP, losslessly unless `quality` was given. Grey becomes RGB."""

import io
import struct
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import tags
from gridwarp.contract.pictures.record import Picture, Writer

_CHUNK_START = struct.Struct("<4sI")
IS_ANIMATED, _HAS_EXIF, HAS_ALPHA = 0x02, 0x08, 0x10
"""Flags in the chunk VP8X."""


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    from PIL import Image

    frames = pixels.reshape(-1, *pixels.shape[-3:])
    image, *later = map(Image.fromarray, frames[..., 0] if frames.shape[3] == 1 else frames)
    # A lossless file's `quality` is the effort spent on making it small.
    settings: dict[str, Any] = {"lossless": True, "quality": 0, "method": 1}
    if "quality" in options.model_fields_set:
        settings = {"quality": options.quality}
    settings["exif"] = tags.exif_block(picture, with_resolution=True)
    settings["xmp"] = tags.xmp_packet(picture, frames.shape[1:3])
    if timing := picture.timing:
        settings |= {
            "duration": timing.in_ticks(1, 2**24 - 1),
            "loop": min(timing.plays, 2**16 - 1),
        }
        settings |= {"save_all": True, "append_images": later}
    file = io.BytesIO()
    image.save(file, "WEBP", exact=True, icc_profile=picture.profile, **settings)
    return file.getvalue()


def orient(file: bytes, picture: Picture) -> bytes:
    """Add an EXIF chunk with the orientation, and the VP8X chunk whose flag must announce it."""
    from PIL.WebPImagePlugin import WebPImageFile

    chunks, image = (
        {k: bytes(v) for k, v in read_chunks(memoryview(file))},
        WebPImageFile(io.BytesIO(file)),
    )
    flags = chunks.pop(b"VP8X", b"\0")[0] | _HAS_EXIF | HAS_ALPHA * (image.mode == "RGBA")
    sides = b"".join((side - 1).to_bytes(3, "little") for side in image.size)
    chunks = {b"VP8X": flags.to_bytes(4, "little") + sides} | chunks
    chunks[b"EXIF"] = tags.exif_block(picture, with_resolution=True)
    return _chunk(b"RIFF", b"".join((b"WEBP", *map(_chunk, chunks, chunks.values()))))


def read_chunks(file: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = _CHUNK_START.size + len(b"WEBP")
    while at + _CHUNK_START.size <= len(file):
        kind, length = _CHUNK_START.unpack_from(file, at)
        at += _CHUNK_START.size
        yield kind, file[at : at + length]
        at += length + length % 2


def _chunk(kind: bytes, content: bytes) -> bytes:
    return _CHUNK_START.pack(kind, len(content)) + content + bytes(len(content) % 2)


WRITER = Writer(
    encode,
    range(1, 5),
    16_383,
    holds_grey=False,
    holds_animation=True,
    heap_per_pixel=40,
    orient=orient,
)
