"""The ops as vector code for CPUs, compiled and cached by Numba.

`simd` is the small language that the kernels are written in. `warp` and `resize` each hold
their kernels and the launcher that makes `jobs` of tasks. A launch does its task again for any
tensors of the same layouts, so the task that it is made from needs no data. `flows` and `panorama`
are single loops over `rows`.
"""

from .blend import blend
from .flows import follow, linearise, solve
from .panorama import panorama_map
from .recolour import look_up, recolour
from .resize.launch import resize, resize_launch
from .warp.launch import (
    field_gradient,
    field_gradient_launch,
    gather,
    gather_launch,
    gradients_launch,
    rank,
    scatter,
    scatter_launch,
)

antialias = gather

__all__ = [
    "antialias",
    "blend",
    "field_gradient",
    "field_gradient_launch",
    "follow",
    "gather",
    "gather_launch",
    "gradients_launch",
    "linearise",
    "look_up",
    "panorama_map",
    "rank",
    "recolour",
    "resize",
    "resize_launch",
    "scatter",
    "scatter_launch",
    "solve",
]
