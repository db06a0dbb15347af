"""Padding: what taps beyond the image's edges read."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch

from gridwarp_kernels._options import Padding
from ..simd.control import Variable, loop, when
from ..simd.jit import LANES
from ..simd.memory import Array
from ..simd.numerics import convert, empty_sum
from ..simd.runs import lane_addresses, read_pixels, read_runs
from ..simd.values import Operand, Value, clamp, constant, maximum, minimum, where
from .arguments import FILL, FOLDED, ZERO, Axes, Axis
from .filters import AxisWeights


def encode_padding(padding: Padding, size: int) -> tuple[int, int, int]:
    """Encode a padding as the `period`, `mirror` and `beyond` of an `Axis`."""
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


def repeats_edge(axis: Axis[Value]) -> Value:
    return (axis.beyond == FOLDED) & (axis.period == 0)


def fits_window(axis: Axis[Value]) -> Value:
    """Tell whether `window_weights` can express the axis' padding."""
    return (axis.beyond == ZERO) | repeats_edge(axis)


def window_weights(shift: Value, f: Value, axis: Axis[Value]) -> AxisWeights:
    """Weigh the two nearest pixels inside the image so that they give a padded bilinear filter.

    Its first tap lies `shift` pixels beyond the first of those. Sums have the bits that reading
    the padding would give, the sign of a zero too.
    """
    one = constant(1, f.dtype, LANES)
    moved, fraction, slope = Variable(shift), Variable(f), Variable(one)
    with when(repeats_edge(axis)):  # Beyond an edge, all the weight is on its pixel.
        moved.value, slope.value = clamp(shift, -1, 1), where(shift == 0, one, 0)
        fraction.value = where(shift == 0, f, where(shift < 0, one, 0))
    before, inside, after = (moved.value == k for k in (-1, 0, 1))
    f, g = fraction.value, 1 - fraction.value

    def placed(first: Value, second: Value) -> list[Value]:
        low, high = where(before, second, 0), where(after, first, 0)
        return [where(inside, first, low), where(inside, second, high)]

    reads_no_zero = inside | before & (g == 0) | after & (f == 0)
    start = where(reads_no_zero, empty_sum(f.dtype, LANES), 0)
    return AxisWeights(placed(g, f), placed(0 - slope.value, slope.value), start)


def without_flat(whole: Value, f: Value, axis: Axis[Value]) -> Value:
    """Zero a bilinear fraction where both taps read the same edge pixel."""
    is_beyond = whole.view(torch.uint32) >= (axis.size - 1).to(torch.uint32)
    return where(repeats_edge(axis) & is_beyond, 0, f)


def fold(index: Value, axis: Axis[Value]) -> Value:
    """Bring indices into the image."""
    period, mirror = axis.period.to(torch.int32), axis.mirror.to(torch.int32)
    folded = Variable(clamp(index, 0, (axis.size - 1).to(torch.int32)))
    with when((period != 0) & (folded.value != index).any()):
        rest = remainder(index, period)
        folded.value = minimum(rest, mirror - rest)
    return folded.value


def remainder(index: Value, period: Value) -> Value:
    """Bring indices into [0, period)."""
    # CPUs have no vector integer division, and fp64's is exact enough for 32-bit numbers.
    turns = (index.to(torch.float64) / period.to(torch.float64)).floor().to(torch.int32)
    return index - turns * period


class PaddedTaps:
    """One axis' taps: their offsets into the image, and for each FOLDED, ZERO or FILL."""

    def __init__(
        self,
        first: Value,
        count: Operand,
        axis: Axis[Value],
        most: int,
        dtype: torch.dtype = torch.int64,
    ) -> None:
        self.offsets = Array.on_stack(dtype, most)
        self.beyond = Array.on_stack(torch.int32, most)
        self._in_registers: list[tuple[Value, Value]] = []
        for k in range(count) if isinstance(count, int) and count <= 2 else loop(0, count):
            index = first + (k if isinstance(k, int) else k.to(torch.int32))
            folded = fold(index, axis)
            offset = folded.view(torch.uint32).to(dtype) * axis.image_step.to(dtype)
            beyond = where(folded != index, axis.beyond.to(torch.int32), FOLDED)
            if isinstance(k, int):
                self._in_registers.append((offset, beyond))
            else:
                self.offsets[k * LANES], self.beyond[k * LANES] = offset, beyond

    def __getitem__(self, k: Operand) -> tuple[Value, Value]:
        if isinstance(k, int):
            return self._in_registers[k]
        return self.offsets[k * LANES], self.beyond[k * LANES]


def read_padded(
    start: Value, offsets: Value, dtype: torch.dtype, beyond: Value, fills: Sequence[Value]
) -> list[Value]:
    """Read one tap of as many adjacent channels as there are `fills`, in the dtype of those."""
    results = [Variable(padding_value(beyond, fill)) for fill in fills]
    with when((is_inside := beyond == FOLDED).any()):
        run = read_pixels(start, offsets, dtype, len(fills))
        for result, pixels in zip(results, run, strict=True):
            result.value = where(is_inside, convert(pixels, result.value.dtype), result.value)
    return [result.value for result in results]


def read_pair(
    start: Value, offsets: Value, dtype: torch.dtype, x: PaddedTaps, axis: Axis[Value], count: int
) -> list[list[Value]]:
    """Read both taps of a row, of `count` channels, with one load. Padding must not be `wrap`."""
    last = ((axis.size - 2) * axis.image_step).to(offsets.dtype)
    first = minimum(minimum(x[0][0], x[1][0]), last)
    run = read_runs(lane_addresses(start, offsets + first), dtype, 2 * count)
    return [[where(x[k][0] == first, run[c], run[count + c]) for c in range(count)] for k in (0, 1)]


def padding_value(beyond: Value, fill: Value) -> Value:
    return where(beyond == FILL, fill, 0)


def corner_padding(axes: Axes) -> Value:
    """Find what a tap reads that lies beyond every edge at once."""
    return reduce(maximum, (axis.beyond for axis in axes))


def is_any_outside(firsts: Sequence[Value], counts: Sequence[Operand], axes: Axes) -> Value:
    """Tell whether any lane's box of pixels passes an edge of the image."""
    passes = (
        (first < 0) | (first > (axis.size - count).to(torch.int32))
        for first, count, axis in zip(firsts, counts, axes, strict=True)
    )
    return reduce(or_, passes).any()


def is_all_padding(firsts: Sequence[Value], counts: Sequence[Operand], axes: Axes) -> Value:
    """Find where every tap reads the `corner_padding`, so that there is nothing to filter."""
    padding = corner_padding(axes)
    misses = (
        (axis.beyond == padding) & ((first + count <= 0) | (first >= axis.size.to(torch.int32)))
        for first, count, axis in zip(firsts, counts, axes, strict=True)
    )
    return (padding != FOLDED) & reduce(or_, misses)
