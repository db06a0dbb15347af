"""The stages that move a span's pixels between `out` and the buffers."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import loop
from gridwarp_kernels._backends.cpu.simd.jit import kernel
from gridwarp_kernels._backends.cpu.simd.memory import Pixels
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.values import Value
from gridwarp_kernels._backends.cpu.warp.job import Buffers, Span, read_job


class Transfer(NamedTuple):
    values: torch.dtype
    out: torch.dtype
    channels: int
    """How many lie together in each pixel of `out`."""


@kernel
def read(variant: Transfer, address: Value, scratch: Value) -> None:
    walk = _Walk(variant, address, scratch)
    for source, remaining, places in walk:
        for place, value in zip(places, walk.out.read(source, remaining), strict=True):
            walk.buffers.values[place] = convert(value, variant.values)


@kernel
def write(variant: Transfer, address: Value, scratch: Value) -> None:
    walk = _Walk(variant, address, scratch)
    for target, remaining, places in walk:
        values = [convert(walk.buffers.values[place], variant.out) for place in places]
        walk.out.write(target, remaining, values)


class _Walk:
    """Gives each vector's address in `out`, the pixels left, and its channels' places."""

    def __init__(self, variant: Transfer, address: Value, scratch: Value) -> None:
        self._job, (self._x,) = read_job(address, 1)
        self._span, self._together = Span.read(scratch), variant.channels
        self.buffers = Buffers(scratch, self._job, variant.values)
        self.out = Pixels(variant.out, self._x.out_step, variant.channels, self._job.out_channel)

    def __iter__(self) -> Iterator[tuple[Value, Value, list[Value]]]:
        job, span, step = self._job, self._span, self._x.out_step
        for plane in loop(0, job.channels, self._together):
            for i in span.vectors():
                address = span.out + plane * job.out_channel + i * step
                self.out.prefetch(address + job.span * step)
                places = [self.buffers.place(i, plane + c) for c in range(self._together)]
                yield address, span.length - i, places
