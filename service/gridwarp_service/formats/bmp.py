"""BMP, through Pillow; but that, like other libraries, misreads channels at unusual bits."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.BmpImagePlugin import BmpImageFile

from gridwarp import UnsupportedFormatError
from gridwarp.contract.pictures import Picture, Resolution
from gridwarp_service.formats import _pillow
from gridwarp_service.formats._encoded import Encoded, damaged, filled_by
from gridwarp_service.formats._record import FileFormat

_HEADER = struct.Struct("<10xIIii2xHI20x4I")
"""Where the pixels start, the header's length, width, height, bits, compression, and masks."""
_DESCRIPTION = struct.Struct("<14xI20xii24x4s52xII")
"""The header's length, dots per metre, the colour space, and a profile's start and length."""
_FILE_HEADER, _BIT_FIELDS, _EMBEDDED = 14, 3, b"DEBM"
_SHORTEST_USUAL, _SHORTEST_WITH_ALPHA, _SHORTEST_WITH_PROFILE = 40, 56, 124
_MAX_PIXELS_PER_BYTE = 128  # Run lengths' best.


def probe(data: memoryview, part: str) -> Encoded:
    encoded = _probe_pixels(data, part)
    assert encoded.picture
    length, across, down, space, start, nbytes = _unpack(_DESCRIPTION, data)
    has_profile = length >= _SHORTEST_WITH_PROFILE and space == _EMBEDDED
    picture = replace(
        encoded.picture,
        resolution=Resolution.per_metre(across, down) if length >= _SHORTEST_USUAL else None,
        profile=bytes(data[_FILE_HEADER + start :][:nbytes]) if has_profile else None,
    )
    return replace(encoded, picture=picture)


def _unpack(header: struct.Struct, data: memoryview) -> tuple[Any, ...]:
    return header.unpack(bytes(data[: header.size]).ljust(header.size, b"\0"))


def _probe_pixels(data: memoryview, part: str) -> Encoded:
    start, length, width, height, bits, compression, *masks = _unpack(_HEADER, data)
    has_masks = length >= _SHORTEST_USUAL and compression == _BIT_FIELDS and bits in (16, 32)
    has_alpha = length >= _SHORTEST_WITH_ALPHA and masks[3] != 0
    try:
        if not (has_masks and has_alpha and bits == 16):
            return _pillow.probe("BMP", BmpImageFile, data, part, _MAX_PIXELS_PER_BYTE)
    except UnsupportedFormatError:
        if not has_masks:
            raise
    row_bytes = -(-width * bits // 32) * 4
    if width < 0 or start + abs(height) * row_bytes > len(data):
        raise damaged(part, "BMP", f"it is too short to hold {width}×{abs(height)} pixels")

    def fill(out: NDArray[Any]) -> None:
        rows = np.ndarray(out.shape[:2], f"<u{bits // 8}", data, start, (row_bytes, bits // 8))
        rows = rows if height < 0 else rows[::-1]
        for channel, mask in enumerate(masks[: out.shape[2]]):
            mask %= 2**bits
            out[..., channel] = np.rint((rows & mask) * np.float32(255 / (mask or 1)))

    shape = abs(height), width, 3 + has_alpha
    return filled_by(fill, "bmp", np.uint8, shape, "HWC", Picture(has_alpha))


FORMAT = FileFormat("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", probe, heap_per_pixel=12)
