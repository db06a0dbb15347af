"""Reads orientation, resolution and GPano tags from EXIF and XMP, and turns a picture upright.

Pillow's EXIF parser is not used: it copies every tag and issues a warning for each broken one, so
a damaged block of 64 KiB can write thousands of lines to the log. XMP tags are found by pattern,
because an XML parser would expand entities and refuse a truncated packet.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.pictures import Panorama, Picture, Resolution, tags
from gridwarp_service.formats._format import Encoded, filled_by

CENTIMETRES_PER_INCH = 2.54

_UNTAGGED = Picture()
_READ_TAGS = tags.ORIENTATION, tags.X_RESOLUTION, tags.Y_RESOLUTION, tags.RESOLUTION_UNIT
_UNITS_PER_INCH = {tags.INCH: 1, tags.CENTIMETRE: CENTIMETRES_PER_INCH}
_ENTRY_BYTES, _FRACTION = 12, 5
_INTEGER_TYPES = {3: "H", 4: "I"}

_MAX_SIDE = 2**31


def describe(exif: bytes, xmp: bytes, width: int, height: int) -> Picture:
    """Read a picture's EXIF block and XMP packet. The size is that of its stored pixels."""
    return describe_tags(_read_exif(exif).get, xmp, width, height) if exif or xmp else _UNTAGGED


def describe_tags(tag: Callable[[int], Any], xmp: bytes, width: int, height: int) -> Picture:
    """Do as `describe`, where `tag` looks up a TIFF tag by its code. Broken tags are ignored."""
    orientation = tag(tags.ORIENTATION)
    if orientation is None and xmp:
        orientation = _read_xmp_orientation(xmp)
    orientation = (
        int(orientation) if isinstance(orientation, int) and orientation in tags.FLIPS else 1
    )
    sides = (height, width) if tags.swaps_sides(orientation) else (width, height)
    unit = tag(tags.RESOLUTION_UNIT)
    per_inch = _UNITS_PER_INCH.get(unit if isinstance(unit, int) else tags.INCH)
    return Picture(
        orientation=orientation,
        resolution=Resolution.of(*dots_per_unit(tag), per_inch),
        panorama=_read_panorama(xmp, *sides),
    )


def dots_per_unit(tag: Callable[[int], Any]) -> tuple[float, float]:
    """Return the x and y resolution, each 0 if its tag holds no fraction."""

    def fraction(code: int) -> float:
        match tag(code):
            case (int(top), int(bottom)) if bottom:
                return top / bottom
        return 0

    return fraction(tags.X_RESOLUTION), fraction(tags.Y_RESOLUTION)


def _read_exif(exif: bytes) -> dict[int, Any]:
    tiff, found = bytes(exif).removeprefix(tags.EXIF_PREFIX), dict[int, Any]()
    order = "<" if tiff.startswith(b"II") else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES):
            code, kind, _, offset = struct.unpack_from(f"{order}HHII", tiff, entry)
            if code not in _READ_TAGS or code in found:
                continue
            if kind in _INTEGER_TYPES:
                (found[code],) = struct.unpack_from(order + _INTEGER_TYPES[kind], tiff, entry + 8)
            elif kind == _FRACTION and offset + 8 <= len(tiff):
                found[code] = struct.unpack_from(f"{order}II", tiff, offset)
    return found


def _read_xmp_orientation(xmp: bytes) -> int | None:
    value = _find_in_xmp(xmp, b"tiff:Orientation")
    return int(value) if value.isdigit() else None


def _read_panorama(xmp: bytes, width: int, height: int) -> Panorama | None:
    """Read the GPano tags of a picture that has this size once upright.

    As Google's Photo Sphere specification says, the tags stay valid after a resize that keeps the
    aspect ratio, and any other ratio shows that they are stale. Stale, partial or impossible tags
    give None.
    """
    if b"GPano:" not in xmp or _find_in_xmp(xmp, b"GPano:ProjectionType") not in (
        b"",
        b"equirectangular",
    ):
        return None
    try:
        left, top, across, down, full_width, full_height = (
            float(_find_in_xmp(xmp, f"GPano:{name}".encode())) for name in tags.SPHERE_TAGS
        )
    except ValueError:
        return None
    # Writers round each number on its own, which can leave it a pixel out.
    fits = 1 < across <= full_width + 1 < _MAX_SIDE and abs(left) <= full_width
    fits &= top >= 0 and top + 1 < top + down <= full_height + 1 < _MAX_SIDE
    if not fits or abs(width * down - height * across) > max(across, down, width, height):
        return None
    return Panorama(
        left / full_width, top / full_height, min(across / full_width, 1), down / full_height
    )


def _find_in_xmp(xmp: bytes, name: bytes) -> bytes:
    """Return a tag's value, written as an attribute or an element, or b"" if it is absent."""
    found = re.search(name + rb"""(?:\s{0,99}=\s{0,99}["']|>)\s{0,99}([\w.+-]{1,20})""", xmp)
    return found[1].lower() if found else b""


def turn_of(orientation: int) -> tuple[bool, str]:
    """Return whether an orientation swaps rows and columns, and which axes it then reverses."""
    return tags.swaps_sides(orientation), tags.FLIPS[orientation]


def upright(encoded: Encoded, orientation: int) -> Encoded:
    """Describe the picture as turned by its EXIF `orientation`, with its channels last."""
    assert encoded.layout
    layout = "".join(axis for axis in "NDHWC" if axis in encoded.layout)
    if (orientation, layout) == (1, encoded.layout):
        return encoded
    source = layout.replace("HW", "WH") if tags.swaps_sides(orientation) else layout
    axes = [encoded.layout.index(axis) for axis in source]
    flips = tuple(layout.index(axis) for axis in tags.FLIPS[orientation])

    def fill(out: NDArray[Any]) -> None:
        out[...] = np.flip(encoded.load().transpose(axes), flips)

    shape = tuple(encoded.shape[axis] for axis in axes)
    picture = encoded.picture
    if picture and orientation != 1:
        turn = _matrix_of(orientation, shape[layout.index("W")], shape[layout.index("H")])
        resolution = picture.resolution and picture.resolution.moved(turn)
        place = picture.place and picture.place.moved(turn)
        picture = replace(picture, resolution=resolution, place=place)
    return filled_by(fill, encoded.format, encoded.dtype, shape, layout, picture)


def _matrix_of(orientation: int, width: int, height: int) -> NDArray[np.float64]:
    """Return the matrix from stored pixel centres to those of an upright picture of this size."""
    matrix = np.eye(3)[[1, 0, 2]] if tags.swaps_sides(orientation) else np.eye(3)
    for row, (axis, side) in enumerate({"W": width, "H": height}.items()):
        if axis in tags.FLIPS[orientation]:
            matrix[row] = (0, 0, side - 1) - matrix[row]
    return matrix
