"""The stages that find where a warp shrinks, and filter over each such pixel's footprint.

With J the Jacobian of the position, the footprint is S = √(J·Jᵀ), its eigenvalues clamped. J is
in fp64, since rounding would decide which of two nearly equal steps is the shorter.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import NamedTuple

import torch

from gridwarp_kernels._sampling import MAX_RADIUS, MIN_SHRINK
from ..simd.control import Variable, if_else, loop, when
from ..simd.jit import LANES, call, kernel
from ..simd.memory import CACHE_LINE, Array, load, prefetch
from ..simd.numerics import add_tap, convert, empty_sum
from ..simd.runs import bytes_read, read_runs
from ..simd.values import Value, across_lanes, clamp, constant, fma, maximum, minimum, where
from .arguments import MAX_SPAN, SLOT, UNKNOWN, Buffers, Span, WarpArgs, open_stage
from .filters import FilterVariant, weight_at
from .padding import PaddedTaps, is_all_padding, read_padded

# A span must leave room in the buffers for a neighbour at each end.
MAX_ANTIALIAS_SPAN = MAX_SPAN - LANES
# No footprint covers more taps along an axis.
MAX_TAPS = math.ceil(2 * math.sqrt(2) * MAX_RADIUS)
# How many taps of a row to load at once.
_RUN = 4

# Loops over one row of the box, and gives each column's number and its channels' values.
Row = Callable[[Value], Iterator[tuple[Value, Sequence[Value]]]]


class FootprintVariant(NamedTuple):
    radius: int
    values: torch.dtype
    matrix: bool


class Footprints:
    """For each pixel of the span, the box of taps around its footprint, x first, and S⁻¹."""

    _SLOTS = 9
    BYTES = _SLOTS * SLOT + 3 * Buffers.FIXED_BYTES

    def __init__(self, buffers: Buffers) -> None:
        slots = (buffers.rest + k * SLOT for k in range(self._SLOTS + 1))
        self.first = [Array(next(slots), torch.int32) for _ in range(2)]
        # 0 where the plain filter's result stands.
        self.count = [Array(next(slots), torch.int32) for _ in range(2)]
        # From the position to the first tap.
        self.distance = [Array(next(slots), buffers.values.dtype) for _ in range(2)]
        # The entries xx, xy and yy.
        self.inverse = [Array(next(slots), buffers.values.dtype) for _ in range(3)]
        # Scratch memory in which to locate the span's own row and its two neighbours.
        start = next(slots)
        self.rows = [start + k * Buffers.FIXED_BYTES for k in range(3)]


class _RowPositions(NamedTuple):
    whole: list[Value]
    fraction: list[Value]
    known: Value

    @classmethod
    def read(
        cls, scratch: Value, args: WarpArgs[Value], i: Value, exists: Value
    ) -> "_RowPositions":
        buffers = Buffers(scratch, args, torch.float64)
        whole, fraction = ([a[i] for a in both[:2]] for both in (buffers.whole, buffers.fraction))
        return cls(whole, fraction, exists & (whole[0] != UNKNOWN))


class _FootprintShape:
    """The size and tilt of the footprints of a vector of pixels."""

    def __init__(self, variant: FootprintVariant) -> None:
        self._variant = variant
        zero = constant(0, variant.values, LANES)
        self.shrinks = Variable(zero != 0)
        self.inverse = [Variable(zero) for _ in range(3)]
        # How far the footprint extends along x and y.
        self.reach = [Variable(zero) for _ in range(2)]

    def update(self, along_x: Sequence[Value], along_y: Sequence[Value]) -> None:
        (ux, vx), (uy, vy), (radius, dtype, _) = along_x, along_y, self._variant
        # J·Jᵀ is mean·I + [[skew, shear], [shear, -skew]], with eigenvalues mean ± spread.
        xx, yy, shear = ux * ux + uy * uy, vx * vx + vy * vy, ux * vx + uy * vy
        mean = (xx + yy) * 0.5
        skew = xx - mean
        spread = (skew * skew + shear * shear + 1e-12 * (mean + 1) * (mean + 1)).sqrt()
        self.shrinks.value = mean + spread > MIN_SHRINK**2

        with when(self.shrinks.value.any()):
            most = (MAX_RADIUS / radius) ** 2
            major, minor = (
                where(value > MIN_SHRINK**2, clamp(value, 1, most), 1).to(dtype).sqrt()
                for value in (mean + spread, mean - spread)
            )
            skew, shear, spread = (value.to(dtype) for value in (skew, shear, spread))
            middle, tilt = (major + minor) * 0.5, (major - minor) / (2 * spread)
            sxx, sxy, syy = middle + tilt * skew, tilt * shear, middle - tilt * skew
            shrinkage = constant(1, dtype) / (major * minor)
            for entry, cofactor in zip(self.inverse, (syy, 0 - sxy, sxx), strict=True):
                entry.value = cofactor * shrinkage
            for reach, diagonal in zip(self.reach, (sxx, syy), strict=True):
                reach.value = (diagonal + abs(sxy)) * radius


@kernel
def find_footprints(variant: FootprintVariant, address: Value, scratch: Value) -> None:
    """Fill `Footprints`, from the positions of the span's pixels and of their four neighbours."""
    args, axes, span, buffers = open_stage(address, scratch, 2, variant.values)
    (x, y), shape, footprints = axes, _FootprintShape(variant), Footprints(buffers)
    above, level, below = footprints.rows
    has_above, has_below = span.y > 0, span.y < y.out_size - 1
    # An affine warp has one Jacobian, so the span's first vector is enough.
    affine = _is_affine(args, span) if variant.matrix else constant(0, torch.bool)
    measured = span._replace(length=where(affine, minimum(span.length, LANES), span.length))

    lead = minimum(span.x, 1)
    length = minimum(measured.length + 1, x.out_size - span.x) + lead
    widened = span._replace(length=length, field=span.field - lead * x.field_step, x=span.x - lead)
    widened.write(level)
    call(args.locate, address, level)
    for row, exists, step in ((above, has_above, -1), (below, has_below, 1)):
        with when(exists):
            measured._replace(field=span.field + step * y.field_step, y=span.y + step).write(row)
            call(args.locate, address, row)

    for i in span.vectors():
        with when(i < measured.length):
            column, last = span.pixels(i)[0], (x.out_size - 1).to(torch.int32)
            here = _RowPositions.read(level, args, i + lead, span.holds(i))
            left = _RowPositions.read(level, args, i + lead - 1, column > 0)
            right = _RowPositions.read(level, args, i + lead + 1, column < last)
            up = _RowPositions.read(above, args, i, has_above)
            down = _RowPositions.read(below, args, i, has_below)
            shape.update(_shorter_step(left, here, right), _shorter_step(up, here, down))

        shrinks = shape.shrinks.value & span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
        footprints.count[0][i] = constant(0, torch.int32, LANES)
        with when(shrinks.any()):
            for entry, array in zip(shape.inverse, footprints.inverse, strict=True):
                array[i] = entry.value
            firsts, counts = [], []
            for k, reach in enumerate(shape.reach):
                fraction = buffers.fraction[k][i]
                start, end = (fraction - reach.value).floor() + 1, (fraction + reach.value).floor()
                firsts.append(buffers.whole[k][i] + clamp(start, -MAX_TAPS, 1).to(torch.int32))
                counts.append(clamp(end - start + 1, 1, MAX_TAPS).to(torch.int32))
                footprints.distance[k][i] = start - fraction
            shrinks &= ~is_all_padding(firsts, counts, axes)
            # Marked as unknown, these pixels are skipped by the sampling stages.
            buffers.whole[0][i] = where(shrinks, UNKNOWN, buffers.whole[0][i])
            for k in range(2):
                footprints.first[k][i] = where(shrinks, firsts[k], 0)
                footprints.count[k][i] = where(shrinks, counts[k], 0)


def _is_affine(args: WarpArgs[Value], span: Span) -> Value:
    row = span.field + 2 * args.matrix_row
    return (load(row, torch.float64) == 0) & (load(row + args.field_component, torch.float64) == 0)


def _shorter_step(
    before: _RowPositions, here: _RowPositions, after: _RowPositions
) -> Sequence[Value]:
    """The longer step may cross a motion boundary. With no known neighbour the step is 0."""
    (behind, behind_length), (ahead, ahead_length) = _step(before, here), _step(here, after)
    return [where(ahead_length <= behind_length, a, b) for a, b in zip(ahead, behind, strict=True)]


def _step(start: _RowPositions, end: _RowPositions) -> tuple[list[Value], Value]:
    usable = start.known & end.known
    wholes = (
        b.to(torch.float64) - a.to(torch.float64)
        for a, b in zip(start.whole, end.whole, strict=True)
    )
    fractions = (b - a for a, b in zip(start.fraction, end.fraction, strict=True))
    u, v = (where(usable, w + f, 0) for w, f in zip(wholes, fractions, strict=True))
    return [u, v], where(usable, u * u + v * v, math.inf)


class AntialiasVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many share one evaluation of the weights."""
    interleaved: bool


@kernel
def filter_footprints(variant: AntialiasVariant, address: Value, scratch: Value) -> None:
    """Replace the plain result wherever a pixel has a footprint.

    A vector of pixels loops over the largest of its boxes of taps. Taps outside a pixel's own
    footprint weigh 0.
    """
    filtering, channels, interleaved = variant
    args, axes, span, buffers = open_stage(address, scratch, 2, filtering.values)
    footprints, fill = Footprints(buffers), Array(args.fill, filtering.values)
    group = channels if interleaved else 1
    pixel = group * filtering.image.itemsize
    overhang = -(-bytes_read(filtering.image, _RUN * group) // pixel) - _RUN
    offsets = Array.on_stack(torch.int64, 1)

    def inside(plane: Value, width: Value, height: Value) -> Row:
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

    def anywhere(plane: Value, width: Value, columns: PaddedTaps, rows: PaddedTaps) -> Row:
        def row(y: Value) -> Iterator[tuple[Value, Sequence[Value]]]:
            for x in loop(0, width):
                at = rows.offsets[y * LANES] + columns.offsets[x * LANES]
                beyond = maximum(rows.beyond[y * LANES], columns.beyond[x * LANES])
                values = []
                for c in (plane + k for k in range(channels)):
                    start = span.image + c * args.image_channel
                    values.append(read_padded(start, at, filtering.image, beyond, fill.scalar(c)))
                yield x, values

        return row

    def average(i: Value, plane: Value, weights: "_BoxWeights", row: Row, finite: bool) -> None:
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
            index, mean = buffers.index_of(i, plane + c), total.value / mass.value
            buffers.values[index] = where(footprints.count[0][i] != 0, mean, buffers.values[index])

    for i in span.vectors():
        with when((footprints.count[0][i] != 0).any()):
            firsts = [first[i] for first in footprints.first]
            width, height = (across_lanes(maximum, n[i]).to(torch.int64) for n in footprints.count)
            weights = _BoxWeights(filtering, footprints, i, width, height)
            loaded = (width + (_RUN - 1) & -_RUN) + overhang, height
            outside = (
                (first < 0) | (first > (axis.size - reach).to(torch.int32))
                for first, axis, reach in zip(firsts, axes, loaded, strict=True)
            )
            with if_else((args.wide_loads != 0) & ~reduce(or_, outside).any()) as (wide, narrow):
                with wide:
                    x, y = (first.to(torch.int64) for first in firsts)
                    offsets[0] = x * pixel + y * axes[1].image_step
                    finite = not filtering.image.is_floating_point
                    for plane in loop(0, args.channels, channels):
                        average(i, plane, weights, inside(plane, width, height), finite)
                with narrow:
                    columns = PaddedTaps(firsts[0], width, axes[0], MAX_TAPS)
                    rows = PaddedTaps(firsts[1], height, axes[1], MAX_TAPS)
                    for plane in loop(0, args.channels, channels):
                        average(i, plane, weights, anywhere(plane, width, columns, rows), False)


class _BoxWeights:
    """The weights of a box of taps, one row at a time."""

    def __init__(
        self,
        filtering: FilterVariant,
        footprints: Footprints,
        i: Value,
        width: Value,
        height: Value,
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
