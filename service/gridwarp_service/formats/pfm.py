"""PFM: `PF` (three channels) or `Pf` (one), width, height and scale, then rows from the bottom up.

Only the scale's sign counts: negative means little-endian.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp_service.formats import _raw
from gridwarp_service.formats._encoded import Encoded, damaged, filled_by, picture_axes, unsupported
from gridwarp_service.formats._record import FileFormat

_MAX_HEADER_BYTES = 1024
_GAP = rb"\s(?:\s|#[^\n]*\n)*"
_HEADER = re.compile(
    rb"P([Ff])%b(\d{1,10})%b(\d{1,10})%b([-+]?)[\d.]+(?:[eE][-+]?\d+)?([ \t]*\r?\n|\s)"
    % (_GAP, _GAP, _GAP)
)


def probe(data: memoryview, part: str) -> Encoded:
    match = _HEADER.match(bytes(data[:_MAX_HEADER_BYTES]))
    if match is None:
        raise damaged(part, "PFM", "its header cannot be read")
    kind, width, height, sign, _ = match.groups()
    shape, layout = picture_axes(int(height), int(width), 3 if kind == b"F" else 1)
    header = _raw.Header(np.dtype("<f4" if sign == b"-" else ">f4"), shape, "C", match.end())
    header.check(len(data), part, "PFM")

    def fill(out: NDArray[Any]) -> None:
        out[::-1] = np.frombuffer(data, header.dtype, offset=header.length).reshape(shape)

    return filled_by(fill, "pfm", np.float32, shape, layout)


def as_field(encoded: Encoded, part: str) -> Encoded:
    """A disparity as it is, or a flow without the third channel that pads it."""
    if encoded.layout == "HW":
        return encoded

    def fill(out: NDArray[Any]) -> None:
        values = encoded.load()
        padding = values[..., 2][np.isfinite(values[..., 2])]
        if (padding != padding[:1]).any():
            what = "a PFM whose third channel varies, so a picture or 3-D vectors and not a flow"
            raise unsupported(part, what, "Send (u, v, 0)")
        out[...] = values[..., :2]

    return filled_by(fill, "pfm", np.float32, (*encoded.shape[:2], 2), "HWC")


FORMAT = FileFormat("PFM", rb"P[Ff]\s", probe, holds_fields=True, as_field=as_field)
