"""Gather: `out[p] = Σ weight · image[tap]` over the taps around p's position, in one pass."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import Gather, Sampling
from . import tiles
from .coordinates import is_inside, is_valid, read_vector, to_position
from .holes import gather_around_holes
from .launch import (
    field_view,
    fill_arguments,
    group_by_variant,
    kernel,
    launch,
    position_arguments,
    register_limit,
    shape_for,
)
from .numerics import add_tap, minus_zero
from .taps import (
    Taps,
    fill_weight,
    find_taps,
    interior_taps,
    is_interior,
    slab_offsets,
    slab_weights,
    slabs,
)
from .tiles import Operands, View


@kernel
def _gather_kernel(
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
    COPY: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Sample one tile of the result. `fill_ptr` has the sums' dtype, or with COPY the image's."""
    SUMS: tl.constexpr = tl.float32 if COPY else fill_ptr.dtype.element_ty
    top = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(top, 0, out_ptr, INDEX)
    image = tiles.open_view(top, 1, image_ptr, INDEX)
    field = tiles.open_view(top, 2, field_ptr, INDEX)
    mask = tiles.open_view(top, 3, mask_ptr, INDEX)

    vector = read_vector(field, top, scale_ptr, SOURCE)
    for row in range(ROUNDS):
        tile = tiles.at_round(top, row)
        position = to_position(vector, tile, image.sizes, scale_ptr, SOURCE)
        vector = read_vector(field, tiles.next_round(top, row, ROUNDS), scale_ptr, SOURCE)
        if mask.sizes[0] > 0:
            valid = is_valid(position, image.sizes, paddings, SOURCE)
            tl.store(mask.ptr + tiles.offset(mask, tile.pixel), valid.to(tl.uint8), tile.active)

        # Bilinear filtering is so cheap that handling the edges would be half of its work.
        if TAPS == 2 and is_interior(position, image, TAPS):
            offsets, weights = interior_taps(position, image, TAPS, SUMS)
            for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
                zeros = (tl.zeros((BLOCK,), SUMS) * minus_zero(SUMS),) * GROUP
                planes = tiles.channel_planes(image, channel, GROUP)
                tiles.store_channels(out, tile, channel, _blend(zeros, planes, offsets, weights))
        else:
            taps = find_taps(position, image, paddings, TAPS, SUMS)
            filled = fill_weight(taps, position.known)
            for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
                planes, fills = tiles.channel_planes(image, channel, GROUP), ()
                for c in tl.static_range(GROUP):
                    fills += (tl.load(fill_ptr + (channel + c) * fill_stride),)
                if COPY:
                    values = _copy_nearest(planes, taps, fills, filled)
                else:
                    padding = _initial_totals(image, taps, fills, filled)
                    values = _blend(padding, planes, taps.offsets, taps.weights)
                tiles.store_channels(out, tile, channel, values)


@triton.jit
def _copy_nearest(planes: tl.tuple, taps: Taps, fills: tl.tuple, filled: tl.tensor) -> tl.tuple:
    at, live = slab_offsets(taps.offsets, 0)[0], slab_weights(taps.weights, 0)[0] != 0
    values = ()
    for c in tl.static_range(len(planes)):
        value = tl.load(planes[c] + at)
        values += (tl.where(live, value, tl.where(filled != 0, fills[c], tl.zeros_like(value))),)
    return values


@triton.jit
def _initial_totals(image: View, taps: Taps, fills: tl.tuple, filled: tl.tensor) -> tl.tuple:
    """Start each channel's sum: from -0.0 to copy bits exactly, or from +0.0 in the padding."""
    MIDDLE: tl.constexpr = (len(taps.indices[0]) - 1) // 2
    zero = minus_zero(filled.dtype)
    for axis in tl.static_range(len(image.sizes)):
        zero = tl.where(is_inside(taps.indices[axis][MIDDLE], image.sizes[axis]), zero, 0.0)
    return [tl.where(filled != 0, filled * fill, zero) for fill in fills]


@triton.jit
def _blend(totals: tl.tuple, planes: tl.tuple, offsets: tl.tuple, weights: tl.tuple) -> tl.tuple:
    for slab in range(slabs(len(offsets[0]), len(offsets))):
        ats, shares = slab_offsets(offsets, slab), slab_weights(weights, slab)
        for k in tl.static_range(len(ats)):
            totals = add_tap(totals, planes, ats[k], shares[k])
    return totals


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    described = [operands(sampling, *task) for task in tasks]
    if sampling.nodata is not None:
        gather_around_holes(sampling, described)
        return
    for group in group_by_variant(described):
        out, image, field, _ = group[0].tensors
        sums = sum_dtype(image.dtype, out.dtype)
        copy = sampling.mode == "nearest" and image.dtype == out.dtype
        launch(
            _gather_kernel,
            group,
            shape_for("gather", sampling, group[0].channels),
            sampling.taps,
            **position_arguments(sampling, field, sums),
            **fill_arguments(sampling, image.device, image.dtype if copy else sums),
            COPY=copy,
            maxnreg=register_limit(sampling),
        )


def operands(
    sampling: Sampling, image: Tensor, field: Tensor, out: Tensor, mask: Tensor | None
) -> Operands:
    mask = None if mask is None else mask.view(torch.uint8)[:, None]
    return Operands((out, image, field_view(sampling, field), mask), image.shape[1])
