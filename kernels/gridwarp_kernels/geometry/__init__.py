"""Cameras, landmarks and boxes, worked out in fp64 as maps and matrices for the kernels.

The service plans requests with this in processes that never load torch. So, like `rules`, it
imports nothing from the rest of the library. Sizes are (height, width).
"""

from .calibrations import (
    MAX_CALIBRATION_BYTES,
    CameraChoice,
    UnreadableError,
    describe_calibration,
    read_cameras,
)
from .errors import GeometryError
from .lenses import Camera
from .maps import MARK, PanoramaRays, ViewMap
from .points import estimate_matrices
from .regions import Region, matrix_of, plan_regions
from .shrinks import greatest_shrink, is_affine, shrink_of_view, shrinks_by_axis
from .turns import plan_turns
from .views import MAX_VIEWS, SizeError, View, plan_views, source_positions

__all__ = [
    "MARK",
    "MAX_CALIBRATION_BYTES",
    "MAX_VIEWS",
    "Camera",
    "CameraChoice",
    "GeometryError",
    "PanoramaRays",
    "Region",
    "SizeError",
    "UnreadableError",
    "View",
    "ViewMap",
    "describe_calibration",
    "estimate_matrices",
    "greatest_shrink",
    "is_affine",
    "matrix_of",
    "plan_regions",
    "plan_turns",
    "plan_views",
    "read_cameras",
    "shrink_of_view",
    "shrinks_by_axis",
    "source_positions",
]
