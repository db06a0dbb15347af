"""BMP, through Pillow; but that, like other libraries, misreads channels at unusual bits."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.BmpImagePlugin import BmpImageFile

from gridwarp import UnsupportedFormatError
from gridwarp.contract.pictures import Picture
from gridwarp_service.formats import _pillow
from gridwarp_service.formats._encoded import Encoded, damaged, filled_by
from gridwarp_service.formats._record import FileFormat

_HEADER = struct.Struct("<10xIIii2xHI20x4I")
"""Where the pixels start, the header's length, width, height, bits, compression, and masks."""
_BIT_FIELDS, _SHORTEST_WITH_ALPHA = 3, 56
_MAX_PIXELS_PER_BYTE = 128  # Run lengths' best.


def probe(data: memoryview, part: str) -> Encoded:
    header = _HEADER.unpack(bytes(data[: _HEADER.size]).ljust(_HEADER.size, b"\0"))
    start, length, width, height, bits, compression, *masks = header
    has_masks = length >= 40 and compression == _BIT_FIELDS and bits in (16, 32)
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
