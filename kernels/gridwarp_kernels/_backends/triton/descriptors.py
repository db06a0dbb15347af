"""The table through which one launch serves tasks of different sizes.

A task has one row of int64: a head, then a view of each of its tensors. The first view is the
one whose pixels the task's programs divide among them, a tile each. The host writes rows with
`describe`; a program reads its own with `find_tile` and `open_view`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

# Head: first program, log2 of the tile's width, channels.
HEAD = tl.constexpr(3)
# View: offset from the kernel's pointer, strides of N and C, then of x, y, z, then their sizes.
VIEW = tl.constexpr(9)
VIEWS = tl.constexpr(4)
ROW = tl.constexpr(HEAD + VIEWS * VIEW)

# Wide enough for whole cache lines, yet a few rows high so that rows share their taps.
_TILE_WIDTH = 64


class Task(NamedTuple):
    tensors: tuple[Tensor, *tuple[Tensor | None, ...]]
    """Up to four, each N×C×[D×]H×W. None leaves a view whose sizes are all 0."""
    channels: int


def describe(tasks: Sequence[Task], bases: Sequence[Tensor], block: int) -> tuple[list[int], int]:
    """The table's numbers, and how many programs of `block` pixels it takes.

    Offsets count from `bases`, so a lone task's row depends on its shapes and strides alone.
    """
    rows: list[int] = []
    programs = 0
    for tensors, channels in tasks:
        batch, _, *depth, height, width = tensors[0].shape
        wide = min(max(_TILE_WIDTH, block // triton.next_power_of_2(height)), block)
        wide = min(wide, triton.next_power_of_2(width))
        rows += (programs, wide.bit_length() - 1, channels)
        for tensor, base in zip(tensors, bases, strict=True):
            rows += [0] * VIEW.value if tensor is None else _view(tensor, base)
        rows += [0] * VIEW.value * (VIEWS.value - len(tensors))
        tiles = -(-width // wide) * -(-height // (block // wide))
        programs += batch * math.prod(depth) * tiles
    return rows, programs


def _view(tensor: Tensor, base: Tensor) -> tuple[int, ...]:
    offset = (tensor.data_ptr() - base.data_ptr()) // tensor.element_size()
    strides, unused = tensor.stride(), (0,) * (5 - tensor.ndim)
    return offset, *strides[:2], *strides[:1:-1], *unused, *tensor.shape[:1:-1], *unused


def needs_64_bits(task: Task) -> bool:
    """Whether an offset within one channel of one image can pass 2³¹. The rest is 64-bit anyway."""
    return any(
        sum(map(int.__mul__, tensor.shape[2:], tensor.stride()[2:])) >= 2**31
        for tensor in task.tensors
        if tensor is not None
    )


class Tile(NamedTuple):
    row_ptr: tl.tensor
    sample: tl.tensor
    pixel: tl.tuple
    """Blocks of x, y[, z]."""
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
    table_ptr: tl.tensor, tasks: tl.tensor, AXES: tl.constexpr, BLOCK: tl.constexpr
) -> Tile:
    """This program's pixels."""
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
    across = ((sizes[0] - 1 >> shift) + 1).to(tl.uint32)
    rows = BLOCK >> shift
    down = tl.cdiv(sizes[1], rows).to(tl.uint32)

    # Neighbouring lanes take neighbouring pixels, so that their taps share cache lines.
    lane = tl.arange(0, BLOCK)
    x = ((number % across).to(tl.int32) << shift) + (lane & (1 << shift) - 1)
    number = number // across
    y = (number % down).to(tl.int32) * rows + (lane >> shift)
    sample = (number // down).to(tl.int32)
    pixel = (x, y)
    if AXES == 3:
        pixel = (x, y, sample % sizes[2] + 0 * lane)
        sample = sample // sizes[2]
    active = (x < sizes[0]) & (y < sizes[1])
    channels = tl.load(row_ptr + 2).to(tl.int32)
    return Tile(row_ptr, sample, pixel, active, channels)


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
def _load_axes(ptr: tl.tensor, AXES: tl.constexpr, DTYPE: tl.constexpr) -> tl.tuple:
    values = ()
    for axis in tl.static_range(AXES):
        values += (tl.load(ptr + axis).to(DTYPE),)
    return values
