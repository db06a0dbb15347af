"""The filters: their taps' weights at a fraction, how those change, and each as a function."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import torch

from gridwarp_kernels._backends.cpu.simd.values import Value, constant, fma, maximum, minimum, where
from gridwarp_kernels._options import Mode
from gridwarp_kernels._sampling import CUBIC_A, LANCZOS_WINDOW


def weights(mode: Mode, f: Value) -> list[Value]:
    """At f = 0 each filter gives exactly one 1 among zeros."""
    g = 1 - f
    if mode == "bilinear":
        return [g, f]
    both = f * g
    if mode == "bicubic":
        return [both * CUBIC_A * g, _near_cubic(f), _near_cubic(g), both * CUBIC_A * f]
    raw = [lobe * _window(f + (2 - k)) for k, lobe in enumerate(_lobes(f))]
    total = reduce(add, raw)
    return [weight / total for weight in raw]


def weight_slopes(mode: Mode, f: Value) -> list[Value]:
    """The derivatives of `weights`."""
    g, one = 1 - f, constant(1, f.dtype, f.lanes)
    if mode == "bilinear":
        return [0 - one, one]
    if mode == "bicubic":
        a = CUBIC_A
        left, right = (fma(d, 3 * (a + 2), -2 * (a + 3)) * d for d in (f, g))
        return [a * g * (g - 2 * f), left, 0 - right, a * f * (2 * g - f)]
    lobes, rise = _lobes(f), g - f
    lobe_slopes = [
        (rise - lobes[0]) / (f + 2),
        (rise + lobes[1]) / (-1 - f),
        0 - one,
        one,
        (rise - lobes[4]) / (-1 - g),
        (rise + lobes[5]) / (g + 2),
    ]
    raw, slopes = [], []
    for k, (lobe, lobe_slope) in enumerate(zip(lobes, lobe_slopes, strict=True)):
        window = _window(f + (2 - k))
        raw.append(lobe * window)
        slopes.append(fma(lobe_slope, window, lobe * _window_slope(f + (2 - k))))
    total = reduce(add, raw)
    growth = reduce(add, slopes) / total
    return [(slope - weight * growth) / total for weight, slope in zip(raw, slopes, strict=True)]


def weight_at(mode: Mode, distance: Value) -> Value:
    """The filter at any distance, not normalised."""
    d = abs(distance)
    if mode == "bilinear":
        return maximum(1 - d, 0)
    if mode == "bicubic":
        rest = maximum(2 - d, 0)
        return where(d < 1, _near_cubic(d), fma(d, CUBIC_A, -CUBIC_A) * rest * rest)
    # sinc(d) follows from s = sinc(d / 3) by the triple-angle formula.
    s = _window(minimum(d, 3))
    return where(d < 3, s * s * fma((d * s) * (d * s), -4 / 27 * math.pi**2, 1), 0)


def _near_cubic(d: Value) -> Value:
    return fma(fma(d, CUBIC_A + 2, -(CUBIC_A + 3)), d * d, 1)


def _lobes(f: Value) -> list[Value]:
    """Normalising cancels the sine that all of Lanczos' taps share, so f·g stands in for it."""
    g = 1 - f
    both = f * g
    return [both / (f + 2), both / (-1 - f), g, f, both / (-1 - g), both / (g + 2)]


def _window(distance: Value) -> Value:
    """sinc(distance / 3)."""
    return _series(LANCZOS_WINDOW, distance * distance)


def _window_slope(distance: Value) -> Value:
    coefficients = [2 * n * coefficient for n, coefficient in enumerate(LANCZOS_WINDOW)]
    return distance * _series(coefficients[1:], distance * distance)


def _series(coefficients: Sequence[float], x: Value) -> Value:
    *others, last = coefficients[: 9 if x.dtype == torch.float32 else None]
    total = constant(last, x.dtype)
    for coefficient in reversed(others):
        total = fma(total, x, coefficient)
    return total
