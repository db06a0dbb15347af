"""Antialiased warps: where a warp shrinks, the filter is stretched over the pixel's footprint.

With J the Jacobian of the source position, the footprint is S = √(J·Jᵀ) with its eigenvalues (J's
singular values) clamped from below at 1. A tap at distance d weighs k(a)·k(b) for (a, b) = S⁻¹·d,
normalised. For S = I that is the plain filter, so the two meet without a seam.

A stretched tent has side lobes, and corners that alias where the taps cross them at a slant. So as
a footprint grows or tilts, bilinear's k softens into a smoothstep, along each axis by itself.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._options import Mode
from gridwarp_kernels._tasks.dtypes import as_indexable, convert, sum_dtype
from gridwarp_kernels._tasks.sampling import CUBIC_A, WIDE, Gather, Sampling
from gridwarp_kernels.rules import MIN_SHRINK, SOFT_RADIUS, SOFTENING, TAPS, most_shrink
from .coordinates import Positions, locate
from .gather import fill_of, gather, read, sample, tap, weigh, window

# How many taps are in memory at once, with up to 750 bytes of autograd's for each.
_FEWEST_TAPS, _MOST_TAPS = 2**17, 2**20


class _Shrinking(NamedTuple):
    """The pixels where a warp shrinks."""

    where: Tensor
    """N×H×W."""
    is_wide: Tensor
    """Where the footprint would be beyond `MAX_RADIUS`."""
    reach: int
    """No footprint extends further along x or y."""
    columns: tuple[Tensor, Tensor, Tensor, Tensor]
    """One row for each of those pixels: its image's index, whole, fraction and S⁻¹."""

    def chunks(self, image: Tensor, *more: Tensor) -> Iterator[tuple[Tensor, ...]]:
        # Each chunk costs a gradient of the whole image, and on a GPU many launches.
        taps = max(image.numel() // 8, _FEWEST_TAPS) if image.is_cpu else _MOST_TAPS
        rows = max(1, min(taps, _MOST_TAPS) // (2 * self.reach) ** 2)
        return zip(*(column.split(rows) for column in (*self.columns, *more)), strict=True)


def antialias(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    gather(sampling, tasks)
    for image, field, out, mask in tasks:
        positions = locate(sampling, field, image.shape[2:], out.shape[2:])
        shrinking, sums = _find_shrinking(sampling, positions), sum_dtype(image.dtype, out.dtype)
        values = _filter_footprints(sampling, image.to(sums), shrinking)
        as_indexable(out).movedim(1, -1)[shrinking.where] = as_indexable(convert(values, out.dtype))
        if sampling.may_be_wide and mask is not None:
            mask.view(torch.uint8).add_(shrinking.is_wide, alpha=WIDE)


def sample_antialiased(
    sampling: Sampling, image: Tensor, field: Tensor, size: Sequence[int]
) -> Tensor:
    """Warp a float image with antialiasing. Autograd can differentiate this to any order."""
    positions = locate(sampling, field, image.shape[2:], size)
    shrinking = _find_shrinking(sampling, positions)
    plain = sample(sampling, image, positions).movedim(1, -1)
    filtered = _filter_footprints(sampling, image, shrinking)
    return plain.index_put((shrinking.where,), filtered).movedim(-1, 1)


# Autograd is switched off inside an op, and leaving inference mode switches it back on.
@torch.inference_mode(False)
def antialias_gradients(
    sampling: Sampling, image: Tensor, field: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Differentiate `sample_antialiased`, with one chunk's graph in memory at a time."""
    # In fp64, torch accumulates in a fixed order on every device.
    image, field, grad = (t.detach().to(torch.float64, copy=True) for t in (image, field, grad))
    image, field = image.requires_grad_(), field.requires_grad_()
    positions = locate(sampling, field, image.shape[2:], grad.shape[2:])
    shrinking = _find_shrinking(sampling, positions)
    batch, whole, *geometry = shrinking.columns
    fraction, inverse = (column.detach().requires_grad_() for column in geometry)
    cut_off = shrinking._replace(columns=(batch, whole, fraction, inverse))
    for *chunk, share in cut_off.chunks(image, grad.movedim(1, -1)[shrinking.where]):
        torch.autograd.backward(_filter(sampling, image, shrinking.reach, *chunk), share)
    for_image, for_field = torch.autograd.grad(
        [sample(sampling, image, positions), *geometry],
        [image, field],
        [grad.where(~shrinking.where[:, None], 0), fraction.grad, inverse.grad],
    )
    assert image.grad is not None
    return for_image + image.grad, for_field


def _find_shrinking(sampling: Sampling, positions: Positions) -> _Shrinking:
    radius = SOFT_RADIUS if sampling.mode == "bilinear" else TAPS[sampling.mode] // 2
    where, is_wide, inverse = _footprints(positions, most_shrink(sampling.mode))
    where = where & ~is_wide if sampling.may_be_wide else where
    whole, fraction, _ = positions
    columns = where.nonzero()[:, 0], whole[where], fraction[where], inverse[where]
    # The larger absolute row sum of S, spelt out since `torch.linalg` would load cuSOLVER.
    a, b, c, d = columns[-1].detach().flatten(1).unbind(1)
    stretches = torch.maximum(d.abs() + b.abs(), c.abs() + a.abs()) / (a * d - b * c)
    reach = math.ceil(radius * stretches.max().item()) if len(stretches) else 1
    return _Shrinking(where, is_wide, reach, columns)


def _filter_footprints(sampling: Sampling, image: Tensor, shrinking: _Shrinking) -> Tensor:
    chunks = shrinking.chunks(image)
    return torch.cat([_filter(sampling, image, shrinking.reach, *chunk) for chunk in chunks])


def _footprints(positions: Positions, most: float) -> tuple[Tensor, Tensor, Tensor]:
    """Find where the warp shrinks, where by more than `most`, and S⁻¹ as N×H×W×2×2."""
    jacobian = torch.stack([_shorter_step(positions, dim) for dim in (2, 1)], dim=-1)
    square = jacobian @ jacobian.mT
    identity = torch.eye(2, dtype=square.dtype, device=square.device)
    mean = (square[..., :1, :1] + square[..., 1:, 1:]) / 2
    skew = square - mean * identity
    # The eigenvalues are mean ± spread. Keeping them apart lets a uniform shrink have a gradient.
    spread = (skew[..., :1, :1] ** 2 + skew[..., :1, 1:] ** 2 + 1e-12 * (mean + 1) ** 2).sqrt()
    major, minor = (
        torch.where(value > MIN_SHRINK**2, value.clamp(1, most**2).rsqrt(), 1)
        for value in (mean + spread, mean - spread)
    )
    inverse = (major + minor) / 2 * identity + (major - minor) / (2 * spread) * skew
    where = positions.known & (major[..., 0, 0] < 1)
    return where, where & ((mean + spread)[..., 0, 0] > most**2), inverse


def _shorter_step(positions: Positions, dim: int) -> Tensor:
    """Find the shorter of the steps to a pixel's two known neighbours, or 0 if it has none.

    The longer one may cross a motion boundary, which is no shrink.
    """
    whole, fraction, known = positions
    ahead = (whole.roll(-1, dim) - whole) + (fraction.roll(-1, dim) - fraction)
    last = torch.arange(known.shape[dim], device=known.device) == known.shape[dim] - 1
    usable = known & known.roll(-1, dim) & ~last.view(-1, *[1] * (2 - dim))
    length = ahead.square().sum(dim=-1).where(usable, torch.inf)[..., None]
    ahead = ahead.where(usable[..., None], 0)
    return torch.where(length <= length.roll(1, dim), ahead, ahead.roll(1, dim))


def _filter(
    sampling: Sampling,
    image: Tensor,
    reach: int,
    batch: Tensor,
    whole: Tensor,
    fraction: Tensor,
    inverse: Tensor,
) -> Tensor:
    """Filter P pixels over the square of taps within `reach` of each."""
    line = torch.arange(1 - reach, reach + 1, device=image.device)
    steps = torch.cartesian_prod(line, line)
    distance = (steps - fraction[:, None]) @ inverse.mT
    weight = _weight_at(sampling.mode, distance.abs(), inverse).prod(dim=-1)
    weight = (weight / weight.sum(dim=1, keepdim=True)).to(image.dtype)
    axes = zip(
        (whole[:, None] + steps).unbind(-1), sampling.padding, image.shape[:1:-1], strict=True
    )
    taps = [tap(index, weight, padding, side) for index, padding, side in axes]
    values = read(sampling, image, batch[:, None], taps, fill_of(sampling, image))
    return weigh(weight[..., None], values).sum(dim=1)


def _smoothstep(x: Tensor) -> Tensor:
    x = x.clamp(0, 1)
    return x * x * (3 - 2 * x)


def _weight_at(mode: Mode, d: Tensor, inverse: Tensor) -> Tensor:
    if mode == "bilinear":
        (a, b, c), own = SOFTENING, inverse.diagonal(dim1=1, dim2=2)[:, None]
        softness = _smoothstep(a + b * own + c * inverse[:, :1, 1:] ** 2)
        return torch.where(d < 1, 1 - d, 0).lerp(_smoothstep(1 - d / SOFT_RADIUS), softness)
    if mode == "bicubic":
        near = ((CUBIC_A + 2) * d - (CUBIC_A + 3)) * d * d + 1
        return torch.where(d < 1, near, torch.where(d < 2, CUBIC_A * (d - 1) * (d - 2) ** 2, 0))
    # sinc(d) follows from s = sinc(d / 3) by the triple-angle formula.
    s = window(d.clamp(max=3))
    return torch.where(d < 3, s * s * (1 - 4 / 27 * (math.pi * d * s) ** 2), 0)
