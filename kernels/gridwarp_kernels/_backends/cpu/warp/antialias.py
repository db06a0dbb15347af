"""The stage that filters over footprints, and the walk over their taps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from operator import add
from typing import NamedTuple

import torch

from gridwarp_kernels._options import Mode
from gridwarp_kernels.rules import MAX_TAPS
from ..simd.control import Variable, if_else, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import CACHE_LINE, Array, opaque, prefetch
from ..simd.numerics import add_tap, convert, empty_sum
from ..simd.runs import pixels_read, read_runs
from ..simd.values import Value, across_lanes, constant, fma, maximum, minimum, where
from .arguments import Stage, open_stage
from .filters import FilterVariant, Softness, weight_at
from .footprints import Footprints
from .padding import PaddedTaps, is_any_outside, read_padded

# How many taps of a row to load at once. Of RGB8, one load holds five.
_RUN = 4
# The sides of the boxes that hold a tent which shrinks by up to 1.5, and by up to 2.
_SMALL_SIDES, _ANY_SIDE = (3, 4), 255

# Loops over one row of the box, and gives each column's number and its channels' values.
Row = Callable[[Value], Iterator[tuple[Value, Sequence[Value]]]]


class AntialiasVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many share one evaluation of the weights."""
    interleaved: bool

    @property
    def group(self) -> int:
        """How many channels lie side by side."""
        return self.channels if self.interleaved else 1

    @property
    def step(self) -> int:
        """The bytes from one pixel to the next, where wide loads can read the image."""
        return self.group * self.filtering.image.itemsize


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

    _choose_ways(variant, stage)
    for i in span.vectors():
        for side in _SMALL_SIDES if filtering.mode == "bilinear" else ():
            with when(buffers.way.scalar(i) == side):
                _filter_small_boxes(variant, stage, i, side)
        with when(buffers.way.scalar(i) == _ANY_SIDE):
            weights = BoxWeights(filtering, footprints, i)
            read_boxes(variant, stage, i, weights, partial(average, i, weights))


def _choose_ways(variant: AntialiasVariant, stage: Stage) -> None:
    """Give each vector the small side that holds its boxes, or `_ANY_SIDE`, or 0 if it has none.

    A loop of its own, because lanes are read back from memory faster than from registers.
    """
    args, axes, span, buffers = stage
    footprints, (least, most) = Footprints(buffers), _SMALL_SIDES
    reaches = pixels_read(variant.filtering.image, most, variant.group), most
    lasts = [(axis.size - reach).to(torch.int32) for axis, reach in zip(axes, reaches, strict=True)]
    is_tent = (args.wide_loads != 0) & (variant.filtering.mode == "bilinear")
    may_be_small = is_tent & (lasts[0] >= 0) & (lasts[1] >= 0)
    for i in span.vectors():
        buffers.way[i] = constant(0, torch.uint8)
        with when((shrinks := footprints.count[0][i] != 0).any()):
            x, y = (first[i].view(torch.uint32) for first in footprints.first)
            xx, xy, yy = (entry[i] for entry in footprints.inverse)
            side = maximum(*(count[i] for count in footprints.count))
            leaves = (x > lasts[0].view(torch.uint32)) | (y > lasts[1].view(torch.uint32))
            is_unfit = leaves | (side > most) | Softness.of(minimum(xx, yy), xy).is_begun
            way = where((side > least).any(), constant(most, torch.uint8), least)
            buffers.way[i] = where(may_be_small & ~(shrinks & is_unfit).any(), way, _ANY_SIDE)
            offsets = x.to(torch.int64) * variant.step + y.to(torch.int64) * axes[1].image_step
            Array(buffers.offsets, torch.int64)[i] = offsets


def _filter_small_boxes(variant: AntialiasVariant, stage: Stage, i: Value, side: int) -> None:
    """Filter a vector of pixels by the plain tent, unrolled over boxes that lie in the image."""
    (filtering, channels, _), (args, axes, span, buffers) = variant, stage
    footprints, group, dtype = Footprints(buffers), variant.group, filtering.values
    inverse = [entry[i] for entry in footprints.inverse]
    left, top = (distance[i] for distance in footprints.distance)
    taps = list(product(range(side), repeat=2))
    weights = {(y, x): _tap_weight("bilinear", inverse, left + x, top + y) for y, x in taps}
    scale = constant(1, dtype) / reduce(add, weights.values())
    offsets, step = Array(buffers.offsets + 8 * i, torch.int64), axes[1].image_step
    finite = not filtering.image.is_floating_point

    for plane in loop(0, args.channels, channels):
        for first in range(0, channels, group):
            start = span.image + (plane + first) * args.image_channel
            for lane in range(0, LANES, max(1, CACHE_LINE // (3 * variant.step))):
                prefetch(start + 3 * side * step + offsets.scalar(lane))
            totals = [empty_sum(dtype, LANES)] * group
            for y in range(side):
                line = opaque(start + y * step)
                places = [line + offsets.scalar(lane) for lane in range(LANES)]
                for k, value in enumerate(read_runs(places, filtering.image, side * group)):
                    x, c = divmod(k, group)
                    totals[c] = add_tap(totals[c], weights[y, x], convert(value, dtype), finite)
            for c, total in enumerate(totals):
                index, shrinks = buffers.index_of(i, plane + first + c), footprints.count[0][i] != 0
                buffers.values[index] = where(shrinks, total * scale, buffers.values[index])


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
    (filtering, channels, _), (args, axes, span, buffers) = variant, stage
    fill, width, height = Array(args.fill, filtering.values), box.width, box.height
    group, pixel, length = variant.group, variant.step, 5 if variant.step == 3 else _RUN
    offsets = Array.on_stack(torch.int64, 1)

    def inside(plane: Value) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            first = span.image + plane * args.image_channel + y * axes[1].image_step
            lines = [first + c * args.image_channel for c in range(channels // group)]
            # Later rows of the result will read the box below this one.
            for line, lane in product(
                lines, range(0, LANES, max(1, CACHE_LINE // (length * pixel)))
            ):
                prefetch(line + height * axes[1].image_step + offsets.scalar(lane))
            for x in loop(0, width, length):
                runs = []
                # Were these not opaque, LLVM would keep a counter in memory for each lane.
                for line in (opaque(line + x * pixel) for line in lines):
                    starts = [line + offsets.scalar(lane) for lane in range(LANES)]
                    run = read_runs(starts, filtering.image, length * group)
                    runs.append([convert(value, filtering.values) for value in run])
                for k in range(length):
                    with when(x + k < width):
                        yield x + k, [run[k * group + c] for run in runs for c in range(group)]

        return row

    def anywhere(plane: Value, columns: PaddedTaps, rows: PaddedTaps) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            for x in loop(0, width):
                at = rows.offsets[y * LANES] + columns.offsets[x * LANES]
                beyond = maximum(rows.beyond[y * LANES], columns.beyond[x * LANES])
                values = []
                for c in (plane + k for k in range(0, channels, group)):
                    start = span.image + c * args.image_channel
                    fills = [fill.scalar(c + k) for k in range(group)]
                    values += read_padded(start, at, filtering.image, beyond, fills)
                yield x, values

        return row

    firsts = [first[i] for first in Footprints(buffers).first]
    loaded = (width - 1) // length * length + pixels_read(filtering.image, length, group), height
    with if_else((args.wide_loads != 0) & ~is_any_outside(firsts, loaded, axes)) as (wide, narrow):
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
        self.softness = [Softness.of(own, self.inverse[1]) for own in self.inverse[::2]]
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
        first, second = (each.amount for each in self.softness)
        is_soft = (
            (self.softness[0].is_begun | self.softness[1].is_begun).any()
            if self._mode == "bilinear"
            else None
        )

        def weigh_row(weight_of: Callable[[Value], Value]) -> None:
            self.row_sum.value = constant(0, self._dtype, LANES)
            column = Variable(constant(0, self._dtype, LANES))
            for x in loop(0, self.width):
                self.row[x * LANES] = weight = weight_of(left + column.value)
                column.value += 1
                self.row_sum.value += weight

        with when(~tilted):
            weigh_row(lambda dx: weight_at(self._mode, xx * dx, first))
        for y in loop(0, self.height):
            dy = top + y.to(self._dtype)
            tap = partial(_tap_weight, self._mode, self.inverse, dy=dy)
            with when(tilted if is_soft is None else tilted & ~is_soft):
                weigh_row(tap)
            if is_soft is not None:
                with when(tilted & is_soft):
                    weigh_row(partial(tap, softness=(first, second)))
            yield y, where(tilted, 1, weight_at(self._mode, yy * dy, second))


def _tap_weight(
    mode: Mode,
    inverse: Sequence[Value],
    dx: Value,
    dy: Value,
    softness: Sequence[Value | None] = (None, None),
) -> Value:
    xx, xy, yy = inverse
    along = weight_at(mode, fma(xx, dx, xy * dy), softness[0])
    return along * weight_at(mode, fma(xy, dx, yy * dy), softness[1])
