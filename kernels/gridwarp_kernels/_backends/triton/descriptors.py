"""The table through which one launch serves tasks of different sizes.

A task has one row of int64: a head, then a view of each of its tensors. The first view is the
one whose pixels the task's programs divide among them, a tile each. The host writes rows with
`describe`; `tiles` reads them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

# Head: first program, log2 of the tile's width, tiles across, tiles down, channels.
HEAD = tl.constexpr(5)
# View: offset from the kernel's pointer, strides of N and C, then of x, y, z, then their sizes.
VIEW = tl.constexpr(9)
VIEWS = tl.constexpr(4)
ROW = tl.constexpr(HEAD + VIEWS * VIEW)

# Wide enough for whole cache lines, yet a few rows high so that rows share their taps.
_TILE_WIDTH = 64


class Task(NamedTuple):
    tensors: tuple[Any, ...]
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
        wide = min(max(_TILE_WIDTH, block // power_of_two(height)), block)
        wide = min(wide, power_of_two(width))
        across, down = -(-width // wide), -(-height // (block // wide))
        rows += (programs, wide.bit_length() - 1, across, down, channels)
        for tensor, base in zip(tensors, bases, strict=True):
            rows += [0] * VIEW.value if tensor is None else _view(tensor, base)
        rows += [0] * VIEW.value * (VIEWS.value - len(tensors))
        programs += batch * math.prod(depth) * across * down
    return rows, programs


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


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
