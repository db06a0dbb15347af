"""Cuts each task into bands, and takes a band through all its passes in one thread's memory."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gridwarp_kernels._backends.cpu import pages, threads
from gridwarp_kernels._backends.cpu.layout import MAX_TOGETHER, Layout
from gridwarp_kernels._backends.cpu.resize.passes import MAX_DIMS, Dim, Job, Passing, across, along
from gridwarp_kernels._backends.cpu.simd.jit import LANES, Compiled
from gridwarp_kernels._backends.cpu.simd.memory import pack_job
from gridwarp_kernels._backends.cpu.simd.runs import bits_of
from gridwarp_kernels._resampling import Pass, Resize
from gridwarp_kernels._table_caches import table_cache
from gridwarp_kernels._tables import Table

# The dims of a `_View`: batch, planes, the spatial axes from the outermost to x, and channels.
_OUTER, _X = 2, -2
# A band holds about this many bytes between its passes.
_BAND_BYTES = 2**21
# Neighbouring bands both filter the rows that they share, so a band is many windows high.
_MIN_WINDOWS = 6
# `along` transposes about this many numbers of each line at a time, which a small cache holds.
_TILE_NUMBERS = 2**13 // LANES
# Beyond this, transposing would take too much memory.
_MAX_TAPS = 2**14


class _View(NamedTuple):
    """A tensor whose channels are either all planes or all within its pixels.

    `offset` is that of index 0 on every dim, even in a band that does not hold that index.
    """

    offset: int
    steps: Sequence[int]


class _Step(NamedTuple):
    """A pass, ready to run."""

    code: Compiled
    dim: int
    table: Table
    weights: NDArray[np.floating]
    target_bytes: int
    tile: int
    """0 for `across`."""
    scratch: int


class _Call(NamedTuple):
    """One pass over one band."""

    step: _Step
    source: int
    """An offset into the image for the first pass, and else into the scratch memory."""
    target: int
    """An offset into the result for the last pass, and else into the scratch memory."""
    job: bytes
    """All that follows those two."""


def resize(tasks: Sequence[Resize]) -> None:
    pieces: list[threads.Piece] = []
    total = 0
    for image, out, passes, sums, between in tasks:
        pages.prefer_huge(out)
        cost = 2 * (image.numel() + out.numel())
        plan = _plan(Layout.of(image), Layout.of(out), passes, sums, between, threads.shares(cost))
        pieces += [partial(_run, *band, image.data_ptr(), out.data_ptr()) for band in plan]
        total += cost
    threads.run(pieces, total)


def _run(calls: Sequence[_Call], scratch_bytes: int, image: int, out: int) -> None:
    scratch = threads.scratch(scratch_bytes)
    for call in calls:
        source = call.source + (image if call is calls[0] else scratch)
        target = call.target + (out if call is calls[-1] else scratch)
        call.step.code.run(pack_job(source, target) + call.job, scratch)


@table_cache(64)
def _plan(
    image: Layout,
    out: Layout,
    passes: tuple[Pass, ...],
    sums: torch.dtype | None,
    between: torch.dtype,
    parts: int,
) -> list[tuple[list[_Call], int]]:
    """Each band's calls, and how much scratch memory they need."""
    packed = image.is_packed and out.is_packed
    (sizes, source), (out_sizes, target) = _view(image, packed), _view(out, packed)
    dtypes = [image.dtype, *[between] * (len(passes) - 1), out.dtype]
    steps = list(_steps(passes, dtypes, sums, sizes))
    bands = _bands(sizes, out_sizes, steps, parts)
    return [_calls(steps, source, target, sizes, band) for band in bands]


def _view(image: Layout, packed: bool) -> tuple[list[int], _View]:
    (count, channels, *sides), steps = image.shape, image.steps
    if packed:
        return [count, 1, *sides, channels], _View(0, [*steps, steps[1]])
    return [count, channels, *sides, 1], _View(0, [*steps, steps[-1]])


def _steps(
    passes: Sequence[Pass],
    dtypes: Sequence[torch.dtype],
    sums: torch.dtype | None,
    sizes: Sequence[int],
) -> Iterator[_Step]:
    *dims, channels = sizes
    if sums is None:
        dtypes = [bits_of(dtype) for dtype in dtypes]
    for (dim, table), source, target in zip(passes, dtypes, dtypes[1:], strict=False):
        variant, tile, scratch = Passing(source, sums, target), 0, 0
        if dim == -1 and channels <= MAX_TOGETHER and table.taps <= _MAX_TAPS:
            code = along(variant._replace(channels=channels))
            tile, window = _tile(table, channels)
            scratch = 8 * LANES * channels * (tile + window)
        else:
            code = across(variant)
        weights = table.weights.astype(np.float32) if sums == torch.float32 else table.weights
        yield _Step(code, len(dims) + dim, table, weights, target.itemsize, tile, scratch)


def _tile(table: Table, channels: int) -> tuple[int, int]:
    """How many pixels to make at a time, and the most source pixels that takes."""
    source = max(_TILE_NUMBERS // channels, 4 * table.taps)
    tile = min(source, source * table.size_out // table.size_in)
    # Sixteen pixels make whole runs in every dtype.
    tile = tile + -tile % 16 if tile > 4 else max(tile, 1)
    starts = np.append(table.start[::tile], table.start[-1])
    return tile, int((starts[1:] - starts[:-1]).max()) + table.taps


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


def _calls(
    steps: Sequence[_Step], image: _View, out: _View, sizes: Sequence[int], band: list[range]
) -> tuple[list[_Call], int]:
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

    calls, source = [], image
    for step, box, place in zip(steps, boxes, places, strict=True):
        target = out if step is steps[-1] else _dense(place, box, step.target_bytes)
        calls.append(_call(step, source, target, box))
        source = target
    return calls, places[-1]


def _dense(offset: int, box: Sequence[range], itemsize: int) -> _View:
    steps = [itemsize * math.prod(map(len, box[dim + 1 :])) for dim in range(len(box))]
    corner = sum(side.start * step for side, step in zip(box, steps, strict=True))
    return _View(offset - corner, steps)


def _call(step: _Step, source: _View, target: _View, box: Sequence[range]) -> _Call:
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
        source=source.offset + read,
        target=target.offset + written,
        source_step=channels.source_step,
        target_step=channels.target_step,
        lines=math.prod(dim.size for dim in outer),
        length=length,
        starts=table.start.ctypes.data + first * table.start.itemsize,
        weights=step.weights.ctypes.data + first * table.taps * step.weights.itemsize,
        taps=table.taps,
        tile=step.tile,
    )
    rest = chain(job[2:], *outer[::-1], *[Dim(1, 0, 0)] * (MAX_DIMS - len(outer)))
    return _Call(step, job.source, job.target, pack_job(*rest))
