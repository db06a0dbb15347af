"""Triton kernels, for CUDA devices or, under TRITON_INTERPRET=1, for CPU tensors.

Only dtypes, the coordinate source, the filter and the number of axes are compile-time options.
Sizes, strides, padding and fill are read at run time, so a new image size never recompiles.
"""

from .antialias import antialias
from .cache import check_cached_files
from .field_gradient import both_gradients, field_gradient
from .flows import follow, linearise, solve
from .gather import gather
from .panorama import panorama_map
from .rank import rank
from .resize import resize
from .scatter import scatter

__all__ = [
    "antialias",
    "both_gradients",
    "field_gradient",
    "follow",
    "gather",
    "linearise",
    "panorama_map",
    "rank",
    "resize",
    "scatter",
    "solve",
]

check_cached_files()
