"""Gather: `out[p] = Σ weight · image[tap]` over the taps around p's place, in one pass."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from gridwarp_kernels._backends.triton import settings
from gridwarp_kernels._backends.triton.coordinates import is_valid, locate
from gridwarp_kernels._backends.triton.descriptors import (
    Task,
    Tile,
    View,
    channel_planes,
    find_tile,
    offset,
    open_view,
)
from gridwarp_kernels._backends.triton.launch import Shape, channel_groups, groups, kernel, launch
from gridwarp_kernels._backends.triton.numerics import add_tap, convert, minus_zero
from gridwarp_kernels._backends.triton.padding import is_inside
from gridwarp_kernels._backends.triton.taps import (
    Taps,
    fill_weight,
    find_taps,
    slab_offsets,
    slab_weights,
    slabs,
)
from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._sampling import TAPS, Gather, Sampling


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
    MORE: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`fill_ptr` has the sums' dtype, or with COPY the image's."""
    tile = find_tile(table_ptr, tasks, AXES, BLOCK)
    out = open_view(tile, 0, out_ptr, INDEX)
    image = open_view(tile, 1, image_ptr, INDEX)
    field = open_view(tile, 2, field_ptr, INDEX)
    mask = open_view(tile, 3, mask_ptr, INDEX)

    place = locate(field, tile.pixel, tile.active, image.sizes, scale_ptr, SOURCE)
    if mask.sizes[0] > 0:
        valid = is_valid(place, image.sizes, paddings, SOURCE)
        tl.store(mask.ptr + offset(mask, tile.pixel), valid.to(tl.uint8), tile.active)

    SUMS: tl.constexpr = tl.float32 if COPY else fill_ptr.dtype.element_ty
    taps = find_taps(place, image.sizes, paddings, TAPS, SUMS)
    filled = fill_weight(taps, place.known)
    for channel in range(0, tile.channels if MORE else GROUP, GROUP):
        # Every load of a group comes before its first store, so that all are in flight at once.
        planes, fills = channel_planes(image, channel, GROUP), ()
        for c in tl.static_range(GROUP):
            fills += (tl.load(fill_ptr + (channel + c) * fill_stride),)
        if COPY:
            values = _pick(image, planes, taps, fills, filled)
        else:
            values = _blend(image, planes, taps, fills, filled)
        store_channels(out, tile, channel, values)


@triton.jit
def _pick(
    image: View, planes: tl.tuple, taps: Taps, fills: tl.tuple, filled: tl.tensor
) -> tl.tuple:
    at, live = slab_offsets(image, taps.indices, 0)[0], slab_weights(taps.weights, 0)[0] != 0
    values = ()
    for c in tl.static_range(len(planes)):
        value = tl.load(planes[c] + at)
        values += (tl.where(live, value, tl.where(filled != 0, fills[c], tl.zeros_like(value))),)
    return values


@triton.jit
def _blend(
    image: View, planes: tl.tuple, taps: Taps, fills: tl.tuple, filled: tl.tensor
) -> tl.tuple:
    TAPS: tl.constexpr = len(taps.indices[0])
    # Sums start from -0.0 to copy bits exactly, but padding must come out as +0.0.
    zero = minus_zero(filled.dtype)
    for axis in tl.static_range(len(image.sizes)):
        zero = tl.where(
            is_inside(taps.indices[axis][(TAPS - 1) // 2], image.sizes[axis]), zero, 0.0
        )
    totals = [tl.where(filled != 0, filled * fill, zero) for fill in fills]
    for slab in range(slabs(TAPS, len(image.sizes))):
        offsets, weights = slab_offsets(image, taps.indices, slab), slab_weights(taps.weights, slab)
        for k in tl.static_range(len(offsets)):
            totals = add_tap(totals, planes, offsets[k], weights[k])
    return totals


@triton.jit
def store_channels(out: View, tile: Tile, channel: tl.tensor, values: tl.tuple) -> None:
    at = offset(out, tile.pixel)
    for c in tl.static_range(len(values)):
        value = convert(values[c], out.ptr.dtype.element_ty)
        tl.store(out.ptr + (channel + c) * out.channel_stride + at, value, tile.active)


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    for group in groups(tasks, _variant):
        image, field, out, _ = group[0]
        sums = sum_dtype(image.dtype, out.dtype)
        copy = sampling.mode == "nearest" and image.dtype == out.dtype
        launch(
            _gather_kernel,
            [_task(sampling, task) for task in group],
            _shape(TAPS[sampling.mode] ** (image.ndim - 2)),
            **settings.placing(sampling, field, sums),
            **settings.filling(sampling, image.device, image.dtype if copy else sums),
            COPY=copy,
        )


def _variant(task: Gather) -> tuple[object, ...]:
    image, field, out, _ = task
    return image.dtype, field.dtype, out.dtype, channel_groups(image.shape[1])


def _task(sampling: Sampling, task: Gather) -> Task:
    image, field, out, mask = task
    mask = None if mask is None else mask.view(torch.uint8)[:, None]
    return Task((out, image, settings.field_view(sampling, field), mask), image.shape[1])


def _shape(taps: int) -> Shape:
    return Shape(4 if taps <= 4 else 1)
