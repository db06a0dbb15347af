"""The descriptor table, through which one launch serves tasks of different sizes.

A task has one row of int64: how it is cut into tiles, then a view of each of its tensors. Each
program (thread block) does one tile of the first view's pixels, in ROUNDS rounds of BLOCK pixels.
The host writes rows with `describe`; kernels read them with `find_tile` and `open_view`.
"""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .numerics import convert

# The slots of a row. Its views follow one another from FIRST_VIEW on.
FIRST_PROGRAM, LOG2_TILE_WIDTH, TILES_ACROSS, TILES_DOWN = map(tl.constexpr, range(4))
CHANNELS, FIRST_VIEW = map(tl.constexpr, (4, 5))
# The slots of a view. STRIDES and SIZES each have three: x, y and z.
OFFSET, BATCH_STRIDE, CHANNEL_STRIDE, STRIDES, SIZES = map(tl.constexpr, (0, 1, 2, 3, 6))
VIEW_LENGTH = tl.constexpr(9)
_VIEWS = 5
ROW_LENGTH = tl.constexpr(FIRST_VIEW + _VIEWS * VIEW_LENGTH)


class Operands(NamedTuple):
    """A task's tensors, in the order of the kernel's pointers."""

    tensors: tuple[Any, ...]
    """Up to five, each N×C×[D×]H×W. None leaves a view whose sizes are all 0."""
    channels: int


class _ViewLayout(NamedTuple):
    """A tensor's shape and strides, and its offset in elements from the kernel's pointer."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_ABSENT = _ViewLayout(0, (0,) * 4, (0,) * 4)


class DescriptorTable(NamedTuple):
    table: tuple[int, ...]
    programs: int
    needs_64_bits: bool
    """Whether an offset within one channel of one image can pass 2³¹. The rest is 64-bit anyway."""

    @property
    def tasks(self) -> int:
        return len(self.table) // int(ROW_LENGTH.value)

    def from_program(self, first: int) -> tuple[int, ...]:
        """Return the table for a launch whose program 0 is this one's program `first`."""
        if first == 0:
            return self.table
        table, firsts = list(self.table), slice(FIRST_PROGRAM.value, None, ROW_LENGTH.value)
        table[firsts] = (program - first for program in table[firsts])
        return tuple(table)


def describe(
    tasks: Sequence[Operands], bases: Sequence[Tensor], block: int, rounds: int, tile_width: int
) -> DescriptorTable:
    """Write the table for programs that each do `rounds` blocks of `block` pixels.

    Offsets count from `bases`, so a lone task's row depends on its shapes and strides alone.
    """
    table: list[int] = []
    programs, wide = 0, False
    for tensors, channels in tasks:
        layouts = tuple(map(_layout, tensors, bases))
        row = _describe_row(layouts, channels, block, rounds, tile_width)
        table += (programs, *row.table)
        programs, wide = programs + row.programs, wide or row.needs_64_bits
    return DescriptorTable(tuple(table), programs, wide)


def _layout(tensor: Tensor | None, base: Tensor) -> _ViewLayout:
    if tensor is None:
        return _ABSENT
    start = 0 if tensor is base else (tensor.data_ptr() - base.data_ptr()) // tensor.itemsize
    return _ViewLayout(start, tensor.shape, tensor.stride())


@lru_cache(maxsize=256)
def _describe_row(
    layouts: tuple[_ViewLayout, ...], channels: int, block: int, rounds: int, tile_width: int
) -> DescriptorTable:
    batch, _, *depth, height, width = layouts[0].shape
    tile_width = max(tile_width, block * rounds // power_of_two(height))
    tile_width = min(tile_width, block, power_of_two(width))
    across, down = -(-width // tile_width), -(-height // (block // tile_width * rounds))
    row = [tile_width.bit_length() - 1, across, down, channels]
    for start, shape, strides in layouts + (_ABSENT,) * (_VIEWS - len(layouts)):
        unused = (0,) * (5 - len(shape))
        row += start, *strides[:2], *strides[:1:-1], *unused, *shape[:1:-1], *unused
    reach = max(sum(map(operator.mul, shape[2:], strides[2:])) for _, shape, strides in layouts)
    return DescriptorTable(tuple(row), batch * math.prod(depth) * across * down, reach >= 2**31)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Tile(NamedTuple):
    row_ptr: tl.tensor
    batch: tl.tensor
    pixel: tl.tuple
    """Blocks of x, y[, z]."""
    sizes: tl.tuple
    active: tl.tensor
    """False where the tile hangs over the edge."""
    channels: tl.tensor


class View(NamedTuple):
    """One image of a tensor's batch. Strides and sizes have x first."""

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
    """Find this program's pixels in its first round. Each later round is one row further down."""
    program = tl.program_id(0)
    # Bisect for the last task whose first program is not after this one.
    low, high = tasks * 0, tasks
    while high - low > 1:
        middle = (low + high) >> 1
        reached = tl.load(table_ptr + middle * ROW_LENGTH + FIRST_PROGRAM).to(tl.int32) <= program
        low, high = tl.where(reached, middle, low), tl.where(reached, high, middle)
    row_ptr = table_ptr + low * ROW_LENGTH
    number = (program - tl.load(row_ptr + FIRST_PROGRAM).to(tl.int32)).to(tl.uint32)
    shift = tl.load(row_ptr + LOG2_TILE_WIDTH).to(tl.int32)
    sizes = _load_axes(row_ptr + FIRST_VIEW + SIZES, AXES, tl.int32)
    across = tl.load(row_ptr + TILES_ACROSS).to(tl.uint32)
    down = tl.load(row_ptr + TILES_DOWN).to(tl.uint32)

    # Neighbouring lanes take neighbouring pixels, so that their taps share cache lines.
    lane = tl.arange(0, BLOCK)
    x = ((number % across).to(tl.int32) << shift) + (lane & (1 << shift) - 1)
    number = number // across
    y = ((number % down).to(tl.int32) * (BLOCK >> shift) + (lane >> shift)) * ROUNDS
    batch = (number // down).to(tl.int32)
    pixel = (x, y)
    if AXES == 3:
        pixel = (x, y, batch % sizes[2] + 0 * lane)
        batch = batch // sizes[2]
    active = (x < sizes[0]) & (y < sizes[1])
    channels = tl.load(row_ptr + CHANNELS).to(tl.int32)
    return Tile(row_ptr, batch, pixel, sizes, active, channels)


@triton.jit
def at_round(tile: Tile, rows: tl.tensor) -> Tile:
    y = tile.pixel[1] + rows
    pixel, active = tile.pixel[:1] + (y,) + tile.pixel[2:], tile.active & (y < tile.sizes[1])
    return Tile(tile.row_ptr, tile.batch, pixel, tile.sizes, active, tile.channels)


@triton.jit
def next_round(top: Tile, row: tl.tensor, ROUNDS: tl.constexpr) -> Tile:
    """Return the round after `row`, to read ahead from. After the last comes the last again."""
    return at_round(top, tl.minimum(row + 1, ROUNDS - 1))


@triton.jit
def open_view(tile: Tile, NUMBER: tl.constexpr, base_ptr: tl.tensor, INDEX: tl.constexpr) -> View:
    view_ptr = tile.row_ptr + FIRST_VIEW + NUMBER * VIEW_LENGTH
    return View(
        base_ptr + tl.load(view_ptr + OFFSET) + tile.batch * tl.load(view_ptr + BATCH_STRIDE),
        tl.load(view_ptr + CHANNEL_STRIDE),
        _load_axes(view_ptr + STRIDES, len(tile.pixel), INDEX),
        _load_axes(view_ptr + SIZES, len(tile.pixel), tl.int32),
    )


@triton.jit
def offset(view: View, pixel: tl.tuple) -> tl.tensor:
    total = pixel[0] * view.strides[0]
    for axis in tl.static_range(1, len(pixel)):
        total += pixel[axis] * view.strides[axis]
    return total


@triton.jit
def channel_planes(view: View, first: tl.tensor, GROUP: tl.constexpr) -> tl.tuple:
    """Return a pointer to each of GROUP channels, from channel `first` on."""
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
