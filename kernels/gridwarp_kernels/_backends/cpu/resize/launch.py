"""Cuts each task into bands, and takes a band through all its passes in one thread's memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.resampling import Pass, Resize
from gridwarp_kernels._tasks.tables import Table
from .. import threads
from ..jobs import SCRATCH, CpuJob, NativeCall, Place, run_together
from ..layout import MAX_GROUP, TensorLayout, is_large, prefer_huge_pages
from ..simd.jit import LANES, Compiled
from ..simd.memory import pack_args
from ..simd.runs import bits_of
from . import one_pass
from .passes import MAX_DIMS, Dim, PassArgs, PassVariant, across_lines, along_lines

# The dims of a `_Strided`: batch, planes, the spatial axes from the outermost to x, and channels.
_OUTER, _X = 2, -2
# A band holds about this many bytes between its passes.
_BAND_BYTES = 2**21
# Neighbouring bands both filter the rows that they share, so a band is many windows high.
_MIN_WINDOWS = 6
# `along_lines` transposes about this many numbers of each line at a time, to stay in the cache.
_TILE_NUMBERS = 2**13 // LANES
# Beyond this, transposing would take too much memory.
_MAX_TAPS = 2**14


class _Strided(NamedTuple):
    """A tensor whose channels are either all planes or all within its pixels.

    `offset` is that of index 0 on every dim, even in a band that does not hold that index.
    """

    offset: int
    steps: Sequence[int]
    base: int = SCRATCH


class _Stage(NamedTuple):
    """A pass with its machine code and weights."""

    code: Compiled
    dim: int
    table: Table
    weights: NDArray[np.floating]
    target_bytes: int
    tile: int
    """0 for `across_lines`."""
    scratch: int


def resize(tasks: Sequence[Resize]) -> None:
    for task in tasks:
        prefer_huge_pages(task.out)
    run_together([(_job_for(task), (task.image, task.out)) for task in tasks])


def resize_launch(task: Resize) -> Callable[[Tensor, Tensor], None]:
    """Prepare a function that does the task for any image and result of the same layouts."""
    job = _job_for(task)

    def with_huge_pages(image: Tensor, out: Tensor) -> None:
        prefer_huge_pages(out)
        job.run(image, out)

    return with_huge_pages if is_large(TensorLayout.of(task.out)) else job.run


def _job_for(task: Resize) -> CpuJob:
    layouts = TensorLayout.of(task.image), TensorLayout.of(task.out)
    return _job(*layouts, task.passes, task.sums, task.intermediate, torch.get_num_threads())


@plan_cache(64)
def _job(
    image: TensorLayout,
    out: TensorLayout,
    passes: tuple[Pass, ...],
    sums: torch.dtype | None,
    intermediate: torch.dtype,
    thread_count: int,
) -> CpuJob:
    """Plan a resize as a job, with a piece for each band of rows."""
    if one_pass.is_better(image, out, passes, sums is None):
        return one_pass.job(image, out, passes, sums, intermediate, thread_count)
    interleaved, cost = image.is_interleaved and out.is_interleaved, 2 * (image.size + out.size)
    (sizes, source), (out_sizes, target) = _view(image, interleaved), _view(out, interleaved)
    source, target = source._replace(base=0), target._replace(base=1)
    dtypes = [image.dtype, *[intermediate] * (len(passes) - 1), out.dtype]
    stages = list(_stages(passes, dtypes, sums, sizes))
    bands = _bands(sizes, out_sizes, stages, threads.piece_count(cost, thread_count))
    planned = (_band_passes(stages, source, target, sizes, band) for band in bands)
    pieces, scratches = zip(*planned, strict=True)
    return CpuJob(pieces, cost, max(scratches), thread_count, stages)


def _view(image: TensorLayout, interleaved: bool) -> tuple[list[int], _Strided]:
    (count, channels, *sides), steps = image.shape, image.steps
    if interleaved:
        return [count, 1, *sides, channels], _Strided(0, [*steps, steps[1]])
    return [count, channels, *sides, 1], _Strided(0, [*steps, steps[-1]])


def _stages(
    passes: Sequence[Pass],
    dtypes: Sequence[torch.dtype],
    sums: torch.dtype | None,
    sizes: Sequence[int],
) -> Iterator[_Stage]:
    *dims, channels = sizes
    if sums is None:
        dtypes = [bits_of(dtype) for dtype in dtypes]
    for (dim, table), source, target in zip(passes, dtypes, dtypes[1:], strict=False):
        variant, tile, scratch = PassVariant(source, sums, target), 0, 0
        if dim == -1 and channels <= MAX_GROUP and table.taps <= _MAX_TAPS:
            code = along_lines(variant._replace(channels=channels))
            tile, window = _tile(table, channels)
            scratch = 8 * LANES * channels * (tile + window)
        else:
            code = across_lines(variant)
        weights = table.weights.astype(np.float32) if sums == torch.float32 else table.weights
        yield _Stage(code, len(dims) + dim, table, weights, target.itemsize, tile, scratch)


def _tile(table: Table, channels: int) -> tuple[int, int]:
    """Choose how many pixels to make at a time, and find the most source pixels that takes."""
    source = max(_TILE_NUMBERS // channels, 4 * table.taps)
    tile = min(source, source * table.size_out // table.size_in)
    # Sixteen pixels make whole runs in every dtype.
    tile = tile + -tile % 16 if tile > 4 else max(tile, 1)
    starts = np.append(table.start[::tile], table.start[-1])
    return tile, int((starts[1:] - starts[:-1]).max()) + table.taps


def _bands(
    sizes: Sequence[int], out_sizes: Sequence[int], stages: Sequence[_Stage], parts: int
) -> Iterator[list[range]]:
    """Cut the result into boxes: between images, then planes, then along the outermost axis."""
    shape, most_bands = list(sizes), out_sizes[_OUTER]
    for stage in stages:
        shape[stage.dim] = stage.table.size_out
        if stage is not stages[-1]:
            parts = max(parts, math.prod(shape) * stage.target_bytes // _BAND_BYTES)
        if stage.dim == _OUTER and stage is not stages[0]:
            most_bands = stage.table.size_in // (_MIN_WINDOWS * stage.table.taps)
    # Fewer lines than lanes would leave some lanes of `along_lines` idle.
    lines = math.prod(out_sizes[_OUTER:_X])
    limits = [*out_sizes[:_OUTER], min(most_bands, lines // LANES)]
    cuts = []
    for size, limit in zip(out_sizes, limits, strict=False):
        cuts.append(threads.split(size, min(parts, limit)))
        parts = -(-parts // len(cuts[-1]))
    whole = [range(size) for size in out_sizes[_OUTER + 1 :]]
    return ([*box, *whole] for box in product(*cuts))


def _band_passes(
    stages: Sequence[_Stage],
    image: _Strided,
    out: _Strided,
    sizes: Sequence[int],
    band: list[range],
) -> tuple[list[NativeCall], int]:
    # Working back from the result gives the box that each pass must make.
    boxes = [band]
    for stage in stages[:0:-1]:
        box, start = list(boxes[0]), stage.table.start
        made = box[stage.dim]
        box[stage.dim] = range(int(start[made[0]]), int(start[made[-1]]) + stage.table.taps)
        if stage.dim != _OUTER:
            box[stage.dim] = range(sizes[stage.dim])
        boxes.insert(0, box)

    offsets = [threads.aligned(max(stage.scratch for stage in stages))]
    for stage, box in zip(stages[:-1], boxes, strict=False):
        offsets.append(offsets[-1] + threads.aligned(math.prod(map(len, box)) * stage.target_bytes))

    calls, source = [], image
    for stage, box, offset in zip(stages, boxes, offsets, strict=True):
        target = out if stage is stages[-1] else _dense(offset, box, stage.target_bytes)
        calls.append(_band_pass(stage, source, target, box))
        source = target
    return calls, offsets[-1]


def _dense(offset: int, box: Sequence[range], itemsize: int) -> _Strided:
    steps = [itemsize * math.prod(map(len, box[dim + 1 :])) for dim in range(len(box))]
    corner = sum(side.start * step for side, step in zip(box, steps, strict=True))
    return _Strided(offset - corner, steps)


def _band_pass(
    stage: _Stage, source: _Strided, target: _Strided, box: Sequence[range]
) -> NativeCall:
    dims = [Dim(*each) for each in zip(map(len, box), source.steps, target.steps, strict=True)]
    first, table = box[stage.dim].start, stage.table
    # On the axis that it resizes, a pass finds its source through the table.
    read = sum(side.start * dims[k].source_step for k, side in enumerate(box) if k != stage.dim)
    written = sum(side.start * dim.target_step for side, dim in zip(box, dims, strict=True))

    *outer, x, channels = dims
    if stage.tile:
        length = x.size
    elif stage.dim == len(outer):
        outer, length = [*outer, x], channels.size
    else:
        outer.append(outer.pop(stage.dim))
        length = x.size * channels.size
    args = PassArgs(
        first_line=0,
        end_line=math.prod(dim.size for dim in outer),
        source=source.offset + read,
        target=target.offset + written,
        source_step=channels.source_step,
        target_step=channels.target_step,
        length=length,
        starts=table.start.ctypes.data + first * table.start.itemsize,
        weights=stage.weights.ctypes.data + first * table.taps * stage.weights.itemsize,
        taps=table.taps,
        tile=stage.tile,
    )
    rest = chain(args[4:], *outer[::-1], *[Dim(1, 0, 0)] * (MAX_DIMS - len(outer)))
    line_cost = max(LANES, length * (channels.size if stage.tile else 1)) * table.taps
    places = Place(source.base, args.source), Place(target.base, args.target)
    return NativeCall(stage.code, range(args.end_line), line_cost, places, pack_args(*rest))
