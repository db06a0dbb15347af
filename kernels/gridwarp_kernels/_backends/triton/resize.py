"""Resize: each pass is `out[i] = Σ weights[i, k] · line[start[i] + k]` along one axis."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._tasks.resampling import Pass, Resize
from gridwarp_kernels._tasks.tables import Table
from . import tiles
from .launch import SHAPES, channel_groups, group_by, kernel, launch, uploaded
from .numerics import add_tap, minus_zero
from .tiles import Operands


@kernel
def _resize_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    out_ptr: tl.tensor,
    image_ptr: tl.tensor,
    start_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    AXIS: tl.constexpr,
    COPY: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Filter one tile along AXIS. The weights' view has a row for each tap, and the sums' dtype."""
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(tile, 0, out_ptr, INDEX)
    image = tiles.open_view(tile, 1, image_ptr, INDEX)
    starts = tiles.open_view(tile, 2, start_ptr, INDEX)
    weights = tiles.open_view(tile, 3, weight_ptr, INDEX)

    # Lanes past the edge redo its pixels, so that no load in the loop needs a mask.
    pixel = ()
    for axis in tl.static_range(AXES):
        pixel += (tl.minimum(tile.pixel[axis], out.sizes[axis] - 1),)
    i = pixel[AXIS]
    first = tiles.offset(image, pixel[:AXIS] + (tl.load(starts.ptr + i),) + pixel[AXIS + 1 :])

    SUMS: tl.constexpr = weight_ptr.dtype.element_ty
    for channel in range(0, tile.channels if MULTIGROUP else GROUP, GROUP):
        planes = tiles.channel_planes(image, channel, GROUP)
        if COPY:
            totals = [tl.load(plane + first) for plane in planes]
        else:
            totals = [tl.zeros((BLOCK,), SUMS) * minus_zero(SUMS) for _ in planes]
            for k in tl.range(weights.sizes[1], loop_unroll_factor=4):
                weight = tl.load(weights.ptr + (k * weights.strides[1] + i))
                totals = add_tap(totals, planes, first + k * image.strides[AXIS], weight)
        tiles.store_channels(out, tile, channel, totals)


class _PassTensors(NamedTuple):
    """One pass of one task."""

    image: Tensor
    out: Tensor
    along: Pass
    sums: torch.dtype | None


def resize(tasks: Sequence[Resize]) -> None:
    chains = [_steps(task) for task in tasks]
    for number in range(max(map(len, chains))):
        for group in group_by((chain[number] for chain in chains if number < len(chain)), _variant):
            launch(
                _resize_kernel,
                [_operands(step) for step in group],
                SHAPES["resize"],
                max(step.along.table.taps for step in group),
                AXIS=-1 - group[0].along.dim,
                COPY=group[0].sums is None,
            )


def _steps(task: Resize) -> list[_PassTensors]:
    steps, image = [], task.image
    for along in task.passes[:-1]:
        shape = list(image.shape)
        shape[along.dim] = along.table.size_out
        steps.append(
            _PassTensors(image, image.new_empty(shape, dtype=task.intermediate), along, task.sums)
        )
        image = steps[-1].out
    return [*steps, _PassTensors(image, task.out, task.passes[-1], task.sums)]


def _variant(step: _PassTensors) -> tuple[object, ...]:
    image, out, along, sums = step
    return image.dtype, out.dtype, sums, along.dim, channel_groups(image.shape[1])


def _operands(step: _PassTensors) -> Operands:
    image, out, (_, table), sums = step
    starts = uploaded(image.device, _starts, table)
    weights = uploaded(image.device, _weights, table, sums or torch.float32)
    # Expanding gives N a stride of 0, so that every image shares the tables.
    tables = (t.expand(2, 1, -1, -1) for t in (starts, weights))
    return Operands((out, image, *tables), image.shape[1])


def _starts(table: Table) -> Tensor:
    return torch.from_numpy(table.start)[None]


def _weights(table: Table, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(table.weights.T.copy()).to(dtype)
