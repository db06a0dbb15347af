"""The pixels that a filter reads, and the order in which they are summed."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, loop
from gridwarp_kernels._backends.cpu.simd.jit import LANES
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.numbers import add_tap, empty_sum
from gridwarp_kernels._backends.cpu.simd.values import Operand, Value, where
from gridwarp_kernels._backends.cpu.warp.job import Buffers
from gridwarp_kernels._backends.cpu.warp.weights import weight_slopes, weights
from gridwarp_kernels._options import Mode
from gridwarp_kernels._sampling import TAPS


class Filtering(NamedTuple):
    mode: Mode
    axes: int
    image: torch.dtype
    values: torch.dtype
    """The dtype of weights and sums, or the image's own where `nearest` copies bits."""
    slopes: bool = False
    """Give the result's derivative along each axis, in place of the result."""

    @property
    def taps(self) -> int:
        return TAPS[self.mode]

    @property
    def before(self) -> int:
        """How many taps precede the one at a position's whole part."""
        return (self.taps - 1) // 2

    def targets(self, buffers: Buffers) -> list[Array]:
        return buffers.slopes[: self.axes] if self.slopes else [buffers.values]


class _Vectors:
    """A list of vectors. More than two are looped over, so they may be indexed at run time."""

    def __init__(self, vectors: Sequence[Value]) -> None:
        self._vectors = vectors
        self._table = Array.on_stack(vectors[0].dtype, len(vectors))
        if len(vectors) > 2:
            for k, vector in enumerate(vectors):
                self._table[k * LANES] = vector

    def __getitem__(self, k: Operand) -> Value:
        return self._vectors[k] if isinstance(k, int) else self._table[k * LANES]


class Filter:
    """The filter at one vector of positions. Both stages sum through it, and so agree in bits."""

    def __init__(self, variant: Filtering, buffers: Buffers, pixel: Value, finite: bool) -> None:
        self._variant = variant
        self._finite = finite
        fractions = [f[pixel] for f in buffers.fraction[: variant.axes] if variant.taps > 1]
        self._weights = [_Vectors(weights(variant.mode, f)) for f in fractions]
        self._slopes = [
            _Vectors(weight_slopes(variant.mode, f)) for f in fractions if variant.slopes
        ]
        # For each axis, the weight of the tap that is being read.
        self._current: dict[int, Value] = {}

    def blend(
        self, axis: int, channels: int, read: Callable[[Operand], Sequence[Value]], unroll: bool
    ) -> Sequence[Value]:
        """Σ weight[k] · read(k) along one axis, for each of several channels.

        With `slopes`, each axis appends the channels' derivatives along it, and the last one
        drops the plain sums. Filters of more than two taps loop at run time unless asked to
        `unroll`, since their code would otherwise grow with taps to the power of axes.
        """
        taps, slopes = self._variant.taps, self._variant.slopes
        if taps == 1:
            return read(0)
        count = channels * (axis + 2 if slopes else 1)
        totals = [Variable(empty_sum(self._variant.values, LANES)) for _ in range(count)]
        for k in range(taps) if unroll or taps == 2 else loop(0, taps):
            weight = self._current[axis] = self._weights[axis][k]
            values = self._tamed(read(k)) if slopes and axis == 0 else read(k)
            terms = [(weight, value) for value in values]
            if slopes:
                terms += [(self._slopes[axis][k], value) for value in values[:channels]]
            for total, term in zip(totals, terms, strict=True):
                total.value = add_tap(total.value, *term, self._finite or slopes)
        dropped = channels if slopes and axis == self._variant.axes - 1 else 0
        return [total.value for total in totals[dropped:]]

    def _tamed(self, values: Sequence[Value]) -> Sequence[Value]:
        """A tap of zero weight still has a slope, but only if its value is finite."""
        if self._finite:
            return values
        idle = reduce(or_, (weight == 0 for weight in self._current.values()))
        return [where(~idle | (abs(value) < math.inf), value, 0) for value in values]
