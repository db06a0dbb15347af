"""Cuts each task into pieces and runs them."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._backends.cpu import pages, threads
from gridwarp_kernels._backends.cpu.layout import Layout
from gridwarp_kernels._backends.cpu.simd.memory import pack_job
from gridwarp_kernels._backends.cpu.warp import programs
from gridwarp_kernels._backends.cpu.warp.programs import Program, Setting
from gridwarp_kernels._sampling import Gather, Sampling, Scatter, Slope

# The image, field, out and extra of a `Piece`.
Tensors = tuple[Tensor, Tensor, Tensor, Tensor | None]


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    _sweep(programs.gathering, sampling, tasks)


def antialias(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    _sweep(programs.antialiasing, sampling, tasks)


def slope(sampling: Sampling, tasks: Sequence[Slope]) -> None:
    _sweep(programs.sloping, sampling, tasks)


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    """Always deterministic. Threads take whole images or, if those are too few, bands of them."""
    for task in tasks:
        pages.prefer_huge(task.out)
        # Not `zero_`, whose OpenMP threads would go on spinning beside ours.
        ctypes.memset(task.out.data_ptr(), 0, task.out.nbytes)
    launches = [
        _Launch(programs.scattering, sampling, (out, field, values, None))
        for values, field, out in tasks
    ]
    total = sum(launch.program.cost for launch in launches)
    surveys: list[threads.Piece] = []
    deposits: list[threads.Piece] = []
    for launch in launches:
        spans, cost = launch.program.spans, launch.program.cost
        # A span that reaches several bands is located for each, so there are as few as will do.
        wanted = min(round(torch.get_num_threads() * cost / total), cost // threads.GRAIN)
        bands = threads.cut(launch.rows, wanted if wanted > launch.images else 1)
        if len(bands) > 1:
            surveys += launch.survey()
        for images in threads.cut(launch.images, threads.shares(cost)):
            stretch = range(images.start * spans, images.stop * spans)
            deposits += [partial(launch.run, launch.program, stretch, band) for band in bands]
    threads.run(surveys, total)
    threads.run(deposits, total)


def _sweep(
    plan: Callable[[Setting], Program],
    sampling: Sampling,
    tasks: Sequence[Gather] | Sequence[Slope],
) -> None:
    pieces: list[threads.Piece] = []
    total = 0
    for task in tasks:
        pages.prefer_huge(task.out)
        launch = _Launch(plan, sampling, task)
        pieces += launch.pieces(launch.program)
        total += launch.program.cost
    threads.run(pieces, total)


class _Launch:
    """A program and the tensors that it is to run on."""

    def __init__(
        self, plan: Callable[[Setting], Program], sampling: Sampling, tensors: Tensors
    ) -> None:
        fill = struct.pack(f"{len(sampling.fill)}d", *sampling.fill)
        layouts = [Layout.of(tensor) for tensor in tensors if tensor is not None]
        self._setting = Setting(sampling, fill, *layouts)
        self._addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        self._reaches = 0
        self.program = plan(self._setting)
        self.images, _, self.rows, *_ = layouts[0].shape

    def pieces(self, program: Program) -> list[threads.Piece]:
        stretches = threads.cut(self.images * program.spans, threads.shares(program.cost))
        return [partial(self.run, program, spans, range(self.rows)) for spans in stretches]

    def survey(self) -> list[threads.Piece]:
        """The pieces that must run before any that has only a band of the rows."""
        self._notes = np.empty((self.images * self.program.spans, 2), np.int32)
        self._reaches = self._notes.ctypes.data
        return self.pieces(programs.surveying(self._setting))

    def run(self, program: Program, spans: range, rows: range) -> None:
        words = spans.start, spans.stop, *self._addresses, self._reaches, rows.start, rows.stop
        program.code.run(pack_job(*words) + program.job, threads.scratch(program.scratch))
