"""Antialiasing at any shrink, and in volumes, from reduced copies of the image.

The kernels filter a footprint of up to `MAX_RADIUS` pixels, in 2-D. A *wide* footprint is instead
taken from a copy that `resize` has reduced by a power of two along each axis, where it is narrow
again. So the cost of a pixel is bounded, and the shrink is not. A volume's copy is also blurred by
the shrink along each axis, and is then sampled plainly.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels import geometry, rules
from gridwarp_kernels._backends.reference.coordinates import dense_sampling, densify, locate
from gridwarp_kernels._ops import gather, resize
from gridwarp_kernels._ops.fields import GatherPlan
from gridwarp_kernels._ops.resize import ResizePlan
from gridwarp_kernels._options import Backend, Padding
from gridwarp_kernels._tasks.dtypes import as_indexable, sum_dtype
from gridwarp_kernels._tasks.resampling import Resampling
from gridwarp_kernels._tasks.sampling import WIDE

# Wide pixels are worked on so many at a time, or as many as this share of the image's.
_CHUNK, _MOST_CHUNKS = 2**16, 32
# A volume's blur is rounded to so many bits. It then stays the same while a matrix changes a
# little, so the matrix's gradient need not follow it.
_BLUR_BITS = 6


class _Axis(NamedTuple):
    """One axis of a copy: `length` pixels, `step` of the image's apart, from the edge `start`."""

    start: float
    step: float
    length: int

    @classmethod
    def reducing(cls, side: int, level: int, padding: Padding) -> "_Axis":
        """Shorten an axis by 2**level, so that the padding repeats where the image's would."""
        length = max(1, side >> level)
        if padding == "reflection" and length > 1:  # It mirrors about the end pixels' centres.
            step = (side - 1) / (length - 1)
            return cls((1 - step) / 2, step, length)
        return cls(0, side / length, length)

    @property
    def end(self) -> float:
        return self.start + self.step * self.length

    def between(self, low: float, high: float) -> "_Axis":
        """Keep the pixels between two edges of the image, or else the one that is nearest."""
        first = math.floor(min(max((low - self.start) / self.step, 0), self.length - 1))
        end = math.ceil(min(max((high - self.start) / self.step, first + 1), self.length))
        return _Axis(self.start + first * self.step, self.step, end - first)

    def locate(self, position: Tensor, depth: Tensor | float = 1) -> Tensor:
        """Turn a position in the image, perhaps a homogeneous one, into that in the copy."""
        return position / self.step + ((0.5 - self.start) / self.step - 0.5) * depth


def sample_one_copy(
    plan: GatherPlan, interleaved: bool, masked: bool, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Sample images by the one matrix that they share, which is taken to shrink alike everywhere.

    Only the part of them that it reaches is copied, since a patch may be small beside its volume.
    """
    image, field, size, _, _ = plan
    matrix, is_volume = field[:1].numpy(force=True), len(size) == 3
    shrinks, levels = _levels(plan, geometry.shrinks_by_axis(matrix, size)[0])
    axes = _plan_copy(plan, levels, *_bounds(matrix[0], size))
    rows = [axis.locate(field[:, row], field[:, -1]) for row, axis in enumerate(axes)]
    on_copy = plan.with_antialias(not is_volume and rules.NARROW_FOOTPRINTS)._replace(
        image=_copy(plan, axes, backend, shrinks if is_volume else None),
        field=torch.stack([*rows, field[:, -1]], dim=1),
    )
    out, mask = gather.sample(on_copy, interleaved, False, backend)
    if masked:  # The copy's edges are not the image's.
        nearest = plan.with_antialias(False).sampling._replace(mode="nearest", fill=(0.0,))
        plain = GatherPlan(image[:, :1].detach(), field.detach(), size, nearest, image.dtype)
        mask = gather.sample(plain, False, True, backend)[1]
    return out, mask


def sample_blurred_volume(
    plan: GatherPlan, shrinks: NDArray[np.float64], interleaved: bool, backend: Backend
) -> Tensor:
    """Sample volumes by a map, which is taken to shrink each of their axes by `shrinks`."""
    blurs, levels = _levels(plan, shrinks)
    axes = _plan_copy(plan, levels, [-math.inf] * 3, [math.inf] * 3)
    on_copy = plan.with_antialias(False)._replace(
        image=_copy(plan, axes, backend, blurs),
        field=torch.stack([axis.locate(plan.field[..., k]) for k, axis in enumerate(axes)], dim=-1),
    )
    return gather.sample(on_copy, interleaved, False, backend)[0]


def _levels(plan: GatherPlan, shrinks: NDArray[np.float64]) -> tuple[list[float], list[int]]:
    """Give each axis its shrink, rounded for a volume, and how often its copy must be halved."""
    is_volume = len(plan.size) == 3
    longest = 16 * np.array(plan.image.shape[:1:-1])  # Such a filter weighs all of an axis alike.
    shrinks = np.nan_to_num(shrinks).clip(1, longest)
    if is_volume:
        mantissas, exponents = np.frexp(shrinks)
        shrinks = np.ldexp(np.round(mantissas * 2**_BLUR_BITS), exponents - _BLUR_BITS)
    most = rules.VOLUME_SHRINK if is_volume else _narrow_shrink(plan)
    return shrinks.tolist(), np.ceil(np.log2(shrinks / most)).clip(min=0).astype(int).tolist()


def sample_wide_pixels(
    plan: GatherPlan, interleaved: bool, masked: bool, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Run the kernels, and take each pixel that they mark as wide from the copy that suits it."""
    out, mask = gather.sample(plan := plan.on_device(), interleaved, True, backend)
    if (marks := mask.view(torch.uint8)).max() >= WIDE:
        is_wide, mask = marks >= WIDE, (marks & 1).view(torch.bool)
        images = zip(plan.image.split(1), plan.field.split(1), is_wide, strict=True)
        values = [
            values
            for image, field, wide in images
            if wide.any()
            for values in _filter_pixels(plan._replace(image=image, field=field), wide, backend)
        ]
        as_indexable(out).movedim(1, -1)[is_wide] = torch.cat(values)
    return out, mask if masked else mask.new_empty(len(mask), 0)


def _filter_pixels(plan: GatherPlan, where: Tensor, backend: Backend) -> Iterator[Tensor]:
    """Filter some pixels of one image, and give their values in order, as chunks of P×C."""
    if plan.sampling.source == "coarse":
        dense = densify(plan.sampling, plan.field, plan.size)
        plan = plan._replace(field=dense, sampling=dense_sampling(plan.sampling))
    elif not plan.field.is_floating_point():  # torch cannot index every kind of integer.
        plan = plan._replace(field=plan.field.double())
    # Each chunk makes copies of its own, so a larger image has longer chunks.
    for chunk in where.nonzero().split(max(_CHUNK, plan.image[0, 0].numel() // _MOST_CHUNKS)):
        here = _positions(plan, pixels := chunk.flip(1))
        across, down = (_shorter_step(plan, pixels, here, axis) for axis in range(2))
        shrinks = across.detach().hypot(down.detach())
        levels = (shrinks / _narrow_shrink(plan)).log2().ceil().clamp(0, 31).long()
        keys, order = (levels[:, 0] * 32 + levels[:, 1]).sort(stable=True)
        found, counts = keys.unique_consecutive(return_counts=True)
        groups = torch.stack([here, here + across, here + down], dim=1)[order].split(
            counts.tolist()
        )
        values = [
            _filter_on_copy(plan, group, divmod(key, 32), backend)
            for group, key in zip(groups, found.tolist(), strict=True)
        ]
        yield torch.cat(values)[order.argsort()]


def _filter_on_copy(
    plan: GatherPlan, places: Tensor, levels: Sequence[int], backend: Backend
) -> Tensor:
    """Filter P pixels from one reduced copy, and return their P×C values.

    `places` is P×3×2: each pixel's position, and those of its neighbours to the right and below.
    """
    image = plan.image
    if any(levels):
        bounds = (each.tolist() for each in places[:, 0].detach().aminmax(dim=0))
        axes = _plan_copy(plan, levels, *bounds)
        image = _copy(plan, axes, backend)
        places = torch.stack([axis.locate(places[..., k]) for k, axis in enumerate(axes)], dim=-1)
    # The kernels find a footprint from a map's neighbours. So each pixel becomes a patch of 2×3,
    # in which unknown positions part it from the next.
    here, right, below = places.unbind(1)
    gap = torch.full_like(here, torch.nan)
    rows = torch.stack([here, right, gap], dim=1), torch.stack([below, gap, gap], dim=1)
    patches = torch.stack(rows).flatten(1, 2)[None]
    by_map = plan.sampling._replace(source="map", scale=(1.0, 1.0), align_corners=False)
    on_copy = GatherPlan(image, patches, patches.shape[1:3], by_map, plan.dtype)
    out, _ = gather.sample(on_copy.with_antialias(rules.NARROW_FOOTPRINTS), False, False, backend)
    return as_indexable(out)[0, :, 0, ::3].T


def _positions(plan: GatherPlan, pixels: Tensor) -> Tensor:
    """Find where P×2 pixels of one result lie in the image: NaN if unknown or beyond the result."""
    image, field, (height, width), sampling, _ = plan
    x, y = pixels[:, 0].clamp(0, width - 1), pixels[:, 1].clamp(0, height - 1)
    exists = (x == pixels[:, 0]) & (y == pixels[:, 1])
    if sampling.source == "matrix":
        moved = field[0, :, 2] + field[0, :, 0] * x[:, None] + field[0, :, 1] * y[:, None]
        exists = exists & (moved[:, 2] > 0)
        vectors = moved[:, :2] / moved[:, 2:].where(exists[:, None], 1)
    else:
        vectors = field[0, y, x]
    dense = dense_sampling(sampling)
    whole, fraction, known = locate(dense, vectors[None, None], image.shape[2:], (1, 1))
    positions = (whole + fraction)[0, 0] + (pixels if sampling.is_relative else 0)
    return positions.where((known[0, 0] & exists)[:, None], torch.nan)


def _shorter_step(plan: GatherPlan, pixels: Tensor, here: Tensor, axis: int) -> Tensor:
    """Find the shorter of the steps to two known neighbours, or 0, as the kernels do."""
    offset = pixels.new_tensor([axis == 0, axis == 1])
    steps = torch.stack([by * (_positions(plan, pixels + by * offset) - here) for by in (1, -1)])
    if "wrap" in plan.sampling.padding and plan.sampling.source != "matrix":
        # A map that stays inside an image which wraps, as a panorama's does, jumps at the seam.
        sides = here.new_tensor(plan.image.shape[:1:-1])
        wraps = here.new_tensor([padding == "wrap" for padding in plan.sampling.padding])
        turns = (steps.detach() / sides).round() * wraps * ((here >= -1) & (here <= sides))
        steps = steps - turns * sides
    ahead, behind = steps.detach().square().sum(dim=2, keepdim=True).nan_to_num(math.inf)
    return torch.where(ahead <= behind, steps[0], steps[1]).nan_to_num(0)


def _plan_copy(
    plan: GatherPlan, levels: Sequence[int], lows: Sequence[float], highs: Sequence[float]
) -> list[_Axis]:
    """Find the axes of a copy that serves the positions from `lows` to `highs`, all x first."""
    # How far the filter reads, in pixels of the copy.
    reach = rules.TAPS[plan.sampling.mode] if len(plan.size) == 3 else rules.MAX_TAPS // 2 + 2
    axes = []
    columns = plan.image.shape[:1:-1], plan.sampling.padding, levels, lows, highs
    for side, padding, level, low, high in zip(*columns, strict=True):
        axis = _Axis.reducing(side, level, padding)
        start, end = low - reach * axis.step, high + reach * axis.step
        repeats = padding not in ("zeros", "constant", "border") and (start < 0 or end > side)
        axes.append(axis if repeats else axis.between(start, end))
    return axes


def _copy(
    plan: GatherPlan, axes: Sequence[_Axis], backend: Backend, blurs: Sequence[float] | None = None
) -> Tensor:
    """Reduce the image to these axes, with filters as wide as `blurs` or else their steps."""
    image, mode = plan.image, plan.sampling.mode
    stretches = blurs or [axis.step for axis in axes]
    spans: list[float] = []
    for dim, axis, stretch in zip(itertools.count(-1, -1), axes, stretches, strict=False):
        reach = rules.TAPS[mode] // 2 * stretch
        first = max(0, math.floor(axis.start - reach))
        image = image.narrow(dim, first, min(image.shape[dim], math.ceil(axis.end + reach)) - first)
        spans[:0] = axis.start - first, axis.end - first
    size, dtype = tuple(axis.length for axis in axes[::-1]), sum_dtype(image.dtype, plan.dtype)
    resampling = Resampling(mode, True, False, spans=tuple(spans), stretches=tuple(stretches[::-1]))
    return resize.run(ResizePlan(image, size, resampling, dtype), backend)


def _bounds(matrix: NDArray[np.float64], size: Sequence[int]) -> tuple[list[float], list[float]]:
    """Find the least and greatest position of any of the result's pixels, along each axis."""
    corners = np.array(list(itertools.product(*((0, side - 1) for side in size[::-1]), [1])))
    with np.errstate(all="ignore"):
        moved = (corners[:, None] * matrix).sum(axis=-1)
        places = moved[:, :-1] / moved[:, -1:]
    if (moved[:, -1] > 0).all() and np.isfinite(places).all():
        return places.min(axis=0).tolist(), places.max(axis=0).tolist()
    return [-math.inf] * len(size), [math.inf] * len(size)


def _narrow_shrink(plan: GatherPlan) -> float:
    """Return the greatest shrink along x and y at which a footprint of any tilt is not wide."""
    return rules.most_shrink(plan.sampling.mode) / math.sqrt(2)
