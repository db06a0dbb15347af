"""Cuts each task into pieces and runs them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._sampling import FieldGradient, Gather, Sampling, Scatter
from ... import neighbours
from .. import pages, threads
from ..layout import TensorLayout
from ..simd.memory import pack_args
from ..simd.runs import bits_of
from . import programs
from .programs import Program, ProgramKey

# The image, field, out and extra of a `PieceArgs`.
Tensors = tuple[Tensor, Tensor, Tensor, Tensor | None]


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    """Always deterministic. Threads take whole images or, if those are too few, bands of them."""
    sums = [_new_sums(task) for task in tasks]
    _scatter(sampling, [task._replace(out=each) for task, each in zip(tasks, sums, strict=True)])
    for task, each in zip(tasks, sums, strict=True):
        if each is not task.out:
            _copy(each, task.out)


def field_gradient(sampling: Sampling, tasks: Sequence[FieldGradient]) -> None:
    if not sampling.antialias:
        _run(programs.for_field_gradient, sampling, tasks)
        return
    for task in tasks:
        shares = neighbours.new_shares(task)
        _run(programs.for_field_gradient, sampling, [task._replace(out=shares)])
        neighbours.add_up(shares, task.out)


def _scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    for task in tasks:
        pages.prefer_huge(task.out)
        # Not `zero_`, whose OpenMP threads would go on spinning beside ours.
        ctypes.memset(task.out.data_ptr(), 0, task.out.nbytes)
    launches = [
        _BoundProgram(programs.for_scatter, sampling, (out, field, values, None))
        for values, field, out in tasks
    ]
    total = sum(launch.program.cost for launch in launches)
    searches: list[threads.Piece] = []
    additions: list[threads.Piece] = []
    for launch in launches:
        spans, cost = launch.program.spans, launch.program.cost
        # A span that reaches several bands is located for each, so bands are kept few.
        wanted = min(round(torch.get_num_threads() * cost / total), cost // threads.GRAIN)
        bands = threads.split(launch.rows, wanted if wanted > launch.images else 1)
        if len(bands) > 1:
            searches += launch.find_rows()
        for images in threads.split(launch.images, threads.piece_count(cost)):
            stretch = range(images.start * spans, images.stop * spans)
            additions += [partial(launch.run, launch.program, stretch, band) for band in bands]
    threads.run(searches, total)
    threads.run(additions, total)


def _run(
    plan: Callable[[ProgramKey], Program],
    sampling: Sampling,
    tasks: Sequence[Gather] | Sequence[FieldGradient],
) -> None:
    pieces: list[threads.Piece] = []
    total = 0
    for image, field, result, extra in tasks:
        pages.prefer_huge(result if extra is None or extra.dtype == torch.bool else extra)
        if not sampling.antialias and _is_worth_interleaving(image, result):
            image = _copy(image, _new_interleaved(image))
        launch = _BoundProgram(plan, sampling, (image, field, result, extra))
        pieces += launch.pieces(launch.program)
        total += launch.program.cost
    threads.run(pieces, total)


gather = partial(_run, programs.for_gather)
antialias = partial(_run, programs.for_antialias)


def _is_worth_interleaving(image: Tensor, result: Tensor) -> bool:
    """For a small image of many channels, of which one load can then fetch several."""
    is_planar = image.shape[1] % 4 == 0 and image.stride(1) != 1
    return is_planar and 2 * image.numel() <= result.numel()


def _new_interleaved(like: Tensor) -> Tensor:
    return like.new_empty(like.movedim(1, -1).shape).movedim(-1, 1)


def _new_sums(task: Scatter) -> Tensor:
    return _new_interleaved(task.out) if _is_worth_interleaving(task.out, task.values) else task.out


def _copy(source: Tensor, target: Tensor) -> Tensor:
    """Through NumPy, for the same reason as the zeroing."""
    bits = bits_of(source.dtype)
    np.copyto(target.detach().view(bits).numpy(), source.detach().view(bits).numpy())
    return target


@lru_cache(maxsize=1024)
def _plan(plan: Callable[[ProgramKey], Program], key: ProgramKey) -> tuple[ProgramKey, Program]:
    return (key := key.in_one_row()), plan(key)


class _BoundProgram:
    """A program and the tensors that it is to run on."""

    def __init__(
        self, plan: Callable[[ProgramKey], Program], sampling: Sampling, tensors: Tensors
    ) -> None:
        layouts = [TensorLayout.of(tensor) for tensor in tensors if tensor is not None]
        self._key, self.program = _plan(plan, ProgramKey(sampling, sampling.packed_fill, *layouts))
        self._tensors = tensors  # A copy must outlive the pieces.
        self._addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        self._row_ranges = 0
        self.images, _, self.rows, *_ = layouts[0].shape

    def pieces(self, program: Program) -> list[threads.Piece]:
        stretches = threads.split(self.images * program.spans, threads.piece_count(program.cost))
        return [partial(self.run, program, spans, range(self.rows)) for spans in stretches]

    def find_rows(self) -> list[threads.Piece]:
        """The pieces that must run before any that has only a band of the rows."""
        self._kept_alive = np.empty((self.images * self.program.spans, 2), np.int32)
        self._row_ranges = self._kept_alive.ctypes.data
        if self._key.sampling.antialias:  # Its own stage passes over what misses the band.
            self._kept_alive[:] = 0, self.rows
            return []
        return self.pieces(_plan(programs.for_find_rows, self._key)[1])

    def run(self, program: Program, spans: range, rows: range) -> None:
        scratch, shared = threads.scratch(program.scratch), (*self._addresses, self._row_ranges)
        for step in threads.steps(spans, program.span_cost):
            piece = pack_args(step.start, step.stop, *shared, rows.start, rows.stop)
            program.code.run(piece + program.args, scratch)
