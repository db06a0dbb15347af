"""What lies beyond the image's edge. Padding is a run-time value, the same for a whole launch."""

from collections.abc import Sequence

import triton
import triton.language as tl

from gridwarp_kernels._options import Padding

_CODES: tuple[Padding, ...] = ("zeros", "constant", "border", "wrap", "reflection", "symmetric")
ZEROS, CONSTANT, BORDER, WRAP, REFLECTION, SYMMETRIC = map(tl.constexpr, range(len(_CODES)))
_TIES_BIT, _WIDE_BIT = tl.constexpr(12), tl.constexpr(13)


def pack(paddings: Sequence[Padding], ties_up: bool, may_be_wide: bool) -> int:
    """Four bits for each axis, and one for each of two other options of a `Sampling`."""
    codes = sum(_CODES.index(padding) << 4 * axis for axis, padding in enumerate(paddings))
    return codes | int(ties_up) << _TIES_BIT.value | int(may_be_wide) << _WIDE_BIT.value


@triton.jit
def rounds_ties_up(paddings: tl.tensor) -> tl.tensor:
    return (paddings >> _TIES_BIT) & 1


@triton.jit
def leaves_wide(paddings: tl.tensor) -> tl.tensor:
    return (paddings >> _WIDE_BIT) & 1 != 0


@triton.jit
def padding_of(paddings: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    return (paddings >> 4 * AXIS) & 15


@triton.jit
def wins_at_corners(paddings: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Whether every tap beyond this axis' edges has one value, whatever the other axis of two."""
    own, other = padding_of(paddings, AXIS), padding_of(paddings, 1 - AXIS)
    return (own == CONSTANT) | ((own == ZEROS) & (other != CONSTANT))


@triton.jit
def fold(indices: tl.tuple, size: tl.tensor, padding: tl.tensor) -> tl.tuple:
    """Bring indices into [0, size). Under zeros and constant they stay outside."""
    if padding == BORDER:
        indices = [tl.minimum(tl.maximum(index, 0), size - 1) for index in indices]
    elif padding > BORDER:
        indices = [_repeat(index, size, padding) for index in indices]
    return indices


@triton.jit
def is_inside(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    return index.to(tl.uint32) < size.to(tl.uint32)


@triton.jit
def _repeat(index: tl.tensor, size: tl.tensor, padding: tl.tensor) -> tl.tensor:
    mirrored = tl.where(padding == SYMMETRIC, 2 * size, tl.maximum(2 * size - 2, 1))
    period = tl.where(padding == WRAP, size, mirrored)
    index = index % period
    index = tl.where(index < 0, index + period, index)
    return tl.where(index < size, index, period - (padding == SYMMETRIC).to(tl.int32) - index)
