"""The last stage: rounds a span's values once and stores them in the result."""

from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.gather.job import Buffers, Span, read_job
from gridwarp_kernels._backends.cpu.simd.control import loop
from gridwarp_kernels._backends.cpu.simd.jit import kernel
from gridwarp_kernels._backends.cpu.simd.memory import Pixels
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.values import Value


class Writing(NamedTuple):
    values: torch.dtype
    out: torch.dtype
    channels: int
    """How many lie together in each pixel of the result."""


@kernel
def write(variant: Writing, address: Value, scratch: Value) -> None:
    job, (x,) = read_job(address, 1)
    span, buffers = Span.read(scratch), Buffers(scratch, job.channels, variant.values)
    out = Pixels(variant.out, x.out_step, variant.channels, job.out_channel)
    for plane in loop(0, job.channels, variant.channels):
        for i in span.vectors():
            values = (buffers.values[buffers.place(i, plane + c)] for c in range(variant.channels))
            target = span.out + plane * job.out_channel + i * x.out_step
            out.prefetch(target + job.span * x.out_step)
            out.write(target, span.length - i, [convert(value, variant.out) for value in values])
