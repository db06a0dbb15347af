"""The pixels that a filter reads around a place, and their weights."""

from typing import NamedTuple

import triton
import triton.language as tl

from gridwarp_kernels._backends.triton import filters
from gridwarp_kernels._backends.triton.coordinates import Place
from gridwarp_kernels._backends.triton.descriptors import View
from gridwarp_kernels._backends.triton.padding import (
    CONSTANT,
    SYMMETRIC,
    fold,
    is_inside,
    padding_of,
)


class Taps(NamedTuple):
    """For each axis, a tuple with one block for each tap."""

    indices: tl.tuple
    """Outside the image only where the padding gives the value."""
    weights: tl.tuple
    """Zero at those, and where the place is unknown."""
    beyond: tl.tuple
    """For each axis, the weight that falls on `fill`."""


@triton.jit
def find_taps(
    place: Place, sizes: tl.tuple, paddings: tl.tensor, TAPS: tl.constexpr, SUMS: tl.constexpr
) -> Taps:
    indices, weights, beyond = (), (), ()
    for axis in tl.static_range(len(sizes)):
        padding = padding_of(paddings, axis)
        along = _indices(place.whole[axis], place.fraction[axis], sizes[axis], padding, TAPS)
        full = filters.weights(place.fraction[axis].to(SUMS), TAPS)
        indices += (along,)
        weights += (keep_inside(full, along, sizes[axis], place.known),)
        beyond += (share_beyond(full, along, sizes[axis], padding, 1.0),)
    return Taps(indices, weights, beyond)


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
    """The sum of the weights past a `constant` edge: exactly WHOLE if that is all of them."""
    share = tl.zeros(weights[0].shape, weights[0].dtype)
    if padding == CONSTANT:
        for k in tl.static_range(len(weights)):
            share += tl.where(is_inside(indices[k], size), 0.0, weights[k])
        share = tl.where((indices[0] >= size) | (indices[len(indices) - 1] < 0), WHOLE, share)
    return share


@triton.jit
def fill_weight(taps: Taps, known: tl.tensor) -> tl.tensor:
    """How much of a result is `fill`."""
    share = taps.beyond[0]
    for axis in tl.static_range(1, len(taps.beyond)):
        share += (1 - share) * taps.beyond[axis]
    return tl.where(known, share, 1.0)


@triton.constexpr_function
def slabs(taps: int, axes: int) -> int:
    """A footprint too large for registers is taken in slabs, one for each tap of the last axis."""
    return taps if taps**axes > 16 else 1


@triton.jit
def slab_offsets(image: View, indices: tl.tuple, slab: tl.tensor) -> tl.tuple:
    """Where each tap lies. Those outside the image are sent to its edge, where reading is safe."""
    indices = _restrict(indices, slab)
    offsets = (0,)
    for axis in tl.static_range(len(indices)):
        crossed = ()
        for k in tl.static_range(len(indices[axis])):
            # As unsigned, an index before the start is also past the end.
            index = tl.minimum(indices[axis][k].to(tl.uint32), image.sizes[axis].to(tl.uint32) - 1)
            for inner in tl.static_range(len(offsets)):
                crossed += (offsets[inner] + index.to(tl.int32) * image.strides[axis],)
        offsets = crossed
    return offsets


@triton.jit
def slab_weights(weights: tl.tuple, slab: tl.tensor) -> tl.tuple:
    weights = _restrict(weights, slab)
    products = weights[0]
    for axis in tl.static_range(1, len(weights)):
        crossed = ()
        for k in tl.static_range(len(weights[axis])):
            for inner in tl.static_range(len(products)):
                crossed += (products[inner] * weights[axis][k],)
        products = crossed
    return products


@triton.jit
def _restrict(per_axis: tl.tuple, slab: tl.tensor) -> tl.tuple:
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
    whole: tl.tensor, fraction: tl.tensor, size: tl.tensor, padding: tl.tensor, TAPS: tl.constexpr
) -> tl.tuple:
    if TAPS == 1:
        # torch mirrors a position before it rounds, which under `symmetric` changes its parity.
        parity = whole
        if padding == SYMMETRIC:
            parity = fold((whole,), size, padding)[0]
        first = whole + ((fraction > 0.5) | ((fraction == 0.5) & (parity & 1 == 1))).to(tl.int32)
    else:
        first = whole + (1 - TAPS // 2)
    indices = ()
    for k in tl.static_range(TAPS):
        indices += (first + k,)
    return fold(indices, size, padding)
