"""The gradients of the pixels that have footprints. The plain kernels give those of the rest."""

import triton
import triton.language as tl

from . import filters, tiles
from .antialias import (
    MAX_RADIUS,
    MIN_EIGENVALUE,
    Symmetric,
    decompose,
    find_footprints,
    inverse_stretch,
    tap_weight,
)
from .coordinates import CONSTANT, Position, fold, is_inside, padding_of, pixels_per_unit
from .launch import kernel
from .numerics import accumulate, add_times, is_finite
from .tiles import View


@kernel
def scatter_footprints(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    values_ptr: tl.tensor,
    field_ptr: tl.tensor,
    out_ptr: tl.tensor,
    exponent_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    bits: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    SUMS: tl.constexpr,
    STAGE: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Scatter the pixels that have footprints, then zero them so the plain scatter skips them."""
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    values = tiles.open_view(tile, 0, values_ptr, INDEX)
    field = tiles.open_view(tile, 1, field_ptr, INDEX)
    out = tiles.open_view(tile, 2, out_ptr, INDEX)
    exponents = tiles.open_view(tile, 3, exponent_ptr, INDEX)
    tile, position, inverse, reach, _, _ = find_footprints(
        tile, field, out.sizes, scale_ptr, paddings, SOURCE, TAPS, SUMS
    )

    mass = tl.zeros((BLOCK,), SUMS)
    for dy in range(1 - reach[1], reach[1] + 1):
        row = tl.zeros((BLOCK,), SUMS)
        for dx in range(1 - reach[0], reach[0] + 1):
            row += tap_weight(position, inverse, dx, dy, TAPS)
        mass += row
    for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
        planes = tiles.channel_planes(out, channel, GROUP)
        exponent_planes = tiles.channel_planes(exponents, channel, GROUP)
        grads = [each / mass for each in tiles.load_channels(values, tile, channel, GROUP, SUMS)]
        for dy in range(1 - reach[1], reach[1] + 1):
            for dx in range(1 - reach[0], reach[0] + 1):
                at, is_read, _fills = _tap(out, position, paddings, dx, dy)
                weight = tap_weight(position, inverse, dx, dy, TAPS)
                lands = tile.active & is_read & (weight != 0)
                for c in tl.static_range(GROUP):
                    share = weight * grads[c]
                    accumulate(planes[c] + at, exponent_planes[c] + at, share, lands, bits, STAGE)
        if STAGE != "find_exponents":
            tiles.store_channels(values, tile, channel, (tl.zeros((BLOCK,), SUMS),) * GROUP)


@kernel
def footprint_slopes(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    grad_ptr: tl.tensor,
    image_ptr: tl.tensor,
    field_ptr: tl.tensor,
    out_ptr: tl.tensor,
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
    """Write the shares of the field's gradient that `add_up_shares` takes."""
    SUMS: tl.constexpr = fill_ptr.dtype.element_ty
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    grad = tiles.open_view(tile, 0, grad_ptr, INDEX)
    image = tiles.open_view(tile, 1, image_ptr, INDEX)
    field = tiles.open_view(tile, 2, field_ptr, INDEX)
    out = tiles.open_view(tile, 3, out_ptr, INDEX)
    tile, position, inverse, reach, steps, _ = find_footprints(
        tile, field, image.sizes, scale_ptr, paddings, SOURCE, TAPS, SUMS
    )

    zero = tl.zeros((BLOCK,), SUMS)
    totals = (zero,) * 5
    for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
        planes = tiles.channel_planes(image, channel, GROUP)
        grads, along_fill = tiles.load_channels(grad, tile, channel, GROUP, SUMS), zero
        for c in tl.static_range(GROUP):
            along_fill += grads[c] * tl.load(fill_ptr + (channel + c) * fill_stride)
        plain, weighted = (zero,) * 6, (zero,) * 6
        for dy in range(1 - reach[1], reach[1] + 1):
            for dx in range(1 - reach[0], reach[0] + 1):
                at, is_read, fills = _tap(image, position, paddings, dx, dy)
                terms, dot = _terms(position, inverse, dx, dy, TAPS), zero
                for c in tl.static_range(GROUP):
                    dot += grads[c] * tl.load(planes[c] + at).to(SUMS)
                dot = tl.where(is_read, dot, tl.where(fills, along_fill, 0.0))
                dot = tl.where((terms[0] != 0) | is_finite(dot), dot, 0.0)
                plain, weighted = add_times(plain, terms, 1.0), add_times(weighted, terms, dot)
        centred = add_times(weighted[1:], plain[1:], -weighted[0] / plain[0])
        totals = add_times(totals, centred, 1 / plain[0])

    own_x = -(inverse.xx * totals[0] + inverse.xy * totals[1])
    own_y = -(inverse.xy * totals[0] + inverse.yy * totals[1])
    unit_x = pixels_per_unit(image.sizes, scale_ptr, 0, SOURCE).to(SUMS)
    unit_y = pixels_per_unit(image.sizes, scale_ptr, 1, SOURCE).to(SUMS)
    by_u, by_v, by_shear = _by_square(totals[2:], steps, MAX_RADIUS / (TAPS // 2))
    for axis in tl.static_range(2):
        u, v, is_ahead = steps[axis]
        x, y = (u * by_u + v * by_shear).to(SUMS), (v * by_v + u * by_shear).to(SUMS)
        own_x, own_y = own_x - x, own_y - y
        ahead = tl.where(is_ahead, x * unit_x, 0.0), tl.where(is_ahead, y * unit_y, 0.0)
        behind = tl.where(is_ahead, 0.0, x * unit_x), tl.where(is_ahead, 0.0, y * unit_y)
        tiles.store_channels(out, tile, 2 + 4 * axis, ahead + behind)
    tiles.store_channels(out, tile, 0, (own_x * unit_x, own_y * unit_y))


@triton.jit
def _tap(
    image: View, position: Position, paddings: tl.tensor, dx: tl.tensor, dy: tl.tensor
) -> tl.tuple:
    """Find an offset that is safe to read, whether it is the tap's, and whether that is `fill`."""
    padding_x, padding_y = padding_of(paddings, 0), padding_of(paddings, 1)
    x = fold((position.whole[0] + dx,), image.sizes[0], padding_x)[0]
    y = fold((position.whole[1] + dy,), image.sizes[1], padding_y)[0]
    x_inside, y_inside = is_inside(x, image.sizes[0]), is_inside(y, image.sizes[1])
    fills = (~x_inside & (padding_x == CONSTANT)) | (~y_inside & (padding_y == CONSTANT))
    at = tl.where(x_inside & y_inside, x * image.strides[0] + y * image.strides[1], 0)
    return at, x_inside & y_inside, fills


@triton.jit
def _terms(
    position: Position, inverse: Symmetric, dx: tl.tensor, dy: tl.tensor, TAPS: tl.constexpr
) -> tl.tuple:
    """Compute a tap's weight k(a)·k(b), and its derivatives by a, by b and by S⁻¹'s entries."""
    right, below = dx - position.fraction[0], dy - position.fraction[1]
    a, b = inverse.xx * right + inverse.xy * below, inverse.xy * right + inverse.yy * below
    soft_a, a_by_xx, a_by_xy = filters.softness(inverse.xx, inverse.xy)
    soft_b, b_by_yy, b_by_xy = filters.softness(inverse.yy, inverse.xy)
    along = filters.weight_at(tl.abs(a), soft_a, TAPS)
    across = filters.weight_at(tl.abs(b), soft_b, TAPS)
    by_a = filters.slope_at(a, soft_a, TAPS) * across
    by_b = along * filters.slope_at(b, soft_b, TAPS)
    by_xx, by_xy, by_yy = by_a * right, by_a * below + by_b * right, by_b * below
    if TAPS == 2:
        by_soft_a = filters.softening_at(tl.abs(a)) * across
        by_soft_b = along * filters.softening_at(tl.abs(b))
        by_xx, by_yy = by_xx + by_soft_a * a_by_xx, by_yy + by_soft_b * b_by_yy
        by_xy += by_soft_a * a_by_xy + by_soft_b * b_by_xy
    return along * across, by_a, by_b, by_xx, by_xy, by_yy


@triton.jit
def _by_square(by_inverse: tl.tuple, steps: tl.tuple, MOST: tl.constexpr) -> tl.tuple:
    """Turn derivatives by S⁻¹ into those by J·Jᵀ: twice its diagonal's, and its shear's."""
    by_xx, by_xy, by_yy = [each.to(tl.float64) for each in by_inverse]
    mean, skew, shear, spread = decompose(steps[0], steps[1])
    major, minor = inverse_stretch(mean + spread, MOST), inverse_stretch(mean - spread, MOST)
    half = 1 / (2 * spread)
    uneven, by_even = (major - minor) * half, (by_xx + by_yy) * 0.5
    by_uneven = ((by_xx - by_yy) * skew + by_xy * shear) * half
    by_major = (by_even + by_uneven) * _stretch_slope(mean + spread, major, MOST)
    by_minor = (by_even - by_uneven) * _stretch_slope(mean - spread, minor, MOST)
    per_spread = (by_major - by_minor - 2 * by_uneven * uneven) * 2 * half
    by_skew = (by_xx - by_yy) * uneven + per_spread * skew
    by_mean = by_major + by_minor + per_spread * (mean + 1) * 1e-12
    return by_mean + by_skew, by_mean - by_skew, by_xy * uneven + per_spread * shear


@triton.jit
def _stretch_slope(eigenvalue: tl.tensor, root: tl.tensor, MOST: tl.constexpr) -> tl.tensor:
    is_free = (eigenvalue > MIN_EIGENVALUE) & (eigenvalue <= MOST * MOST)
    return tl.where(is_free, root * root * root * -0.5, 0.0)
