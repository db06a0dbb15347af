"""Arithmetic whose exact result matters, written to mean the same compiled and interpreted.

Float additions depend on their order, and integer ones do not. So a deterministic scatter runs
twice: first to find the exponent of the largest share that each pixel gets, then to add the shares
as 64-bit integers in units that follow from it. Each pixel has its own unit, so a small sum loses
nothing to a large one elsewhere.
"""

import triton
import triton.language as tl

# Exponents are fp64's, biased. Starting them at 64 keeps every unit and its inverse a normal float.
_BIAS = tl.constexpr(1023)
LEAST_EXPONENT = 64


@triton.jit
def minus_zero(DTYPE: tl.constexpr) -> tl.tensor:
    """Make -0.0, whose addition changes no bit of any number. Triton's literal would be +0.0."""
    return tl.full((), 0, DTYPE) * -1.0


@triton.jit
def add_tap(totals: tl.tuple, planes: tl.tuple, at: tl.tensor, weight: tl.tensor) -> tl.tuple:
    """Add `weight · plane[at]` to each channel's total. A zero weight adds nothing, even to NaN.

    `at` must be readable everywhere: masked loads cost a GPU more than the pixels they skip.
    """
    sums = ()
    for c in tl.static_range(len(planes)):
        value = tl.load(planes[c] + at)
        # Spelt out, since which product the compiler fused would show in the last bit.
        total = tl.fma(weight, value.to(weight.dtype), totals[c])
        sums += (tl.where(weight != 0, total, totals[c]) if value.dtype.is_floating() else total,)
    return sums


@triton.jit
def add_times(totals: tl.tuple, terms: tl.tuple, factor: tl.tensor) -> tl.tuple:
    sums = ()
    for k in tl.static_range(len(totals)):
        sums += (totals[k] + terms[k] * factor,)
    return sums


@triton.jit
def clamp(x: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr) -> tl.tensor:
    # Bare literals would be rounded to fp32 first.
    return tl.minimum(tl.maximum(x, tl.full((), LOW, x.dtype)), tl.full((), HIGH, x.dtype))


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def convert(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Round once to DTYPE. Integers round half to even and saturate; NaN gives 0."""
    if x.dtype == DTYPE:
        return x
    elif DTYPE.is_floating():
        return x if DTYPE == tl.float64 else x.to(tl.float32).to(DTYPE)
    elif DTYPE == tl.int64:
        x = clamp(tl.where(x == x, x, 0.0), -(2.0**63), 2.0**63 - 1024)
        shift = tl.where(x < 0, -(2.0**52), 2.0**52).to(tl.float64)
        return tl.where(tl.abs(x) < 2.0**52, x + shift - shift, x).to(tl.int64)
    else:
        x = clamp(tl.where(x == x, x, 0.0), DTYPE.get_int_min_value(), DTYPE.get_int_max_value())
        # Adding 1.5·2^(mantissa bits) rounds, and leaves the integer in the lowest bits.
        if x.dtype == tl.float64:
            return (x + 1.5 * 2.0**52).to(tl.int64, bitcast=True).to(DTYPE)
        else:
            return (x + 1.5 * 2.0**23).to(tl.int32, bitcast=True).to(DTYPE)


@triton.jit
def add(out_ptr: tl.tensor, share: tl.tensor) -> None:
    tl.atomic_add(out_ptr, share, share != 0, sem="relaxed")


@triton.jit
def accumulate(
    out_ptr: tl.tensor,
    exponent_ptr: tl.tensor,
    share: tl.tensor,
    lands: tl.tensor,
    bits: tl.tensor,
    STAGE: tl.constexpr,
) -> None:
    if STAGE == "add":
        add(out_ptr, tl.where(lands, share, 0.0))
    elif STAGE == "find_exponents":
        exponent = tl.abs(share).to(tl.float64).to(tl.int64, bitcast=True) >> 52
        tl.atomic_max(exponent_ptr, exponent.to(tl.int32), lands & is_finite(share), sem="relaxed")
        # Infinities and NaNs give the same sum in any order.
        tl.atomic_add(out_ptr, share, lands & ~is_finite(share), sem="relaxed")
    else:
        exponent = (bits - tl.load(exponent_ptr) + 2 * _BIAS).to(tl.int64)
        units = share.to(tl.float64) * (exponent << 52).to(tl.float64, bitcast=True)
        tl.atomic_add(out_ptr, units.to(tl.int64), lands & is_finite(share), sem="relaxed")
