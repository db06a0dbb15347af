"""What the launcher tells the stages, and what the stages tell each other."""

from collections.abc import Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import torch

from gridwarp_kernels._backends.cpu.simd.control import loop
from gridwarp_kernels._backends.cpu.simd.jit import LANES
from gridwarp_kernels._backends.cpu.simd.memory import Array, job_words, store
from gridwarp_kernels._backends.cpu.simd.values import Operand, Value, counting

# An int in the launcher, and a Value in a kernel.
T = TypeVar("T")

MAX_AXES = 3
MAX_SPAN = 256
# The bytes of an array with an entry for each pixel of a span. The extra line keeps such arrays
# in different cache sets.
SLOT = 8 * MAX_SPAN + 64
# Stands for the whole part of an unknown position's x.
UNKNOWN = -(2**31)
# What lies beyond an edge, in rising order of precedence.
FOLDED, ZERO, FILL = range(3)


class Piece(NamedTuple, Generic[T]):
    """What changes from call to call. A `Job` follows it."""

    first_span: T
    end_span: T
    image: T
    field: T
    out: T
    extra: T
    """The mask, or the field's gradient."""
    reaches: T
    """The address of what `survey` notes, or 0."""
    first_row: T
    end_row: T
    """With `first_row`, the band of the image's outermost axis that `deposit` may add to."""


class Job(NamedTuple, Generic[T]):
    """An `Axis` for each axis follows it, x first, and then the stages' addresses."""

    stages: T
    locate: T
    """For `measure`, which calls that stage itself."""
    packed: T
    """Whether wide loads can read the image."""
    masked: T
    span: T
    channels: T
    fill: T
    """The address of one value for each channel."""
    image_batch: T
    field_batch: T
    out_batch: T
    extra_batch: T
    image_channel: T
    out_channel: T
    field_component: T
    extra_component: T
    matrix_row: T
    align_corners: T


class Axis(NamedTuple, Generic[T]):
    size: T
    out_size: T
    coarse_size: T
    image_step: T
    field_step: T
    """0 unless the field has a vector for each pixel."""
    coarse_step: T
    out_step: T
    extra_step: T
    scale: T
    """The bits of an fp64."""
    period: T
    """After how many pixels the padding repeats, or 0."""
    mirror: T
    """Within a period, index i reads pixel min(i, mirror - i)."""
    beyond: T


def read_piece(address: Value) -> Piece[Value]:
    return Piece(*islice(job_words(address), len(Piece._fields)))


def read_job(address: Value, axes: int) -> tuple[Job[Value], list[Axis[Value]]]:
    words = job_words(address + 8 * len(Piece._fields))
    job = Job(*islice(words, len(Job._fields)))
    return job, [Axis(*islice(words, len(Axis._fields))) for _ in range(axes)]


def read_stages(address: Value, axes: int) -> Array:
    words = len(Piece._fields) + len(Job._fields) + axes * len(Axis._fields)
    return Array(address + 8 * words, torch.int64)


class Span(NamedTuple):
    """Consecutive result pixels of one row. It lies at the start of the scratch memory."""

    length: Value
    image: Value
    field: Value
    out: Value
    extra: Value
    reach: Value
    """The address of two int32: the first and last row that its taps may reach."""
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

    def holds(self, i: Value) -> Value:
        """Which lanes of the vector at `i` are pixels of the span."""
        return counting(LANES) < (self.length - i).to(torch.int32)

    def pixels(self, i: Value) -> list[Value]:
        """The own indices of the vector of pixels at `i`, x first."""
        x, *others = (position.to(torch.int32) for position in self.origin)
        return [x + i.to(torch.int32) + counting(LANES), *others]

    @property
    def origin(self) -> tuple[Value, ...]:
        return self.x, self.y, self.z


class Buffers:
    """The rest of the scratch memory: arrays with an entry for each pixel of the span."""

    _SPAN_BYTES = 128
    _SLOTS = 2 * MAX_AXES + 2
    HEAD = _SPAN_BYTES + _SLOTS * SLOT
    """The bytes before `values`, which are all that `locate` needs."""

    def __init__(self, scratch: Value, job: Job[Value], dtype: torch.dtype) -> None:
        slots = (scratch + (self._SPAN_BYTES + k * SLOT) for k in range(self._SLOTS))
        self.whole = [Array(next(slots), torch.int32) for _ in range(MAX_AXES)]
        self.fraction = [Array(next(slots), dtype) for _ in range(MAX_AXES)]
        self.offsets = next(slots)
        # Non-zero at the first pixel of each vector that `interior` leaves to `rim`.
        self.pending = Array(next(slots), torch.uint8)
        size = 8 * job.span * job.channels
        self.values = Array(scratch + self.HEAD, dtype)
        # What follows `values` is each op's own.
        self.rest = self.values.address + size
        self.slopes = [Array(self.rest + k * size, dtype) for k in range(MAX_AXES)]
        self._channels = job.channels

    def place(self, pixel: Value, channel: Operand) -> Value:
        """Where in `values` or `slopes` one channel of the vector that starts at `pixel` lies."""
        return pixel * self._channels + channel * LANES

    @classmethod
    def size(cls, span: int, channels: int, slopes: int) -> int:
        return cls.HEAD + 8 * span * channels * (1 + slopes)
