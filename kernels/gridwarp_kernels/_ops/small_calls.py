"""Hands the drop-in `grid_sample`'s small calls on the CPU to torch, where it gives our values.

On a few hundred points torch is done before our kernels are reached. It differs from them only
around numbers that are not finite, so a call that meets one is not handed over, or is done again.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels._ops import direct

# A call is small up to so many points × (channels + 1), and with a backward pass up to so many.
MOST_WORK, MOST_WORK_WITH_GRADIENTS = 2**12, 2**13 + 2**9

# torch's codes for each mode and padding.
_CODES = {
    (mode, padding): (m, p)
    for m, mode in enumerate(["bilinear", "nearest"])
    for p, padding in enumerate(["zeros", "border", "reflection"])
}
# With these, a coordinate that is not finite shows as NaN in torch's result, or else gives our 0.
_SHOWS_UNKNOWN = _CODES["bilinear", "zeros"]
_DTYPES = torch.float32, torch.float64


def grid_sample(input: Any, grid: Any, mode: str, padding: str, align: Any) -> Tensor | None:
    """Sample by torch's op. Return None for a call that our kernels must do."""
    if type(input) is not Tensor or type(grid) is not Tensor or not direct.is_eager():
        return None
    shape, dtype = input.shape, input.dtype
    if len(shape) != 4 or dtype not in _DTYPES or not input.is_cpu:
        return None
    is_tracked = (input.requires_grad or grid.requires_grad) and torch.is_grad_enabled()
    most = MOST_WORK_WITH_GRADIENTS if is_tracked else MOST_WORK
    if not 0 < grid.numel() * (shape[1] + 1) <= 2 * most or grid.dtype is not dtype:
        return None
    if not (codes := _CODES.get((mode, padding))) or (is_tracked and not _has_second_derivative()):
        return None
    try:
        out = torch.grid_sampler(input, grid, *codes, bool(align))
    except RuntimeError:  # One grid may serve a batch here, and a mistake gets our own message.
        return None
    if (is_tracked or codes is not _SHOWS_UNKNOWN) and not math.isfinite(grid.detach().sum()):
        return None
    return out if out.equal(out) else None


@cache
def _has_second_derivative() -> bool:
    """Tell whether torch's op has one, as ours has. Older versions lack it."""
    with torch.inference_mode(False), torch.enable_grad():
        image = torch.zeros(1, 1, 1, 2, device="cpu", requires_grad=True)
        out = torch.grid_sampler(image, image, 0, 0, False)
        try:
            torch.autograd.grad(out, image, out, create_graph=True)[0].sum().backward()
        except RuntimeError:
            return False
    return True
