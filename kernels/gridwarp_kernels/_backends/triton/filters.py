"""Each filter's weights at a fraction f. At f = 0 they are exactly one 1 among zeros."""

import triton
import triton.language as tl

from gridwarp_kernels import _sampling

A = tl.constexpr(_sampling.CUBIC_A)


@triton.constexpr_function
def _window_term(n: int) -> float:
    return _sampling.LANCZOS_WINDOW[n]


@triton.jit
def weights(f: tl.tensor, TAPS: tl.constexpr) -> tl.tuple:
    g = 1 - f
    if TAPS == 1:
        return (tl.full(f.shape, 1, f.dtype),)
    elif TAPS == 2:
        return g, f
    elif TAPS == 4:
        return f * g * g * A, _cubic_near(f), _cubic_near(g), f * f * g * A
    else:
        lobes = _lanczos(f, g)
        total = lobes[0] + lobes[1] + lobes[2] + lobes[3] + lobes[4] + lobes[5]
        return [tl.where(lobe == total, 1.0, lobe / total) for lobe in lobes]


@triton.jit
def _cubic_near(d: tl.tensor) -> tl.tensor:
    return (d * (A + 2) - (A + 3)) * d * d + 1


@triton.jit
def _lanczos(f: tl.tensor, g: tl.tensor) -> tl.tuple:
    """Normalising cancels the sine that all six taps share, so f·g stands in for it."""
    return (
        f * g / (f + 2) * window(f + 2),
        -f * g / (f + 1) * window(f + 1),
        g * window(f),
        f * window(g),
        -f * g / (g + 1) * window(g + 1),
        f * g / (g + 2) * window(g + 2),
    )


@triton.jit
def window(d: tl.tensor) -> tl.tensor:
    """sinc(d / 3) for |d| ≤ 3."""
    TERMS: tl.constexpr = 14 if d.dtype == tl.float64 else 9
    total = tl.zeros(d.shape, d.dtype)
    for n in tl.static_range(TERMS - 1, -1, -1):
        total = total * (d * d) + _window_term(n)
    return total
