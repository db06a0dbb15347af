"""Middlebury .flo: a tag, width and height, then rows of little-endian float32 (u, v) pairs."""

import struct

import numpy as np

from gridwarp_service.formats import _raw
from gridwarp_service.formats._encoded import Encoded, damaged
from gridwarp_service.formats._record import FileFormat

_HEADER = struct.Struct("<4xii")


def probe(data: memoryview, part: str) -> Encoded:
    if len(data) < _HEADER.size:
        raise damaged(part, ".flo", "it ends inside its header")
    width, height = _HEADER.unpack_from(data)
    header = _raw.Header(np.dtype("<f4"), (height, width, 2), "C", _HEADER.size)
    header.check(len(data), part, ".flo")
    return _raw.describe(data, header, "flo", layout="HWC")


FORMAT = FileFormat(".flo", rb"PIEH", probe, holds_images=False, holds_fields=True, is_quick=True)
