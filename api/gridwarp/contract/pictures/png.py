"""Writes PNG of 8 or 16 bits, trading some size for several times the speed."""

import io
import zlib
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import png_stream as stream
from gridwarp.contract.pictures.record import Picture, Writer

MAX_SIDE = 1_000_000
"""libpng refuses longer sides."""

_HEADER_END = 33


def encode(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    if picture.palette is None:
        head = stream.header(pixels), *_colour_chunks(picture)
        return b"".join((*head, *stream.compressed(pixels)))
    file = _encode_indices(pixels[..., 0], picture)
    return b"".join((file[:_HEADER_END], *_colour_chunks(picture), file[_HEADER_END:]))


def draft(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    """As `Draft` reads it, where that can hold the picture."""
    if picture.palette is not None or pixels.dtype != np.uint8:
        return encode(pixels, picture)
    rows = stored(stream.unfiltered(pixels).data)
    return b"".join((stream.header(pixels), *_colour_chunks(picture), *rows))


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


def _colour_chunks(picture: Picture) -> Iterator[bytes | memoryview]:
    if picture.profile:
        yield from stream.chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.profile))
    yield picture.png_colour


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


WRITER = Writer(encode, range(1, 5), MAX_SIDE, ("uint8", "uint16"), holds_palette=True, draft=draft)
