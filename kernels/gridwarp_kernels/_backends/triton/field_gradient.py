"""The field's gradient: `out[p, axis] = Σ ∂weight/∂axis · Σ_channels grad[p] · image[tap]`."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import FieldGradient, Sampling, add_up_shares, new_shares
from gridwarp_kernels.rules import MAX_TAPS
from . import filters, tiles
from .antialias_gradients import footprint_slopes
from .coordinates import (
    BORDER,
    WRAP,
    Position,
    padding_of,
    pixels_per_unit,
    read_vector,
    to_position,
)
from .launch import SHAPES, fill_arguments, kernel, launch, position_arguments, shape_for
from .scatter import scatter_tile
from .taps import Taps, find_taps, keep_inside, share_beyond, slab_offsets, slab_weights, slabs
from .tiles import Operands


@kernel
def _field_gradient_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    grad_ptr: tl.tensor,
    image_ptr: tl.tensor,
    field_ptr: tl.tensor,
    out_ptr: tl.tensor,
    for_image_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    fill_ptr: tl.tensor,
    fill_stride: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    SCATTERS: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Compute one tile of the field's gradient, and with SCATTERS add to the image's too.

    `fill_ptr` has the sums' dtype.
    """
    SUMS: tl.constexpr = fill_ptr.dtype.element_ty
    top = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    grad = tiles.open_view(top, 0, grad_ptr, INDEX)
    image = tiles.open_view(top, 1, image_ptr, INDEX)
    field = tiles.open_view(top, 2, field_ptr, INDEX)
    out = tiles.open_view(top, 3, out_ptr, INDEX)

    vector = read_vector(field, top, scale_ptr, SOURCE)
    for row in range(ROUNDS):
        tile = tiles.at_round(top, row)
        position = to_position(vector, tile, image.sizes, scale_ptr, SOURCE)
        vector = read_vector(field, tiles.next_round(top, row, ROUNDS), scale_ptr, SOURCE)
        taps = find_taps(position, image, paddings, TAPS, SUMS)
        derivatives = _tap_derivatives(position, taps, image.sizes, paddings)
        along_fill = tl.zeros((BLOCK,), SUMS)
        totals = [along_fill for _ in tile.pixel]
        for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
            grads = tiles.load_channels(grad, tile, channel, GROUP, SUMS)
            planes = tiles.channel_planes(image, channel, GROUP)
            for slab in range(slabs(TAPS, AXES)):
                totals = _add_slab(totals, planes, grads, taps, derivatives, slab)
            for c in tl.static_range(GROUP):
                along_fill += grads[c] * tl.load(fill_ptr + (channel + c) * fill_stride)

        gradient = ()
        for axis in tl.static_range(AXES):
            fill_derivative = derivatives.beyond[axis]
            for other in tl.static_range(AXES):
                if other != axis:
                    fill_derivative *= 1 - taps.beyond[other]
            total = totals[axis] + tl.where(fill_derivative != 0, fill_derivative * along_fill, 0.0)
            total *= pixels_per_unit(image.sizes, scale_ptr, axis, SOURCE).to(SUMS)
            gradient += (tl.where(position.known, total, 0.0),)
        tiles.store_channels(out, tile, 0, gradient)

    # A pass of its own, which needs no more registers and finds the tile's inputs in the cache.
    if SCATTERS:
        sums = tiles.open_view(top, 4, for_image_ptr, INDEX)
        KEPT: tl.constexpr = for_image_ptr.dtype.element_ty
        scatter_tile(
            top,
            grad,
            field,
            sums,
            sums,
            scale_ptr,
            paddings,
            0,
            SOURCE,
            TAPS,
            KEPT,
            "add",
            GROUP,
            MULTIGROUP,
            ROUNDS,
        )


@triton.jit
def _tap_derivatives(position: Position, taps: Taps, sizes: tl.tuple, paddings: tl.tensor) -> Taps:
    """Replace the `weights` and `beyond` of `taps` by their derivatives along their own axis."""
    TAPS: tl.constexpr = len(taps.indices[0])
    weights, beyond = (), ()
    for axis in tl.static_range(len(sizes)):
        indices, size, padding = taps.indices[axis], sizes[axis], padding_of(paddings, axis)
        full = filters.derivatives(position.fraction[axis].to(taps.beyond[0].dtype), TAPS)
        moves = position.known
        if TAPS == 2:
            # On an edge pixel these paddings have a kink, where torch takes the derivative as 0.
            on_pixel = position.fraction[axis] == 0
            on_edge = on_pixel & ((indices[0] == 0) | (indices[0] == size - 1))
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
    derivatives: Taps,
    slab: tl.tensor,
) -> tl.tuple:
    dots = [_dot(planes, at, grads) for at in slab_offsets(taps.offsets, slab)]
    sums = ()
    for axis in tl.static_range(len(totals)):
        mixed = taps.weights[:axis] + (derivatives.weights[axis],) + taps.weights[axis + 1 :]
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


def field_gradient(sampling: Sampling, tasks: Sequence[FieldGradient]) -> None:
    for task in tasks:
        if not sampling.antialias:
            _run_plain(sampling, task, None)
            continue
        shared = task._replace(out=new_shares(task))
        _run_plain(sampling, shared, None)
        launch(
            footprint_slopes,
            [_operands(shared)],
            SHAPES["antialias"],
            MAX_TAPS**2,
            **position_arguments(sampling, task.field, torch.float64),
            **fill_arguments(sampling, task.image.device, shared.out.dtype),
        )
        add_up_shares(shared.out, task.out)


def both_gradients(sampling: Sampling, task: FieldGradient, for_image: Tensor) -> None:
    """Compute the field's and the image's gradient in one launch.

    The latter is not deterministic.
    """
    _run_plain(sampling, task, for_image.zero_())


def _run_plain(sampling: Sampling, task: FieldGradient, for_image: Tensor | None) -> None:
    sums = sum_dtype(task.image.dtype, task.grad.dtype, task.field.dtype)
    kind = "field_gradient" if for_image is None else "scatter"  # Atomics set the pace.
    launch(
        _field_gradient_kernel,
        [_operands(task, for_image)],
        shape_for(kind, sampling, task.image.shape[1]),
        sampling.taps,
        **position_arguments(sampling, task.field, sums),
        **fill_arguments(sampling, task.image.device, sums),
        SCATTERS=for_image is not None,
    )


def _operands(task: FieldGradient, *more: Tensor | None) -> Operands:
    image, field, grad, out = task
    return Operands((grad, image, field.movedim(-1, 1), out.movedim(-1, 1), *more), image.shape[1])
