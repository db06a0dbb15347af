"""The two stages that sample the image at a span's positions. They give the same bits."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, or_
from typing import NamedTuple

import torch

from ..simd.control import if_else, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import CACHE_LINE, Array, prefetch
from ..simd.numerics import convert
from ..simd.runs import bytes_read, read_runs
from ..simd.values import Operand, Value, constant, maximum, where
from .arguments import FILL, FOLDED, PREFETCH_ROWS, UNKNOWN, open_stage
from .filters import Filter, FilterVariant
from .padding import PaddedTaps, corner_padding, is_all_padding, padding_value, read_padded


class InteriorVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many lie together in each pixel: all of them, or 1 in a planar image."""
    offsets: torch.dtype

    @property
    def reach(self) -> list[int]:
        """How many pixels the loads cover on each axis. On x they may pass the last tap."""
        axes, dtype, taps = self.filtering.axes, self.filtering.image, self.filtering.taps
        loaded = bytes_read(dtype, taps * self.channels)
        return [-(-loaded // (self.channels * dtype.itemsize)), *[taps] * (axes - 1)]


@kernel
def sample_interior(variant: InteriorVariant, address: Value, scratch: Value) -> None:
    """The fast stage, for vectors of pixels whose taps all lie inside the image.

    Padding plays no part there, and the taps of one row lie side by side in memory, so one load
    fetches several of them, with all their channels if those are interleaved.
    """
    filtering, group, _ = variant
    args, axes, span, buffers = open_stage(address, scratch, filtering.axes, filtering.values)
    offsets, fill = Array(buffers.offsets, variant.offsets), Array(args.fill, filtering.values)
    steps = [constant(group * filtering.image.itemsize), *(a.image_step for a in axes[1:])]

    # A loop of its own, because lanes are read back from memory faster than from registers.
    for i in span.vectors():
        known = buffers.whole[0][i] != UNKNOWN
        firsts = [whole[i] - filtering.before for whole in buffers.whole[: filtering.axes]]
        # Seen as unsigned, a negative index is too large.
        outside = (
            first.view(torch.uint32) > (axis.size - reach).to(torch.uint32)
            for first, axis, reach in zip(firsts, axes, variant.reach, strict=True)
        )
        needs_general = (known & reduce(or_, outside)).any() | ~known.any()
        buffers.needs_general[i] = needs_general.to(torch.uint8)
        terms = zip(firsts, steps, strict=True)
        offset = reduce(add, (a.to(offsets.dtype) * b.to(offsets.dtype) for a, b in terms))
        offsets[i] = where(known, offset, 0)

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
        """Later rows will read there, along a curve that the CPU's own prefetcher cannot follow."""
        below = start + steps[1] * (filtering.taps - 1 + PREFETCH_ROWS)
        for lane in range(0, LANES, CACHE_LINE // (group * filtering.image.itemsize)):
            prefetch(below + offsets.scalar(i + lane).to(torch.int64))

    for i in span.vectors():
        with when(buffers.needs_general.scalar(i) == 0):
            filter_ = Filter(filtering, buffers, i, finite=not filtering.image.is_floating_point)
            known = buffers.whole[0][i] != UNKNOWN
            for plane in loop(0, args.channels) if group == 1 else [constant(0)]:
                start = span.image + plane * args.image_channel
                prefetch_below(i, start)
                values = blend(filter_, i, filtering.axes - 1, start)
                cells = product(filtering.targets(buffers), range(group))
                for (target, c), value in zip(cells, values, strict=True):
                    value = where(known, value, fill.scalar(plane + c))
                    target[buffers.index_of(i, plane + c)] = value


@kernel
def sample_general(variant: FilterVariant, address: Value, scratch: Value) -> None:
    """The stage for all other vectors: any padding and strides, with a load for each number."""
    args, axes, span, buffers = open_stage(address, scratch, variant.axes, variant.values)
    fill, targets, count = Array(args.fill, variant.values), variant.targets(buffers), variant.taps

    def unfiltered(kind: Value, c: Value) -> Value:
        value = padding_value(kind, fill.scalar(c))
        return value * 0 if variant.derivatives else value

    def blend(
        filter_: Filter, taps: Sequence[PaddedTaps], c: Value, offsets: Value, beyond: Value
    ) -> Sequence[Value]:
        if not taps:
            plane = span.image + c * args.image_channel
            return [read_padded(plane, offsets, variant.image, beyond, fill.scalar(c))]
        *inner, outer = taps

        def tap(k: Operand) -> Sequence[Value]:
            further = maximum(beyond, outer.beyond[k * LANES])
            return blend(filter_, inner, c, offsets + outer.offsets[k * LANES], further)

        return filter_.blend(len(inner), 1, tap, unroll=False)

    for i in span.vectors():
        with when((args.wide_loads == 0) | (buffers.needs_general.scalar(i) != 0)):
            unknown = buffers.whole[0][i] == UNKNOWN
            firsts = [whole[i] - variant.before for whole in buffers.whole[: variant.axes]]
            idle = unknown | is_all_padding(firsts, [count] * variant.axes, axes)
            kind = where(unknown, FILL, corner_padding(axes).to(torch.int32))
            with if_else((~idle).any()) as (filtered, skipped):
                with filtered:
                    filter_ = Filter(variant, buffers, i, finite=False)
                    taps = [
                        PaddedTaps(f, count, a, count) for f, a in zip(firsts, axes, strict=True)
                    ]
                    for c in loop(0, args.channels):
                        values = blend(filter_, taps, c, constant(0), constant(FOLDED, torch.int32))
                        for target, value in zip(targets, values, strict=True):
                            target[buffers.index_of(i, c)] = where(idle, unfiltered(kind, c), value)
                with skipped:
                    for c in loop(0, args.channels):
                        for target in targets:
                            target[buffers.index_of(i, c)] = unfiltered(kind, c)
