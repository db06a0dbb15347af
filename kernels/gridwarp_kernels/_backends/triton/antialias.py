"""Antialias: after a plain gather, filter again over the footprints where the warp shrinks.

`reference.antialias` has the formula.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gridwarp_kernels import rules
from gridwarp_kernels._tasks import sampling as _sampling
from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import Gather, Sampling
from . import filters, tiles
from .coordinates import (
    CONSTANT,
    Position,
    fold,
    is_inside,
    leaves_wide,
    locate,
    padding_of,
    wins_at_corners,
)
from .gather import gather, operands
from .launch import (
    SHAPES,
    fill_arguments,
    group_by_variant,
    kernel,
    launch,
    position_arguments,
    register_limit,
)
from .numerics import add_tap, clamp
from .tiles import Tile, View

MIN_EIGENVALUE = tl.constexpr(rules.MIN_SHRINK**2)
MAX_RADIUS = tl.constexpr(rules.MAX_RADIUS)
WIDE = tl.constexpr(_sampling.WIDE)


class Symmetric(NamedTuple):
    """The matrix [[xx, xy], [xy, yy]]."""

    xx: tl.tensor
    xy: tl.tensor
    yy: tl.tensor


@kernel
def _antialias_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    out_ptr: tl.tensor,
    image_ptr: tl.tensor,
    field_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    fill_ptr: tl.tensor,
    fill_stride: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Filter a tile's shrinking pixels. `scale_ptr` is fp64, and `fill_ptr` has the sums' dtype."""
    SUMS: tl.constexpr = fill_ptr.dtype.element_ty
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(tile, 0, out_ptr, INDEX)
    image = tiles.open_view(tile, 1, image_ptr, INDEX)
    field = tiles.open_view(tile, 2, field_ptr, INDEX)
    mask = tiles.open_view(tile, 3, mask_ptr, INDEX)

    tile, position, inverse, reach, _, is_wide = find_footprints(
        tile, field, image.sizes, scale_ptr, paddings, SOURCE, TAPS, SUMS
    )
    marks = mask.ptr + tiles.offset(mask, tile.pixel)
    is_marked = is_wide & (mask.sizes[0] > 0)
    tl.store(marks, tl.load(marks, is_marked) + WIDE, is_marked)
    reach_x, reach_y = reach
    for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
        planes = tiles.channel_planes(image, channel, GROUP)
        # The last two totals are the weight that falls on `fill`, and all the weight.
        totals = (tl.zeros((BLOCK,), SUMS),) * (GROUP + 2)
        for dy in range(1 - reach_y, reach_y + 1):
            # Summing each row first keeps the rounding error of a large footprint small.
            row = _row(image, planes, position, inverse, paddings, dy, reach_x, TAPS)
            sums = ()
            for k in tl.static_range(GROUP + 2):
                sums += (totals[k] + row[k],)
            totals = sums
        filled, values = totals[GROUP], ()
        for c in tl.static_range(GROUP):
            fill = tl.load(fill_ptr + (channel + c) * fill_stride)
            values += ((totals[c] + tl.where(filled != 0, filled * fill, 0.0)) / totals[GROUP + 1],)
        tiles.store_channels(out, tile, channel, values)


@triton.jit
def find_footprints(
    tile: Tile,
    field: View,
    image_sizes: tl.tuple,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    SUMS: tl.constexpr,
) -> tl.tuple:
    """Find the tile's pixels to filter, their positions, S⁻¹, how far to loop, J's columns, and
    the wide pixels that are left to the caller.

    The loops run to the tile's largest footprint; smaller ones give their far taps no weight.
    What the loops read has left fp64, which cheaper cards run at a 64th of their speed.
    """
    position = locate(field, tile, image_sizes, scale_ptr, SOURCE)
    along_x = _shorter_step(position, field, tile, image_sizes, scale_ptr, 1, 0, SOURCE)
    along_y = _shorter_step(position, field, tile, image_sizes, scale_ptr, 0, 1, SOURCE)
    shrinks, is_wide, inverse = _footprint(along_x, along_y, MAX_RADIUS / (TAPS // 2))
    shrinks &= position.known
    for axis in tl.static_range(2):  # A footprint that reads only one kind of padding stays plain.
        shrink = tl.abs(along_x[axis]) + tl.abs(along_y[axis])
        reach, whole = (shrink + 2) * (1.5 * (TAPS // 2)), position.whole[axis]
        misses = (whole < -reach) | (whole > image_sizes[axis] + reach)
        shrinks &= ~(misses & wins_at_corners(paddings, axis))
    is_wide &= shrinks & leaves_wide(paddings)
    shrinks &= ~is_wide
    scale = (TAPS // 2) / (inverse.xx * inverse.yy - inverse.xy * inverse.xy)
    narrow = Symmetric(inverse.xx.to(SUMS), inverse.xy.to(SUMS), inverse.yy.to(SUMS))
    if TAPS == 2:
        is_soft = filters.softness(tl.minimum(narrow.xx, narrow.yy), narrow.xy)[0] > 0
        scale = tl.where(is_soft, scale * filters.SOFT_RADIUS, scale)
    reach_x = _largest((inverse.yy + tl.abs(inverse.xy)) * scale, shrinks)
    reach_y = _largest((inverse.xx + tl.abs(inverse.xy)) * scale, shrinks)
    return (
        Tile(tile.row_ptr, tile.batch, tile.pixel, tile.sizes, shrinks, tile.channels),
        Position(position.whole, [each.to(SUMS) for each in position.fraction], shrinks),
        narrow,
        (reach_x, reach_y),
        (along_x, along_y),
        is_wide,
    )


@triton.jit
def _row(
    image: View,
    planes: tl.tuple,
    position: Position,
    inverse: Symmetric,
    paddings: tl.tensor,
    dy: tl.tensor,
    reach: tl.tensor,
    TAPS: tl.constexpr,
) -> tl.tuple:
    width, height = image.sizes
    padding_x, padding_y = padding_of(paddings, 0), padding_of(paddings, 1)
    y = fold((position.whole[1] + dy,), height, padding_y)[0]
    y_inside = is_inside(y, height)
    filled = tl.zeros_like(position.fraction[1])
    total, sums = filled, (filled,) * len(planes)
    for dx in range(1 - reach, reach + 1):
        x = fold((position.whole[0] + dx,), width, padding_x)[0]
        x_inside = is_inside(x, width)
        weight = tap_weight(position, inverse, dx, dy, TAPS)
        total += weight
        fills = (~x_inside & (padding_x == CONSTANT)) | (~y_inside & (padding_y == CONSTANT))
        filled += tl.where(fills, weight, 0.0)
        at = tl.where(x_inside & y_inside, x * image.strides[0] + y * image.strides[1], 0)
        sums = add_tap(sums, planes, at, tl.where(x_inside & y_inside, weight, 0.0))
    return sums + (filled, total)


@triton.jit
def tap_weight(
    position: Position, inverse: Symmetric, dx: tl.tensor, dy: tl.tensor, TAPS: tl.constexpr
) -> tl.tensor:
    right, below = dx - position.fraction[0], dy - position.fraction[1]
    a, b = inverse.xx * right + inverse.xy * below, inverse.xy * right + inverse.yy * below
    along = filters.weight_at(tl.abs(a), filters.softness(inverse.xx, inverse.xy)[0], TAPS)
    return along * filters.weight_at(tl.abs(b), filters.softness(inverse.yy, inverse.xy)[0], TAPS)


@triton.jit
def _largest(extent: tl.tensor, active: tl.tensor) -> tl.tensor:
    return tl.max(tl.where(active, tl.ceil(extent), 0.0).to(tl.int32))


@triton.jit
def decompose(along_x: tl.tuple, along_y: tl.tuple) -> tl.tuple:
    """Write J·Jᵀ as mean·I + [[skew, shear], [shear, -skew]], with eigenvalues mean ± spread."""
    xx = along_x[0] * along_x[0] + along_y[0] * along_y[0]
    xy = along_x[0] * along_x[1] + along_y[0] * along_y[1]
    yy = along_x[1] * along_x[1] + along_y[1] * along_y[1]
    mean, skew = (xx + yy) * 0.5, (xx - yy) * 0.5
    return mean, skew, xy, tl.sqrt(skew * skew + xy * xy + (mean + 1) * (mean + 1) * 1e-12)


@triton.jit
def _footprint(along_x: tl.tuple, along_y: tl.tuple, MOST: tl.constexpr) -> tl.tuple:
    """Find from J's columns whether the warp shrinks, whether by more than MOST, and S⁻¹."""
    mean, skew, xy, spread = decompose(along_x, along_y)
    major, minor = inverse_stretch(mean + spread, MOST), inverse_stretch(mean - spread, MOST)
    even, uneven = (major + minor) * 0.5, (major - minor) / (2 * spread)
    inverse = Symmetric(even + uneven * skew, uneven * xy, even - uneven * skew)
    return major < 1, mean + spread > MOST * MOST, inverse


@triton.jit
def inverse_stretch(eigenvalue: tl.tensor, MOST: tl.constexpr) -> tl.tensor:
    shrinks = eigenvalue > MIN_EIGENVALUE
    return tl.where(shrinks, 1 / tl.sqrt(clamp(eigenvalue, 1, MOST * MOST)), 1.0)


@triton.jit
def _shorter_step(
    position: Position,
    field: View,
    tile: Tile,
    image_sizes: tl.tuple,
    scale_ptr: tl.tensor,
    DX: tl.constexpr,
    DY: tl.constexpr,
    SOURCE: tl.constexpr,
) -> tl.tuple:
    """Find the shorter step to a pixel's two known neighbours, or 0, and whether it leads ahead."""
    best_x = tl.zeros(position.known.shape, tl.float64)
    best_y, least, is_ahead = best_x, best_x + float("inf"), position.known
    for sign in tl.static_range(1, -2, -2):
        x, y = tile.pixel[0] + sign * DX, tile.pixel[1] + sign * DY
        exists = position.known & is_inside(x, tile.sizes[0]) & is_inside(y, tile.sizes[1])
        beside = Tile(tile.row_ptr, tile.batch, (x, y), tile.sizes, exists, tile.channels)
        other = locate(field, beside, image_sizes, scale_ptr, SOURCE)
        step_x, step_y = _step(position, other, 0), _step(position, other, 1)
        length = step_x * step_x + step_y * step_y
        shorter = other.known & (length < least)
        best_x, best_y = tl.where(shorter, step_x, best_x), tl.where(shorter, step_y, best_y)
        least = tl.where(shorter, length, least)
        if sign < 0:
            is_ahead &= ~shorter
    return best_x, best_y, is_ahead


@triton.jit
def _step(start: Position, end: Position, AXIS: tl.constexpr) -> tl.tensor:
    whole = end.whole[AXIS].to(tl.float64) - start.whole[AXIS].to(tl.float64)
    return whole + (end.fraction[AXIS] - start.fraction[AXIS])


def antialias(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    gather(sampling, tasks)
    for group in group_by_variant(operands(sampling, *task) for task in tasks):
        out, image, field, _ = group[0].tensors
        launch(
            _antialias_kernel,
            group,
            SHAPES["antialias"],
            rules.MAX_TAPS**2,
            # Differences of positions would show fp32's rounding.
            **position_arguments(sampling, field, torch.float64),
            **fill_arguments(sampling, image.device, sum_dtype(image.dtype, out.dtype)),
            maxnreg=register_limit(sampling),
        )
