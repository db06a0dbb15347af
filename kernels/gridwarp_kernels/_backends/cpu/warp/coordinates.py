"""From a field to the position in the image that each result pixel reads, and the mask."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import torch

from gridwarp_kernels._tasks.sampling import FAR, MARGIN, Source
from gridwarp_kernels.rules import UNKNOWN_FLOW
from ..simd.control import Variable, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import Array, Pixels, load
from ..simd.numerics import convert
from ..simd.runs import read_each
from ..simd.values import Value, clamp, constant, fma, lane_numbers, minimum, shuffle, where
from .arguments import MAX_SPAN, UNKNOWN, Axes, Axis, RowSpan, WarpArgs, open_stage
from .padding import fold, wraps

# Loops over the span: the index of each vector of pixels, the field's components there, and whether
# those are surely known and within `FAR`.
Reader = Iterator[tuple[Value, list[Value], bool]]

_RELATIVE = ("flow", "coarse")


class LocateVariant(NamedTuple):
    source: Source
    axes: int
    field: torch.dtype
    coordinates: torch.dtype
    fractions: torch.dtype | None
    """None rounds each position to the nearest pixel."""
    masks: bool = True
    """Whether to write the mask, if the task has one."""
    fuses: bool = False
    """Whether a grid's product and sum round once, as in torch's vectorised 2-D kernel."""


@kernel
def locate(variant: LocateVariant, address: Value, scratch: Value) -> None:
    """Fill `buffers.whole` and `buffers.fraction`, and write the mask."""
    source, dtype = variant.source, variant.fractions or variant.coordinates
    args, axes, span, buffers = open_stage(address, scratch, variant.axes, dtype)
    reader = {"matrix": _matrix_reader, "coarse": _coarse_reader}.get(source, _dense_reader)
    mask = Pixels(torch.uint8, axes[0].extra_step)

    for i, components, is_near in reader(variant, args, axes, span):
        checks = (_is_known(source, component) for component in components if not is_near)
        known = reduce(and_, checks, constant(1, torch.bool, LANES))
        positions = []
        for component, axis, origin in zip(components, axes, span.pixels(i), strict=False):
            position = _in_pixels(variant, component, args, axis)
            position = position if is_near else clamp(position, -FAR, FAR)
            floor = position.floor()
            # The pixel's own index joins as an integer, so accuracy is the same everywhere.
            whole = _as_integer(floor) + (origin if source in _RELATIVE else 0)
            positions.append((whole, position - floor))

        for k, (whole, fraction) in enumerate(positions):
            if variant.fractions:
                buffers.fraction[k][i] = fraction.to(variant.fractions)
            else:
                whole = _nearest(whole, fraction, axes[k])
            buffers.whole[k][i] = whole if k else where(known, whole, UNKNOWN)

        if variant.masks:
            with when(args.masked != 0):
                inside = (_is_inside(source, a, *at) for a, at in zip(axes, positions, strict=True))
                valid = reduce(and_, inside, known).to(torch.uint8)
                mask.write(span.extra + i * axes[0].extra_step, span.length - i, [valid])


def pixels_per_unit(
    source: Source, args: WarpArgs[Value], axis: Axis[Value], dtype: torch.dtype
) -> Value:
    """Return how far a position moves when the field's component grows by 1."""
    if source in _RELATIVE:
        return axis.scale.view(torch.float64).to(dtype)
    if source == "grid":
        return (axis.size - args.align_corners).to(dtype) * 0.5
    return constant(1, dtype)


def _dense_reader(
    variant: LocateVariant, args: WarpArgs[Value], axes: Axes, span: RowSpan
) -> Reader:
    field = Pixels(variant.field, axes[0].field_step, variant.axes, args.field_component)
    for vectors, pixels in field.stretches(span.length):
        for i in vectors:
            pixels.prefetch(span.field + (i + args.span) * pixels.step)
            components = pixels.read(span.field + i * pixels.step, span.length - i)
            yield i, [convert(component, variant.coordinates) for component in components], False


def _matrix_reader(
    variant: LocateVariant, args: WarpArgs[Value], axes: Axes, span: RowSpan
) -> Reader:
    side = range(variant.axes + 1)
    starts = [span.field + row * args.matrix_row for row in side]
    matrix = [[load(at + k * args.field_component, torch.float64) for k in side] for at in starts]
    # What each row of the matrix gives at x = 0.
    bases = [row[-1] for row in matrix]
    for k in range(1, variant.axes):
        position = span.origin[k].to(torch.float64)
        bases = [base + row[k] * position for base, row in zip(bases, matrix, strict=True)]
    divides = (matrix[-1][0] != 0) | (bases[-1] != 1)

    def project(x: Value) -> list[Value]:
        return [fma(x, row[0], base) for row, base in zip(matrix, bases, strict=True)]

    # All of these are linear, so what holds at the span's two ends holds between them.
    ends = (project(x.to(torch.float64)) for x in (span.x, span.x + span.length + LANES))
    is_near = reduce(and_, (abs(each) < end[-1] * (FAR / 2) for end in ends for each in end))
    lanes = lane_numbers(LANES).to(torch.float64)
    for is_sure, length in (
        (True, where(is_near, span.length, 0)),
        (False, where(is_near, 0, span.length)),
    ):
        for i in loop(0, length, LANES):
            *moved, depth = project(lanes + (span.x + i).to(torch.float64))
            results = [Variable(component) for component in moved]
            with when(divides):
                if not is_sure:
                    depth = where(depth > 0, depth, math.nan)  # Beyond the horizon.
                # Under `nearest`, a second rounding could move a tie.
                scale = constant(1, torch.float64) / depth
                for result in results:
                    result.value = (
                        result.value * scale if variant.fractions else result.value / depth
                    )
            yield i, [result.value for result in results], is_sure


def _as_integer(whole: Value) -> Value:
    """Convert whole numbers to int32. From fp64, an addition and a shuffle are the quicker way."""
    if whole.dtype != torch.float64:
        return whole.to(torch.int32)
    return shuffle((whole + 1.5 * 2.0**52).view(torch.int32), range(0, 2 * LANES, 2))


def _is_known(source: Source, component: Value) -> Value:
    return abs(component) <= UNKNOWN_FLOW if source in _RELATIVE else abs(component) < math.inf


def _in_pixels(
    variant: LocateVariant, component: Value, args: WarpArgs[Value], axis: Axis[Value]
) -> Value:
    source, dtype = variant.source, component.dtype
    scale = pixels_per_unit(source, args, axis, dtype)
    if source != "grid":
        return component * scale
    if dtype == torch.float32 and variant.fractions:
        return fma(component, scale, (axis.size - 1).to(dtype) * 0.5)
    # Step for step as in torch, so that `nearest` breaks ties the same way.
    shift = (args.align_corners - 1).to(dtype) * 0.5
    return fma(component + 1, scale, shift) if variant.fuses else (component + 1) * scale + shift


def _nearest(whole: Value, fraction: Value, axis: Axis[Value]) -> Value:
    """Round half to even, or up. torch mirrors first, which under `symmetric` changes parity."""
    tie, parity = fraction == 0.5, Variable(whole)
    with when((axis.period == 2 * axis.size) & tie.any()):
        parity.value = fold(whole, axis)
    goes_up = (parity.value | axis.ties_up.to(torch.int32)) & 1 == 1
    return whole + ((fraction > 0.5) | tie & goes_up).to(torch.int32)


def _is_inside(source: Source, axis: Axis[Value], whole: Value, fraction: Value) -> Value:
    dtype, last = fraction.dtype, (axis.size - 1).to(torch.int32)
    if source in ("grid", "matrix"):
        margin = axis.size.to(dtype) * MARGIN
        above = whole.to(dtype) + fraction >= 0 - margin
        inside = above & ((whole - last).to(dtype) + fraction <= margin)
    else:
        inside = (whole >= 0) & ((whole < last) | (whole == last) & (fraction == 0))
    return inside | wraps(axis)


class _FlowInterval(NamedTuple):
    """Where a pixel's centre lies on one axis of a coarse flow: `share` beyond vector `low`."""

    low: Value
    share: Value

    @classmethod
    def find(cls, pixel: Value, axis: Axis[Value]) -> "_FlowInterval":
        old, new = axis.coarse_size.to(torch.float64), axis.out_size.to(torch.float64)
        centre = clamp(((2 * pixel.to(torch.float64) + 1) * old - new) / (2 * new), 0, old - 1)
        return cls(centre.floor().to(torch.int32), centre - centre.floor())

    def blend(self, low: Sequence[Value], high: Sequence[Value]) -> list[Value]:
        """Interpolate all but the last of the numbers, which comes from the nearer side."""
        blended = [self.lerp(a, b) for a, b in zip(low[:-1], high[:-1], strict=True)]
        return [*blended, where(self.share < 0.5, low[-1], high[-1])]

    def lerp(self, low: Value, high: Value) -> Value:
        return fma(self.share, high - low, low)


def _coarse_reader(
    variant: LocateVariant, args: WarpArgs[Value], axes: Axes, span: RowSpan
) -> Reader:
    """Read a flow of another size than the result, interpolating among its known vectors.

    The flow's rows around the span are blended once for each column that the span needs. Its
    pixels then interpolate between two of those columns.
    """
    x, count, dtype = axes[0], len(axes), variant.field
    left, right = span.x.to(torch.int32), (span.x + span.length - 1).to(torch.int32)
    first, last = (_FlowInterval.find(end, x).low for end in (left, right))
    # A flow finer than the result has columns that no pixel needs, so each gets its own two.
    sparse = x.coarse_size > x.out_size
    entries = where(sparse, 2 * span.length, (last - first + 2).to(torch.int64))
    # The components, the weight of known vectors, and whether the nearest one is known.
    columns = [Array.on_stack(torch.float64, 2 * MAX_SPAN // LANES) for _ in range(count + 2)]
    holes = Variable(constant(0, torch.bool))

    def blend_rows(axis: int, addresses: Value) -> list[Value]:
        if axis:
            interval = _FlowInterval.find(span.origin[axis], axes[axis])
            step = axes[axis].coarse_step
            low = interval.low.to(torch.int64)
            rows = low, minimum(low + 1, axes[axis].coarse_size - 1)
            return interval.blend(*(blend_rows(axis - 1, addresses + row * step) for row in rows))
        positions = (addresses + c * args.field_component for c in range(count))
        stored = (read_each([at[lane] for lane in range(LANES)], dtype) for at in positions)
        components = [convert(component, torch.float64) for component in stored]
        known = reduce(and_, (abs(component) <= UNKNOWN_FLOW for component in components))
        holes.value |= (~known).any()
        return [*(where(known, c, 0) for c in components), *[known.to(torch.float64)] * 2]

    for j in loop(0, entries, LANES):
        entry = lane_numbers(LANES) + j.to(torch.int32)
        column = Variable(first + entry)
        with when(sparse):
            column.value = _FlowInterval.find(left + (entry >> 1), x).low + (entry & 1)
        offsets = minimum(column.value.to(torch.int64), x.coarse_size - 1) * x.coarse_step
        for array, value in zip(columns, blend_rows(count - 1, span.field + offsets), strict=True):
            array[j] = value

    lows = Array.on_stack(torch.int32, 1)

    def read(i: Value) -> list[Value]:
        pixel = minimum(span.pixels(i)[0], right)
        interval = _FlowInterval.find(pixel, x)
        lows[0] = where(sparse, 2 * (pixel - left), interval.low - first)
        indices = [lows.scalar(lane).to(torch.int64) for lane in range(LANES)]

        def sides(array: Array) -> list[Value]:
            return [read_each([array.at(j + k) for j in indices], array.dtype) for k in (0, 1)]

        results = [Variable(interval.lerp(*sides(array))) for array in columns[:count]]
        with when(holes.value):
            weight, known = interval.blend(*zip(*map(sides, columns[count:]), strict=True))
            for result in results:
                result.value = where(known != 0, result.value / weight, math.nan)
        return [result.value for result in results]

    return ((i, read(i), False) for i in span.vectors())
