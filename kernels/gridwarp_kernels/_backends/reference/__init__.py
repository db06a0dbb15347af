"""The ops in plain torch, for any device. In float64 this is the oracle for the other backends."""

from gridwarp_kernels._backends.reference.antialias import antialias
from gridwarp_kernels._backends.reference.gather import gather
from gridwarp_kernels._backends.reference.gradients import field_gradient, scatter
from gridwarp_kernels._backends.reference.resize import resize

__all__ = ["antialias", "field_gradient", "gather", "resize", "scatter"]
