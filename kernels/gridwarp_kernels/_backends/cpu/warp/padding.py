"""Padding: what taps beyond the image's edges read."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch

from gridwarp_kernels._options import Padding
from ..simd.control import Variable, loop, when
from ..simd.jit import LANES
from ..simd.memory import Array
from ..simd.numerics import convert
from ..simd.runs import read_each
from ..simd.values import Operand, Value, clamp, maximum, minimum, where
from .arguments import FILL, FOLDED, ZERO, Axes, Axis


def encode_padding(padding: Padding, size: int) -> tuple[int, int, int]:
    """A padding as the `period`, `mirror` and `beyond` of an `Axis`."""
    match padding:
        case "wrap":
            return size, 2 * size + 1, FOLDED
        case "symmetric":
            return 2 * size, 2 * size - 1, FOLDED
        case "reflection":
            return 2 * size - 2, 2 * size - 2, FOLDED
    return 0, 0, {"border": FOLDED, "zeros": ZERO, "constant": FILL}[padding]


def wraps(axis: Axis[Value]) -> Value:
    return axis.mirror > 2 * axis.size


def fold(index: Value, axis: Axis[Value]) -> Value:
    """Bring indices into the image."""
    period, mirror = axis.period.to(torch.int32), axis.mirror.to(torch.int32)
    folded = Variable(clamp(index, 0, (axis.size - 1).to(torch.int32)))
    with when((period != 0) & (folded.value != index).any()):
        # CPUs have no vector integer division, and fp64's is exact enough for 32-bit numbers.
        turns = (index.to(torch.float64) / period.to(torch.float64)).floor().to(torch.int32)
        rest = index - turns * period
        folded.value = minimum(rest, mirror - rest)
    return folded.value


class PaddedTaps:
    """One axis' taps: their offsets into the image, and for each FOLDED, ZERO or FILL."""

    def __init__(self, first: Value, count: Operand, axis: Axis[Value], most: int) -> None:
        self.offsets = Array.on_stack(torch.int64, most)
        self.beyond = Array.on_stack(torch.int32, most)
        for k in loop(0, count):
            index = first + k.to(torch.int32)
            folded = fold(index, axis)
            self.offsets[k * LANES] = folded.to(torch.int64) * axis.image_step
            self.beyond[k * LANES] = where(folded != index, axis.beyond.to(torch.int32), FOLDED)


def read_padded(
    plane: Value, offsets: Value, dtype: torch.dtype, beyond: Value, fill: Value
) -> Value:
    """One tap of one channel, in the dtype of `fill`."""
    pixels = read_each([plane + offsets[lane] for lane in range(LANES)], dtype)
    return where(beyond == FOLDED, convert(pixels, fill.dtype), padding_value(beyond, fill))


def padding_value(beyond: Value, fill: Value) -> Value:
    return where(beyond == FILL, fill, 0)


def corner_padding(axes: Axes) -> Value:
    """What a tap reads that lies beyond every edge at once."""
    return reduce(maximum, (axis.beyond for axis in axes))


def is_all_padding(firsts: Sequence[Value], counts: Sequence[Operand], axes: Axes) -> Value:
    """Where every tap reads the `corner_padding`, so that there is nothing to filter."""
    padding = corner_padding(axes)
    misses = (
        (axis.beyond == padding) & ((first + count <= 0) | (first >= axis.size.to(torch.int32)))
        for first, count, axis in zip(firsts, counts, axes, strict=True)
    )
    return (padding != FOLDED) & reduce(or_, misses)
