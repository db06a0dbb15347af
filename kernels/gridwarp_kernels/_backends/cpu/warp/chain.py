"""The chain rule: from each channel's slope and the result's gradient to the field's gradient."""

from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, loop, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Pixels
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.values import Value, constant, fma, where
from gridwarp_kernels._backends.cpu.warp.job import FOLDED, UNKNOWN, Axis, Buffers, Span, read_job
from gridwarp_kernels._backends.cpu.warp.locate import pixels_per_unit
from gridwarp_kernels._backends.cpu.warp.padding import fold, wraps
from gridwarp_kernels._sampling import FAR, Source


class Chaining(NamedTuple):
    source: Source
    axes: int
    values: torch.dtype
    gradient: torch.dtype
    kinks: bool
    """Whether the filter is bilinear, which some paddings give a kink at the edge pixels."""


@kernel
def chain(variant: Chaining, address: Value, scratch: Value) -> None:
    job, axes = read_job(address, variant.axes)
    span, buffers = Span.read(scratch), Buffers(scratch, job, variant.values)
    step = axes[0].extra_step
    gradient = Pixels(variant.gradient, step, variant.axes, job.extra_component)

    for i in span.vectors():
        totals = [Variable(constant(0, variant.values, LANES)) for _ in axes]
        for c in loop(0, job.channels):
            place = buffers.place(i, c)
            for total, slopes in zip(totals, buffers.slopes, strict=False):
                total.value = fma(buffers.values[place], slopes[place], total.value)

        components = []
        for k, (total, axis, own) in enumerate(zip(totals, axes, span.pixels(i), strict=False)):
            whole, on_pixel = buffers.whole[k][i], buffers.fraction[k][i] == 0
            flat = Variable(buffers.whole[0][i] == UNKNOWN)
            with when(on_pixel.any()):
                moved = whole - own if variant.source == "flow" else whole
                stuck = (moved == FAR) | (moved == -FAR)
                flat.value |= on_pixel & (stuck | _is_kink(whole, axis) if variant.kinks else stuck)
            scale = pixels_per_unit(variant.source, job, axis, variant.values)
            components.append(convert(where(flat.value, 0, total.value * scale), variant.gradient))
        gradient.prefetch(span.extra + (i + job.span) * step)
        gradient.write(span.extra + i * step, span.length - i, components)


def _is_kink(whole: Value, axis: Axis[Value]) -> Value:
    """Where clamping and mirroring turn, torch takes the slope as 0."""
    index = fold(whole, axis)
    on_edge = (index == 0) | (index == (axis.size - 1).to(torch.int32))
    return on_edge & (axis.beyond == FOLDED) & ~wraps(axis)
