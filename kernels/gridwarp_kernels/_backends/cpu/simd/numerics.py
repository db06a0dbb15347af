"""The arithmetic that every op shares: conversion between pixel dtypes, and weighted sums."""

from collections.abc import Sequence

import torch

from gridwarp_kernels._tasks.dtypes import saturation
from .values import Value, clamp, constant, fma, minimum, where

# The difference between the exponent biases of fp32 and fp16, in place in an fp32.
_REBIAS = (127 - 15) << 23


def convert(value: Value, dtype: torch.dtype) -> Value:
    """Convert pixels to or from fp32 or fp64.

    Integers round half to even and saturate, and NaN gives 0. Half floats are converted with
    integer instructions, because LLVM would call a library that Numba lacks on some CPUs.
    """
    if value.dtype == dtype:
        return value
    if value.dtype == torch.float16:
        return _from_float16(value).to(dtype)
    if value.dtype == torch.bfloat16:
        return (value.view(torch.uint16).to(torch.int32) << 16).view(torch.float32).to(dtype)
    if dtype == torch.float16:
        return _to_float16(value.to(torch.float32))
    if dtype == torch.bfloat16:
        return _to_bfloat16(value.to(torch.float32))
    if dtype.is_floating_point:
        return value.to(dtype)
    if dtype.is_signed:
        value = where(value == value, value, 0)
    whole = clamp(value, *saturation(dtype)).round()
    return whole.to(torch.int64 if dtype == torch.int64 else torch.int32).to(dtype)


def empty_sum(dtype: torch.dtype, lanes: int) -> Value:
    """Make -0.0, the one number whose addition changes no bit of any other."""
    return constant(-0.0, dtype, lanes)


def add_tap(total: Value, weight: Value, value: Value, finite: bool) -> Value:
    """Add `weight · value` to `total`. A zero weight skips a value that may not be `finite`."""
    more = fma(weight, value, total)
    return more if finite else where(weight != 0, more, total)


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Evaluate a polynomial whose constant term comes first."""
    *others, last = coefficients
    total = constant(last, x.dtype)
    for coefficient in reversed(others):
        total = fma(total, x, coefficient)
    return total


def _from_float16(value: Value) -> Value:
    bits = value.view(torch.uint16).to(torch.int32)
    size = bits & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, constant(2 * _REBIAS, torch.int32), _REBIAS)
    subnormal = (size.to(torch.float32) * 2.0**-24).view(torch.int32)
    return (where(size < 0x400, subnormal, normal) | (bits ^ size) << 16).view(torch.float32)


def _to_float16(value: Value) -> Value:
    size = abs(value)
    normal = minimum(_drop_bits(size.view(torch.int32) - _REBIAS, 13), 0x7C00)
    # The floats just above 0.5 lie 2⁻²⁴ apart, as fp16's subnormals do, so the addition rounds.
    subnormal = (size + 0.5).view(torch.int32) & 0x7FF
    bits = where(value != value, 0x7E00, where(size < 2.0**-14, subnormal, normal))
    sign = value.view(torch.int32) >> 16 & 0x8000
    return (bits | sign).to(torch.uint16).view(torch.float16)


def _to_bfloat16(value: Value) -> Value:
    bits = where(value != value, 0x7FC0, _drop_bits(value.view(torch.int32), 16))
    return bits.to(torch.uint16).view(torch.bfloat16)


def _drop_bits(bits: Value, count: int) -> Value:
    """Shift right, rounding half to even."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count
