"""From a field to the position in the image that a pixel reads, and what lies beyond the edge.

Padding is a run-time value, the same for a whole launch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from gridwarp_kernels import rules
from gridwarp_kernels._options import Padding
from gridwarp_kernels._tasks import sampling as _sampling
from .numerics import clamp, is_finite
from .tiles import Tile, View, offset

UNKNOWN_FLOW = tl.constexpr(rules.UNKNOWN_FLOW)
FAR = tl.constexpr(_sampling.FAR)
MARGIN = tl.constexpr(_sampling.MARGIN)

_CODES: tuple[Padding, ...] = ("zeros", "constant", "border", "wrap", "reflection", "symmetric")
ZEROS, CONSTANT, BORDER, WRAP, REFLECTION, SYMMETRIC = map(tl.constexpr, range(len(_CODES)))
_TIES_BIT, _WIDE_BIT = tl.constexpr(12), tl.constexpr(13)


class Position(NamedTuple):
    """A position as `whole + fraction` on each axis, which is equally accurate at any size."""

    whole: tl.tuple
    fraction: tl.tuple
    known: tl.tensor


@triton.jit
def locate(
    field: View, tile: Tile, image_sizes: tl.tuple, scale_ptr: tl.tensor, SOURCE: tl.constexpr
) -> Position:
    """Find the position in the image that each pixel of a tile reads.

    `scale_ptr` has the coordinates' dtype. It holds a flow's scale, or for a grid 1 to align
    corners.
    """
    return to_position(
        read_vector(field, tile, scale_ptr, SOURCE), tile, image_sizes, scale_ptr, SOURCE
    )


@triton.jit
def read_vector(field: View, tile: Tile, scale_ptr: tl.tensor, SOURCE: tl.constexpr) -> tl.tuple:
    """Load the field's vectors.

    This half of `locate` is apart, so that it can run a round early.
    """
    if SOURCE == "matrix":
        return _project(field, tile.pixel)
    elif SOURCE == "coarse":
        return _resize_flow(field, tile)
    else:
        return _load_vector(field, tile.pixel, tile.active, scale_ptr.dtype.element_ty)


@triton.jit
def to_position(
    vector: tl.tuple, tile: Tile, image_sizes: tl.tuple, scale_ptr: tl.tensor, SOURCE: tl.constexpr
) -> Position:
    RELATIVE: tl.constexpr = SOURCE == "flow" or SOURCE == "coarse"
    known = tile.active & _is_known(vector, RELATIVE)
    whole, fraction = (), ()
    for axis in tl.static_range(len(vector)):
        value = vector[axis]
        if RELATIVE:
            value *= pixels_per_unit(image_sizes, scale_ptr, axis, SOURCE)
        elif SOURCE == "grid":
            first = (tl.load(scale_ptr + axis) - 1) * 0.5
            value = (value + 1) * pixels_per_unit(image_sizes, scale_ptr, axis, SOURCE) + first
        value = clamp(tl.where(known, value, 0.0), -FAR, FAR)
        floor = tl.floor(value)
        whole += (floor.to(tl.int32) + tile.pixel[axis] if RELATIVE else floor.to(tl.int32),)
        fraction += (value - floor,)
    return Position(whole, fraction, known)


@triton.jit
def pixels_per_unit(
    image_sizes: tl.tuple, scale_ptr: tl.tensor, AXIS: tl.constexpr, SOURCE: tl.constexpr
) -> tl.tensor:
    scale = tl.load(scale_ptr + AXIS)
    if SOURCE == "grid":
        scale = (image_sizes[AXIS].to(scale.dtype) - scale) * 0.5
    return scale


@triton.jit
def is_valid(
    position: Position, sizes: tl.tuple, paddings: tl.tensor, SOURCE: tl.constexpr
) -> tl.tensor:
    """Find where the position is known, and inside the image on every axis that does not wrap."""
    valid = position.known
    for axis in tl.static_range(len(sizes)):
        whole, fraction = position.whole[axis], position.fraction[axis]
        past_end = (whole - (sizes[axis] - 1)).to(fraction.dtype) + fraction
        if SOURCE == "grid" or SOURCE == "matrix":
            margin = sizes[axis].to(fraction.dtype) * MARGIN
            inside = (whole.to(fraction.dtype) + fraction >= -margin) & (past_end <= margin)
        else:
            inside = (whole >= 0) & (past_end <= 0)
        valid &= inside | (padding_of(paddings, axis) == WRAP)
    return valid


@triton.jit
def _is_known(vector: tl.tuple, RELATIVE: tl.constexpr) -> tl.tensor:
    known = tl.full(vector[0].shape, 1, tl.int1)
    for axis in tl.static_range(len(vector)):
        known &= tl.abs(vector[axis]) <= UNKNOWN_FLOW if RELATIVE else is_finite(vector[axis])
    return known


@triton.jit
def _resize_flow(flow: View, tile: Tile) -> tl.tuple:
    """Interpolate linearly among known vectors. A pixel is unknown if its nearest vector is."""
    AXES: tl.constexpr = len(tile.pixel)
    lows, shares = (), ()
    for axis in tl.static_range(AXES):
        old, new = flow.sizes[axis].to(tl.float64), tile.sizes[axis].to(tl.float64)
        centre = ((2 * tile.pixel[axis] + 1).to(tl.float64) * old - new) / (2 * new)
        centre = tl.minimum(tl.maximum(centre, 0.0), old - 1)
        lows += (centre.to(tl.int32),)
        shares += (centre - tl.floor(centre),)

    total = tl.zeros(shares[0].shape, tl.float64)
    sums = [total for _ in shares]
    for corner in tl.static_range(2**AXES):
        pixel, weight, nearest = (), tl.full((), 1, tl.float64), tile.active
        for axis in tl.static_range(AXES):
            pixel += (tl.minimum(lows[axis] + (corner >> axis & 1), flow.sizes[axis] - 1),)
            weight = weight * (shares[axis] if corner >> axis & 1 else 1 - shares[axis])
            nearest &= shares[axis] >= 0.5 if corner >> axis & 1 else shares[axis] < 0.5
        vector = _load_vector(flow, pixel, tile.active, tl.float64)
        known = _is_known(vector, True)
        total += tl.where(known, weight, tl.where(nearest, float("nan"), 0.0))
        added = ()
        for axis in tl.static_range(AXES):
            added += (sums[axis] + tl.where(known, weight * vector[axis], 0.0),)
        sums = added
    return [value / total for value in sums]


@triton.jit
def _load_vector(field: View, pixel: tl.tuple, active: tl.tensor, DTYPE: tl.constexpr) -> tl.tuple:
    at = offset(field, pixel)
    vector = ()
    for axis in tl.static_range(len(pixel)):
        vector += (tl.load(field.ptr + axis * field.channel_stride + at, active).to(DTYPE),)
    return vector


@triton.jit
def _project(matrix: View, pixel: tl.tuple) -> tl.tuple:
    """Apply a matrix to `pixel`. Its view has the rows as channels and the columns along x."""
    AXES: tl.constexpr = len(pixel)
    moved = ()
    for row in tl.static_range(AXES + 1):
        row_ptr = matrix.ptr + row * matrix.channel_stride
        total = tl.load(row_ptr + AXES * matrix.strides[0])
        for axis in tl.static_range(AXES):
            total += tl.load(row_ptr + axis * matrix.strides[0]) * pixel[axis].to(tl.float64)
        moved += (total,)
    reciprocal = tl.where(moved[AXES] > 0, 1.0 / moved[AXES], float("nan"))  # Beyond the horizon.
    return [value * reciprocal for value in moved[:AXES]]


def pack_paddings(paddings: Sequence[Padding], ties_up: bool, may_be_wide: bool) -> int:
    """Pack each axis' padding into four bits of an integer, and the two flags into one bit each."""
    codes = sum(_CODES.index(padding) << 4 * axis for axis, padding in enumerate(paddings))
    return codes | int(ties_up) << _TIES_BIT.value | int(may_be_wide) << _WIDE_BIT.value


@triton.jit
def rounds_ties_up(paddings: tl.tensor) -> tl.tensor:
    return (paddings >> _TIES_BIT) & 1


@triton.jit
def leaves_wide(paddings: tl.tensor) -> tl.tensor:
    return (paddings >> _WIDE_BIT) & 1 != 0


@triton.jit
def padding_of(paddings: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    return (paddings >> 4 * AXIS) & 15


@triton.jit
def wins_at_corners(paddings: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Tell whether all taps beyond this axis' edges have one value, whatever the other axis."""
    own, other = padding_of(paddings, AXIS), padding_of(paddings, 1 - AXIS)
    return (own == CONSTANT) | ((own == ZEROS) & (other != CONSTANT))


@triton.jit
def fold(indices: tl.tuple, size: tl.tensor, padding: tl.tensor) -> tl.tuple:
    """Bring indices into [0, size). Under zeros and constant they stay outside."""
    if padding == BORDER:
        indices = [tl.minimum(tl.maximum(index, 0), size - 1) for index in indices]
    elif padding > BORDER:
        indices = [_repeat(index, size, padding) for index in indices]
    return indices


@triton.jit
def is_inside(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    return index.to(tl.uint32) < size.to(tl.uint32)


@triton.jit
def _repeat(index: tl.tensor, size: tl.tensor, padding: tl.tensor) -> tl.tensor:
    mirrored = tl.where(padding == SYMMETRIC, 2 * size, tl.maximum(2 * size - 2, 1))
    period = tl.where(padding == WRAP, size, mirrored)
    index = index % period
    index = tl.where(index < 0, index + period, index)
    return tl.where(index < size, index, period - (padding == SYMMETRIC).to(tl.int32) - index)
