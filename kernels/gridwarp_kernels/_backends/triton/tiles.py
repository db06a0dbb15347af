"""A program's side of the descriptor table: its pixels, and its tensors' places in memory."""

from typing import NamedTuple

import triton
import triton.language as tl

from gridwarp_kernels._backends.triton.descriptors import HEAD, ROW, VIEW
from gridwarp_kernels._backends.triton.numerics import convert


class Tile(NamedTuple):
    row_ptr: tl.tensor
    sample: tl.tensor
    pixel: tl.tuple
    """Blocks of x, y[, z]."""
    sizes: tl.tuple
    active: tl.tensor
    """False where the tile hangs over the edge."""
    channels: tl.tensor


class View(NamedTuple):
    """One sample of a tensor. Strides and sizes have x first."""

    ptr: tl.tensor
    channel_stride: tl.tensor
    strides: tl.tuple
    sizes: tl.tuple


@triton.jit
def find_tile(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    AXES: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> Tile:
    """This program's pixels in its first round. The rows below each are for the later ones."""
    program = tl.program_id(0)
    low, high = tasks * 0, tasks
    while high - low > 1:
        middle = (low + high) >> 1
        reached = tl.load(table_ptr + middle * ROW).to(tl.int32) <= program
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    row_ptr = table_ptr + low * ROW
    number = (program - tl.load(row_ptr).to(tl.int32)).to(tl.uint32)
    shift = tl.load(row_ptr + 1).to(tl.int32)
    sizes = _load_axes(row_ptr + HEAD + 6, AXES, tl.int32)
    across, down = tl.load(row_ptr + 2).to(tl.uint32), tl.load(row_ptr + 3).to(tl.uint32)

    # Neighbouring lanes take neighbouring pixels, so that their taps share cache lines.
    lane = tl.arange(0, BLOCK)
    x = ((number % across).to(tl.int32) << shift) + (lane & (1 << shift) - 1)
    number = number // across
    y = ((number % down).to(tl.int32) * (BLOCK >> shift) + (lane >> shift)) * ROUNDS
    sample = (number // down).to(tl.int32)
    pixel = (x, y)
    if AXES == 3:
        pixel = (x, y, sample % sizes[2] + 0 * lane)
        sample = sample // sizes[2]
    active = (x < sizes[0]) & (y < sizes[1])
    channels = tl.load(row_ptr + 4).to(tl.int32)
    return Tile(row_ptr, sample, pixel, sizes, active, channels)


@triton.jit
def below(tile: Tile, rows: tl.tensor) -> Tile:
    y = tile.pixel[1] + rows
    pixel, active = tile.pixel[:1] + (y,) + tile.pixel[2:], tile.active & (y < tile.sizes[1])
    return Tile(tile.row_ptr, tile.sample, pixel, tile.sizes, active, tile.channels)


@triton.jit
def following(top: Tile, row: tl.tensor, ROUNDS: tl.constexpr) -> Tile:
    """The round after `row`, to read ahead from. The last round is followed by itself."""
    return below(top, tl.minimum(row + 1, ROUNDS - 1))


@triton.jit
def open_view(tile: Tile, NUMBER: tl.constexpr, base_ptr: tl.tensor, INDEX: tl.constexpr) -> View:
    view_ptr = tile.row_ptr + HEAD + NUMBER * VIEW
    return View(
        base_ptr + tl.load(view_ptr) + tile.sample * tl.load(view_ptr + 1),
        tl.load(view_ptr + 2),
        _load_axes(view_ptr + 3, len(tile.pixel), INDEX),
        _load_axes(view_ptr + 6, len(tile.pixel), tl.int32),
    )


@triton.jit
def offset(view: View, pixel: tl.tuple) -> tl.tensor:
    total = pixel[0] * view.strides[0]
    for axis in tl.static_range(1, len(pixel)):
        total += pixel[axis] * view.strides[axis]
    return total


@triton.jit
def channel_planes(view: View, first: tl.tensor, GROUP: tl.constexpr) -> tl.tuple:
    planes = ()
    for c in tl.static_range(GROUP):
        planes += (view.ptr + view.channel_stride * (first + c),)
    return planes


@triton.jit
def load_channels(
    view: View, tile: Tile, first: tl.tensor, GROUP: tl.constexpr, DTYPE: tl.constexpr
) -> tl.tuple:
    at = offset(view, tile.pixel)
    return [
        tl.load(plane + at, tile.active).to(DTYPE) for plane in channel_planes(view, first, GROUP)
    ]


@triton.jit
def store_channels(view: View, tile: Tile, first: tl.tensor, values: tl.tuple) -> None:
    at, planes = offset(view, tile.pixel), channel_planes(view, first, len(values))
    for c in tl.static_range(len(values)):
        tl.store(planes[c] + at, convert(values[c], view.ptr.dtype.element_ty), tile.active)


@triton.jit
def _load_axes(ptr: tl.tensor, AXES: tl.constexpr, DTYPE: tl.constexpr) -> tl.tuple:
    values = ()
    for axis in tl.static_range(AXES):
        values += (tl.load(ptr + axis).to(DTYPE),)
    return values
