"""Reads a flow of another size than the result, interpolating among its known vectors.

The rows around a span are blended once for each column that it needs, and its pixels then
interpolate between two of those columns.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.runs import read_each
from gridwarp_kernels._backends.cpu.simd.values import (
    Value,
    clamp,
    constant,
    counting,
    fma,
    minimum,
    where,
)
from gridwarp_kernels._backends.cpu.warp.job import MAX_SPAN, Axis, Job, Span
from gridwarp_kernels._sampling import UNKNOWN_FLOW


class _Between(NamedTuple):
    """Where a pixel's centre lies among the flow's, along one axis."""

    low: Value
    share: Value

    @classmethod
    def find(cls, pixel: Value, axis: Axis[Value]) -> "_Between":
        old, new = axis.coarse_size.to(torch.float64), axis.out_size.to(torch.float64)
        centre = clamp(((2 * pixel.to(torch.float64) + 1) * old - new) / (2 * new), 0, old - 1)
        return cls(centre.floor().to(torch.int32), centre - centre.floor())

    def blend(self, low: Sequence[Value], high: Sequence[Value]) -> list[Value]:
        """Interpolate all but the last of the numbers, which comes from the nearer side."""
        blended = [self.lerp(a, b) for a, b in zip(low[:-1], high[:-1], strict=True)]
        return [*blended, where(self.share < 0.5, low[-1], high[-1])]

    def lerp(self, low: Value, high: Value) -> Value:
        return fma(self.share, high - low, low)


def stretched(
    dtype: torch.dtype, job: Job[Value], axes: Sequence[Axis[Value]], span: Span
) -> Callable[[Value], list[Value]]:
    x, count = axes[0], len(axes)
    left, right = span.x.to(torch.int32), (span.x + span.length - 1).to(torch.int32)
    first, last = (_Between.find(end, x).low for end in (left, right))
    # A flow finer than the result has columns that no pixel needs, so each gets its own two.
    sparse = x.coarse_size > x.out_size
    entries = where(sparse, 2 * span.length, (last - first + 2).to(torch.int64))
    # The components, the weight of known vectors, and whether the nearest one is known.
    columns = [Array.on_stack(torch.float64, 2 * MAX_SPAN // LANES) for _ in range(count + 2)]
    holes = Variable(constant(0, torch.bool))

    def blend_rows(axis: int, addresses: Value) -> list[Value]:
        if axis:
            between, step = _Between.find(span.origin[axis], axes[axis]), axes[axis].coarse_step
            low = between.low.to(torch.int64)
            rows = low, minimum(low + 1, axes[axis].coarse_size - 1)
            return between.blend(*(blend_rows(axis - 1, addresses + row * step) for row in rows))
        places = (addresses + c * job.field_component for c in range(count))
        stored = (read_each([at[lane] for lane in range(LANES)], dtype) for at in places)
        components = [convert(component, torch.float64) for component in stored]
        known = reduce(and_, (abs(component) <= UNKNOWN_FLOW for component in components))
        holes.value |= (~known).any()
        return [*(where(known, c, 0) for c in components), *[known.to(torch.float64)] * 2]

    for j in loop(0, entries, LANES):
        entry = counting(LANES) + j.to(torch.int32)
        column = Variable(first + entry)
        with when(sparse):
            column.value = _Between.find(left + (entry >> 1), x).low + (entry & 1)
        offsets = minimum(column.value.to(torch.int64), x.coarse_size - 1) * x.coarse_step
        for array, value in zip(columns, blend_rows(count - 1, span.field + offsets), strict=True):
            array[j] = value

    lows = Array.on_stack(torch.int32, 1)

    def read(i: Value) -> list[Value]:
        pixel = minimum(span.pixels(i)[0], right)
        between = _Between.find(pixel, x)
        lows[0] = where(sparse, 2 * (pixel - left), between.low - first)
        indices = [lows.scalar(lane).to(torch.int64) for lane in range(LANES)]

        def sides(array: Array) -> list[Value]:
            return [read_each([array.at(j + k) for j in indices], array.dtype) for k in (0, 1)]

        results = [Variable(between.lerp(*sides(array))) for array in columns[:count]]
        with when(holes.value):
            weight, known = between.blend(*zip(*map(sides, columns[count:]), strict=True))
            for result in results:
                result.value = where(known != 0, result.value / weight, math.nan)
        return [result.value for result in results]

    return read
