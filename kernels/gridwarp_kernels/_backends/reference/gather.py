"""Gather: each result pixel is a weighted sum of the pixels around its position in the image."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._options import Mode, Padding
from gridwarp_kernels._tasks.dtypes import as_indexable, convert, sum_dtype
from gridwarp_kernels._tasks.sampling import CUBIC_A, LANCZOS_WINDOW, Gather, Sampling
from gridwarp_kernels.rules import TAPS
from .coordinates import Positions, locate, validity


class Tap(NamedTuple):
    at: Tensor
    """Always inside the image."""
    weight: Tensor
    outside: Tensor
    """Where the padding, and not the image, gives the value."""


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
    """List every tap of the filter, as one `Tap` for each axis, x first."""
    wholes, fractions = positions.whole.unbind(-1), positions.fraction.unbind(-1)
    axes = zip(sampling.padding, wholes, fractions, size[::-1], strict=True)
    return itertools.product(*(axis_taps(sampling.mode, *axis, sampling.ties_up) for axis in axes))


def weight_of(tap: Sequence[Tap]) -> Tensor:
    return functools.reduce(torch.mul, (axis.weight for axis in tap))


def weigh(weight: Tensor, values: Tensor) -> Tensor:
    """Multiply values by a weight. A zero weight gives -0.0, which changes no bit of a sum."""
    # Such a tap still counts in the derivative, so the product stays in the graph.
    idle = -(0.0 - weight * values.where(values.isfinite(), 0))
    return torch.where(weight == 0, idle, weight * values.where(weight != 0, 0))


def batch_index(image: Tensor) -> Tensor:
    """Number the images of a batch, in a shape that broadcasts with their pixels' indices."""
    return torch.arange(image.shape[0], device=image.device).view(-1, *[1] * (image.ndim - 2))


def read(
    sampling: Sampling, image: Tensor, batch: Tensor, tap: Sequence[Tap], fill: Tensor
) -> Tensor:
    """Read a tap, channels last. Beyond a `constant` and a `zeros` edge at once, it is `fill`."""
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
    """Copy each position's nearest pixel, with no arithmetic on its value."""
    bits, fill = as_indexable(image), as_indexable(fill_of(sampling, image))
    (tap,) = all_taps(sampling, positions, image.shape[2:])
    values = read(sampling, bits, batch_index(image), tap, fill)
    return values.where(positions.known[..., None], fill).movedim(-1, 1).view(image.dtype)


def axis_taps(
    mode: Mode, padding: Padding, whole: Tensor, fraction: Tensor, size: int, ties_up: bool
) -> list[Tap]:
    if mode == "bilinear" and padding in ("border", "reflection", "symmetric"):
        # On an edge pixel these paddings have a kink, where torch takes the derivative as 0.
        index = fold(whole, padding, size)
        kink = (fraction == 0) & ((index == 0) | (index == size - 1))
        fraction = torch.where(kink, fraction.detach(), fraction)
    if mode == "nearest":
        # torch mirrors a position before it rounds, which under `symmetric` changes its parity.
        odd = (fold(whole, padding, size) if padding == "symmetric" else whole) % 2 == 1
        first = whole + ((fraction > 0.5) | ((fraction == 0.5) & (odd | ties_up)))
    else:
        first = whole + 1 - TAPS[mode] // 2
    return [tap(first + k, w, padding, size) for k, w in enumerate(_weights(mode, fraction))]


def tap(index: Tensor, weight: Tensor, padding: Padding, size: int) -> Tap:
    folded = fold(index, padding, size)
    return Tap(folded, weight, (folded != index) & (padding in ("zeros", "constant")))


def fold(index: Tensor, padding: Padding, size: int) -> Tensor:
    """Bring an index into [0, size)."""
    if padding == "wrap":
        return index % size
    if padding == "symmetric":
        index = index % (2 * size)
        return torch.minimum(index, 2 * size - 1 - index)
    if padding == "reflection" and size > 1:
        index = index % (2 * size - 2)
        return torch.minimum(index, 2 * size - 2 - index)
    return index.clamp(0, size - 1)


def _weights(mode: Mode, f: Tensor) -> list[Tensor]:
    """Compute each tap's weight at the fraction f. At f = 0 they are exactly one 1 among zeros."""
    g = 1 - f
    if mode == "nearest":
        return [torch.ones_like(f)]
    if mode == "bilinear":
        return [g, f]
    if mode == "bicubic":
        a = CUBIC_A
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (f, g)]
        return [a * f * g * g, *near, a * f * f * g]
    # sinc(f - k) is ±sin(πf) / (π(f - k)). Normalising cancels the sine, so f·g can stand in
    # for it, and that removes the 0/0 at the two middle taps.
    lobes = [f * g / (f + 2), -f * g / (f + 1), g, f, -f * g / (g + 1), f * g / (g + 2)]
    weights = [lobe * window(f + 2 - k) for k, lobe in enumerate(lobes)]
    total = torch.stack(weights).sum(dim=0)
    return [weight / total for weight in weights]


def window(distance: Tensor) -> Tensor:
    """Compute sinc(distance / 3). Unlike torch.sinc, the series has a second derivative at 0."""
    total = torch.zeros_like(distance)
    for coefficient in reversed(LANCZOS_WINDOW):
        total = total * distance * distance + coefficient
    return total
