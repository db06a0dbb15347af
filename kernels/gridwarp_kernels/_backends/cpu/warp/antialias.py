"""The stage that filters over footprints, and the walk over their taps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from operator import or_
from typing import NamedTuple

import torch

from gridwarp_kernels.rules import MAX_TAPS
from ..simd.control import Variable, if_else, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import CACHE_LINE, Array, prefetch
from ..simd.numerics import add_tap, convert, empty_sum
from ..simd.runs import bytes_read, read_runs
from ..simd.values import Value, across_lanes, constant, fma, maximum, where
from .arguments import Stage, open_stage
from .filters import FilterVariant, weight_at
from .footprints import Footprints
from .padding import PaddedTaps, read_padded

# How many taps of a row to load at once.
_RUN = 4

# Loops over one row of the box, and gives each column's number and its channels' values.
Row = Callable[[Value], Iterator[tuple[Value, Sequence[Value]]]]


class AntialiasVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many share one evaluation of the weights."""
    interleaved: bool


@kernel
def filter_footprints(variant: AntialiasVariant, address: Value, scratch: Value) -> None:
    """Replace the plain result wherever a pixel has a footprint."""
    filtering, channels, _ = variant
    _, _, span, buffers = stage = open_stage(address, scratch, 2, filtering.values)
    footprints = Footprints(buffers)

    def average(i: Value, weights: "BoxWeights", plane: Value, row: Row, finite: bool) -> None:
        """Average over the box. Rows are summed apart, which keeps a large box's rounding small."""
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
            index, mean = buffers.index_of(i, plane + c), total.value / mass.value
            buffers.values[index] = where(footprints.count[0][i] != 0, mean, buffers.values[index])

    for i in span.vectors():
        with when((footprints.count[0][i] != 0).any()):
            weights = BoxWeights(filtering, footprints, i)
            read_boxes(variant, stage, i, weights, partial(average, i, weights))


def read_boxes(
    variant: AntialiasVariant,
    stage: Stage,
    i: Value,
    box: "BoxWeights",
    visit: Callable[[Value, Row, bool], None],
) -> None:
    """Call `visit` with each group's first channel, its taps, and whether those are surely finite.

    A vector of pixels loops over the largest of its boxes of taps. Taps outside a pixel's own
    footprint weigh 0.
    """
    (filtering, channels, interleaved), (args, axes, span, buffers) = variant, stage
    fill, width, height = Array(args.fill, filtering.values), box.width, box.height
    group = channels if interleaved else 1
    pixel = group * filtering.image.itemsize
    overhang = -(-bytes_read(filtering.image, _RUN * group) // pixel) - _RUN
    offsets = Array.on_stack(torch.int64, 1)

    def inside(plane: Value) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            first = span.image + plane * args.image_channel + y * axes[1].image_step
            lines = [first + c * args.image_channel for c in range(channels // group)]
            # Later rows of the result will read the box below this one.
            for line, lane in product(lines, range(0, LANES, max(1, CACHE_LINE // (_RUN * pixel)))):
                prefetch(line + height * axes[1].image_step + offsets.scalar(lane))
            for x in loop(0, width, _RUN):
                runs = []
                for line in lines:
                    starts = [line + x * pixel + offsets.scalar(lane) for lane in range(LANES)]
                    runs.append(read_runs(starts, filtering.image, _RUN * group))
                for k in range(_RUN):
                    with when(x + k < width):
                        tap = (run[k * group + c] for run in runs for c in range(group))
                        yield x + k, [convert(value, filtering.values) for value in tap]

        return row

    def anywhere(plane: Value, columns: PaddedTaps, rows: PaddedTaps) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            for x in loop(0, width):
                at = rows.offsets[y * LANES] + columns.offsets[x * LANES]
                beyond = maximum(rows.beyond[y * LANES], columns.beyond[x * LANES])
                values = []
                for c in (plane + k for k in range(channels)):
                    start = span.image + c * args.image_channel
                    values += read_padded(start, at, filtering.image, beyond, [fill.scalar(c)])
                yield x, values

        return row

    firsts = [first[i] for first in Footprints(buffers).first]
    loaded = (width + (_RUN - 1) & -_RUN) + overhang, height
    outside = (
        (first < 0) | (first > (axis.size - reach).to(torch.int32))
        for first, axis, reach in zip(firsts, axes, loaded, strict=True)
    )
    with if_else((args.wide_loads != 0) & ~reduce(or_, outside).any()) as (wide, narrow):
        with wide:
            x, y = (first.to(torch.int64) for first in firsts)
            offsets[0] = x * pixel + y * axes[1].image_step
            for plane in loop(0, args.channels, channels):
                visit(plane, inside(plane), not filtering.image.is_floating_point)
        with narrow:
            columns = PaddedTaps(firsts[0], width, axes[0], MAX_TAPS)
            rows = PaddedTaps(firsts[1], height, axes[1], MAX_TAPS)
            for plane in loop(0, args.channels, channels):
                visit(plane, anywhere(plane, columns, rows), False)


class BoxWeights:
    """The weights of a box of taps, one row at a time."""

    def __init__(self, filtering: FilterVariant, footprints: Footprints, i: Value) -> None:
        self._mode, self._dtype = filtering.mode, filtering.values
        self.width, self.height = (
            across_lanes(maximum, count[i]).to(torch.int64) for count in footprints.count
        )
        self.inverse = [entry[i] for entry in footprints.inverse]
        self.corner = [distance[i] for distance in footprints.distance]
        self.row = Array.on_stack(self._dtype, MAX_TAPS)
        self.row_sum = Variable(constant(0, self._dtype, LANES))

    def rows(self) -> Iterator[tuple[Value, Value]]:
        """Loop over each row's number and the factor that its weights in `row` still lack.

        Where a footprint is not tilted, as under any rotation with a uniform scale, the rows
        differ only in that factor.
        """
        (xx, xy, yy), (left, top) = self.inverse, self.corner
        tilted = (abs(xy) > torch.finfo(self._dtype).eps / 128).any()
        for y in loop(0, self.height):
            dy = top + y.to(self._dtype)
            with when(tilted | (y == 0)):
                self.row_sum.value = constant(0, self._dtype, LANES)
                for x in loop(0, self.width):
                    dx = left + x.to(self._dtype)
                    along = weight_at(self._mode, fma(xx, dx, xy * dy))
                    across = weight_at(self._mode, fma(xy, dx, yy * dy))
                    self.row[x * LANES] = weight = where(tilted, along * across, along)
                    self.row_sum.value += weight
            yield y, where(tilted, 1, weight_at(self._mode, yy * dy))
