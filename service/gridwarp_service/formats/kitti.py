"""KITTI's fields: fixed-point numbers in a 16-bit PNG. Unknown values become NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp_service.formats._encoded import Encoded, filled_by, unsupported
from gridwarp_service.formats._record import FileFormat

_FLOW_ZERO = 2**15
_FLOW_STEP = np.float32(1 / 64)
_DISPARITY_STEP = np.float32(1 / 256)
_CURE = "Send u and v as red and green, with blue 1 where they are known and 0 elsewhere"


def as_field(png: Encoded, part: str) -> Encoded | None:
    """Read 16-bit grey as a disparity, and 16-bit RGB as a flow."""
    if png.dtype != np.uint16:
        return None

    def fill_disparity(out: NDArray[Any]) -> None:
        levels = png.load()
        np.multiply(levels, _DISPARITY_STEP, out=out)
        out[levels == 0] = np.nan

    def fill_flow(out: NDArray[Any]) -> None:
        levels = png.load()
        blue = levels[..., 2]
        unknown = blue == 0
        if not (unknown | (blue == blue.max())).all():
            what = "a 16-bit colour picture and not a KITTI flow, since its blue channel is no flag"
            raise unsupported(part, what, _CURE)
        np.subtract(levels[..., :2], np.float32(_FLOW_ZERO), out=out)
        out *= _FLOW_STEP
        out[unknown] = np.nan

    if png.layout == "HW":
        return filled_by(fill_disparity, "kitti", np.float32, png.shape, "HW")
    if png.shape[2] != 3:
        raise unsupported(part, "a 16-bit picture with alpha and not a KITTI flow", _CURE)
    return filled_by(fill_flow, "kitti", np.float32, (*png.shape[:2], 2), "HWC")


FORMAT = FileFormat("KITTI PNG", holds_images=False, holds_fields=True)
