"""EXIF orientation: how a camera says which way up its pixels are."""

import struct
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.pictures import Picture
from gridwarp_service.formats import _xmp
from gridwarp_service.formats._encoded import Encoded, filled_by

PREFIX = b"Exif\0\0"

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
_INTEGER_TYPES = {3: "H", 4: "I"}
# The axes to reverse, after rows and columns have changed places for 5 to 8.
_FLIPS = {1: "", 2: "W", 3: "HW", 4: "H", 5: "", 6: "W", 7: "HW", 8: "H"}


def describe(exif: bytes, xmp: bytes, width: int, height: int) -> Picture:
    """Give what an EXIF block and an XMP packet say of a picture that is stored at this size."""
    orientation = valid(_read_orientation(exif) or _xmp.read_orientation(xmp))
    return described_by_xmp(orientation, xmp, width, height)


def described_by_xmp(orientation: int, xmp: bytes, width: int, height: int) -> Picture:
    sides = (height, width) if swaps_sides(orientation) else (width, height)
    return Picture(orientation=orientation, panorama=_xmp.read_panorama(xmp, *sides))


def _read_orientation(exif: bytes) -> int | None:
    tiff = bytes(exif).removeprefix(PREFIX)
    order = "<" if tiff.startswith(b"II") else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION_TAG and kind in _INTEGER_TYPES:
                return valid(struct.unpack_from(order + _INTEGER_TYPES[kind], tiff, entry + 8)[0])
    return None


def valid(orientation: object) -> int:
    return int(orientation) if isinstance(orientation, int) and orientation in _FLIPS else 1


def swaps_sides(orientation: int) -> bool:
    return orientation >= 5


def turn_of(orientation: int) -> tuple[bool, str]:
    """Whether rows and columns change places, and which axes are then reversed."""
    return swaps_sides(orientation), _FLIPS[orientation]


def upright(encoded: Encoded, orientation: int) -> Encoded:
    """The picture turned as `orientation` says, with its channels last."""
    assert encoded.layout
    layout = "".join(axis for axis in "NDHWC" if axis in encoded.layout)
    if (orientation, layout) == (1, encoded.layout):
        return encoded
    source = layout.replace("HW", "WH") if swaps_sides(orientation) else layout
    axes = [encoded.layout.index(axis) for axis in source]
    flips = tuple(layout.index(axis) for axis in _FLIPS[orientation])

    def fill(out: NDArray[Any]) -> None:
        out[...] = np.flip(encoded.load().transpose(axes), flips)

    shape = tuple(encoded.shape[axis] for axis in axes)
    return filled_by(fill, encoded.format, encoded.dtype, shape, layout, encoded.picture)
