"""The fast stage: vectors of pixels whose taps all lie inside the image.

Padding plays no part there, and the taps of one row lie side by side in memory, so one load
fetches several of them, with all their channels if those are interleaved.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, or_
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import CACHE_LINE, Array, prefetch
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.runs import bytes_read, read_runs
from gridwarp_kernels._backends.cpu.simd.values import Operand, Value, constant, where
from gridwarp_kernels._backends.cpu.warp.job import UNKNOWN, Buffers, Span, read_job
from gridwarp_kernels._backends.cpu.warp.taps import Filter, Filtering

# How many rows below a filter's last to prefetch.
_ROWS_AHEAD = 2


class Packing(NamedTuple):
    filtering: Filtering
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
def interior(variant: Packing, address: Value, scratch: Value) -> None:
    filtering, together, _ = variant
    job, axes = read_job(address, filtering.axes)
    span, buffers = Span.read(scratch), Buffers(scratch, job, filtering.values)
    offsets, fill = Array(buffers.offsets, variant.offsets), Array(job.fill, filtering.values)
    steps = [constant(together * filtering.image.itemsize), *(a.image_step for a in axes[1:])]

    # A loop of its own, because lanes are read back from memory faster than from registers.
    for i in span.vectors():
        known = buffers.whole[0][i] != UNKNOWN
        firsts = [whole[i] - filtering.before for whole in buffers.whole[: filtering.axes]]
        # Seen as unsigned, a negative index is too large.
        strays = (
            first.view(torch.uint32) > (axis.size - reach).to(torch.uint32)
            for first, axis, reach in zip(firsts, axes, variant.reach, strict=True)
        )
        pending = (known & reduce(or_, strays)).any() | ~known.any()
        buffers.pending[i] = pending.to(torch.uint8)
        terms = zip(firsts, steps, strict=True)
        offset = reduce(add, (a.to(offsets.dtype) * b.to(offsets.dtype) for a, b in terms))
        offsets[i] = where(known, offset, 0)

    def blend(filter_: Filter, i: Value, axis: int, start: Value) -> Sequence[Value]:
        if axis:

            def row(k: Operand) -> Sequence[Value]:
                return blend(filter_, i, axis - 1, start + steps[axis] * k)

            return filter_.blend(axis, together, row, unroll=False)

        starts = [start + offsets.scalar(i + lane).to(torch.int64) for lane in range(LANES)]
        run = read_runs(starts, filtering.image, filtering.taps * together)

        def tap(k: Operand) -> Sequence[Value]:
            assert isinstance(k, int)
            return [convert(run[k * together + c], filtering.values) for c in range(together)]

        return filter_.blend(0, together, tap, unroll=True)

    def prefetch_below(i: Value, start: Value) -> None:
        """Later rows will read there, along a curve that the CPU's own prefetcher cannot follow."""
        below = start + steps[1] * (filtering.taps - 1 + _ROWS_AHEAD)
        for lane in range(0, LANES, CACHE_LINE // (together * filtering.image.itemsize)):
            prefetch(below + offsets.scalar(i + lane).to(torch.int64))

    for i in span.vectors():
        with when(buffers.pending.scalar(i) == 0):
            filter_ = Filter(filtering, buffers, i, finite=not filtering.image.is_floating_point)
            known = buffers.whole[0][i] != UNKNOWN
            for plane in loop(0, job.channels) if together == 1 else [constant(0)]:
                start = span.image + plane * job.image_channel
                prefetch_below(i, start)
                values = blend(filter_, i, filtering.axes - 1, start)
                cells = product(filtering.targets(buffers), range(together))
                for (target, c), value in zip(cells, values, strict=True):
                    target[buffers.place(i, plane + c)] = where(
                        known, value, fill.scalar(plane + c)
                    )
