"""Small constant tensors, kept on the device so that a repeated call copies nothing."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
import triton
from torch import Tensor

from gridwarp_kernels._table_caches import table_cache

# A captured CUDA graph reads its uploads' host side again on every replay.
_captured: list[Tensor] = []


def uploaded(device: torch.device, build: Callable[..., Tensor], *key: Hashable) -> Tensor:
    """`build(*key)`, on `device` and safe to read from the current stream."""
    if device.type != "cuda":
        return _upload(device, None, build, key)
    if torch.cuda.is_current_stream_capturing():
        _captured.append(host := build(*key).pin_memory())
        return host.to(device, non_blocking=True)
    stream = triton.runtime.driver.active.get_current_stream(device.index)
    return _upload(device, stream, build, key)


@table_cache(1024)
def _upload(
    device: torch.device, stream: int | None, build: Callable[..., Tensor], key: tuple[Any, ...]
) -> Tensor:
    # One copy for each stream, since only stream order protects it from upload to eviction.
    host = build(*key)
    return host if stream is None else host.pin_memory().to(device, non_blocking=True)


def numbers(values: tuple[float, ...], dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")
