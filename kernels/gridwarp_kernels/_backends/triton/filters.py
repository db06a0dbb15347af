"""Each filter's weights at a fraction f. At f = 0 they are exactly one 1 among zeros."""

import math

import triton
import triton.language as tl

from gridwarp_kernels import rules
from gridwarp_kernels._tasks import sampling as _sampling
from .numerics import clamp

A = tl.constexpr(_sampling.CUBIC_A)
SOFT_RADIUS = tl.constexpr(rules.SOFT_RADIUS)
SOFT_START, SOFT_OWN, SOFT_MIXED = map(tl.constexpr, rules.SOFTENING)
TRIPLE_ANGLE = tl.constexpr(4 * math.pi**2 / 27)


@triton.constexpr_function
def _window_term(n: int, derivative: bool) -> float:
    return _sampling.LANCZOS_WINDOW[n] * (2 * n if derivative else 1)


@triton.jit
def weights(f: tl.tensor, TAPS: tl.constexpr) -> tl.tuple:
    g = 1 - f
    if TAPS == 1:
        return (tl.full(f.shape, 1, f.dtype),)
    elif TAPS == 2:
        return g, f
    elif TAPS == 4:
        return f * g * g * A, _inner_cubic(f), _inner_cubic(g), f * f * g * A
    else:
        lobes = _lanczos(f, g)
        total = _sum(lobes)
        return [tl.where(lobe == total, 1.0, lobe / total) for lobe in lobes]


@triton.jit
def derivatives(f: tl.tensor, TAPS: tl.constexpr) -> tl.tuple:
    """Compute the derivatives of `weights`."""
    g = 1 - f
    if TAPS == 2:
        return tl.full(f.shape, -1, f.dtype), tl.full(f.shape, 1, f.dtype)
    elif TAPS == 4:
        return (
            g * (g - 2 * f) * A,
            _inner_cubic_derivative(f),
            -_inner_cubic_derivative(g),
            f * (2 * g - f) * A,
        )
    else:
        lobes, changes = _lanczos(f, g), _lanczos_derivatives(f, g)
        total, growth = _sum(lobes), _sum(changes)
        normalised = ()
        for k in tl.static_range(6):
            normalised += ((changes[k] - lobes[k] * growth / total) / total,)
        return normalised


@triton.jit
def softness(own: tl.tensor, mixed: tl.tensor) -> tl.tuple:
    """Find how soft a stretched tent is along an axis, and its derivatives by both inputs."""
    x = clamp(mixed * mixed * SOFT_MIXED + own * SOFT_OWN + SOFT_START, 0, 1)
    slope = 6 * x * (1 - x)
    return x * x * (3 - 2 * x), slope * SOFT_OWN, slope * mixed * (2 * SOFT_MIXED)


@triton.jit
def softening_at(d: tl.tensor) -> tl.tensor:
    """Compute what full softness adds to the tent, at a distance d ≥ 0."""
    x = tl.maximum(1 - d * (1 / SOFT_RADIUS), 0.0)
    return x * x * (3 - 2 * x) - tl.maximum(1 - d, 0.0)


@triton.jit
def weight_at(d: tl.tensor, soft: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    """Evaluate the filter at a distance d ≥ 0, for taps that do not lie a whole pixel apart."""
    if TAPS == 2:
        return tl.maximum(1 - d, 0.0) + soft * softening_at(d)
    elif TAPS == 4:
        outer = tl.where(d < 2, (d - 1) * (d - 2) * (d - 2) * A, 0.0)
        return tl.where(d < 1, _inner_cubic(d), outer)
    else:
        # sinc(d) follows from s = sinc(d / 3) by the triple-angle formula.
        s = _window(d, False)
        return tl.where(d < 3, s * s * (1 - (d * s) * (d * s) * TRIPLE_ANGLE), 0.0)


@triton.jit
def slope_at(distance: tl.tensor, soft: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    """Compute the derivative of `weight_at`, at a distance of either sign. At a kink it is 0."""
    d = tl.abs(distance)
    if TAPS == 2:
        x = tl.maximum(1 - d * (1 / SOFT_RADIUS), 0.0)
        value = x * (x - 1) * soft * (6 / SOFT_RADIUS) + tl.where(d < 1, soft - 1, 0.0)
    elif TAPS == 4:
        value = tl.where(d < 1, _inner_cubic_derivative(d), (d - 2) * (3 * d - 4) * A)
    else:
        s, rise = _window(d, False), _window(d, True)
        value = 2 * s * (rise - d * s * s * (2 * d * rise + s) * TRIPLE_ANGLE)
    RADIUS: tl.constexpr = SOFT_RADIUS if TAPS == 2 else TAPS // 2
    return tl.where((d < RADIUS) & (d != 0), tl.where(distance < 0, -value, value), 0.0)


@triton.jit
def _inner_cubic_derivative(d: tl.tensor) -> tl.tensor:
    return (d * (3 * (A + 2)) - 2 * (A + 3)) * d


@triton.jit
def _inner_cubic(d: tl.tensor) -> tl.tensor:
    return (d * (A + 2) - (A + 3)) * d * d + 1


@triton.jit
def _lanczos(f: tl.tensor, g: tl.tensor) -> tl.tuple:
    """Compute Lanczos' six raw weights.

    f·g stands in for the sine that normalising would cancel.
    """
    return (
        f * g / (f + 2) * _window(f + 2, False),
        -f * g / (f + 1) * _window(f + 1, False),
        g * _window(f, False),
        f * _window(g, False),
        -f * g / (g + 1) * _window(g + 1, False),
        f * g / (g + 2) * _window(g + 2, False),
    )


@triton.jit
def _lanczos_derivatives(f: tl.tensor, g: tl.tensor) -> tl.tuple:
    """Differentiate `_lanczos`. The last three taps mirror the first, with f and g swapped."""
    return (
        _lobe_derivative(f, g, 2),
        -_lobe_derivative(f, g, 1),
        g * _window(f, True) - _window(f, False),
        _window(g, False) - f * _window(g, True),
        _lobe_derivative(g, f, 1),
        -_lobe_derivative(g, f, 2),
    )


@triton.jit
def _lobe_derivative(f: tl.tensor, g: tl.tensor, K: tl.constexpr) -> tl.tensor:
    d = f + K
    return ((g - f - f * g / d) * _window(d, False) + f * g * _window(d, True)) / d


@triton.jit
def _window(d: tl.tensor, DERIVATIVE: tl.constexpr) -> tl.tensor:
    """Compute sinc(d / 3) for |d| ≤ 3, or its derivative."""
    TERMS: tl.constexpr = 14 if d.dtype == tl.float64 else 10
    total = tl.zeros(d.shape, d.dtype)
    for n in tl.static_range(TERMS - 1, 0, -1):
        total = total * (d * d) + _window_term(n, DERIVATIVE)
    return total * d if DERIVATIVE else total * (d * d) + 1


@triton.jit
def _sum(six: tl.tuple) -> tl.tensor:
    return six[0] + six[1] + six[2] + six[3] + six[4] + six[5]
