"""The ops as vector code for CPUs, compiled and cached by Numba and run on a pool of threads.

`simd` is the small language that the kernels are written in. `warp` and `resize` each hold
their kernels and the launcher that cuts tasks into pieces for `threads`.
"""

from .resize.launch import resize
from .warp.launch import antialias, field_gradient, gather, scatter

__all__ = ["antialias", "field_gradient", "gather", "resize", "scatter"]
