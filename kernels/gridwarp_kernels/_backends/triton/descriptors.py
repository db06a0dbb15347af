"""The table through which one launch serves tasks of different sizes.

A task has one row of int64: a head, then a view of each of its tensors. The first view is the
one whose pixels the task's programs divide among them, a tile each. The host writes rows with
`describe`; `tiles` reads them.
"""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

# Head: first program, log2 of the tile's width, tiles across, tiles down, channels.
HEAD = tl.constexpr(5)
# View: offset from the kernel's pointer, strides of N and C, then of x, y, z, then their sizes.
VIEW = tl.constexpr(9)
VIEWS = tl.constexpr(4)
ROW = tl.constexpr(HEAD + VIEWS * VIEW)


class Task(NamedTuple):
    tensors: tuple[Any, ...]
    """Up to four, each N×C×[D×]H×W. None leaves a view whose sizes are all 0."""
    channels: int


class Layout(NamedTuple):
    """A tensor without its memory. The offset counts elements from the kernel's pointer."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_ABSENT = Layout(0, (0,) * 4, (0,) * 4)


class Description(NamedTuple):
    table: tuple[int, ...]
    programs: int
    needs_64_bits: bool
    """Whether an offset within one channel of one image can pass 2³¹. The rest is 64-bit anyway."""


def describe(
    tasks: Sequence[Task], bases: Sequence[Tensor], block: int, rounds: int, tile_width: int
) -> Description:
    """The table for programs that each do `rounds` blocks of `block` pixels.

    Offsets count from `bases`, so a lone task's row depends on its shapes and strides alone.
    """
    table: list[int] = []
    programs, wide = 0, False
    for tensors, channels in tasks:
        layouts = tuple(map(_layout, tensors, bases))
        row = _describe_row(layouts, channels, block, rounds, tile_width)
        table += (programs, *row.table)
        programs, wide = programs + row.programs, wide or row.needs_64_bits
    return Description(tuple(table), programs, wide)


def _layout(tensor: Tensor | None, base: Tensor) -> Layout:
    if tensor is None:
        return _ABSENT
    offset = 0 if tensor is base else (tensor.data_ptr() - base.data_ptr()) // tensor.itemsize
    return Layout(offset, tensor.shape, tensor.stride())


@lru_cache(maxsize=256)
def _describe_row(
    layouts: tuple[Layout, ...], channels: int, block: int, rounds: int, tile_width: int
) -> Description:
    batch, _, *depth, height, width = layouts[0].shape
    wide = max(tile_width, block * rounds // power_of_two(height))
    wide = min(wide, block, power_of_two(width))
    across, down = -(-width // wide), -(-height // (block // wide * rounds))
    row = [wide.bit_length() - 1, across, down, channels]
    for offset, shape, strides in layouts + (_ABSENT,) * (VIEWS.value - len(layouts)):
        unused = (0,) * (5 - len(shape))
        row += offset, *strides[:2], *strides[:1:-1], *unused, *shape[:1:-1], *unused
    reach = max(sum(map(operator.mul, shape[2:], strides[2:])) for _, shape, strides in layouts)
    return Description(tuple(row), batch * math.prod(depth) * across * down, reach >= 2**31)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
