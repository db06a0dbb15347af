"""Middlebury .flo: a tag, width and height, then rows of little-endian float32 (u, v) pairs."""

import numpy as np

from gridwarp.contract.flow_files import FLO_HEADER
from gridwarp_service.formats import _raw
from gridwarp_service.formats._encoded import Encoded, damaged
from gridwarp_service.formats._record import FileFormat


def probe(data: memoryview, part: str) -> Encoded:
    if len(data) < FLO_HEADER.size:
        raise damaged(part, ".flo", "it ends inside its header")
    _, width, height = FLO_HEADER.unpack_from(data)
    header = _raw.Header(np.dtype("<f4"), (height, width, 2), "C", FLO_HEADER.size)
    header.check(len(data), part, ".flo")
    return _raw.describe(data, header, "flo", layout="HWC")


FORMAT = FileFormat(
    ".flo",
    rb"PIEH",
    probe,
    holds_images=False,
    holds_fields=True,
    header_length=lambda data: FLO_HEADER.size,
)
