"""Runs a kernel that is one loop over a result's pixels, and so needs none of a warp's stages.

Its tensors are N×[D×]H×W×components, with any strides. The first is the result.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._tasks.caches import plan_cache
from . import threads
from .jobs import CpuJob, NativeCall, Place
from .layout import TensorLayout, prefer_huge_pages
from .simd.control import loop, odometer
from .simd.jit import LANES, Compiled
from .simd.memory import CACHE_LINE, Pixels, arg_words, pack_args, prefetch
from .simd.runs import lane_addresses, read_each, read_runs
from .simd.values import Value, lane_numbers, minimum

# Work is handed out in stretches of a row, of at most so many pixels.
_STRETCH = 1024
_PIXELS_AHEAD, _ROWS_AHEAD = 256, 3


class Format(NamedTuple):
    """What a kernel knows of a tensor at compile time."""

    dtype: torch.dtype
    components: int
    is_interleaved: bool

    @classmethod
    def of(cls, tensor: Tensor) -> "Format":
        return cls(tensor.dtype, tensor.shape[-1], tensor.stride(-1) == 1)


class Cursor(NamedTuple):
    """Where the loop is: a vector of pixels from `origin` on, of which `remaining` exist."""

    origin: list[Value]
    remaining: Value

    @property
    def pixels(self) -> list[Value]:
        """Each lane's (x, y[, z]), as int32."""
        x, *others = (each.to(torch.int32).broadcast(LANES) for each in self.origin)
        return [x + lane_numbers(LANES), *others]


class View(NamedTuple):
    """One image of a tensor's batch. Steps are in bytes and, like sizes, have x first."""

    format: Format
    address: Value
    component_step: Value
    steps: list[Value]
    sizes: list[Value]

    def read(self, cursor: Cursor) -> list[Value]:
        return self._pixels.read(self._reach(cursor), cursor.remaining)

    def write(self, cursor: Cursor, values: Sequence[Value]) -> None:
        self._pixels.write(self._reach(cursor), cursor.remaining, values)

    def at(self, pixel: Sequence[Value]) -> Value:
        return reduce(add, map(Value.__mul__, pixel, self.steps), self.address)

    def offsets(self, axis: int, indices: Value) -> Value:
        """Turn a vector of indices inside the image into bytes along an axis."""
        return indices.view(torch.uint32).to(torch.int64) * self.steps[axis]

    def fetch(self, offsets: Value) -> list[Value]:
        """Read the pixel at each lane's offset."""
        dtype, count, is_interleaved = self.format
        places = lane_addresses(self.address, offsets)
        whole = count - (count * dtype.itemsize % 16 == 12) if is_interleaved else 0
        singles = ([at + c * self.component_step for at in places] for c in range(whole, count))
        # A run of 12 bytes would be loaded as 16, and so pass the tensor's end.
        return [*read_runs(places, dtype, whole), *(read_each(each, dtype) for each in singles)]

    def prefetch_below(self, offsets: Value) -> None:
        """Ask for what later rows will fetch, along a curve that hardware cannot predict."""
        below, size = self.address + _ROWS_AHEAD * self.steps[1], self.format.dtype.itemsize
        together = self.format.components if self.format.is_interleaved else 1
        for c in range(0, self.format.components, together):
            for lane in range(0, LANES, max(1, CACHE_LINE // (size * together))):
                prefetch(below + c * self.component_step + offsets[lane])

    def _reach(self, cursor: Cursor) -> Value:
        """Give the cursor's address, and ask for the pixels that come some way after it."""
        address = self.at(cursor.origin)
        self._pixels.prefetch(address + _PIXELS_AHEAD * self.steps[0])
        return address

    @property
    def _pixels(self) -> Pixels:
        return Pixels(self.format.dtype, self.steps[0], self.format.components, self.component_step)


def each_vector(
    address: Value, axes: int, formats: Sequence[Format]
) -> Iterator[tuple[Cursor, list[View]]]:
    """Emit a kernel's loop, which gives each vector of pixels and a view of each tensor."""
    words = arg_words(address)
    first, end, *starts = islice(words, 2 + len(formats))
    layouts = [list(islice(words, 2 + 2 * axes)) for _ in formats]
    width, *others = layouts[0][2 + axes :]
    for _, (stretch, *row, n) in odometer(first, end, [(width - 1) // _STRETCH + 1, *others]):
        views = [
            View(format, start + n * batch_step, component_step, rest[:axes], rest[axes:])
            for format, start, (batch_step, component_step, *rest) in zip(
                formats, starts, layouts, strict=True
            )
        ]
        for x in loop(stretch * _STRETCH, minimum((stretch + 1) * _STRETCH, width), LANES):
            yield Cursor([x, *row], width - x), views


def run_rows(code: Compiled, tensors: Sequence[Tensor], pixel_cost: int) -> None:
    prefer_huge_pages(tensors[0])
    layouts = map(TensorLayout.of, tensors)
    _job(code, pixel_cost, torch.get_num_threads(), *layouts).run(*tensors)


@plan_cache(64)
def _job(code: Compiled, pixel_cost: int, thread_count: int, *layouts: TensorLayout) -> CpuJob:
    *rows, width, _ = layouts[0].shape
    cost, places = math.prod(rows) * width * pixel_cost, list(map(Place, range(len(layouts))))
    described = (
        (each.steps[0], each.steps[-1], *each.steps[-2:0:-1], *each.shape[-2:0:-1])
        for each in layouts
    )
    rest, unit_cost = pack_args(*chain(*described)), max(LANES, min(width, _STRETCH)) * pixel_cost
    stretches = math.prod(rows) * -(-width // _STRETCH)
    parts = threads.split(stretches, threads.piece_count(cost, thread_count))
    pieces = [[NativeCall(code, part, unit_cost, places, rest)] for part in parts]
    return CpuJob(pieces, cost, 0, thread_count, None)
