"""The formats made for flows: Middlebury's .flo, PFM, and KITTI's 16-bit PNG.

`gridwarp.contract.flow_files` defines their headers and encodings, which the SDK reads too.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract import flow_files
from gridwarp_service.formats._format import (
    Encoded,
    FileFormat,
    Header,
    damaged,
    filled_by,
    picture_axes,
    unsupported,
)

_KITTI_CURE = "Send u and v as red and green, with blue 1 where they are known and 0 elsewhere"


def _probe_flo(data: memoryview, part: str) -> Encoded:
    return _read_header("flo", ".flo", data, part).describe(data, "flo", "HWC")


def _probe_pfm(data: memoryview, part: str) -> Encoded:
    header = _read_header("pfm", "PFM", data, part)
    shape, layout = picture_axes(*header.shape)

    def fill(out: NDArray[Any]) -> None:
        out[::-1] = np.frombuffer(data, header.dtype, offset=header.length).reshape(shape)

    return filled_by(fill, "pfm", np.float32, shape, layout)


def _read_header(format: str, title: str, data: memoryview, part: str) -> Header:
    try:
        dtype, shape, length = flow_files.read_header(format, data)
    except ValueError as error:
        raise damaged(part, title, error) from None
    header = Header(dtype, shape, "C", length)
    header.check(len(data), part, title)
    return header


def _pfm_as_field(encoded: Encoded, part: str) -> Encoded:
    """Read one channel as a disparity, and three as a flow whose third channel is padding."""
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


def kitti_as_field(png: Encoded, part: str) -> Encoded | None:
    """Read a 16-bit PNG as KITTI's disparity if grey, or its flow if RGB. Unknowns become NaN."""
    if png.dtype != np.uint16:
        return None

    def fill_disparity(out: NDArray[Any]) -> None:
        flow_files.from_levels(png.load(), out)

    def fill_flow(out: NDArray[Any]) -> None:
        levels = png.load()
        blue = levels[..., 2]
        if not ((blue == 0) | (blue == blue.max())).all():
            what = "a 16-bit colour picture and not a KITTI flow, since its blue channel is no flag"
            raise unsupported(part, what, _KITTI_CURE)
        if not blue.any():
            what = "a 16-bit picture with no blue: read as a KITTI flow, no vector is known"
            raise unsupported(
                part, what, f"{_KITTI_CURE}. An ST map goes to remap, with `map_units=st`"
            )
        flow_files.from_levels(levels, out)

    if png.layout == "HW":
        return filled_by(fill_disparity, "kitti", np.float32, png.shape, "HW")
    if png.shape[2] != 3:
        raise unsupported(part, "a 16-bit picture with alpha and not a KITTI flow", _KITTI_CURE)
    return filled_by(fill_flow, "kitti", np.float32, (*png.shape[:2], 2), "HWC")


FLO = FileFormat(
    ".flo",
    flow_files.FLO_TAG,
    _probe_flo,
    holds_images=False,
    holds_fields=True,
    header_length=lambda data: flow_files.FLO_HEADER.size,
)
PFM = FileFormat("PFM", rb"P[Ff]\s", _probe_pfm, holds_fields=True, as_field=_pfm_as_field)
KITTI = FileFormat("KITTI PNG", holds_images=False, holds_fields=True)
