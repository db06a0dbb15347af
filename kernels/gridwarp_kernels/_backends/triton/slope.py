"""Slope: `out[p, axis] = Σ ∂weight/∂axis · Σ_channels grad[p] · image[tap]`."""

from collections.abc import Sequence

import triton
import triton.language as tl

from gridwarp_kernels._backends.triton import filters, settings
from gridwarp_kernels._backends.triton.coordinates import (
    Place,
    pixels_per_unit,
    place_of,
    read_vector,
)
from gridwarp_kernels._backends.triton.descriptors import Task
from gridwarp_kernels._backends.triton.launch import alike, kernel, launch
from gridwarp_kernels._backends.triton.padding import BORDER, WRAP, padding_of
from gridwarp_kernels._backends.triton.shapes import shape_for
from gridwarp_kernels._backends.triton.taps import (
    Taps,
    find_taps,
    keep_inside,
    share_beyond,
    slab_offsets,
    slab_weights,
    slabs,
)
from gridwarp_kernels._backends.triton.tiles import (
    below,
    channel_planes,
    find_tile,
    following,
    load_channels,
    open_view,
    store_channels,
)
from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._sampling import Sampling, Slope


@kernel
def _slope_kernel(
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
    MORE: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """`fill_ptr` has the sums' dtype."""
    SUMS: tl.constexpr = fill_ptr.dtype.element_ty
    top = find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    grad = open_view(top, 0, grad_ptr, INDEX)
    image = open_view(top, 1, image_ptr, INDEX)
    field = open_view(top, 2, field_ptr, INDEX)
    out = open_view(top, 3, out_ptr, INDEX)

    vector = read_vector(field, top, scale_ptr, SOURCE)
    for row in range(ROUNDS):
        tile = below(top, row)
        place = place_of(vector, tile, image.sizes, scale_ptr, SOURCE)
        vector = read_vector(field, following(top, row, ROUNDS), scale_ptr, SOURCE)
        taps = find_taps(place, image, paddings, TAPS, SUMS)
        rates = _rates(place, taps, image.sizes, paddings)
        along_fill = tl.zeros((BLOCK,), SUMS)
        totals = [along_fill for _ in tile.pixel]
        for channel in range(0, tile.channels if MORE else GROUP, GROUP):
            grads = load_channels(grad, tile, channel, GROUP, SUMS)
            planes = channel_planes(image, channel, GROUP)
            for slab in range(slabs(TAPS, AXES)):
                totals = _add_slab(totals, planes, grads, taps, rates, slab)
            for c in tl.static_range(GROUP):
                along_fill += grads[c] * tl.load(fill_ptr + (channel + c) * fill_stride)

        gradient = ()
        for axis in tl.static_range(AXES):
            fill_rate = rates.beyond[axis]
            for other in tl.static_range(AXES):
                if other != axis:
                    fill_rate *= 1 - taps.beyond[other]
            total = totals[axis] + tl.where(fill_rate != 0, fill_rate * along_fill, 0.0)
            total *= pixels_per_unit(image.sizes, scale_ptr, axis, SOURCE).to(SUMS)
            gradient += (tl.where(place.known, total, 0.0),)
        store_channels(out, tile, 0, gradient)


@triton.jit
def _rates(place: Place, taps: Taps, sizes: tl.tuple, paddings: tl.tensor) -> Taps:
    """The derivative of each of `taps`' numbers along its own axis."""
    TAPS: tl.constexpr = len(taps.indices[0])
    weights, beyond = (), ()
    for axis in tl.static_range(len(sizes)):
        indices, size, padding = taps.indices[axis], sizes[axis], padding_of(paddings, axis)
        full = filters.slopes(place.fraction[axis].to(taps.beyond[0].dtype), TAPS)
        moves = place.known
        if TAPS == 2:
            # Exactly on an edge pixel these paddings have a kink, where torch takes the slope as 0.
            on_edge = (place.fraction[axis] == 0) & ((indices[0] == 0) | (indices[0] == size - 1))
            moves &= ~(on_edge & (padding >= BORDER) & (padding != WRAP))
        weights += (keep_inside(full, indices, size, moves),)
        beyond += (share_beyond(full, indices, size, padding, 0.0),)
    return Taps(taps.indices, taps.offsets, weights, beyond)


@triton.jit
def _add_slab(
    totals: tl.tuple,
    planes: tl.tuple,
    grads: tl.tuple,
    taps: Taps,
    rates: Taps,
    slab: tl.tensor,
) -> tl.tuple:
    dots = [_dot(planes, at, grads) for at in slab_offsets(taps.offsets, slab)]
    sums = ()
    for axis in tl.static_range(len(totals)):
        mixed = taps.weights[:axis] + (rates.weights[axis],) + taps.weights[axis + 1 :]
        total, weights = totals[axis], slab_weights(mixed, slab)
        for k in tl.static_range(len(dots)):
            total = tl.where(weights[k] != 0, total + weights[k] * dots[k], total)
        sums += (total,)
    return sums


@triton.jit
def _dot(planes: tl.tuple, at: tl.tensor, grads: tl.tuple) -> tl.tensor:
    total = grads[0] * tl.load(planes[0] + at).to(grads[0].dtype)
    for c in tl.static_range(1, len(planes)):
        total += grads[c] * tl.load(planes[c] + at).to(total.dtype)
    return total


def slope(sampling: Sampling, tasks: Sequence[Slope]) -> None:
    for group in alike(
        Task((grad, image, field.movedim(-1, 1), out.movedim(-1, 1)), image.shape[1])
        for image, field, grad, out in tasks
    ):
        grad, image, field, _ = group[0].tensors
        sums = sum_dtype(image.dtype, grad.dtype, field.dtype)
        launch(
            _slope_kernel,
            group,
            shape_for("slope", sampling, group[0].channels),
            **settings.placing(sampling, field, sums),
            **settings.filling(sampling, image.device, sums),
        )
