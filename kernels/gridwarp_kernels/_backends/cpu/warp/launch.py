"""Cuts each task into pieces and runs them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._sampling import FieldGradient, Gather, Sampling, Scatter
from .. import pages, threads
from ..layout import TensorLayout
from ..simd.memory import pack_args
from . import programs
from .programs import Program, ProgramKey

# The image, field, out and extra of a `PieceArgs`.
Tensors = tuple[Tensor, Tensor, Tensor, Tensor | None]


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    """Always deterministic. Threads take whole images or, if those are too few, bands of them."""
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
    for task in tasks:
        pages.prefer_huge(task.out)
        launch = _BoundProgram(plan, sampling, task)
        pieces += launch.pieces(launch.program)
        total += launch.program.cost
    threads.run(pieces, total)


gather = partial(_run, programs.for_gather)
antialias = partial(_run, programs.for_antialias)
field_gradient = partial(_run, programs.for_field_gradient)


class _BoundProgram:
    """A program and the tensors that it is to run on."""

    def __init__(
        self, plan: Callable[[ProgramKey], Program], sampling: Sampling, tensors: Tensors
    ) -> None:
        layouts = [TensorLayout.of(tensor) for tensor in tensors if tensor is not None]
        self._key = ProgramKey(sampling, sampling.packed_fill, *layouts)
        self._addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        self._row_ranges = 0
        self.program = plan(self._key)
        self.images, _, self.rows, *_ = layouts[0].shape

    def pieces(self, program: Program) -> list[threads.Piece]:
        stretches = threads.split(self.images * program.spans, threads.piece_count(program.cost))
        return [partial(self.run, program, spans, range(self.rows)) for spans in stretches]

    def find_rows(self) -> list[threads.Piece]:
        """The pieces that must run before any that has only a band of the rows."""
        self._kept_alive = np.empty((self.images * self.program.spans, 2), np.int32)
        self._row_ranges = self._kept_alive.ctypes.data
        return self.pieces(programs.for_find_rows(self._key))

    def run(self, program: Program, spans: range, rows: range) -> None:
        words = spans.start, spans.stop, *self._addresses, self._row_ranges, rows.start, rows.stop
        program.code.run(pack_args(*words) + program.args, threads.scratch(program.scratch))
