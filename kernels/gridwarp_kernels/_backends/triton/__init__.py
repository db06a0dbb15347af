"""Triton kernels, for CUDA devices or, under TRITON_INTERPRET=1, for CPU tensors.

Only dtypes, the coordinate source, the filter and the number of axes are compile-time options.
Sizes, strides, padding and fill are read at run time, so a new image size never recompiles.
"""

from gridwarp_kernels._backends.triton.antialias import antialias
from gridwarp_kernels._backends.triton.field_gradient import field_gradient
from gridwarp_kernels._backends.triton.gather import gather
from gridwarp_kernels._backends.triton.resize import resize
from gridwarp_kernels._backends.triton.scatter import scatter

__all__ = ["antialias", "field_gradient", "gather", "resize", "scatter"]
