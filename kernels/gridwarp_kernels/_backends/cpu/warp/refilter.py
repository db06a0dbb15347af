"""Filters the pixels where a warp shrinks over their footprints.

A vector of pixels goes through the largest of its boxes of taps. Taps outside a pixel's own
footprint weigh 0.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, either, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import CACHE_LINE, Array, prefetch
from gridwarp_kernels._backends.cpu.simd.numbers import add_tap, convert, empty_sum
from gridwarp_kernels._backends.cpu.simd.runs import bytes_read, read_runs
from gridwarp_kernels._backends.cpu.simd.values import (
    Value,
    across_lanes,
    constant,
    fma,
    maximum,
    where,
)
from gridwarp_kernels._backends.cpu.warp.job import Buffers, Span, read_job
from gridwarp_kernels._backends.cpu.warp.measure import MAX_TAPS, Footprints
from gridwarp_kernels._backends.cpu.warp.padding import Taps, read_padded
from gridwarp_kernels._backends.cpu.warp.taps import Filtering
from gridwarp_kernels._backends.cpu.warp.weights import weight_at

# How many taps of a row to load at once.
_RUN = 4

# Loops over one row of the box, and gives each column's number and its channels' values.
Row = Callable[[Value], Iterator[tuple[Value, Sequence[Value]]]]


class Refiltering(NamedTuple):
    filtering: Filtering
    channels: int
    """How many share one evaluation of the weights."""
    interleaved: bool


@kernel
def refilter(variant: Refiltering, address: Value, scratch: Value) -> None:
    filtering, channels, interleaved = variant
    job, axes = read_job(address, 2)
    span, buffers = Span.read(scratch), Buffers(scratch, job, filtering.values)
    footprints, fill = Footprints(buffers), Array(job.fill, filtering.values)
    together = channels if interleaved else 1
    pixel = together * filtering.image.itemsize
    overhang = -(-bytes_read(filtering.image, _RUN * together) // pixel) - _RUN
    offsets = Array.on_stack(torch.int64, 1)

    def inside(plane: Value, width: Value, height: Value) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            first = span.image + plane * job.image_channel + y * axes[1].image_step
            lines = [first + c * job.image_channel for c in range(channels // together)]
            # Later rows of the result will read the box below this one.
            for line, lane in product(lines, range(0, LANES, max(1, CACHE_LINE // (_RUN * pixel)))):
                prefetch(line + height * axes[1].image_step + offsets.scalar(lane))
            for x in loop(0, width, _RUN):
                runs = []
                for line in lines:
                    starts = [line + x * pixel + offsets.scalar(lane) for lane in range(LANES)]
                    runs.append(read_runs(starts, filtering.image, _RUN * together))
                for k in range(_RUN):
                    with when(x + k < width):
                        tap = (run[k * together + c] for run in runs for c in range(together))
                        yield x + k, [convert(value, filtering.values) for value in tap]

        return row

    def anywhere(plane: Value, width: Value, columns: Taps, rows: Taps) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            for x in loop(0, width):
                at = rows.offsets[y * LANES] + columns.offsets[x * LANES]
                beyond = maximum(rows.beyond[y * LANES], columns.beyond[x * LANES])
                values = []
                for c in (plane + k for k in range(channels)):
                    start = span.image + c * job.image_channel
                    values.append(read_padded(start, at, filtering.image, beyond, fill.scalar(c)))
                yield x, values

        return row

    def average(i: Value, plane: Value, weights: "_Weights", row: Row, finite: bool) -> None:
        """Rows are summed apart, which keeps the rounding error of a large footprint small."""
        zero = empty_sum(filtering.values, LANES)
        *totals, mass = (Variable(zero) for _ in range(channels + 1))
        for y, factor in weights.rows():
            sums = [Variable(zero) for _ in totals]
            for x, values in row(y):
                for total, value in zip(sums, values, strict=True):
                    total.value = add_tap(total.value, weights.row[x * LANES], value, finite)
            for total, part in zip(totals, sums, strict=True):
                total.value = add_tap(total.value, factor, part.value, finite)
            mass.value = fma(factor, weights.row_sum.value, mass.value)
        for c, total in enumerate(totals):
            place, mean = buffers.place(i, plane + c), total.value / mass.value
            buffers.values[place] = where(footprints.count[0][i] != 0, mean, buffers.values[place])

    for i in span.vectors():
        with when((footprints.count[0][i] != 0).any()):
            firsts = [first[i] for first in footprints.first]
            width, height = (across_lanes(maximum, n[i]).to(torch.int64) for n in footprints.count)
            weights = _Weights(filtering, footprints, i, width, height)
            loaded = (width + (_RUN - 1) & -_RUN) + overhang, height
            strays = (
                (first < 0) | (first > (axis.size - reach).to(torch.int32))
                for first, axis, reach in zip(firsts, axes, loaded, strict=True)
            )
            with either((job.packed != 0) & ~reduce(or_, strays).any()) as (wide, narrow):
                with wide:
                    x, y = (first.to(torch.int64) for first in firsts)
                    offsets[0] = x * pixel + y * axes[1].image_step
                    finite = not filtering.image.is_floating_point
                    for plane in loop(0, job.channels, channels):
                        average(i, plane, weights, inside(plane, width, height), finite)
                with narrow:
                    columns = Taps(firsts[0], width, axes[0], MAX_TAPS)
                    rows = Taps(firsts[1], height, axes[1], MAX_TAPS)
                    for plane in loop(0, job.channels, channels):
                        average(i, plane, weights, anywhere(plane, width, columns, rows), False)


class _Weights:
    """The weights of a box of taps, one row at a time."""

    def __init__(
        self, filtering: Filtering, footprints: Footprints, i: Value, width: Value, height: Value
    ) -> None:
        self._mode, self._dtype = filtering.mode, filtering.values
        self._width, self._height = width, height
        self._inverse = [entry[i] for entry in footprints.inverse]
        self._corner = [distance[i] for distance in footprints.distance]
        self.row = Array.on_stack(self._dtype, MAX_TAPS)
        self.row_sum = Variable(constant(0, self._dtype, LANES))

    def rows(self) -> Iterator[tuple[Value, Value]]:
        """Loop over each row's number and the factor that its weights in `row` still lack.

        Where a footprint is not tilted, as under any rotation with a uniform scale, the rows
        differ only in that factor.
        """
        (xx, xy, yy), (left, top) = self._inverse, self._corner
        tilted = (abs(xy) > torch.finfo(self._dtype).eps / 128).any()
        for y in loop(0, self._height):
            dy = top + y.to(self._dtype)
            with when(tilted | (y == 0)):
                self.row_sum.value = constant(0, self._dtype, LANES)
                for x in loop(0, self._width):
                    dx = left + x.to(self._dtype)
                    along = weight_at(self._mode, fma(xx, dx, xy * dy))
                    across = weight_at(self._mode, fma(xy, dx, yy * dy))
                    self.row[x * LANES] = weight = where(tilted, along * across, along)
                    self.row_sum.value += weight
            yield y, where(tilted, 1, weight_at(self._mode, yy * dy))
