"""AVIF, through libavif. No binding of it tells a picture's depth, colour tags or crop."""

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
from gridwarp_service.formats import _pillow
from gridwarp_service.formats._encoded import Encoded, blaming_the_file, filled_by, picture_axes
from gridwarp_service.formats._record import FileFormat

_BOX = struct.Struct(">I4s")
_VERSION_AND_FLAGS = 4
_UNSPECIFIED, _SRGB = 2, (1, 13)


def probe(data: memoryview, part: str) -> Encoded:
    encoded = _pillow.probe("AVIF", AvifImageFile, data, part)
    assert encoded.picture
    with blaming_the_file(part, "AVIF"):
        properties = _properties(data)
        bits, window = _bits(properties), _window(properties, *encoded.shape[:2])
        is_grey = b"pixi" in properties and properties[b"pixi"][_VERSION_AND_FLAGS] == 1
        colour = b"" if encoded.picture.profile else _colour_chunk(properties)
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


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= _BOX.size:
        (length, kind), start = _BOX.unpack_from(data), _BOX.size
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        length = length if length >= start else len(data)
        yield kind, data[start:length]
        data = data[length:]


def _properties(file: memoryview) -> dict[bytes, memoryview]:
    """Those of the main picture, and not of its alpha or its thumbnail."""
    meta = dict(_boxes(dict(_boxes(file)).get(b"meta", file[:0])[_VERSION_AND_FLAGS:]))
    if b"iprp" not in meta:  # A sequence of one frame.
        return {}
    main, tables = int.from_bytes(meta[b"pitm"][_VERSION_AND_FLAGS:]), dict(_boxes(meta[b"iprp"]))
    listed = list(_boxes(tables[b"ipco"]))
    own = [listed[index - 1] for index in _associations(tables[b"ipma"], main) if index]
    # A grid's coding is given for its tiles. `colr` has two kinds, which may both be there.
    coding = [each for each in listed if each[0] == b"av1C"][:1]
    return {bytes(box[:4]) if kind == b"colr" else kind: box for kind, box in coding + own}


def _associations(ipma: memoryview, item: int) -> list[int]:
    id_bytes, width, rest = 4 if ipma[0] else 2, 1 + (ipma[3] & 1), ipma[8:]
    while rest:
        start, end = id_bytes + 1, id_bytes + 1 + rest[id_bytes] * width
        if int.from_bytes(rest[:id_bytes]) == item:  # The top bit says whether it is essential.
            numbers = (int.from_bytes(rest[at : at + width]) for at in range(start, end, width))
            return [number % 2 ** (8 * width - 1) for number in numbers]
        rest = rest[end:]
    return []


def _bits(properties: dict[bytes, memoryview]) -> int:
    flags = properties[b"av1C"][2] if b"av1C" in properties else 0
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
