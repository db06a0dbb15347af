"""The ops in plain torch, for any device. In float64 this is the oracle for the other backends."""

from gridwarp_kernels._backends.reference.antialias import antialias
from gridwarp_kernels._backends.reference.gather import gather
from gridwarp_kernels._backends.reference.gradients import scatter, slope
from gridwarp_kernels._backends.reference.resize import resize

__all__ = ["antialias", "gather", "resize", "scatter", "slope"]
