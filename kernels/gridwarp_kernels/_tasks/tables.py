"""Weight tables for resizing one axis: all that differs between one kind of resize and another."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gridwarp_kernels._options import ResizeMode
from gridwarp_kernels._tasks.caches import plan_cache

TorchMode = Literal["nearest", "nearest-exact", "area", "bilinear", "bicubic", "lanczos"]
Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# A length this small is a rounding error: no NaN spreads through it, and it breaks no tie.
_SLIVER = 1e-9


@dataclass(frozen=True, eq=False)
class Table:
    """`out[i] = Σ weights[i, k] · line[start[i] + k]`, where a zero weight skips its tap.

    Every window lies inside the line, and `start` never falls. Tables are cached and hash by
    identity, so a backend can keep its own form of one beside it.
    """

    start: NDArray[np.int32]
    weights: Floats
    size_in: int

    @property
    def size_out(self) -> int:
        return len(self.start)

    @property
    def taps(self) -> int:
        return int(self.weights.shape[1])


def _tent(d: Floats) -> Floats:
    return np.where(np.abs(d) < 1, 1 - np.abs(d), 0)


def _cubic(d: Floats, a: float) -> Floats:
    d = np.abs(d)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) ** 2
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _lanczos(d: Floats) -> Floats:
    # np.sinc misses its zeros by an ulp, which would let a NaN neighbour into a plain copy.
    vanishes = (np.abs(d) >= 3) | ((d == np.round(d)) & (d != 0))
    return np.where(vanishes, 0, np.sinc(d) * np.sinc(d / 3))


def _filter(mode: ResizeMode, antialias: bool) -> tuple[Callable[[Floats], Floats], int]:
    """Return a filter and its radius."""
    if mode == "bicubic":
        return partial(_cubic, a=-0.5 if antialias else -0.75), 2
    return (_lanczos, 3) if mode == "lanczos" else (_tent, 1)


def _tabulate(index: Indices, weights: Floats, size_in: int) -> Table:
    """Normalise size_out×K consecutive taps. Those beyond the line fall on its end pixels."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    index = index.clip(0, size_in - 1)
    used = weights != 0
    last = np.where(used, index, 0).max(axis=1)
    first = np.where(used, index, size_in).min(axis=1)
    first = np.minimum.accumulate(first[::-1])[::-1]
    taps = int((last - first).max()) + 1
    start = np.minimum(first, size_in - taps)
    cells = (np.arange(len(start)) * taps - start)[:, None] + index
    dense = np.bincount(cells[used], weights[used], minlength=len(start) * taps)
    return Table(start.astype(np.int32), dense.reshape(-1, taps).astype(np.float64), size_in)


def _copy_table(index: Indices, size_in: int) -> Table:
    """Make a table that copies source pixel `index[i]` to result pixel i."""
    return _tabulate(index[:, None], np.ones((len(index), 1)), size_in)


def _filter_table(
    mode: ResizeMode, antialias: bool, centres: Floats, step: float, size: int
) -> Table:
    """Make a table that filters a line of `size` pixels at `centres`, which lie `step` apart."""
    kernel, radius = _filter(mode, antialias)
    stretch = max(step, 1.0) if antialias else 1.0
    reach = radius * stretch
    index = np.floor(centres - reach).astype(np.int64)[:, None] + 1
    index = index + np.arange(math.ceil(2 * reach))
    weights = kernel((index - centres[:, None]) / stretch)
    if antialias:
        weights = weights * ((index >= 0) & (index < size))
    return _tabulate(index, weights, size)


def _area_table(size_in: int, size_out: int) -> Table:
    """Weigh pixels by their overlap, counted exactly in 1/size_out-ths of a source pixel."""
    left = np.arange(size_out)[:, None] * size_in
    index = left // size_out + np.arange(-(-size_in // size_out) + 1)
    overlap = np.minimum((index + 1) * size_out, left + size_in) - np.maximum(
        index * size_out, left
    )
    return _tabulate(index, overlap.clip(min=0).astype(np.float64), size_in)


@plan_cache(256)
def transposed(table: Table) -> Table:
    """Make the table that takes a result's gradient to the source's. Some rows may be all zero."""
    line = np.arange(table.size_in)
    first = np.searchsorted(table.start + table.taps, line, side="right")
    end = np.searchsorted(table.start, line, side="right")
    taps = max(int((end - first).max()), 1)
    start = np.minimum(first, table.size_out - taps)
    rows = start[:, None] + np.arange(taps)
    k = line[:, None] - table.start[rows]
    weights = np.where(
        (k >= 0) & (k < table.taps), table.weights[rows, k.clip(0, table.taps - 1)], 0
    )
    return Table(start.astype(np.int32), weights, table.size_out)


@plan_cache(256)
def resize_table(
    mode: ResizeMode, antialias: bool, align_corners: bool, size_in: int, size_out: int
) -> Table:
    """Make the table that resizes one axis."""
    i = np.arange(size_out)
    if mode == "nearest":
        return _copy_table((2 * i + 1) * size_in // (2 * size_out), size_in)
    if mode == "area":
        return _area_table(size_in, size_out)
    # Dividing last keeps a centre exact wherever it falls on a source pixel.
    if align_corners:
        gaps = max(size_out - 1, 1)
        return _filter_table(
            mode, antialias, i * (size_in - 1) / gaps, (size_in - 1) / gaps, size_in
        )
    centres = ((2 * i + 1) * size_in - size_out) / (2 * size_out)
    return _filter_table(mode, antialias, centres, size_in / size_out, size_in)


@plan_cache(256)
def span_table(
    mode: ResizeMode,
    antialias: bool,
    size_in: int,
    size_out: int,
    start: float,
    end: float,
    stretch: float | None = None,
) -> Table:
    """Make the table that resizes an axis between two edges. Filters read beyond those."""
    i = np.arange(size_out)
    step = (end - start) / size_out
    if mode == "area":
        left = start + i[:, None] * step
        index = np.floor(left).astype(np.int64) + np.arange(math.ceil(step) + 1)
        overlap = np.minimum(index + 1, left + step) - np.maximum(index, left)
        return _tabulate(index, np.where(overlap > _SLIVER * step, overlap, 0), size_in)
    centres = start + (2 * i + 1) * (end - start) / (2 * size_out)
    if mode == "nearest":
        return _copy_table((centres + _SLIVER).astype(np.int64), size_in)
    return _filter_table(mode, antialias, centres - 0.5, stretch or step, size_in)


@plan_cache(256)
def torch_table(
    mode: TorchMode,
    antialias: bool,
    align_corners: bool,
    size_in: int,
    size_out: int,
    scale: float | None,
) -> Table:
    """Make `resize_table` by the rules of `torch.nn.functional.interpolate`, quirks included.

    With `scale`, samples lie 1 / scale apart whatever the sizes.
    """
    i = np.arange(size_out)
    if mode == "area":
        first, end = i * size_in // size_out, -(-(i + 1) * size_in // size_out)
        index = first[:, None] + np.arange((end - first).max())
        return _tabulate(index, (index < end[:, None]).astype(np.float64), size_in)
    if mode == "nearest" and size_out in (size_in, 2 * size_in):
        scale = None
    step = 1 / scale if scale else size_in / size_out
    if mode == "nearest" or mode == "nearest-exact":
        # torch works this out in fp32, whose rounding decides which pixel is taken.
        where = (i + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32) * np.float32(step)
        return _copy_table(where.astype(np.int64), size_in)
    if size_in == size_out and (antialias or mode == "bilinear"):
        return _copy_table(i, size_in)
    if align_corners:
        step = (size_in - 1) / (size_out - 1) if size_out > 1 else 0.0
    # With antialias, torch takes only the step from align_corners, and not the first centre.
    centres = i * step if align_corners and not antialias else (i + 0.5) * step - 0.5
    return _filter_table(mode, antialias, centres.astype(np.float64), step, size_in)
