"""Loads kernels ahead of their use."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels import functional
from gridwarp_kernels._ops.checks import check_image
from gridwarp_kernels._ops.registration import is_interleaved, new_image
from gridwarp_kernels._ops.resize import resize
from gridwarp_kernels._ops.transform import transform
from gridwarp_kernels._ops.warp import grid_sample, remap, warp
from gridwarp_kernels._options import Mode

_SIDE = 48
# A resize's kernels depend on which axes change, which goes first, and the length of the filter.
_RESIZES = (24, 24), (24, 50), (50, 50), (24, _SIDE), (_SIDE, 24), (1, 1)


def warm_up(image: Tensor, modes: Sequence[Mode] = ("bilinear", "nearest")) -> None:
    """Load the kernels that warp and resize images like this one, by fp32 fields.

    A process that is forked afterwards, such as a `DataLoader`'s worker, inherits them.

    Args:
        image: N×C×[D×]H×W. Only its dtype, channels, device and order in memory count.
        modes: The filters that will be used.
    """
    axes = check_image(image)
    size = (_SIDE,) * axes
    small = new_image(image[:1], size, image.dtype, is_interleaved(image)).zero_()
    field = torch.zeros(1, *size, axes, dtype=torch.float32, device=image.device)
    for mode in modes:
        warp(small, field, mode=mode)
        remap(small, field, mode=mode)
        grid_sample(small, field, mode=mode)
        for scale in (1, 0.7):  # A shrink is antialiased.
            transform(small, np.diag([*[scale] * axes, 1]), mode=mode)
        functional.grid_sample(small, field, mode)
        for height, width in _RESIZES:
            resize(small, (*size[2:], height, width), mode=mode)
