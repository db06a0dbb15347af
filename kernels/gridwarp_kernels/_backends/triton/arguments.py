"""A `Sampling` as kernel arguments. Small tensors stay on the device for the next call."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
import triton
from torch import Tensor

from gridwarp_kernels._caches import plan_cache
from gridwarp_kernels._sampling import Sampling, unpack_fill
from gridwarp_kernels.rules import TAPS
from . import padding

# A captured CUDA graph reads its uploads' host side again on every replay.
_captured: list[Tensor] = []


def field_view(sampling: Sampling, field: Tensor) -> Tensor:
    """The field with its components as channels."""
    return field[:, :, None] if sampling.source == "matrix" else field.movedim(-1, 1)


def for_positions(sampling: Sampling, field: Tensor, sums: torch.dtype) -> dict[str, Any]:
    """The arguments that say where taps fall."""
    scale = sampling.scale
    if sampling.source == "grid":
        scale = (float(sampling.align_corners),) * len(scale)
    dtype = sampling.coordinate_dtype(field.dtype, sums)
    return {
        "scale_ptr": uploaded(field.device, host_tensor, scale, dtype),
        "paddings": padding.pack(sampling.padding, sampling.ties_up, sampling.may_be_wide),
        "SOURCE": sampling.source,
        "TAPS": TAPS[sampling.mode],
    }


def for_fill(sampling: Sampling, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    """The arguments that give each channel its fill."""
    return {
        "fill_ptr": uploaded(device, unpack_fill, sampling.packed_fill, dtype),
        "fill_stride": int(len(sampling.fill) > 1),
    }


def uploaded(device: torch.device, build: Callable[..., Tensor], *key: Hashable) -> Tensor:
    """`build(*key)`, on `device` and safe to read from the current stream."""
    if device.type != "cuda":
        return _upload(device, None, build, key)
    if torch.cuda.is_current_stream_capturing():
        _captured.append(host := build(*key).pin_memory())
        return host.to(device, non_blocking=True)
    stream = triton.runtime.driver.active.get_current_stream(device.index)
    return _upload(device, stream, build, key)


@plan_cache(1024)
def _upload(
    device: torch.device, stream: int | None, build: Callable[..., Tensor], key: tuple[Any, ...]
) -> Tensor:
    # One copy for each stream, since only stream order protects it from upload to eviction.
    host = build(*key)
    return host if stream is None else host.pin_memory().to(device, non_blocking=True)


def host_tensor(values: tuple[float, ...], dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")
