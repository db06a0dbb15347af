"""Cameras, landmarks and boxes, worked out in fp64 as maps and matrices for the kernels.

The service plans requests with this in processes that never load torch. So, like `rules`, it
imports nothing from the rest of the library. Sizes are (height, width).
"""

from .calibration import MAX_CALIBRATION_BYTES, read_camera
from .errors import GeometryError
from .lenses import Camera
from .points import estimate_matrices
from .regions import Region, matrix_of, plan_regions
from .shrinks import greatest_shrink, is_affine, shrink_of_view, shrinks_by_axis
from .views import SizeError, View, fill_map, plan_view

__all__ = [
    "MAX_CALIBRATION_BYTES",
    "Camera",
    "GeometryError",
    "Region",
    "SizeError",
    "View",
    "estimate_matrices",
    "fill_map",
    "greatest_shrink",
    "is_affine",
    "matrix_of",
    "plan_regions",
    "plan_view",
    "read_camera",
    "shrink_of_view",
    "shrinks_by_axis",
]
