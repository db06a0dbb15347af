"""A `Sampling` as the kernels' arguments."""

import struct
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels._backends.triton import padding
from gridwarp_kernels._backends.triton.uploads import numbers, uploaded
from gridwarp_kernels._dtypes import convert
from gridwarp_kernels._sampling import TAPS, Sampling


def field_view(sampling: Sampling, field: Tensor) -> Tensor:
    """The field with its components as channels."""
    return field[:, :, None] if sampling.source == "matrix" else field.movedim(-1, 1)


def placing(sampling: Sampling, field: Tensor, sums: torch.dtype) -> dict[str, Any]:
    """The arguments that say where taps fall."""
    scale = sampling.scale
    if sampling.source == "grid":
        scale = (float(sampling.align_corners),) * len(scale)
    dtype = sampling.coordinate_dtype(field.dtype, sums)
    return {
        "scale_ptr": uploaded(field.device, numbers, scale, dtype),
        "paddings": padding.pack(sampling.padding),
        "SOURCE": sampling.source,
        "TAPS": TAPS[sampling.mode],
    }


def filling(sampling: Sampling, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    """The arguments that give each channel its fill."""
    # Keyed by bytes, as -0.0 equals 0.0 and NaN nothing.
    packed = struct.pack(f"{len(sampling.fill)}d", *sampling.fill)
    return {
        "fill_ptr": uploaded(device, _fill, packed, dtype),
        "fill_stride": int(len(sampling.fill) > 1),
    }


def _fill(packed: bytes, dtype: torch.dtype) -> Tensor:
    return convert(torch.frombuffer(bytearray(packed), dtype=torch.float64), dtype)
