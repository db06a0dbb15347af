"""The pixels that a filter reads around a position, and their weights."""

from typing import NamedTuple

import triton
import triton.language as tl

from . import filters
from .coordinates import CONSTANT, SYMMETRIC, Position, fold, is_inside, padding_of, rounds_ties_up
from .tiles import View


class Taps(NamedTuple):
    """For each axis, a tuple with one block for each tap."""

    indices: tl.tuple
    """Outside the image only where the padding gives the value."""
    offsets: tl.tuple
    """Always safe to read: taps outside the image are sent to its edge."""
    weights: tl.tuple
    """Zero outside the image, and where the position is unknown."""
    beyond: tl.tuple
    """For each axis, the weight that falls on `fill`."""


@triton.jit
def find_taps(
    position: Position, image: View, paddings: tl.tensor, TAPS: tl.constexpr, SUMS: tl.constexpr
) -> Taps:
    indices, offsets, weights, beyond = (), (), (), ()
    for axis in tl.static_range(len(image.sizes)):
        size, padding = image.sizes[axis], padding_of(paddings, axis)
        whole, ties_up = position.whole[axis], rounds_ties_up(paddings)
        along = _indices(whole, position.fraction[axis], size, padding, ties_up, TAPS)
        full = filters.weights(position.fraction[axis].to(SUMS), TAPS)
        # As unsigned, an index before the start is also past the end.
        safe = [tl.minimum(i.to(tl.uint32), size.to(tl.uint32) - 1).to(tl.int32) for i in along]
        indices += (along,)
        offsets += ([index * image.strides[axis] for index in safe],)
        weights += (keep_inside(full, along, size, position.known),)
        beyond += (share_beyond(full, along, size, padding, 1.0),)
    return Taps(indices, offsets, weights, beyond)


@triton.jit
def is_interior(position: Position, image: View, TAPS: tl.constexpr) -> tl.tensor:
    """Tell whether every position of the tile is known and has all its taps inside the image."""
    inside = position.known
    for axis in tl.static_range(len(image.sizes)):
        room = tl.maximum(image.sizes[axis] - (TAPS - 1), 0)
        inside &= is_inside(position.whole[axis] + (1 - TAPS // 2), room)
    return tl.min(inside.to(tl.int32)) != 0


@triton.jit
def interior_taps(
    position: Position, image: View, TAPS: tl.constexpr, SUMS: tl.constexpr
) -> tl.tuple:
    """Find an interior tile's offsets and weights as `find_taps` would, with far less work."""
    offsets, weights = (), ()
    for axis in tl.static_range(len(image.sizes)):
        along = ()
        for k in tl.static_range(TAPS):
            along += ((position.whole[axis] + (k + 1 - TAPS // 2)) * image.strides[axis],)
        offsets += (along,)
        weights += (filters.weights(position.fraction[axis].to(SUMS), TAPS),)
    return offsets, weights


@triton.jit
def keep_inside(
    weights: tl.tuple, indices: tl.tuple, size: tl.tensor, known: tl.tensor
) -> tl.tuple:
    kept = ()
    for k in tl.static_range(len(weights)):
        kept += (tl.where(known & is_inside(indices[k], size), weights[k], 0.0),)
    return kept


@triton.jit
def share_beyond(
    weights: tl.tuple, indices: tl.tuple, size: tl.tensor, padding: tl.tensor, WHOLE: tl.constexpr
) -> tl.tensor:
    """Sum the weights past a `constant` edge. The sum is exactly WHOLE if that is all of them."""
    share = tl.zeros(weights[0].shape, weights[0].dtype)
    if padding == CONSTANT:
        for k in tl.static_range(len(weights)):
            share += tl.where(is_inside(indices[k], size), 0.0, weights[k])
        share = tl.where((indices[0] >= size) | (indices[len(indices) - 1] < 0), WHOLE, share)
    return share


@triton.jit
def fill_weight(taps: Taps, known: tl.tensor) -> tl.tensor:
    """Compute the share of each result that is `fill`."""
    share = taps.beyond[0]
    for axis in tl.static_range(1, len(taps.beyond)):
        share += (1 - share) * taps.beyond[axis]
    return tl.where(known, share, 1.0)


@triton.constexpr_function
def slabs(taps: int, axes: int) -> int:
    """Count the slabs to read taps in: one for each tap of the last axis if registers run out."""
    return taps if taps**axes > 16 else 1


@triton.jit
def slab_offsets(offsets: tl.tuple, slab: tl.tensor) -> tl.tuple:
    """Combine the taps' offsets along each axis into one for each tap of a slab, x fastest."""
    offsets = _select_slab(offsets, slab)
    sums = offsets[0]
    for axis in tl.static_range(1, len(offsets)):
        crossed = ()
        for k in tl.static_range(len(offsets[axis])):
            for inner in tl.static_range(len(sums)):
                crossed += (sums[inner] + offsets[axis][k],)
        sums = crossed
    return sums


@triton.jit
def slab_weights(weights: tl.tuple, slab: tl.tensor) -> tl.tuple:
    weights = _select_slab(weights, slab)
    products = weights[0]
    for axis in tl.static_range(1, len(weights)):
        crossed = ()
        for k in tl.static_range(len(weights[axis])):
            for inner in tl.static_range(len(products)):
                crossed += (products[inner] * weights[axis][k],)
        products = crossed
    return products


@triton.jit
def _select_slab(per_axis: tl.tuple, slab: tl.tensor) -> tl.tuple:
    LAST: tl.constexpr = len(per_axis) - 1
    if slabs(len(per_axis[0]), len(per_axis)) == 1:
        return per_axis
    else:
        chosen = per_axis[LAST][0]
        for k in tl.static_range(1, len(per_axis[LAST])):
            chosen = tl.where(slab == k, per_axis[LAST][k], chosen)
        return per_axis[:LAST] + ((chosen,),)


@triton.jit
def _indices(
    whole: tl.tensor,
    fraction: tl.tensor,
    size: tl.tensor,
    padding: tl.tensor,
    ties_up: tl.tensor,
    TAPS: tl.constexpr,
) -> tl.tuple:
    if TAPS == 1:
        # torch mirrors a position before it rounds, which under `symmetric` changes its parity.
        parity = whole
        if padding == SYMMETRIC:
            parity = fold((whole,), size, padding)[0]
        goes_up = (parity | ties_up) & 1 == 1
        first = whole + ((fraction > 0.5) | ((fraction == 0.5) & goes_up)).to(tl.int32)
    else:
        first = whole + (1 - TAPS // 2)
    indices = ()
    for k in tl.static_range(TAPS):
        indices += (first + k,)
    return fold(indices, size, padding)
