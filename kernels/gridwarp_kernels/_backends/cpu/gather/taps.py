"""The pixels that a filter reads, their weights, and the order in which they are summed."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.gather.job import Axis, Buffers
from gridwarp_kernels._backends.cpu.simd.control import Variable, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.numbers import add_tap, empty_sum
from gridwarp_kernels._backends.cpu.simd.values import (
    Operand,
    Value,
    clamp,
    constant,
    fma,
    minimum,
)
from gridwarp_kernels._options import Mode
from gridwarp_kernels._sampling import CUBIC_A, LANCZOS_WINDOW, TAPS


class Filtering(NamedTuple):
    mode: Mode
    axes: int
    image: torch.dtype
    values: torch.dtype
    """The dtype of weights and sums, or the image's own where `nearest` copies bits."""

    @property
    def taps(self) -> int:
        return TAPS[self.mode]

    @property
    def before(self) -> int:
        """How many taps precede the one at a position's whole part."""
        return (self.taps - 1) // 2


class Filter:
    """The filter at one vector of positions. Both stages sum through it, and so agree in bits."""

    def __init__(self, variant: Filtering, buffers: Buffers, pixel: Value, finite: bool) -> None:
        self._variant = variant
        self._finite = finite
        fractions = buffers.fraction[: variant.axes] if variant.taps > 1 else []
        self._weights = [_weights(variant.mode, fraction[pixel]) for fraction in fractions]
        self._tables = [Array.on_stack(variant.values, variant.taps) for _ in fractions]
        if variant.taps > 2:
            for table, weights in zip(self._tables, self._weights, strict=True):
                for k, weight in enumerate(weights):
                    table[k * LANES] = weight

    def blend(
        self, axis: int, channels: int, read: Callable[[Operand], Sequence[Value]], unroll: bool
    ) -> Sequence[Value]:
        """Σ weight[k] · read(k) along one axis, for each of several channels.

        Filters of more than two taps loop at run time unless asked to `unroll`, since their
        code would otherwise grow with taps to the power of axes.
        """
        taps = self._variant.taps
        if taps == 1:
            return read(0)
        totals = [Variable(empty_sum(self._variant.values, LANES)) for _ in range(channels)]
        for k in range(taps) if unroll or taps == 2 else loop(0, taps):
            values = read(k)
            weight = self._weights[axis][k] if isinstance(k, int) else self._tables[axis][k * LANES]
            for total, value in zip(totals, values, strict=True):
                total.value = add_tap(total.value, weight, value, self._finite)
        return [total.value for total in totals]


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


def _weights(mode: Mode, f: Value) -> list[Value]:
    """At f = 0 each filter gives exactly one 1 among zeros."""
    g = 1 - f
    if mode == "bilinear":
        return [g, f]
    both = f * g
    if mode == "bicubic":
        a = CUBIC_A
        near = [fma(fma(d, a + 2, -(a + 3)), d * d, 1) for d in (f, g)]
        return [both * a * g, *near, both * a * f]
    # Normalising cancels the sine that all of Lanczos' taps share, so f·g stands in for it.
    lobes = [both / (f + 2), both / (-1 - f), g, f, both / (-1 - g), both / (g + 2)]
    weights = [lobe * _window(f + (2 - k)) for k, lobe in enumerate(lobes)]
    total = reduce(add, weights)
    return [weight / total for weight in weights]


def _window(distance: Value) -> Value:
    """sinc(distance / 3)."""
    *others, last = LANCZOS_WINDOW[: 9 if distance.dtype == torch.float32 else None]
    total, square = constant(last, distance.dtype), distance * distance
    for coefficient in reversed(others):
        total = fma(total, square, coefficient)
    return total
