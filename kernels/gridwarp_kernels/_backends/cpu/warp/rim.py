"""The general stage: any padding and any strides, one number at a time for each lane."""

from collections.abc import Sequence

import torch

from gridwarp_kernels._backends.cpu.simd.control import either, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.values import Operand, Value, constant, maximum, where
from gridwarp_kernels._backends.cpu.warp.job import FILL, FOLDED, UNKNOWN, Buffers, Span, read_job
from gridwarp_kernels._backends.cpu.warp.padding import (
    Taps,
    is_blank,
    read_padded,
    stand_in,
    strongest,
)
from gridwarp_kernels._backends.cpu.warp.taps import Filter, Filtering


@kernel
def rim(variant: Filtering, address: Value, scratch: Value) -> None:
    job, axes = read_job(address, variant.axes)
    span, buffers = Span.read(scratch), Buffers(scratch, job, variant.values)
    fill, targets, count = Array(job.fill, variant.values), variant.targets(buffers), variant.taps

    def unfiltered(kind: Value, c: Value) -> Value:
        value = stand_in(kind, fill.scalar(c))
        return value * 0 if variant.slopes else value

    def blend(
        filter_: Filter, taps: Sequence[Taps], c: Value, offsets: Value, beyond: Value
    ) -> Sequence[Value]:
        if not taps:
            plane = span.image + c * job.image_channel
            return [read_padded(plane, offsets, variant.image, beyond, fill.scalar(c))]
        *inner, outer = taps

        def tap(k: Operand) -> Sequence[Value]:
            further = maximum(beyond, outer.beyond[k * LANES])
            return blend(filter_, inner, c, offsets + outer.offsets[k * LANES], further)

        return filter_.blend(len(inner), 1, tap, unroll=False)

    for i in span.vectors():
        with when((job.packed == 0) | (buffers.pending.scalar(i) != 0)):
            unknown = buffers.whole[0][i] == UNKNOWN
            firsts = [whole[i] - variant.before for whole in buffers.whole[: variant.axes]]
            idle = unknown | is_blank(firsts, [count] * variant.axes, axes)
            kind = where(unknown, FILL, strongest(axes).to(torch.int32))
            with either((~idle).any()) as (filtered, skipped):
                with filtered:
                    filter_ = Filter(variant, buffers, i, finite=False)
                    taps = [Taps(f, count, a, count) for f, a in zip(firsts, axes, strict=True)]
                    for c in loop(0, job.channels):
                        values = blend(filter_, taps, c, constant(0), constant(FOLDED, torch.int32))
                        for target, value in zip(targets, values, strict=True):
                            target[buffers.place(i, c)] = where(idle, unfiltered(kind, c), value)
                with skipped:
                    for c in loop(0, job.channels):
                        for target in targets:
                            target[buffers.place(i, c)] = unfiltered(kind, c)
