"""Image warping and resizing as PyTorch operators, on CUDA (Triton) and on CPUs (Numba).

Pixel centres are at integers, x runs right and y down, and vectors are (x, y[, z]). Images are
N×C×[D×]H×W with any strides; fields are N×[D×]H×W×2|3.
"""

from gridwarp_kernels import functional
from gridwarp_kernels._api import grid_sample, remap, resize, splat, transform, warp
from gridwarp_kernels._cameras import reproject
from gridwarp_kernels._flows import flow_compose, flow_invert, flow_resize
from gridwarp_kernels._options import Backend, Mode, Padding, Reduce, ResizeMode
from gridwarp_kernels._warming import warm_up
from gridwarp_kernels.functional import patch_torch

__all__ = [
    "Backend",
    "Mode",
    "Padding",
    "Reduce",
    "ResizeMode",
    "flow_compose",
    "flow_invert",
    "flow_resize",
    "functional",
    "grid_sample",
    "patch_torch",
    "remap",
    "reproject",
    "resize",
    "splat",
    "transform",
    "warm_up",
    "warp",
]
