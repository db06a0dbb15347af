"""Writes PNG of 8 or 16 bits, trading some size for several times the speed."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import png_stream as stream
from gridwarp.contract.pictures import tags
from gridwarp.contract.pictures.measures import METRES_PER_INCH
from gridwarp.contract.pictures.record import Picture, Writer

MAX_SIDE = 1_000_000
"""libpng refuses longer sides."""

DENSITY = struct.Struct(">II?")
"""`pHYs`: dots across and down, and whether they are per metre."""

_HEADER_END = 33


def encode(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    if picture.palette is None:
        head = stream.header(pixels), *_described(picture, pixels)
        return b"".join((*head, *stream.compressed(pixels)))
    file = _encode_indices(pixels[..., 0], picture)
    return with_chunks(file, _described(picture, pixels))


def draft(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    """As `Draft` reads it, where that can hold the picture."""
    if picture.palette is not None or pixels.dtype != np.uint8:
        return encode(pixels, picture)
    rows = stored(stream.unfiltered(pixels).data)
    return b"".join((stream.header(pixels), *_described(picture, pixels), *rows))


def orient(file: bytes, picture: Picture) -> bytes:
    return with_chunks(file, stream.chunk(b"eXIf", tags.exif_block(picture, with_resolution=False)))


def with_chunks(file: bytes | memoryview, pieces: Iterable[bytes | memoryview]) -> bytes:
    whole = memoryview(file)
    return b"".join((whole[:_HEADER_END], *pieces, whole[_HEADER_END:]))


def stored(rows: bytes | memoryview) -> list[bytes | memoryview]:
    """The end of a file that holds these rows as they are. ISA-L has no such level."""
    import imagecodecs

    blocks = bytes(imagecodecs.deflate_encode(cast(bytes, rows), level=0))
    return [*stream.chunk(b"IDAT", blocks), *stream.chunk(b"IEND", b"")]


def palette_entries(picture: Picture, least: int) -> NDArray[np.uint8]:
    """RGBA rows. `fill` may be a label that the palette lacks, such as 255, which is then black."""
    palette = picture.palette or b""
    palette += b"\0\0\0\xff" * (least - len(palette) // 4)
    return np.frombuffer(palette, np.uint8).reshape(-1, 4)


def _described(picture: Picture, pixels: NDArray[Any]) -> Iterator[bytes | memoryview]:
    """Write the chunks that say what the pixels mean."""
    if picture.profile:
        yield from stream.chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.profile))
    yield picture.png_colour
    if (dots := picture.resolution) and (whole := dots.rounded(METRES_PER_INCH, 2**31 - 1)):
        yield from stream.chunk(b"pHYs", DENSITY.pack(*whole, dots.is_absolute))
    if exif := tags.exif_block(picture, with_resolution=False):
        yield from stream.chunk(b"eXIf", exif)
    if xmp := tags.xmp_packet(picture, pixels.shape[:2]):
        yield from stream.chunk(b"iTXt", tags.XMP_KEYWORD + bytes(5) + xmp)


def _encode_indices(indices: NDArray[np.uint8], picture: Picture) -> memoryview:
    from PIL import Image

    entries = palette_entries(picture, int(indices.max()) + 1)
    image = Image.fromarray(indices)
    image.putpalette(entries[:, :3].tobytes())
    if opacities := entries[:, 3].tobytes().rstrip(b"\xff"):
        image.info["transparency"] = opacities
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getbuffer()


WRITER = Writer(
    encode,
    range(1, 5),
    MAX_SIDE,
    ("uint8", "uint16"),
    holds_palette=True,
    holds_png_colour=True,
    draft=draft,
    orient=orient,
)
