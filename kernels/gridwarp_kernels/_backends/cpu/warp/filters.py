"""The interpolation filters: their weights, their derivatives, and the order of their sums."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, or_
from typing import NamedTuple

import torch

from gridwarp_kernels._options import Mode
from gridwarp_kernels._tasks.sampling import CUBIC_A, LANCZOS_WINDOW
from gridwarp_kernels.rules import SOFT_RADIUS, SOFTENING, TAPS
from ..simd.control import Variable, loop
from ..simd.jit import LANES
from ..simd.memory import Array
from ..simd.numerics import add_tap, empty_sum, polynomial
from ..simd.values import Operand, Value, clamp, constant, fma, maximum, minimum, where
from .arguments import Buffers


class FilterVariant(NamedTuple):
    mode: Mode
    axes: int
    image: torch.dtype
    values: torch.dtype
    """The dtype of weights and sums, or the image's own where `nearest` copies bits."""
    derivatives: bool = False
    """Give the result's derivative along each axis, in place of the result."""
    is_stretched: bool = False
    """Whether bilinear's tent is stretched, by up to 2, as `Buffers.inverse_stretch` says."""

    @property
    def taps(self) -> int:
        return TAPS[self.mode] * (2 if self.is_stretched else 1)

    @property
    def before(self) -> int:
        """How many taps precede the one at a position's whole part."""
        return (self.taps - 1) // 2

    def fractions(self, buffers: Buffers, pixel: Value) -> list[Value]:
        return [fraction[pixel] for fraction in buffers.fraction[: self.axes] if self.taps > 1]

    def targets(self, buffers: Buffers) -> list[Array]:
        return buffers.derivatives[: self.axes] if self.derivatives else [buffers.values]


class _VectorTable:
    """A list of vectors. More than two are looped over, so they may be indexed at run time."""

    def __init__(self, vectors: Sequence[Value]) -> None:
        self._vectors = vectors
        self._table = Array.on_stack(vectors[0].dtype, len(vectors))
        if len(vectors) > 2:
            for k, vector in enumerate(vectors):
                self._table[k * LANES] = vector

    def __getitem__(self, k: Operand) -> Value:
        return self._vectors[k] if isinstance(k, int) else self._table[k * LANES]


class AxisWeights(NamedTuple):
    """One axis' taps, for a vector of positions."""

    weights: Sequence[Value]
    derivatives: Sequence[Value]
    start: Value
    """The zero that their sum starts from."""

    @classmethod
    def of_axes(
        cls, variant: FilterVariant, buffers: Buffers, fractions: Sequence[Value]
    ) -> list["AxisWeights"]:
        found = []
        for axis, f in enumerate(fractions):
            if variant.is_stretched:
                own = _stretched_tent(f, buffers.inverse_stretch.scalar(axis))
            else:
                own = weights(variant.mode, f)
            derivatives = weight_derivatives(variant.mode, f) if variant.derivatives else []
            found.append(cls(own, derivatives, empty_sum(variant.values, LANES)))
        return found


class Filter:
    """The filter at one vector of positions. Both sampling stages use it, so their bits agree."""

    def __init__(self, variant: FilterVariant, axes: Sequence[AxisWeights], finite: bool) -> None:
        """Keep the weights of each of `axes`, which is empty for `nearest`."""
        self._variant = variant
        self._finite = finite
        self._weights = [_VectorTable(axis.weights) for axis in axes]
        self._derivatives = [_VectorTable(axis.derivatives) for axis in axes if variant.derivatives]
        self._starts = [axis.start for axis in axes]
        # For each axis, the weight of the tap that is being read.
        self._current: dict[int, Value] = {}

    def blend(
        self, axis: int, channels: int, read: Callable[[Operand], Sequence[Value]], unroll: bool
    ) -> Sequence[Value]:
        """Sum weight[k] · read(k) along one axis, for each of several channels.

        With `derivatives`, each axis appends the channels' derivatives along it, and the last one
        drops the plain sums. Filters of more than two taps loop at run time unless asked to
        `unroll`, since their code would otherwise grow with taps to the power of axes.
        """
        taps, derivatives = self._variant.taps, self._variant.derivatives
        if taps == 1:
            return read(0)
        count = channels * (axis + 2 if derivatives else 1)
        totals = [Variable(self._starts[axis]) for _ in range(count)]
        for k in range(taps) if unroll or taps == 2 else loop(0, taps):
            weight = self._current[axis] = self._weights[axis][k]
            values = self._drop_unweighted_nans(read(k)) if derivatives and axis == 0 else read(k)
            terms = [(weight, value) for value in values]
            if derivatives:
                terms += [(self._derivatives[axis][k], value) for value in values[:channels]]
            for total, term in zip(totals, terms, strict=True):
                total.value = add_tap(total.value, *term, self._finite or derivatives)
        dropped = channels if derivatives and axis == self._variant.axes - 1 else 0
        return [total.value for total in totals[dropped:]]

    def _drop_unweighted_nans(self, values: Sequence[Value]) -> Sequence[Value]:
        """Zero the non-finite values under taps of zero weight.

        Finite ones count in a derivative.
        """
        if self._finite:
            return values
        idle = reduce(or_, (weight == 0 for weight in self._current.values()))
        return [where(~idle | (abs(value) < math.inf), value, 0) for value in values]


def weights(mode: Mode, f: Value) -> list[Value]:
    """Compute each tap's weight at the fraction f. At f = 0 they are exactly one 1 among zeros."""
    g = 1 - f
    if mode == "bilinear":
        return [g, f]
    both = f * g
    if mode == "bicubic":
        return [both * CUBIC_A * g, _inner_cubic(f), _inner_cubic(g), both * CUBIC_A * f]
    raw = [lobe * _window(f + (2 - k)) for k, lobe in enumerate(_lobes(f))]
    total = reduce(add, raw)
    return [weight / total for weight in raw]


def weight_derivatives(mode: Mode, f: Value) -> list[Value]:
    """Compute the derivatives of `weights`."""
    g, one = 1 - f, constant(1, f.dtype, f.lanes)
    if mode == "bilinear":
        return [0 - one, one]
    if mode == "bicubic":
        a = CUBIC_A
        left, right = (fma(d, 3 * (a + 2), -2 * (a + 3)) * d for d in (f, g))
        return [a * g * (g - 2 * f), left, 0 - right, a * f * (2 * g - f)]
    lobes, rise = _lobes(f), g - f
    lobe_derivatives = [
        (rise - lobes[0]) / (f + 2),
        (rise + lobes[1]) / (-1 - f),
        0 - one,
        one,
        (rise - lobes[4]) / (-1 - g),
        (rise + lobes[5]) / (g + 2),
    ]
    raw, derivatives = [], []
    for k, (lobe, lobe_derivative) in enumerate(zip(lobes, lobe_derivatives, strict=True)):
        window = _window(f + (2 - k))
        raw.append(lobe * window)
        derivatives.append(fma(lobe_derivative, window, lobe * _window_derivative(f + (2 - k))))
    total = reduce(add, raw)
    growth = reduce(add, derivatives) / total
    return [
        (derivative - weight * growth) / total
        for weight, derivative in zip(raw, derivatives, strict=True)
    ]


class Softness(NamedTuple):
    """How far a stretched tent has turned into a smoothstep, along one axis of a footprint."""

    is_begun: Value
    amount: Value
    by_own: Value
    by_mixed: Value
    """The amount's derivatives by the two entries of S⁻¹ that it follows from."""

    @classmethod
    def of(cls, own: Value, mixed: Value) -> "Softness":
        a, b, c = SOFTENING
        x = clamp(ramp := fma(mixed * c, mixed, fma(own, b, a)), 0, 1)
        slope = 6 * x * (1 - x)
        return cls(ramp > 0, x * x * fma(x, -2, 3), slope * b, slope * mixed * (2 * c))


def softening_at(distance: Value) -> Value:
    """Compute the derivative of bilinear's `weight_at` by its softness."""
    x = maximum(fma(abs(distance), -1 / SOFT_RADIUS, 1), 0)
    return x * x * fma(x, -2, 3) - weight_at("bilinear", distance)


def weight_at(mode: Mode, distance: Value, softness: Value | None = None) -> Value:
    """Evaluate the filter at any distance, not normalised. Only bilinear has a softness."""
    d = abs(distance)
    if mode == "bilinear":
        if softness is None:
            return maximum(1 - d, 0)
        x, rest = maximum(fma(d, -1 / SOFT_RADIUS, 1), 0), 1 - softness
        tent = maximum(fma(d, 0 - rest, rest), 0)
        return fma(x * x, fma(x, -2 * softness, 3 * softness), tent)
    if mode == "bicubic":
        rest = maximum(2 - d, 0)
        return where(d < 1, _inner_cubic(d), fma(d, CUBIC_A, -CUBIC_A) * rest * rest)
    # sinc(d) follows from s = sinc(d / 3) by the triple-angle formula.
    s = _window(minimum(d, 3))
    return where(d < 3, s * s * fma((d * s) * (d * s), -4 / 27 * math.pi**2, 1), 0)


def slope_at(mode: Mode, distance: Value, softness: Value) -> Value:
    """Compute the derivative of `weight_at`. At a kink it is 0."""
    d = abs(distance)
    if mode == "bilinear":
        x = maximum(fma(d, -1 / SOFT_RADIUS, 1), 0)
        slope = fma(x * (x - 1), softness * (6 / SOFT_RADIUS), where(d < 1, softness - 1, 0))
    elif mode == "bicubic":
        inner = fma(d, 3 * (CUBIC_A + 2), -2 * (CUBIC_A + 3)) * d
        slope = where(d < 1, inner, minimum(d - 2, 0) * fma(d, 3 * CUBIC_A, -4 * CUBIC_A))
    else:
        s, rise = _window(minimum(d, 3)), _window_derivative(minimum(d, 3))
        inner = fma(d * s * s * fma(2 * d, rise, s), -4 / 27 * math.pi**2, rise)
        slope = where(d < 3, 2 * s * inner, 0)
    return where(distance > 0, slope, where(distance < 0, 0 - slope, 0))


def _stretched_tent(f: Value, inverse: Value) -> list[Value]:
    raw = [maximum(fma(d, 0 - inverse, 1), 0) for d in (1 + f, f, 1 - f, 2 - f)]
    scale = constant(1, f.dtype) / reduce(add, raw)
    return [weight * scale for weight in raw]


def _inner_cubic(d: Value) -> Value:
    return fma(fma(d, CUBIC_A + 2, -(CUBIC_A + 3)), d * d, 1)


def _lobes(f: Value) -> list[Value]:
    """Compute Lanczos' six lobes. f·g stands in for the sine that normalising would cancel."""
    g = 1 - f
    both = f * g
    return [both / (f + 2), both / (-1 - f), g, f, both / (-1 - g), both / (g + 2)]


def _window(distance: Value) -> Value:
    """Compute sinc(distance / 3)."""
    return _series(LANCZOS_WINDOW, distance * distance)


def _window_derivative(distance: Value) -> Value:
    coefficients = [2 * n * coefficient for n, coefficient in enumerate(LANCZOS_WINDOW)]
    return distance * _series(coefficients[1:], distance * distance)


def _series(coefficients: Sequence[float], x: Value) -> Value:
    return polynomial(coefficients[: 9 if x.dtype == torch.float32 else None], x)
