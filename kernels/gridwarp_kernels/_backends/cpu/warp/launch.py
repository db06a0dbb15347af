"""Makes a job of each task. A launch is a job with what must be done around it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import (
    NO_ARRIVAL,
    FieldGradient,
    Gather,
    Rank,
    Sampling,
    Scatter,
    add_up_shares,
    new_shares,
)
from .. import threads
from ..jobs import NOWHERE, Bound, CpuJob, NativeCall, Place, run_together
from ..layout import TensorLayout, is_large, prefer_huge_pages
from ..simd.memory import pack_args
from . import programs
from .programs import Program, ProgramKey

Planner = Callable[[ProgramKey], Program]
Launch = Callable[..., None]
"""Takes the tensors of its task, in their order."""

# A band must be this many grains of work, to repay the search for the spans that reach it.
_BAND_GRAINS = 4
# Pieces of spans share no work, so a thread gets many, and the last one keeps no other waiting.
_PIECES_OF_SPANS = 16
# Which of a scatter's tensors are the image, field, out, extra, sums and row_ranges of `PieceArgs`.
_WHOLE, _BANDED = (0, 1, 2, NOWHERE, 0, NOWHERE), (0, 1, 2, NOWHERE, 0, 3)


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    run_together([_gatherer(sampling, task).bind(*_given(task)) for task in tasks])


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    """Scatter deterministically. Threads take whole images or, if those are few, bands of rows."""
    total = sum(task.values.numel() for task in tasks)
    launches = [scatter_launch(sampling, task, task.values.numel() / total) for task in tasks]
    begun = [launch.begin(*task) for launch, task in zip(launches, tasks, strict=True)]
    pairs = list(zip(launches, begun, strict=True))
    run_together([(launch.search, tensors) for launch, tensors in pairs if launch.search])
    run_together([launch.addition(tensors) for launch, tensors in pairs])
    for task, (sums, *_) in zip(tasks, begun, strict=True):
        _finish(sums, task.out)


def rank(sampling: Sampling, task: Rank) -> None:
    weight, field, records = task
    prefer_huge_pages(records)
    firsts = records.fill_(NO_ARRIVAL).view(torch.float64)[:, None, ..., 0]
    key, count = _key(sampling, firsts, field, weight), torch.get_num_threads()
    launch = _scatterer(programs.for_rank, key, count, count)
    launch.run(launch.with_row_ranges(firsts, field, weight))


def field_gradient(sampling: Sampling, tasks: Sequence[FieldGradient]) -> None:
    for task in tasks:
        own = task._replace(out=new_shares(task)) if sampling.antialias else task
        field_gradient_launch(sampling, own)(*own)
        if sampling.antialias:
            add_up_shares(own.out, task.out)


def gather_launch(sampling: Sampling, task: Gather) -> Launch:
    return _gatherer(sampling, task).launch


def field_gradient_launch(sampling: Sampling, task: FieldGradient) -> Launch:
    key = _key(sampling, *task)
    return _sampler(programs.for_field_gradient, key, 3, torch.get_num_threads()).launch


def scatter_launch(sampling: Sampling, task: Scatter, share: float = 1) -> "_Scatterer":
    """Prepare a scatter. `share` is its part in the work of all the tasks that run together."""
    key, count = _key(sampling, task.out, task.field, task.values), torch.get_num_threads()
    return _scatterer(programs.for_scatter, key, count, round(count * share))


def gradients_launch(sampling: Sampling, task: FieldGradient, sums: Tensor) -> Launch | None:
    """Prepare one pass that gives the field's gradient and scatters into `sums`, its last argument.

    Return None if the two need layouts or threads of their own. The bits are the same either way.
    """
    key, count = _key(sampling, *task), torch.get_num_threads()
    is_alike = (
        TensorLayout.of(sums) == key.image and sum_dtype(sums.dtype, key.field.dtype) == sums.dtype
    )
    if not is_alike or _interleaved(key):
        return None
    program = programs.for_field_gradient(key.in_one_row(), scatters=True)
    parts = threads.piece_count(program.cost, count)
    if len(sums) < min(parts, count):
        return None
    places = 0, 1, 2, 3, 4, NOWHERE
    job = _by_images(program, key, count, [range(sums.shape[2])], places)

    def launch(*tensors: Tensor) -> None:
        prefer_huge_pages(tensors[3])
        _zero(tensors[4])
        job.run(*tensors)

    return launch


def _gatherer(sampling: Sampling, task: Gather) -> "_Sampler":
    plan = programs.for_antialias if sampling.antialias else programs.for_gather
    plan = plan if sampling.nodata is None else programs.for_holes
    return _sampler(plan, _key(sampling, *_given(task)), 2, torch.get_num_threads())


class _Sampler:
    """The launch of a gather or a field's gradient.

    `result` is the index of the tensor it writes.
    """

    def __init__(self, plan: Planner, key: ProgramKey, result: int, thread_count: int) -> None:
        self._staged = None if key.sampling.antialias else _interleaved(key)
        program = plan(key._replace(image=self._staged or key.image).in_one_row())
        places = 0, 1, 2, 3 if key.extra else NOWHERE, NOWHERE, NOWHERE
        self._job, self._result = _by_spans(program, key, thread_count, places), result
        layouts: list[Any] = [key.image, key.field, key.out, key.extra]
        self._is_bare = not (self._staged or is_large(layouts[result]))

    @property
    def launch(self) -> Launch:
        return self._job.run if self._is_bare else lambda *each: run_together([self.bind(*each)])

    def bind(self, *tensors: Tensor) -> Bound:
        prefer_huge_pages(tensors[self._result])
        image, *others = tensors
        return self._job, (self._staged.new().copy_(image) if self._staged else image, *others)


class _Scatterer:
    """The launch of a scatter, or of another program that writes to its taps."""

    def __init__(self, plan: Planner, key: ProgramKey, thread_count: int, own_threads: int) -> None:
        self._staged = _interleaved(key)
        key = key._replace(image=self._staged or key.image).in_one_row()
        program, (images, _, rows, *_) = plan(key), key.image.shape
        # A span that reaches several bands is located for each, so bands are kept few.
        wanted = min(own_threads, program.cost // (_BAND_GRAINS * threads.GRAIN))
        bands = threads.split(rows, wanted if wanted > images else 1)
        job = partial(_by_images, program, key, thread_count)
        self._by_images, self._spans = job([range(rows)], _WHOLE), images * program.spans
        self._by_bands = job(bands, _BANDED) if len(bands) > 1 else None
        self.search = None
        if self._by_bands and not key.sampling.antialias:  # That skips other bands' taps itself.
            self.search = _by_spans(programs.for_find_rows(key), key, thread_count, _BANDED)

    def begin(self, values: Tensor, field: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        """Make the jobs' tensors: zeroed sums, the inputs and, for bands, each span's rows."""
        sums = self._staged.new() if self._staged else out
        _zero(sums)
        return self.with_row_ranges(sums, field, values)

    def with_row_ranges(self, sums: Tensor, field: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        if not self._by_bands:
            return sums, field, values
        ranges = np.full((self._spans, 2), (0, sums.shape[2]), np.int32)
        return sums, field, values, torch.from_numpy(ranges)

    def addition(self, tensors: Sequence[Tensor]) -> Bound:
        """Choose the job that adds, once `search` has run.

        Where spans reach most rows, each band would do all of the work, so threads take whole
        images.
        """
        if self.search:
            first, last = tensors[3].numpy().sum(axis=0, dtype=np.int64)
            if 2 * (last - first) > self._spans * (tensors[0].shape[2] - 1):
                return self._by_images, tensors[:3]
        return self._by_bands or self._by_images, tensors

    def run(self, tensors: Sequence[Tensor]) -> None:
        if self.search:
            self.search.run(*tensors)
        run_together([self.addition(tensors)])

    def __call__(self, values: Tensor, field: Tensor, out: Tensor) -> None:
        self.run(tensors := self.begin(values, field, out))
        _finish(tensors[0], out)


_sampler = plan_cache(512)(_Sampler)
_scatterer = plan_cache(512)(_Scatterer)


def _given(task: Gather) -> list[Tensor]:
    return [tensor for tensor in task if tensor is not None]


def _key(sampling: Sampling, *tensors: Tensor) -> ProgramKey:
    return ProgramKey(sampling, sampling.packed_fill, *map(TensorLayout.of, tensors))


def _interleaved(key: ProgramKey) -> TensorLayout | None:
    """Choose an interleaved copy for a small many-channel image, so one load fetches several."""
    image = key.image
    is_planar = image.shape[1] % 4 == 0 and image.strides[1] != 1
    return image.interleaved() if is_planar and 2 * image.size <= key.out.size else None


def _zero(sums: Tensor) -> None:
    prefer_huge_pages(sums)
    sums.zero_()


def _finish(sums: Tensor, out: Tensor) -> None:
    if sums is not out:
        out.copy_(sums)


def _by_spans(
    program: Program, key: ProgramKey, thread_count: int, places: Sequence[int]
) -> CpuJob:
    images, _, rows, *_ = key.image.shape
    count = threads.piece_count(program.cost, thread_count, _PIECES_OF_SPANS)
    parts = threads.split(images * program.spans, count)
    return _job(program, thread_count, product(parts, [range(rows)]), places)


def _by_images(
    program: Program,
    key: ProgramKey,
    thread_count: int,
    bands: Sequence[range],
    places: Sequence[int],
) -> CpuJob:
    parts = threads.split(key.image.shape[0], threads.piece_count(program.cost, thread_count))
    spans = (range(part.start * program.spans, part.stop * program.spans) for part in parts)
    return _job(program, thread_count, product(spans, bands), places)


def _job(
    program: Program, thread_count: int, parts: Iterable[tuple[range, range]], places: Sequence[int]
) -> CpuJob:
    """Make a job with a piece for each range of spans and band of rows."""
    bases, cost = list(map(Place, places)), program.span_cost
    pieces = [
        [
            NativeCall(
                program.code, spans, cost, bases, pack_args(band.start, band.stop) + program.args
            )
        ]
        for spans, band in parts
    ]
    return CpuJob(pieces, program.cost, program.scratch, thread_count, program)
