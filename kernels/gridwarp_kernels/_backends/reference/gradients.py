"""A gather's gradients, with respect to its image (scatter) and to its field."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._sampling import FieldGradient, Sampling, Scatter
from .coordinates import locate
from .gather import all_taps, batch_index, sample, weight_of


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    for values, field, out in tasks:
        positions = locate(sampling, field, out.shape[2:], values.shape[2:])
        # In fp64 torch accumulates in a fixed order on the CPU too, as it always does on CUDA.
        sums = torch.zeros_like(out.movedim(1, -1), dtype=torch.float64)
        values = values.movedim(1, -1).double()
        for tap in all_taps(sampling, positions, out.shape[2:]):
            weight = weight_of(tap)
            lands = positions.known & (weight != 0)
            for axis in tap:
                lands &= ~axis.outside
            shares = (weight[..., None] * values).where(lands[..., None], 0)
            index = (batch_index(out), *(axis.at for axis in tap[::-1]))
            sums.index_put_(index, shares, accumulate=True)
        out.copy_(sums.movedim(-1, 1))


def field_gradient(sampling: Sampling, tasks: Sequence[FieldGradient]) -> None:
    for image, field, grad, out in tasks:
        # Autograd is switched off inside an op, and leaving inference mode switches it back on.
        with torch.inference_mode(False):
            gradient = field_vjp(sampling, image.detach(), field.detach(), grad.detach())
        out.copy_(gradient)


def field_vjp(sampling: Sampling, image: Tensor, field: Tensor, grad: Tensor) -> Tensor:
    """`field_gradient` as a function that can be differentiated again."""
    dtype = sum_dtype(image.dtype, grad.dtype, field.dtype)

    def gather(field: Tensor) -> Tensor:
        positions = locate(sampling, field, image.shape[2:], grad.shape[2:])
        return sample(sampling, image.to(dtype), positions)

    gradient: Tensor = torch.func.vjp(gather, field)[1](grad.to(dtype))[0]
    return gradient
