"""Gather: each result pixel is a weighted sum of the pixels around its position in the image."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gridwarp_kernels._dtypes import as_indexable, convert, sum_dtype
from gridwarp_kernels._sampling import Gather, Sampling
from .coordinates import Positions, locate, validity
from .taps import Tap, axis_taps


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    for image, field, out, mask in tasks:
        positions = locate(sampling, field, image.shape[2:], out.shape[2:])
        if sampling.mode == "nearest" and image.dtype == out.dtype:
            out.copy_(_copy_nearest(sampling, image, positions))
        else:
            values = image.to(sum_dtype(image.dtype, out.dtype))
            out.copy_(convert(sample(sampling, values, positions), out.dtype))
        if mask is not None:
            mask.copy_(validity(sampling, positions, image.shape[2:]))


def sample(sampling: Sampling, image: Tensor, positions: Positions) -> Tensor:
    """Filter a float image at `positions`. Autograd can differentiate this to any order."""
    fill = fill_of(sampling, image)
    total = image.new_tensor(-0.0)
    for tap in all_taps(sampling, positions, image.shape[2:]):
        values = read(sampling, image, batch_index(image), tap, fill)
        total = total + weigh(weight_of(tap).to(image.dtype)[..., None], values)
    return total.where(positions.known[..., None], fill).movedim(-1, 1)


def all_taps(
    sampling: Sampling, positions: Positions, size: Sequence[int]
) -> Iterator[tuple[Tap, ...]]:
    """Every tap of the filter, as one `Tap` for each axis, x first."""
    wholes, fractions = positions.whole.unbind(-1), positions.fraction.unbind(-1)
    axes = zip(sampling.padding, wholes, fractions, size[::-1], strict=True)
    return itertools.product(*(axis_taps(sampling.mode, *axis, sampling.ties_up) for axis in axes))


def weight_of(tap: Sequence[Tap]) -> Tensor:
    return functools.reduce(torch.mul, (axis.weight for axis in tap))


def weigh(weight: Tensor, values: Tensor) -> Tensor:
    """`weight · values`, except that a zero weight gives -0.0, which changes no bit of a sum."""
    # Such a tap still counts in the derivative, so the product stays in the graph.
    idle = -(0.0 - weight * values.where(values.isfinite(), 0))
    return torch.where(weight == 0, idle, weight * values.where(weight != 0, 0))


def batch_index(image: Tensor) -> Tensor:
    """The index of each image of a batch, shaped to go with its pixels' indices."""
    return torch.arange(image.shape[0], device=image.device).view(-1, *[1] * (image.ndim - 2))


def read(
    sampling: Sampling, image: Tensor, batch: Tensor, tap: Sequence[Tap], fill: Tensor
) -> Tensor:
    """A tap's values, channels last. Beyond a `constant` and a `zeros` edge at once, fill wins."""
    values = image.movedim(1, -1)[batch, *(axis.at for axis in tap[::-1])]
    for kind, value in (("zeros", torch.zeros_like(fill)), ("constant", fill)):
        for padding, axis in zip(sampling.padding, tap, strict=True):
            if padding == kind:
                values = torch.where(axis.outside[..., None], value, values)
    return values


def fill_of(sampling: Sampling, image: Tensor) -> Tensor:
    fill = torch.tensor(sampling.fill, dtype=torch.float64, device="cpu")
    return convert(fill, image.dtype).to(image.device)


def _copy_nearest(sampling: Sampling, image: Tensor, positions: Positions) -> Tensor:
    """`nearest` with no arithmetic on the pixels."""
    bits, fill = as_indexable(image), as_indexable(fill_of(sampling, image))
    (tap,) = all_taps(sampling, positions, image.shape[2:])
    values = read(sampling, bits, batch_index(image), tap, fill)
    return values.where(positions.known[..., None], fill).movedim(-1, 1).view(image.dtype)
