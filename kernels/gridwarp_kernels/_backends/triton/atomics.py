"""Atomic additions, in any order or with the same sum in every order.

Float additions depend on their order, and integer ones do not. So a deterministic scatter runs
twice: first to find the exponent of the largest share that each pixel gets, then to add the shares
as 64-bit integers in units that follow from it. Each pixel has its own unit, so a small sum loses
nothing to a large one elsewhere.
"""

import triton
import triton.language as tl

from .numerics import is_finite

# Exponents are fp64's, biased. Starting them at 64 keeps every unit and its inverse a normal float.
_BIAS = tl.constexpr(1023)
LEAST_EXPONENT = 64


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
