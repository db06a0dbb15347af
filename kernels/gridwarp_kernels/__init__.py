"""Image warping and resizing as PyTorch operators, on CUDA (Triton) and on CPUs (Numba).

Pixel centres are at integers, x runs right and y down, and vectors are (x, y). Images are
N×C×H×W with any strides; fields are N×H×W×2.
"""

from gridwarp_kernels._api import grid_sample, remap, resize, transform, warp
from gridwarp_kernels._options import Backend, Mode, Padding, ResizeMode

__all__ = [
    "Backend",
    "Mode",
    "Padding",
    "ResizeMode",
    "grid_sample",
    "remap",
    "resize",
    "transform",
    "warp",
]
