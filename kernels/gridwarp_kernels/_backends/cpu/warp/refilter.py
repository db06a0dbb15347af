"""Filters the pixels where a warp shrinks over their footprints.

A vector of pixels goes through the largest of its boxes of taps. Taps outside a pixel's own
footprint weigh 0, so its neighbours do not show in its bits.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, either, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.numbers import add_tap, convert, empty_sum
from gridwarp_kernels._backends.cpu.simd.runs import bytes_read, read_runs
from gridwarp_kernels._backends.cpu.simd.values import Value, across_lanes, fma, maximum, where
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

    def inside(plane: Value, width: Value) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            for x in loop(0, width, _RUN):
                runs = []
                for c in range(channels // together):
                    start = span.image + (plane + c) * job.image_channel
                    start += y * axes[1].image_step + x * pixel
                    starts = [start + offsets.scalar(lane) for lane in range(LANES)]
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

    def average(i: Value, plane: Value, height: Value, row: Row, finite: bool) -> None:
        """Rows are summed apart, which keeps the rounding error of a large footprint small."""
        dtype, (left, top) = filtering.values, (each[i] for each in footprints.distance)
        xx, xy, yy = footprints.xx[i], footprints.xy[i], footprints.yy[i]
        totals = [Variable(empty_sum(dtype, LANES)) for _ in range(channels + 1)]
        for y in loop(0, height):
            dy = top + y.to(dtype)
            a, b = fma(xy, dy, xx * left), fma(yy, dy, xy * left)
            *sums, mass = parts = [Variable(empty_sum(dtype, LANES)) for _ in totals]
            for x, values in row(y):
                along, across = fma(xx, x.to(dtype), a), fma(xy, x.to(dtype), b)
                weight = weight_at(filtering.mode, along) * weight_at(filtering.mode, across)
                mass.value += weight
                for total, value in zip(sums, values, strict=True):
                    total.value = add_tap(total.value, weight, value, finite)
            for total, part in zip(totals, parts, strict=True):
                total.value += part.value
        for c, total in enumerate(totals[:-1]):
            place, mean = buffers.place(i, plane + c), total.value / totals[-1].value
            buffers.values[place] = where(footprints.count[0][i] != 0, mean, buffers.values[place])

    for i in span.vectors():
        with when((footprints.count[0][i] != 0).any()):
            firsts = [first[i] for first in footprints.first]
            width, height = (across_lanes(maximum, n[i]).to(torch.int64) for n in footprints.count)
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
                        average(i, plane, height, inside(plane, width), finite)
                with narrow:
                    columns = Taps(firsts[0], width, axes[0], MAX_TAPS)
                    rows = Taps(firsts[1], height, axes[1], MAX_TAPS)
                    for plane in loop(0, job.channels, channels):
                        average(i, plane, height, anywhere(plane, width, columns, rows), False)
