"""The two stages that sample the image at a span's positions. They give the same bits."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, and_, ne, or_, sub, xor
from typing import NamedTuple

import torch

from ..simd.control import Variable, if_else, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import CACHE_LINE, Array, prefetch
from ..simd.numerics import convert
from ..simd.runs import pixels_read, read_runs
from ..simd.values import Operand, Value, clamp, constant, maximum, minimum, where
from .arguments import (
    FILL,
    FILLED,
    FOLDED,
    GENERAL,
    INSIDE,
    PREFETCH_ROWS,
    SHIFTED,
    UNKNOWN,
    open_stage,
)
from .filters import AxisWeights, Filter, FilterVariant
from .padding import (
    PaddedTaps,
    corner_padding,
    fits_window,
    is_all_padding,
    padding_value,
    read_padded,
    read_pair,
    window_weights,
    without_flat,
)


class InteriorVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many lie together in each pixel: all of them, or 1 in a planar image."""
    offsets: torch.dtype

    @property
    def reach(self) -> list[int]:
        """How many pixels the loads cover on each axis. On x they may pass the last tap."""
        axes, dtype, taps = self.filtering.axes, self.filtering.image, self.filtering.taps
        return [pixels_read(dtype, taps, self.channels), *[taps] * (axes - 1)]


@kernel
def sample_interior(variant: InteriorVariant, address: Value, scratch: Value) -> None:
    """Sample the vectors of pixels whose taps can all be read from inside the image, quickly.

    The taps of one row lie side by side in memory, so one load fetches several of them, with all
    their channels if those are interleaved. At an edge, the bilinear filter moves its window
    inside and lets its weights stand for the commonest paddings.
    """
    (filtering, group, _), reaches = variant, variant.reach
    args, axes, span, buffers = open_stage(address, scratch, filtering.axes, filtering.values)
    offsets, fill = Array(buffers.offsets, variant.offsets), Array(args.fill, filtering.values)
    steps = [constant(group * filtering.image.itemsize), *(a.image_step for a in axes[1:])]
    can_shift = reduce(and_, map(fits_window, axes)) & (filtering.taps == 2)
    # In so small an image nearly every vector meets an edge, so none is worth sorting.
    is_all_edge = can_shift & (reaches[0] == 2) & (minimum(axes[0].size, axes[1].size) <= LANES)

    def firsts_at(i: Value) -> list[Value]:
        return [whole[i] - filtering.before for whole in buffers.whole[: filtering.axes]]

    def windows_at(i: Value) -> list[Value]:
        """Find the nearest first taps from which no load leaves the image."""
        lasts = ((a.size - reach).to(torch.int32) for a, reach in zip(axes, reaches, strict=True))
        return [clamp(first, 0, last) for first, last in zip(firsts_at(i), lasts, strict=True)]

    # A loop of its own, because lanes are read back from memory faster than from registers.
    buffers.has_general[0] = constant(0, torch.uint8)
    moved = Variable(constant(0, torch.int32, LANES))
    for i in span.vectors():
        terms = zip(windows := windows_at(i), steps, strict=True)
        offsets[i] = reduce(add, (a.to(offsets.dtype) * b.to(offsets.dtype) for a, b in terms))
        buffers.way[i] = where(is_all_edge, constant(SHIFTED, torch.uint8), INSIDE)
        moved.value |= reduce(or_, map(xor, firsts_at(i), windows))
    for i in loop(0, where(~is_all_edge & (moved.value != 0).any(), span.length, 0), LANES):
        firsts, windows, known = firsts_at(i), windows_at(i), buffers.whole[0][i] != UNKNOWN
        with when(~known.any()):
            buffers.way[i] = constant(FILLED, torch.uint8)
            for c in loop(0, args.channels):
                for target in filtering.targets(buffers):
                    target[buffers.index_of(i, c)] = fill.scalar(c).broadcast(LANES)
        with when((known & reduce(or_, map(ne, firsts, windows))).any()):
            shifts = can_shift & (known & ~is_all_padding(firsts, [2] * len(axes), axes)).any()
            if reaches[0] > 2:  # Loads stop short of the last window.
                shifts &= ~(firsts[0] > windows[0]).any()
            buffers.way[i] = where(shifts, constant(SHIFTED, torch.uint8), GENERAL)
            buffers.has_general[0] = buffers.has_general.scalar(0) | (~shifts).to(torch.uint8)

    def blend(filter_: Filter, i: Value, axis: int, start: Value) -> Sequence[Value]:
        if axis:

            def row(k: Operand) -> Sequence[Value]:
                return blend(filter_, i, axis - 1, start + steps[axis] * k)

            return filter_.blend(axis, group, row, unroll=False)

        starts = [start + offsets.scalar(i + lane).to(torch.int64) for lane in range(LANES)]
        run = read_runs(starts, filtering.image, filtering.taps * group)

        def tap(k: Operand) -> Sequence[Value]:
            assert isinstance(k, int)
            return [convert(run[k * group + c], filtering.values) for c in range(group)]

        return filter_.blend(0, group, tap, unroll=True)

    def prefetch_below(i: Value, start: Value) -> None:
        """Prefetch what later rows will read, along a curve that hardware cannot predict."""
        below = start + steps[1] * (filtering.taps - 1 + PREFETCH_ROWS)
        for lane in range(0, LANES, CACHE_LINE // (group * filtering.image.itemsize)):
            prefetch(below + offsets.scalar(i + lane).to(torch.int64))

    def sample(i: Value, weights: Sequence[AxisWeights]) -> None:
        filter_ = Filter(filtering, weights, finite=not filtering.image.is_floating_point)
        known = buffers.whole[0][i] != UNKNOWN
        for plane in loop(0, args.channels) if group == 1 else [constant(0)]:
            start = span.image + plane * args.image_channel
            prefetch_below(i, start)
            values = blend(filter_, i, filtering.axes - 1, start)
            cells = product(filtering.targets(buffers), range(group))
            for (target, c), value in zip(cells, values, strict=True):
                value = where(known, value, fill.scalar(plane + c))
                target[buffers.index_of(i, plane + c)] = value

    for i in span.vectors():
        with when(buffers.way.scalar(i) == INSIDE):
            sample(i, AxisWeights.of_axes(filtering, buffers, filtering.fractions(buffers, i)))
        if filtering.taps == 2:
            with when(buffers.way.scalar(i) == SHIFTED):
                moves = map(sub, firsts_at(i), windows_at(i))
                sample(i, list(map(window_weights, moves, filtering.fractions(buffers, i), axes)))


class GeneralVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many lie side by side, so that one load fetches them."""
    pairs: bool
    """Whether that load can fetch both taps of a bilinear filter's row."""
    offsets: torch.dtype


@kernel
def sample_general(variant: GeneralVariant, address: Value, scratch: Value) -> None:
    """Sample the vectors that `sample_interior` left, with any padding and strides."""
    filtering, group, pairs, offset_dtype = variant
    args, axes, span, buffers = open_stage(address, scratch, filtering.axes, filtering.values)
    fill, count = Array(args.fill, filtering.values), filtering.taps
    cells = list(product(filtering.targets(buffers), range(group)))

    def unfiltered(kind: Value, c: Value) -> Value:
        value = padding_value(kind, fill.scalar(c))
        return value * 0 if filtering.derivatives else value

    def blend(
        filter_: Filter, taps: Sequence[PaddedTaps], plane: Value, offsets: Value, beyond: Value
    ) -> Sequence[Value]:
        start = span.image + plane * args.image_channel
        fills = [fill.scalar(plane + c) for c in range(group)]
        if not taps:
            return read_padded(start, offsets, filtering.image, beyond, fills)
        *inner, outer = taps
        is_pair = pairs and not inner
        pair = read_pair(start, offsets, filtering.image, outer, axes[0], group) if is_pair else []

        def tap(k: Operand) -> Sequence[Value]:
            offset, kind = outer[k][0], maximum(beyond, outer[k][1])
            if not (pair and isinstance(k, int)):
                return blend(filter_, inner, plane, offsets + offset, kind)
            return [
                where(kind == FOLDED, convert(value, filtering.values), padding_value(kind, each))
                for value, each in zip(pair[k], fills, strict=True)
            ]

        return filter_.blend(len(inner), group, tap, unroll=False)

    is_wanted = (args.wide_loads == 0) | (buffers.has_general.scalar(0) != 0)
    for i in loop(0, where(is_wanted, span.length, 0), LANES):
        with when((args.wide_loads == 0) | (buffers.way.scalar(i) == GENERAL)):
            unknown = buffers.whole[0][i] == UNKNOWN
            firsts = [whole[i] - filtering.before for whole in buffers.whole[: filtering.axes]]
            idle = unknown | is_all_padding(firsts, [count] * filtering.axes, axes)
            kind = where(unknown, FILL, corner_padding(axes).to(torch.int32))
            with if_else((~idle).any()) as (filtered, skipped):
                with filtered:
                    fractions = filtering.fractions(buffers, i)
                    if count == 2:
                        fractions = list(map(without_flat, firsts, fractions, axes))
                    weights = AxisWeights.of_axes(filtering, buffers, fractions)
                    filter_ = Filter(filtering, weights, finite=False)
                    taps = [
                        PaddedTaps(first, count, axis, count, offset_dtype)
                        for first, axis in zip(firsts, axes, strict=True)
                    ]
                    for plane in loop(0, args.channels, group):
                        inside = constant(FOLDED, torch.int32)
                        values = blend(filter_, taps, plane, constant(0, offset_dtype), inside)
                        for (target, c), value in zip(cells, values, strict=True):
                            value = where(idle, unfiltered(kind, plane + c), value)
                            target[buffers.index_of(i, plane + c)] = value
                with skipped:
                    for plane in loop(0, args.channels):
                        for target in filtering.targets(buffers):
                            target[buffers.index_of(i, plane)] = unfiltered(kind, plane)
