"""The general stage: any padding and any strides, one number at a time for each lane."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch

from gridwarp_kernels._backends.cpu.gather.job import (
    FILL,
    FOLDED,
    UNKNOWN,
    Axis,
    Buffers,
    Span,
    read_job,
)
from gridwarp_kernels._backends.cpu.gather.taps import Filter, Filtering, fold
from gridwarp_kernels._backends.cpu.simd.control import either, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.runs import read_each
from gridwarp_kernels._backends.cpu.simd.values import Operand, Value, constant, maximum, where


class _Taps:
    """One axis' taps: their offsets into the image, and what stands in for those beyond it."""

    def __init__(self, first: Value, count: int, axis: Axis[Value]) -> None:
        self.offsets = Array.on_stack(torch.int64, count)
        self.beyond = Array.on_stack(torch.int32, count)
        for k in loop(0, count):
            index = first + k.to(torch.int32)
            folded = fold(index, axis)
            self.offsets[k * LANES] = folded.to(torch.int64) * axis.image_step
            self.beyond[k * LANES] = where(folded != index, axis.beyond.to(torch.int32), FOLDED)


@kernel
def rim(variant: Filtering, address: Value, scratch: Value) -> None:
    job, axes = read_job(address, variant.axes)
    span, buffers = Span.read(scratch), Buffers(scratch, job.channels, variant.values)
    fill = Array(job.fill, variant.values)
    padding = reduce(maximum, (axis.beyond for axis in axes))

    def stand_in(beyond: Value, c: Value) -> Value:
        return where(beyond == FILL, fill.scalar(c), 0)

    def blend(
        filter_: Filter, taps: Sequence[_Taps], c: Value, offsets: Value, beyond: Value
    ) -> Sequence[Value]:
        if not taps:
            plane = span.image + c * job.image_channel
            pixels = read_each([plane + offsets[lane] for lane in range(LANES)], variant.image)
            return [where(beyond == FOLDED, convert(pixels, variant.values), stand_in(beyond, c))]
        *inner, outer = taps

        def tap(k: Operand) -> Sequence[Value]:
            further = maximum(beyond, outer.beyond[k * LANES])
            return blend(filter_, inner, c, offsets + outer.offsets[k * LANES], further)

        return filter_.blend(len(inner), 1, tap, unroll=False)

    for i in span.vectors():
        with when((job.interior == 0) | (buffers.pending.scalar(i) != 0)):
            unknown = buffers.whole[0][i] == UNKNOWN
            firsts = [whole[i] - variant.before for whole in buffers.whole[: variant.axes]]
            # Where every tap reads the same stand-in there is nothing to filter.
            blank = (padding != FOLDED) & reduce(
                or_,
                (
                    (axis.beyond == padding) & _misses(first, variant.taps, axis)
                    for first, axis in zip(firsts, axes, strict=True)
                ),
            )
            kind = where(unknown, FILL, padding.to(torch.int32))
            with either((~(unknown | blank)).any()) as (filtered, skipped):
                with filtered:
                    filter_ = Filter(variant, buffers, i, finite=False)
                    taps = [_Taps(f, variant.taps, a) for f, a in zip(firsts, axes, strict=True)]
                    for c in loop(0, job.channels):
                        start = constant(0), constant(FOLDED, torch.int32)
                        (value,) = blend(filter_, taps, c, *start)
                        result = where(unknown | blank, stand_in(kind, c), value)
                        buffers.values[buffers.place(i, c)] = result
                with skipped:
                    for c in loop(0, job.channels):
                        buffers.values[buffers.place(i, c)] = stand_in(kind, c)


def _misses(first: Value, taps: int, axis: Axis[Value]) -> Value:
    return (first <= -taps) | (first >= axis.size.to(torch.int32))
