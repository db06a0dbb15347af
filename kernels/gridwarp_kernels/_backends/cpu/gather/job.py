"""What the launcher tells the stages, and what the stages tell each other."""

from collections.abc import Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import torch

from gridwarp_kernels._backends.cpu.simd.control import loop
from gridwarp_kernels._backends.cpu.simd.jit import LANES
from gridwarp_kernels._backends.cpu.simd.memory import Array, job_words, store
from gridwarp_kernels._backends.cpu.simd.values import Operand, Value

# An int in the launcher, and a Value in a kernel.
T = TypeVar("T")

MAX_AXES = 3
MAX_SPAN = 256
# Stands for the whole part of an unknown position's x.
UNKNOWN = -(2**31)
# What lies beyond an edge, in rising order of precedence.
FOLDED, ZERO, FILL = range(3)


class Job(NamedTuple, Generic[T]):
    """Follows the range of spans to do. One `Axis` for each axis follows it, x first."""

    locate: T
    interior: T
    """0 if the image has no layout that this stage reads."""
    rim: T
    write: T
    span: T
    channels: T
    fill: T
    """The address of one value for each channel."""
    image: T
    field: T
    out: T
    mask: T
    """0 if none is wanted."""
    image_batch: T
    field_batch: T
    out_batch: T
    mask_batch: T
    image_channel: T
    out_channel: T
    field_component: T
    matrix_row: T
    align_corners: T


class Axis(NamedTuple, Generic[T]):
    size: T
    out_size: T
    image_step: T
    field_step: T
    out_step: T
    mask_step: T
    scale: T
    """The bits of an fp64."""
    period: T
    """After how many pixels the padding repeats, or 0."""
    mirror: T
    """Within a period, index i reads pixel min(i, mirror - i)."""
    beyond: T


def read_job(address: Value, axes: int) -> tuple[Job[Value], list[Axis[Value]]]:
    words = job_words(address + 16)
    job = Job(*islice(words, len(Job._fields)))
    return job, [Axis(*islice(words, len(Axis._fields))) for _ in range(axes)]


class Span(NamedTuple):
    """Consecutive result pixels of one row. It lies at the start of the scratch memory."""

    length: Value
    image: Value
    field: Value
    out: Value
    mask: Value
    x: Value
    y: Value
    z: Value

    @classmethod
    def read(cls, scratch: Value) -> "Span":
        return cls(*islice(job_words(scratch), len(cls._fields)))

    def write(self, scratch: Value) -> None:
        for index, word in enumerate(self):
            store(scratch + 8 * index, word)

    def vectors(self) -> Iterator[Value]:
        """Loop over the first pixel of each vector."""
        return loop(0, self.length, LANES)

    @property
    def origin(self) -> tuple[Value, ...]:
        return self.x, self.y, self.z


class Buffers:
    """The rest of the scratch memory: arrays with an entry for each pixel of the span."""

    _SLOT = 8 * MAX_SPAN + 64  # The extra line keeps the arrays in different cache sets.
    _SLOTS = 2 * MAX_AXES + 2

    def __init__(self, scratch: Value, channels: Value, dtype: torch.dtype) -> None:
        slots = (scratch + (64 + k * self._SLOT) for k in range(self._SLOTS + 1))
        self.whole = [Array(next(slots), torch.int32) for _ in range(MAX_AXES)]
        self.fraction = [Array(next(slots), dtype) for _ in range(MAX_AXES)]
        self.offsets = next(slots)
        # Non-zero at the first pixel of each vector that `interior` leaves to `rim`.
        self.pending = Array(next(slots), torch.uint8)
        self.values = Array(next(slots), dtype)
        self._channels = channels

    def place(self, pixel: Value, channel: Operand) -> Value:
        """Where in `values` one channel of the vector that starts at `pixel` lies."""
        return pixel * self._channels + channel * LANES

    @classmethod
    def size(cls, span: int, channels: int) -> int:
        return 64 + cls._SLOTS * cls._SLOT + 8 * span * channels
