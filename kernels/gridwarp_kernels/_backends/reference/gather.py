"""Gather: each result pixel is a weighted sum of the pixels around its place in the image."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from gridwarp_kernels._backends.reference.coordinates import Places, locate, validity
from gridwarp_kernels._backends.reference.taps import Tap, axis_taps
from gridwarp_kernels._dtypes import convert, sum_dtype
from gridwarp_kernels._sampling import Gather, Sampling


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    for image, field, out, mask in tasks:
        places = locate(sampling, field, image.shape[2:], out.shape[2:])
        if sampling.mode == "nearest" and image.dtype == out.dtype:
            out.copy_(_pick(sampling, image, places))
        else:
            values = image.to(sum_dtype(image.dtype, out.dtype))
            out.copy_(convert(sample(sampling, values, places), out.dtype))
        if mask is not None:
            mask.copy_(validity(sampling, places, image.shape[2:]))


def sample(sampling: Sampling, image: Tensor, places: Places) -> Tensor:
    """Filter a float image at `places`. Autograd can differentiate this to any order."""
    return blend(sampling, image, footprint(sampling, places, image.shape[2:]), places.known)


def footprint(sampling: Sampling, places: Places, size: Sequence[int]) -> Iterator[tuple[Tap, ...]]:
    """Every tap of the filter, as one `Tap` for each axis, x first."""
    axes = zip(
        sampling.padding,
        places.whole.unbind(-1),
        places.fraction.unbind(-1),
        size[::-1],
        strict=True,
    )
    return itertools.product(*(axis_taps(sampling.mode, *axis) for axis in axes))


def blend(
    sampling: Sampling, image: Tensor, taps: Iterable[Sequence[Tap]], known: Tensor
) -> Tensor:
    fill = _fill(sampling, image)
    total = image.new_tensor(-0.0)
    for tap in taps:
        weight = torch.stack([axis.weight for axis in tap]).prod(dim=0).to(image.dtype)[:, None]
        values = _read(sampling, image, tap, fill)
        # A tap of zero weight still has a slope, so it stays in the sum, but as -0.0: the one
        # number whose addition changes no bit of any other.
        idle = -(0.0 - weight * values.where(values.isfinite(), 0))
        total = total + torch.where(weight == 0, idle, weight * values.where(weight != 0, 0))
    return total.where(known[:, None], fill)


def _pick(sampling: Sampling, image: Tensor, places: Places) -> Tensor:
    """`nearest` with no arithmetic on the pixels."""
    fill = _fill(sampling, image)
    dtype = image.dtype
    if dtype == torch.uint16:  # torch can neither index nor select it on every device
        image, fill = image.view(torch.int16), fill.view(torch.int16)
    (tap,) = footprint(sampling, places, image.shape[2:])
    return _read(sampling, image, tap, fill).where(places.known[:, None], fill).view(dtype)


def _read(sampling: Sampling, image: Tensor, tap: Sequence[Tap], fill: Tensor) -> Tensor:
    """One tap's values, N×C×H×W. Beyond a `constant` and a `zeros` edge at once, fill wins."""
    batch = torch.arange(image.shape[0], device=image.device).view(-1, *[1] * len(tap))
    values = image.movedim(1, -1)[(batch, *(axis.index for axis in tap[::-1]))].movedim(-1, 1)
    for kind, value in (("zeros", torch.zeros_like(fill)), ("constant", fill)):
        for padding, axis in zip(sampling.padding, tap, strict=True):
            if padding == kind:
                values = torch.where(axis.outside[:, None], value, values)
    return values


def _fill(sampling: Sampling, image: Tensor) -> Tensor:
    fill = convert(torch.tensor(sampling.fill, dtype=torch.float64), image.dtype)
    return fill.to(image.device).view(1, -1, *[1] * (image.ndim - 2))
