"""The kernels that compose, check and invert flows. `_tasks.flows` says what each computes."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._tasks import flows as _flows
from gridwarp_kernels._tasks.flows import Follow, Linearise, Solve
from gridwarp_kernels._tasks.sampling import Sampling
from . import tiles
from .coordinates import UNKNOWN_FLOW, Position, is_inside, is_valid, to_position
from .launch import PLAIN_SHAPE, kernel, launch, position_arguments
from .numerics import add_times, is_finite, minus_zero
from .taps import find_taps, slab_offsets, slab_weights
from .tiles import Operands, Tile, View

SHARE_OF_MOTION, ALLOWANCE = tl.constexpr(_flows.SHARE_OF_MOTION), tl.constexpr(_flows.ALLOWANCE)
NEWTON_STEPS, MOST_MISS = tl.constexpr(_flows.NEWTON_STEPS), tl.constexpr(_flows.MOST_MISS)


@kernel
def _follow_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    out_ptr: tl.tensor,
    flow_ptr: tl.tensor,
    other_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    KIND: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(tile, 0, out_ptr, INDEX)
    flow = tiles.open_view(tile, 1, flow_ptr, INDEX)
    other = tiles.open_view(tile, 2, other_ptr, INDEX)

    own = _known(_read(flow, tile, AXES))
    position = to_position(own, tile, other.sizes, scale_ptr, SOURCE)
    onward = _blend(other, position, paddings, AXES, True)
    total = add_times(own, onward, 1)
    if KIND == "compose":
        result, is_kept = total, is_valid(position, other.sizes, paddings, SOURCE)
        for axis in tl.static_range(AXES):
            is_kept &= is_finite(total[axis])
    else:
        allowed = (_dot(own, own) + _dot(onward, onward)) * SHARE_OF_MOTION + ALLOWANCE
        result, is_kept = own, _dot(total, total) <= allowed
    tiles.store_channels(out, tile, 0, [tl.where(is_kept, each, float("nan")) for each in result])


@kernel
def _linearise_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    inverses_ptr: tl.tensor,
    motion_ptr: tl.tensor,
    flow_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    inverses = tiles.open_view(tile, 0, inverses_ptr, INDEX)
    motion = tiles.open_view(tile, 1, motion_ptr, INDEX)
    flow = tiles.open_view(tile, 2, flow_ptr, INDEX)

    own, columns = _known(_read(flow, tile, AXES)), ()
    for axis in tl.static_range(AXES):
        columns += (_column(flow, tile, own, axis),)
    if AXES == 2:
        rows = (columns[1][1], -columns[1][0]), (-columns[0][1], columns[0][0])
    else:
        x, y, z = columns
        rows = _cross(y, z), _cross(z, x), _cross(x, y)
    determinant = _dot(rows[0], columns[0])
    for k in tl.static_range(AXES):
        entries = [_finite_or_zero(each / determinant) for each in rows[k]]
        tiles.store_channels(inverses, tile, k * AXES, entries)
    tiles.store_channels(motion, tile, 0, (_dot(own, own),))


@kernel
def _solve_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    out_ptr: tl.tensor,
    has_landed_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    flow_ptr: tl.tensor,
    inverses_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(tile, 0, out_ptr, INDEX)
    has_landed = tiles.open_view(tile, 1, has_landed_ptr, INDEX)
    blocks = tiles.open_view(tile, 2, blocks_ptr, INDEX)
    flow = tiles.open_view(tile, 3, flow_ptr, INDEX)
    inverses = tiles.open_view(tile, 4, inverses_ptr, INDEX)

    back = _into_frame(_first_guess(tile, out, has_landed, blocks, scale_ptr, paddings), tile)
    for _ in range(NEWTON_STEPS):
        position = to_position(back, tile, flow.sizes, scale_ptr, SOURCE)
        miss = add_times(back, _blend(flow, position, paddings, AXES, True), 1)
        entries, step = _blend(inverses, position, paddings, AXES * AXES, False), ()
        for k in tl.static_range(AXES):
            step += (_finite_or_zero(_dot(entries[k * AXES : (k + 1) * AXES], miss)),)
        back = _into_frame(add_times(back, step, -1), tile)
    position = to_position(back, tile, flow.sizes, scale_ptr, SOURCE)
    miss = add_times(back, _blend(flow, position, paddings, AXES, True), 1)
    is_found = _dot(miss, miss) <= MOST_MISS * MOST_MISS
    tiles.store_channels(out, tile, 0, [tl.where(is_found, each, float("nan")) for each in back])


@triton.jit
def _first_guess(
    tile: Tile,
    landed: View,
    has_landed: View,
    blocks: View,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
) -> tl.tuple:
    """Reverse the vector that lands on each pixel or, in a gap, the mean of those around."""
    AXES: tl.constexpr = len(tile.pixel)
    DTYPE: tl.constexpr = landed.ptr.dtype.element_ty
    centre, guess = (), ()
    for axis in tl.static_range(AXES):
        ratio = blocks.sizes[axis].to(DTYPE) / tile.sizes[axis].to(DTYPE)
        centre += ((tile.pixel[axis].to(DTYPE) + 0.5) * ratio - 0.5,)
    position = to_position(centre, tile, blocks.sizes, scale_ptr, "map")
    sums = _blend(blocks, position, paddings, AXES + 1, False)
    vector, is_gap = _read(landed, tile, AXES), _read(has_landed, tile, 1)[0] == 0
    for axis in tl.static_range(AXES):
        guess += (-tl.where(is_gap, _finite_or_zero(sums[axis] / sums[AXES]), vector[axis]),)
    return guess


@triton.jit
def _into_frame(vector: tl.tuple, tile: Tile) -> tl.tuple:
    kept = ()
    for axis in tl.static_range(len(vector)):
        least = (-tile.pixel[axis]).to(vector[axis].dtype)
        most = (tile.sizes[axis] - 1 - tile.pixel[axis]).to(vector[axis].dtype)
        kept += (tl.minimum(tl.maximum(vector[axis], least), most),)
    return kept


@triton.jit
def _blend(
    view: View, position: Position, paddings: tl.tensor, COUNT: tl.constexpr, IS_FLOW: tl.constexpr
) -> tl.tuple:
    """Interpolate a view. A flow's unknown vector gives NaN, if its tap has any weight."""
    DTYPE: tl.constexpr = view.ptr.dtype.element_ty
    taps = find_taps(position, view, paddings, 2, DTYPE)
    offsets, weights = slab_offsets(taps.offsets, 0), slab_weights(taps.weights, 0)
    totals = (tl.zeros(position.known.shape, DTYPE) * minus_zero(DTYPE),) * COUNT
    for k in tl.static_range(len(offsets)):
        values = [tl.load(plane + offsets[k]) for plane in tiles.channel_planes(view, 0, COUNT)]
        if IS_FLOW:
            values = [tl.where(weights[k] != 0, each, 0.0) for each in _known(values)]
        totals = add_times(totals, values, weights[k])
    return totals


@triton.jit
def _column(flow: View, tile: Tile, own: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """Find a column of the Jacobian, by the shorter of the steps to a pixel's known neighbours."""
    best = (tl.zeros_like(own[0]),) * len(own)
    least = best[0] + float("inf")
    for sign in tl.static_range(1, -2, -2):
        moved = tile.pixel[AXIS] + sign
        pixel = tile.pixel[:AXIS] + (moved,) + tile.pixel[AXIS + 1 :]
        exists = tile.active & is_inside(moved, tile.sizes[AXIS])
        beside = Tile(tile.row_ptr, tile.batch, pixel, tile.sizes, exists, tile.channels)
        step = add_times(_known(_read(flow, beside, len(own))), own, -1)
        is_shorter, chosen = exists & (_dot(step, step) < least), ()
        for k in tl.static_range(len(own)):
            chosen += (tl.where(is_shorter, step[k] * sign, best[k]),)
        best, least = chosen, tl.where(is_shorter, _dot(step, step), least)
    return best[:AXIS] + (best[AXIS] + 1,) + best[AXIS + 1 :]


@triton.jit
def _read(view: View, tile: Tile, COUNT: tl.constexpr) -> tl.tuple:
    return tiles.load_channels(view, tile, 0, COUNT, view.ptr.dtype.element_ty)


@triton.jit
def _known(vector: tl.tuple) -> tl.tuple:
    """Put NaN in place of each component that makes its vector unknown."""
    return [tl.where(tl.abs(each) <= UNKNOWN_FLOW, each, float("nan")) for each in vector]


@triton.jit
def _finite_or_zero(value: tl.tensor) -> tl.tensor:
    return tl.where(is_finite(value), value, 0.0)


@triton.jit
def _dot(first: tl.tuple, second: tl.tuple) -> tl.tensor:
    total = first[0] * second[0]
    for k in tl.static_range(1, len(first)):
        total += first[k] * second[k]
    return total


@triton.jit
def _cross(p: tl.tuple, q: tl.tuple) -> tl.tuple:
    return p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]


def follow(sampling: Sampling, task: Follow) -> None:
    _run(_follow_kernel, sampling, 1, task.out, task.flow, task.other, KIND=task.kind)


def linearise(sampling: Sampling, task: Linearise) -> None:
    _run(_linearise_kernel, sampling, 1, task.inverses, task.motion, task.flow)


def solve(sampling: Sampling, task: Solve) -> None:
    tensors = task.back, task.has_landed, task.blocks, task.flow, task.inverses
    _run(_solve_kernel, sampling, 3 * _flows.NEWTON_STEPS, *tensors)


def _run(jitted: Any, sampling: Sampling, reads: int, *tensors: Tensor, **options: Any) -> None:
    """Launch a kernel that interpolates about `reads` vectors for each pixel."""
    operands = Operands(tuple(each.movedim(-1, 1) for each in tensors), len(sampling.padding))
    placing = position_arguments(sampling, tensors[0], tensors[0].dtype)
    launch(jitted, [operands], PLAIN_SHAPE, reads * sampling.taps, **placing, **options)
