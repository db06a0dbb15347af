"""Makes a job of each task. A launch is a job with what must be done around it."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._caches import plan_cache
from gridwarp_kernels._sampling import FieldGradient, Gather, Sampling, Scatter
from ... import neighbours
from .. import pages, threads
from ..jobs import NOWHERE, Bound, Call, Job, Place, run_together
from ..layout import TensorLayout
from ..simd.memory import pack_args
from . import programs
from .programs import Program, ProgramKey

Planner = Callable[[ProgramKey], Program]
Launch = Callable[..., None]
"""Takes the tensors of its task, in their order."""

# A band must be this many grains of work, to repay the search for the spans that reach it.
_BAND_GRAINS = 4


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    run_together([_gatherer(sampling, task).bind(*_given(task)) for task in tasks])


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    """Always deterministic. Threads take whole images or, if those are too few, bands of them."""
    total = sum(task.values.numel() for task in tasks)
    launches = [scatter_launch(sampling, task, task.values.numel() / total) for task in tasks]
    begun = [launch.begin(*task) for launch, task in zip(launches, tasks, strict=True)]
    pairs = list(zip(launches, begun, strict=True))
    run_together([(launch.search, tensors) for launch, tensors in pairs if launch.search])
    run_together([launch.addition(tensors) for launch, tensors in pairs])
    for task, (sums, *_) in zip(tasks, begun, strict=True):
        _finish(sums, task.out)


def field_gradient(sampling: Sampling, tasks: Sequence[FieldGradient]) -> None:
    for task in tasks:
        own = task._replace(out=neighbours.new_shares(task)) if sampling.antialias else task
        field_gradient_launch(sampling, own)(*own)
        if sampling.antialias:
            neighbours.add_up(own.out, task.out)


def gather_launch(sampling: Sampling, task: Gather) -> Launch:
    return _gatherer(sampling, task).launch


def field_gradient_launch(sampling: Sampling, task: FieldGradient) -> Launch:
    key = _key(sampling, *task)
    return _sampler(programs.for_field_gradient, key, 3, torch.get_num_threads()).launch


def scatter_launch(sampling: Sampling, task: Scatter, share: float = 1) -> "_Scatterer":
    """`share` is the task's part in the work of all that run together."""
    key, count = _key(sampling, task.out, task.field, task.values), torch.get_num_threads()
    return _scatterer(key, count, round(count * share))


def _gatherer(sampling: Sampling, task: Gather) -> "_Sampler":
    plan = programs.for_antialias if sampling.antialias else programs.for_gather
    return _sampler(plan, _key(sampling, *_given(task)), 2, torch.get_num_threads())


class _Sampler:
    """A gather or a field's gradient. `result` says which of its task's tensors that is."""

    def __init__(self, plan: Planner, key: ProgramKey, result: int, thread_count: int) -> None:
        self._staged = None if key.sampling.antialias else _interleaved(key)
        program = plan(key._replace(image=self._staged or key.image).in_one_row())
        self._job, self._result = _by_spans(program, key, thread_count), result
        layouts: list[Any] = [key.image, key.field, key.out, key.extra]
        self._is_bare = not (self._staged or pages.is_large(layouts[result]))

    @property
    def launch(self) -> Launch:
        return self._job.run if self._is_bare else lambda *each: run_together([self.bind(*each)])

    def bind(self, *tensors: Tensor) -> Bound:
        pages.prefer_huge(tensors[self._result])
        image, *others = tensors
        return self._job, (self._staged.new().copy_(image) if self._staged else image, *others)


class _Scatterer:
    """The launch of a scatter."""

    def __init__(self, key: ProgramKey, thread_count: int, own_threads: int) -> None:
        self._staged = _interleaved(key)
        key = key._replace(image=self._staged or key.image).in_one_row()
        program, (images, _, rows, *_) = programs.for_scatter(key), key.image.shape
        parts = threads.split(images, threads.piece_count(program.cost, thread_count))

        def job(bands: Sequence[range]) -> Job:
            stretches = [
                range(each.start * program.spans, each.stop * program.spans) for each in parts
            ]
            pieces = [
                [_call(program, key, spans, band, len(bands) > 1)]
                for spans, band in product(stretches, bands)
            ]
            return Job(pieces, program.cost, program.scratch, thread_count, program)

        # A span that reaches several bands is located for each, so bands are kept few.
        wanted = min(own_threads, program.cost // (_BAND_GRAINS * threads.GRAIN))
        bands = threads.split(rows, wanted if wanted > images else 1)
        self._by_images, self._spans = job([range(rows)]), images * program.spans
        self._by_bands = job(bands) if len(bands) > 1 else None
        self.search = None
        if self._by_bands and not key.sampling.antialias:  # Its stage passes over what misses.
            self.search = _by_spans(programs.for_find_rows(key), key, thread_count, True)

    def begin(self, values: Tensor, field: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        """The jobs' tensors: zeroed sums, the inputs and, for bands, each span's range of rows."""
        sums = self._staged.new() if self._staged else out
        pages.prefer_huge(sums)
        ctypes.memset(sums.data_ptr(), 0, sums.nbytes)
        if not self._by_bands:
            return sums, field, values
        ranges = np.full((self._spans, 2), (0, sums.shape[2]), np.int32)
        return sums, field, values, torch.from_numpy(ranges)

    def addition(self, tensors: Sequence[Tensor]) -> Bound:
        """After the search. Where spans reach most rows, each band would do all of the work."""
        if self.search:
            first, last = tensors[3].numpy().sum(axis=0, dtype=np.int64)
            if 2 * (last - first) > self._spans * (tensors[0].shape[2] - 1):
                return self._by_images, tensors[:3]
        return self._by_bands or self._by_images, tensors

    def __call__(self, values: Tensor, field: Tensor, out: Tensor) -> None:
        tensors = self.begin(values, field, out)
        if self.search:
            self.search.run(*tensors)
        run_together([self.addition(tensors)])
        _finish(tensors[0], out)


_sampler = plan_cache(512)(_Sampler)
_scatterer = plan_cache(512)(_Scatterer)


def _given(task: Gather) -> list[Tensor]:
    return [tensor for tensor in task if tensor is not None]


def _key(sampling: Sampling, *tensors: Tensor) -> ProgramKey:
    return ProgramKey(sampling, sampling.packed_fill, *map(TensorLayout.of, tensors))


def _interleaved(key: ProgramKey) -> TensorLayout | None:
    """A better layout for a small image of many channels: one load can then fetch several."""
    image = key.image
    is_planar = image.shape[1] % 4 == 0 and image.strides[1] != 1
    return image.interleaved() if is_planar and 2 * image.size <= key.out.size else None


def _finish(sums: Tensor, out: Tensor) -> None:
    if sums is not out:
        out.copy_(sums)


def _by_spans(program: Program, key: ProgramKey, thread_count: int, ranges: bool = False) -> Job:
    images, _, rows, *_ = key.image.shape
    parts = threads.split(images * program.spans, threads.piece_count(program.cost, thread_count))
    pieces = [[_call(program, key, spans, range(rows), ranges)] for spans in parts]
    return Job(pieces, program.cost, program.scratch, thread_count, program)


def _call(program: Program, key: ProgramKey, spans: range, band: range, ranges: bool) -> Call:
    """A job's fourth tensor is the key's `extra`, or with `ranges` the spans' rows."""
    bases = 0, 1, 2, 3 if key.extra else NOWHERE, 3 if ranges else NOWHERE
    rest = pack_args(band.start, band.stop) + program.args
    return Call(program.code, spans, program.span_cost, list(map(Place, bases)), rest)
