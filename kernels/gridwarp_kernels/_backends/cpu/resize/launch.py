"""Cuts each task into bands, and takes a band through all its passes in one thread's memory."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels._backends.cpu import threads
from gridwarp_kernels._backends.cpu.resize.passes import MAX_DIMS, Dim, Job, Passing, across, along
from gridwarp_kernels._backends.cpu.simd.jit import LANES, Compiled
from gridwarp_kernels._backends.cpu.simd.memory import byte_strides, pack_job
from gridwarp_kernels._backends.cpu.simd.runs import bits_of
from gridwarp_kernels._resampling import Resize
from gridwarp_kernels._tables import Table

# The dims of a `_View`: batch, planes, the spatial axes from the outermost to x, and channels.
_OUTER, _X = 2, -2
# A band holds about this many bytes between its passes.
_BAND_BYTES = 2**21
# Neighbouring bands both filter the rows that they share, so a band is many windows high.
_MIN_WINDOWS = 6
# `along` transposes about this many numbers of each line at a time, which a small cache holds.
_TILE_NUMBERS = 2**13 // LANES
# Beyond these, transposing would take too many registers or too much memory.
_MAX_CHANNELS, _MAX_TAPS = 4, 2**14

_single_weights: WeakKeyDictionary[Table, NDArray[np.float32]] = WeakKeyDictionary()


class _View(NamedTuple):
    """A tensor whose channels are either all planes or all within its pixels.

    `address` is that of index 0 on every dim, even in a band that does not hold that index.
    """

    address: int
    steps: Sequence[int]


class _Step(NamedTuple):
    """A pass, ready to run."""

    code: Compiled
    dim: int
    table: Table
    weights: int
    weight_bytes: int
    target_bytes: int
    tile: int
    """0 for `across`."""
    scratch: int


def resize(tasks: Sequence[Resize]) -> None:
    pieces: list[threads.Piece] = []
    total = 0
    for task in tasks:
        packed = all(map(_is_packed, (task.image, task.out)))
        (sizes, image), (out_sizes, out) = _view(task.image, packed), _view(task.out, packed)
        steps = list(_steps(task, channels=sizes[-1]))
        cost = 2 * (task.image.numel() + task.out.numel())
        for band in _bands(sizes, out_sizes, steps, threads.shares(cost)):
            pieces.append(partial(_run, steps, image, out, sizes, band))
        total += cost
    threads.run(pieces, total)


def _is_packed(image: Tensor) -> bool:
    return image.stride(1) == 1 and image.stride(-1) == image.shape[1]


def _view(image: Tensor, packed: bool) -> tuple[list[int], _View]:
    (count, channels, *sides), steps = image.shape, byte_strides(image)
    if packed:
        return [count, 1, *sides, channels], _View(image.data_ptr(), [*steps, steps[1]])
    return [count, channels, *sides, 1], _View(image.data_ptr(), [*steps, steps[-1]])


def _steps(task: Resize, channels: int) -> Iterator[_Step]:
    dtypes = [task.image.dtype, *[task.between] * (len(task.passes) - 1), task.out.dtype]
    if task.sums is None:
        dtypes = [bits_of(dtype) for dtype in dtypes]
    for (dim, table), source, target in zip(task.passes, dtypes, dtypes[1:], strict=False):
        variant, tile, scratch = Passing(source, task.sums, target), 0, 0
        if dim == -1 and channels <= _MAX_CHANNELS and table.taps <= _MAX_TAPS:
            code = along(variant._replace(channels=channels))
            tile, window = _tile(table, channels)
            scratch = 8 * LANES * channels * (tile + window)
        else:
            code = across(variant)
        weights = _weights(table, task.sums)
        where = weights.ctypes.data, weights.itemsize
        yield _Step(code, task.image.ndim + dim, table, *where, target.itemsize, tile, scratch)


def _tile(table: Table, channels: int) -> tuple[int, int]:
    """How many pixels to make at a time, and the most source pixels that takes."""
    source = max(_TILE_NUMBERS // channels, 4 * table.taps)
    tile = min(source, source * table.size_out // table.size_in)
    # Sixteen pixels make whole runs in every dtype.
    tile = tile + -tile % 16 if tile > 4 else max(tile, 1)
    starts = np.append(table.start[::tile], table.start[-1])
    return tile, int((starts[1:] - starts[:-1]).max()) + table.taps


def _weights(table: Table, dtype: torch.dtype | None) -> NDArray[np.floating]:
    """These live as long as the table does."""
    if dtype != torch.float32:
        return table.weights
    if table in _single_weights:
        return _single_weights[table]
    return _single_weights.setdefault(table, table.weights.astype(np.float32))


def _bands(
    sizes: Sequence[int], out_sizes: Sequence[int], steps: Sequence[_Step], parts: int
) -> Iterator[list[range]]:
    """Boxes of the result, cut between images, then planes, then along the outermost axis."""
    shape, most_bands = list(sizes), out_sizes[_OUTER]
    for step in steps:
        shape[step.dim] = step.table.size_out
        if step is not steps[-1]:
            parts = max(parts, math.prod(shape) * step.target_bytes // _BAND_BYTES)
        if step.dim == _OUTER and step is not steps[0]:
            most_bands = step.table.size_in // (_MIN_WINDOWS * step.table.taps)
    # Fewer lines than lanes would leave some of `along`'s idle.
    lines = math.prod(out_sizes[_OUTER:_X])
    limits = [*out_sizes[:_OUTER], min(most_bands, lines // LANES)]
    cuts = []
    for size, limit in zip(out_sizes, limits, strict=False):
        cuts.append(threads.cut(size, min(parts, limit)))
        parts = -(-parts // len(cuts[-1]))
    whole = [range(size) for size in out_sizes[_OUTER + 1 :]]
    return ([*box, *whole] for box in product(*cuts))


def _run(
    steps: Sequence[_Step], image: _View, out: _View, sizes: Sequence[int], band: list[range]
) -> None:
    # Working back from the result gives the box that each pass must make.
    boxes = [band]
    for step in steps[:0:-1]:
        box, start = list(boxes[0]), step.table.start
        made = box[step.dim]
        box[step.dim] = range(int(start[made[0]]), int(start[made[-1]]) + step.table.taps)
        if step.dim != _OUTER:
            box[step.dim] = range(sizes[step.dim])
        boxes.insert(0, box)

    places = [threads.aligned(max(step.scratch for step in steps))]
    for step, box in zip(steps[:-1], boxes, strict=False):
        places.append(places[-1] + threads.aligned(math.prod(map(len, box)) * step.target_bytes))
    scratch = threads.scratch(places[-1])

    source = image
    for step, box, place in zip(steps, boxes, places, strict=True):
        target = out if step is steps[-1] else _dense(scratch + place, box, step.target_bytes)
        step.code.run(_job(step, source, target, box), scratch)
        source = target


def _dense(address: int, box: Sequence[range], itemsize: int) -> _View:
    steps = [itemsize * math.prod(map(len, box[dim + 1 :])) for dim in range(len(box))]
    corner = sum(side.start * step for side, step in zip(box, steps, strict=True))
    return _View(address - corner, steps)


def _job(step: _Step, source: _View, target: _View, box: Sequence[range]) -> bytes:
    dims = [Dim(*each) for each in zip(map(len, box), source.steps, target.steps, strict=True)]
    first, table = box[step.dim].start, step.table
    # On the axis that it resizes, a pass finds its source through the table.
    read = sum(side.start * dims[k].source_step for k, side in enumerate(box) if k != step.dim)
    written = sum(side.start * dim.target_step for side, dim in zip(box, dims, strict=True))

    *outer, x, channels = dims
    if step.tile:
        length = x.size
    elif step.dim == len(outer):
        outer, length = [*outer, x], channels.size
    else:
        outer.append(outer.pop(step.dim))
        length = x.size * channels.size
    job = Job(
        source=source.address + read,
        target=target.address + written,
        source_step=channels.source_step,
        target_step=channels.target_step,
        lines=math.prod(dim.size for dim in outer),
        length=length,
        starts=table.start.ctypes.data + first * table.start.itemsize,
        weights=step.weights + first * table.taps * step.weight_bytes,
        taps=table.taps,
        tile=step.tile,
    )
    return pack_job(*job, *chain(*outer[::-1], *[Dim(1, 0, 0)] * (MAX_DIMS - len(outer))))
