"""KITTI's fields: fixed-point numbers in a 16-bit PNG. Unknown values become NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.flow_files import from_levels
from gridwarp_service.formats._encoded import Encoded, filled_by, unsupported
from gridwarp_service.formats._record import FileFormat

_CURE = "Send u and v as red and green, with blue 1 where they are known and 0 elsewhere"


def as_field(png: Encoded, part: str) -> Encoded | None:
    """Read 16-bit grey as a disparity, and 16-bit RGB as a flow."""
    if png.dtype != np.uint16:
        return None

    def fill_disparity(out: NDArray[Any]) -> None:
        from_levels(png.load(), out)

    def fill_flow(out: NDArray[Any]) -> None:
        levels = png.load()
        blue = levels[..., 2]
        if not ((blue == 0) | (blue == blue.max())).all():
            what = "a 16-bit colour picture and not a KITTI flow, since its blue channel is no flag"
            raise unsupported(part, what, _CURE)
        if not blue.any():
            what = "a 16-bit picture with no blue: read as a KITTI flow, no vector is known"
            raise unsupported(part, what, f"{_CURE}. Send an ST map as pixel positions, in npy")
        from_levels(levels, out)

    if png.layout == "HW":
        return filled_by(fill_disparity, "kitti", np.float32, png.shape, "HW")
    if png.shape[2] != 3:
        raise unsupported(part, "a 16-bit picture with alpha and not a KITTI flow", _CURE)
    return filled_by(fill_flow, "kitti", np.float32, (*png.shape[:2], 2), "HWC")


FORMAT = FileFormat("KITTI PNG", holds_images=False, holds_fields=True)
