"""A resize's options and tasks: a few passes, each along one axis with one weight table."""

from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._options import ResizeMode
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.progress import between_steps
from gridwarp_kernels._tasks.tables import (
    Table,
    TorchMode,
    resize_table,
    span_table,
    torch_table,
    transposed,
)
from gridwarp_kernels.rules import resize_order

# Longer sums than this gather too much rounding error in fp32.
_FP32_TAPS = 512


class Resampling(NamedTuple):
    """A resize's options, checked."""

    mode: ResizeMode | TorchMode
    antialias: bool
    align_corners: bool
    torch_scales: tuple[float | None, ...] | None = None
    """Selects torch's rules. For each axis, the scale factor that sampling uses, if any."""
    adjoint: bool = False
    """Run backward: from the gradient of a result to that of its source."""
    spans: tuple[float, ...] | None = None
    """The two edges of what is resized on each axis, with x last, if not the image's."""
    stretches: tuple[float, ...] | None = None
    """With `spans`, how far each axis' filter is stretched, if not by its shrink."""


class Pass(NamedTuple):
    dim: int
    """Counted from the end: -1 is x."""
    table: Table


class Resize(NamedTuple):
    """One image batch to resize. The tensors share a device and may have any strides."""

    image: Tensor
    out: Tensor
    passes: tuple[Pass, ...]
    """At least one; axes that stay as they are have none."""
    sums: torch.dtype | None
    """The dtype of weights and sums; None when every pass copies its single tap's bits."""
    intermediate: torch.dtype
    """The dtype that each pass but the last rounds to."""


def plan_passes(resampling: Resampling, image: Tensor, out: Tensor) -> Resize:
    """Choose the passes that take `image` to `out`."""
    mode, antialias, _, torch_scales, adjoint, *_ = resampling
    bytes_only = image.dtype == out.dtype == torch.uint8 and mode != "area"
    as_torch = bytes_only and torch_scales is not None
    old, new = image.shape[2:], out.shape[2:]
    order = range(-1, 1 - image.ndim, -1) if as_torch else resize_order(old, new)
    every = [Pass(dim, _table(resampling, dim, old[dim], new[dim])) for dim in order]
    passes = tuple(p for p in every if not _is_identity(p.table)) or (every[0],)
    if mode.startswith("nearest") and image.dtype == out.dtype and not adjoint:
        return Resize(image, out, passes, None, image.dtype)
    long = any(p.table.taps > _FP32_TAPS for p in passes)
    sums = torch.float64 if long else sum_dtype(image.dtype, out.dtype)
    rounds_between = as_torch or (bytes_only and antialias)
    return Resize(image, out, passes, sums, torch.uint8 if rounds_between else sums)


def _table(resampling: Resampling, dim: int, size_in: int, size_out: int) -> Table:
    mode, antialias, align_corners, torch_scales, adjoint, spans, stretches = resampling
    between_steps()
    if adjoint:
        return transposed(_table(resampling._replace(adjoint=False), dim, size_out, size_in))
    if spans is not None:
        span = spans[2 * dim], spans[2 * dim + 1], stretches[dim] if stretches else None
        return span_table(cast(ResizeMode, mode), antialias, size_in, size_out, *span)
    if torch_scales is None:
        return resize_table(cast(ResizeMode, mode), antialias, align_corners, size_in, size_out)
    return torch_table(mode, antialias, align_corners, size_in, size_out, torch_scales[dim])


@plan_cache(256)
def _is_identity(table: Table) -> bool:
    in_place = np.array_equal(table.start, np.arange(table.size_in))
    return in_place and bool((table.weights == 1).all()) and table.taps == 1
