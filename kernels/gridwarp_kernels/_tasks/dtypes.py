"""The dtype rules of `rules` for torch's dtypes, and how values are rounded to a dtype."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import rules

_AUTOCAST = (torch.float32, torch.float16, torch.bfloat16)
_SMALL_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16)
SUPPORTED = (*_SMALL_INTEGERS, *_AUTOCAST, torch.int32, torch.int64, torch.float64)


def default_result_dtype(image: Tensor, mode: str) -> torch.dtype:
    """Return the image's dtype, or under autocast the autocast dtype, except for `nearest`.

    Autocast is read here and not registered on the ops, since it would cast coordinates too.
    """
    device = image.device.type
    autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    is_cast = autocast and image.dtype in _AUTOCAST and mode != "nearest"
    return torch.get_autocast_dtype(device) if is_cast else image.dtype


def _cached(rule: Callable[..., torch.dtype]) -> Callable[..., torch.dtype]:
    """Cache a rule's results. torch.compile would warn of `functools.cache`."""
    known: dict[tuple[Any, ...], torch.dtype] = {}

    @wraps(rule)
    def look_up(*key: Any) -> torch.dtype:
        return known.get(key) or known.setdefault(key, rule(*key))

    return look_up


@_cached
def sum_dtype(*dtypes: torch.dtype) -> torch.dtype:
    return _by_name(rules.sum_dtype(*map(name_of, dtypes)))


@_cached
def gradient_dtype(dtype: torch.dtype) -> torch.dtype:
    return _by_name(rules.gradient_dtype(name_of(dtype)))


@_cached
def wider(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    if a != b and a.is_floating_point == b.is_floating_point:
        # Unlike the rule, the library takes uint16 with uint8 or bool to int32.
        a, b = (torch.int32 if dtype == torch.uint16 else dtype for dtype in (a, b))
        if a not in SUPPORTED or b not in SUPPORTED:
            return torch.promote_types(a, b)
    return _by_name(rules.wider(name_of(a), name_of(b)))


@_cached
def splat_dtype(image: torch.dtype, weight: torch.dtype | None, reduce: str) -> torch.dtype:
    # `wider` goes first for the sake of its exception.
    widest = image if weight is None or reduce == "max" else wider(image, weight)
    return _by_name(rules.splat_dtype(name_of(widest), None, reduce))


def name_of(dtype: torch.dtype) -> str:
    # Unlike the rule, the library lets fp32 do for uint32 and uint64, which only fields may have.
    return "uint16" if dtype in (torch.uint32, torch.uint64) else str(dtype).removeprefix("torch.")


def _by_name(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def saturation(dtype: torch.dtype) -> tuple[float, float]:
    """Return the least and greatest floats that convert to the integer `dtype`."""
    if dtype == torch.int64:
        return -(2.0**63), 2.0**63 - 1024
    return float(torch.iinfo(dtype).min), float(torch.iinfo(dtype).max)


def convert(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Round floats once to `dtype`. Integers round half to even and saturate; NaN gives 0."""
    if dtype.is_floating_point:
        return values.to(dtype)
    if dtype == torch.bool:
        return values > 0.5
    return values.nan_to_num(0.0).round().clamp(*saturation(dtype)).to(dtype)


def as_indexable(tensor: Tensor) -> Tensor:
    """View uint16 as int16, since torch cannot index uint16 on every device."""
    return tensor.view(torch.int16) if tensor.dtype == torch.uint16 else tensor


def matches(tensor: Tensor, value: float) -> Tensor:
    """Find where the tensor holds this value, as its own dtype would round it. NaN matches NaN."""
    if math.isnan(value) or not rules.holds(name_of(tensor.dtype), value):
        return tensor.isnan()  # Nowhere, in integers.
    return tensor == as_stored(value, tensor.dtype)


def as_stored(value: float, dtype: torch.dtype) -> Tensor:
    return convert(torch.tensor(value, dtype=torch.float64, device="cpu"), dtype)
