"""A gather's gradients, with respect to its image (scatter) and to its field."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import FieldGradient, Sampling, Scatter
from .antialias import antialias_gradients, sample_antialiased
from .coordinates import locate
from .gather import all_taps, batch_index, sample, weight_of


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    for values, field, out in tasks:
        if sampling.antialias:
            out.copy_(antialias_gradients(sampling, torch.zeros_like(out), field, values)[0])
            continue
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
        if sampling.antialias:
            out.copy_(antialias_gradients(sampling, image, field, grad)[1])
            continue
        # Autograd is switched off inside an op, and leaving inference mode switches it back on.
        # `torch.func` would fail here under a dispatch mode, as when a call is observed.
        with torch.inference_mode(False), torch.enable_grad():
            leaf = field.detach().requires_grad_()
            result = _gather(sampling, image.detach(), grad, leaf)
            [gradient] = torch.autograd.grad(result, leaf, grad.detach().to(result.dtype))
        out.copy_(gradient)


def field_vjp(sampling: Sampling, image: Tensor, field: Tensor, grad: Tensor) -> Tensor:
    """Compute `field_gradient` in a way that autograd can differentiate again."""
    result, vjp = torch.func.vjp(partial(_gather, sampling, image, grad), field)[:2]
    gradient: Tensor = vjp(grad.to(result.dtype))[0]
    return gradient


def _gather(sampling: Sampling, image: Tensor, grad: Tensor, field: Tensor) -> Tensor:
    if sampling.antialias:
        return sample_antialiased(sampling, image.double(), field, grad.shape[2:])
    positions = locate(sampling, field, image.shape[2:], grad.shape[2:])
    return sample(sampling, image.to(sum_dtype(image.dtype, grad.dtype, field.dtype)), positions)
