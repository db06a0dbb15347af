"""AVIF, through libavif. No binding of it tells a picture's depth, colour tags or crop."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, cast

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL.AvifImagePlugin import AvifImageFile

from gridwarp.contract.pictures import png_stream
from gridwarp.contract.pictures.colour import PNG_CHUNKS
from gridwarp_service.formats import _av1, _heif, _pillow
from gridwarp_service.formats._encoded import (
    Encoded,
    animated,
    blaming_the_file,
    filled_by,
    picture_axes,
)
from gridwarp_service.formats._record import FileFormat

# Colour and alpha may have four layers each, beside thumbnails, depth and a gain map.
_CODED_PER_PIXEL, _SPARE_PIXELS = 16, 2**22
_UNSPECIFIED, _SRGB = 2, (1, 13)
_STEPS_PER_NIT = 10_000


def probe(data: memoryview, part: str) -> Encoded:
    if _heif.is_sequence(data):
        raise animated(part, "AVIF")
    with blaming_the_file(part, "AVIF"):
        main, items = _heif.read_items(data)
        encoded = _pillow.probe("AVIF", AvifImageFile, data, part)
        assert encoded.picture
        coded = [item for item in items if item.kind == b"av01"]
        _check_cost(coded, math.prod(encoded.shape[:2]))
        # A grid's coding is given for its tiles.
        bits = _bits(main if main.kind == b"av01" else coded[0])
        properties = main.properties
        window = _window(properties, *encoded.shape[:2])
        is_grey = b"pixi" in properties and properties[b"pixi"][_heif.VERSION_AND_FLAGS] == 1
        colour = b"" if encoded.picture.profile else _colour_chunk(properties)
        colour += b"".join(_light_chunks(properties)) if colour else b""
    picture = replace(encoded.picture, png_colour=colour, white=2**bits - 1 if bits > 8 else None)
    rows, columns = window or (range(side) for side in encoded.shape[:2])
    # Older versions of Pillow give grey as colour, and all do if it has alpha.
    channels = 4 if picture.alpha else 1 if is_grey or encoded.layout == "HW" else 3
    shape, layout = picture_axes(len(rows), len(columns), channels)
    if bits == 8 and shape == encoded.shape:
        return replace(encoded, picture=picture)

    def fill(out: NDArray[Any]) -> None:
        with blaming_the_file(part, "AVIF"):
            whole = encoded.load() if bits == 8 else imagecodecs.avif_decode(cast(bytes, data), 0)
            pixels = whole[rows.start : rows.stop, columns.start : columns.stop]
            if pixels.shape != shape:
                pixels = np.atleast_3d(pixels)[..., [0, 0, 0, 1][:channels]].reshape(shape)
            out[...] = pixels

    return filled_by(fill, "avif", np.min_scalar_type(2**bits - 1), shape, layout, picture)


def _check_cost(coded: list[_heif.Item], pixels: int) -> None:
    """Raise if the coded items hold far more than the picture's pixels, which set its budget.

    libavif decodes a frame at whatever size it has, then scales it to the size that its item
    states. Any number of items may share the same bytes.
    """
    most = _CODED_PER_PIXEL * pixels + _SPARE_PIXELS
    sizes = (struct.unpack_from(">4xII", item.properties.get(b"ispe", bytes(12))) for item in coded)
    nbytes = sum(len(extent) for item in coded for extent in item.extents)
    streams = (memoryview(b"".join(item.extents)) for item in coded)
    if nbytes > most or sum(map(math.prod, sizes)) > most or _av1.count_pixels(streams) > most:
        raise ValueError("its frames or tiles are far larger than its picture")


def _bits(item: _heif.Item) -> int:
    flags = item.properties[b"av1C"][2]
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def _colour_chunk(properties: dict[bytes, memoryview]) -> bytes:
    """PNG's `cICP`, for colours that are not sRGB. Once decoded, they are full-range RGB."""
    given = struct.unpack_from(">4xHH", properties[b"nclx"]) if b"nclx" in properties else _SRGB
    codes = [
        usual if code == _UNSPECIFIED or not 0 < code < 256 else code
        for code, usual in zip(given, _SRGB, strict=True)
    ]
    is_srgb = tuple(codes) == _SRGB
    return b"" if is_srgb else b"".join(png_stream.chunk(b"cICP", bytes([*codes, 0, 1])))


def _light_chunks(properties: dict[bytes, memoryview]) -> Iterator[bytes | memoryview]:
    """Write PNG's chunks for an HDR picture's mastering display and its light levels."""
    if len(display := bytes(properties.get(b"mdcv", b""))) == PNG_CHUNKS[b"mDCV"]:
        # Red goes from third place to first.
        yield from png_stream.chunk(b"mDCV", display[8:12] + display[:8] + display[12:])
    if len(levels := properties.get(b"clli", b"")) == 4:
        steps = (nits * _STEPS_PER_NIT for nits in struct.unpack(">HH", levels))
        yield from png_stream.chunk(b"cLLI", struct.pack(">II", *steps))


def _window(properties: dict[bytes, memoryview], height: int, width: int) -> list[range] | None:
    """The rows and columns of the clean aperture, which is given by its size and its centre."""
    if b"clap" not in properties:
        return None
    numbers = struct.unpack_from(">4IiIiI", properties[b"clap"])
    across, down, right, lower = map(Fraction, numbers[::2], numbers[1::2])
    spans = []
    for side, extent, offset in ((height, down, lower), (width, across, right)):
        start = int((side - extent) / 2 + offset)
        if not 0 <= start < start + int(extent) <= side:
            raise ValueError("its crop box is not inside its pixels")
        spans.append(range(start, start + int(extent)))
    return spans


FORMAT = FileFormat("AVIF", rb".{4}ftyp(.{4})*avi[fs]", probe, heap_per_pixel=20)
