"""What a resize does: a few passes, each along one axis with one table."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._options import ResizeMode
from gridwarp_kernels._tables import Table, table

# Longer sums than this gather too much rounding error in fp32.
_FP32_TAPS = 512


class Resampling(NamedTuple):
    """A resize's options, checked."""

    mode: ResizeMode
    antialias: bool
    align_corners: bool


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
    between: torch.dtype
    """The dtype that each pass but the last rounds to."""


def lay_out(resampling: Resampling, image: Tensor, out: Tensor) -> Resize:
    """Choose the passes that take `image` to `out`."""
    every = [
        Pass(dim, table(*resampling, image.shape[dim], out.shape[dim]))
        for dim in _order(image, out)
    ]
    passes = tuple(p for p in every if not _is_identity(p.table)) or (every[0],)
    if resampling.mode == "nearest" and image.dtype == out.dtype:
        return Resize(image, out, passes, None, image.dtype)
    long = any(p.table.taps > _FP32_TAPS for p in passes)
    sums = torch.float64 if long else sum_dtype(image.dtype, out.dtype)
    as_pillow = (
        resampling.antialias
        and resampling.mode != "area"
        and image.dtype == out.dtype == torch.uint8
    )
    return Resize(image, out, passes, sums, torch.uint8 if as_pillow else sums)


def _order(image: Tensor, out: Tensor) -> list[int]:
    """x first, unless the image loses over twice as many rows as columns.

    That is Pillow 13's order, which shows in uint8 results. It also keeps the image between
    the passes from outgrowing both the source and the result.
    """
    rows, columns = (image.shape[dim] - out.shape[dim] for dim in (-2, -1))
    return [-2, -1] if rows > max(0, 2 * columns) else [-1, -2]


def _is_identity(table: Table) -> bool:
    size = table.size_in
    return (
        table.size_out == size and table.taps == 1 and bool((table.start == np.arange(size)).all())
    )
