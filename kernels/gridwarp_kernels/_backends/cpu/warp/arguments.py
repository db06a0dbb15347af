"""The stages' run-time arguments, and the scratch memory through which they pass results.

Arguments are int64: a `PieceArgs`, a `WarpArgs`, an `Axis` for each axis (x first), and then the
stages' addresses. Tensors are addresses, and steps are strides in bytes.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import torch

from ..simd.control import loop
from ..simd.jit import LANES
from ..simd.memory import Array, arg_words, store
from ..simd.values import Operand, Value, lane_numbers

# An int in the launcher, and a Value in a kernel.
T = TypeVar("T")

MAX_AXES = 3
MAX_SPAN = 256
# The bytes of an array with an entry for each pixel of a span. The extra line keeps such arrays
# in different cache sets.
SLOT = 8 * MAX_SPAN + 64
# How many rows below a filter's last to prefetch.
PREFETCH_ROWS = 2
# An unknown position has this as the whole part of its x.
UNKNOWN = -(2**31)
# What a tap beyond an edge reads: a pixel of the image, 0 or the fill. At a corner, the last wins.
FOLDED, ZERO, FILL = range(3)
# How a vector is sampled: by `sample_interior`, as it lies or shifted, or by `sample_general`.
# One that has no known position is only filled.
INSIDE, SHIFTED, GENERAL, FILLED = range(4)


class PieceArgs(NamedTuple, Generic[T]):
    """What changes from call to call: the spans to do, and the tensors."""

    first_span: T
    end_span: T
    image: T
    field: T
    out: T
    extra: T
    """The mask, or the field's gradient."""
    sums: T
    """What `scatter_add` adds to. It has the layout of `image`, and in a scatter is `image`."""
    row_ranges: T
    """The address of each span's `row_range`, or 0."""
    first_row: T
    end_row: T
    """With `first_row`, the band of the image's outermost axis that `scatter_add` may add to."""


class WarpArgs(NamedTuple, Generic[T]):
    """What holds for every call of a `Program`. From `image_batch` to `matrix_row`, steps."""

    stages: T
    locate: T
    """The address of the fp64 `locate` that `find_footprints` calls."""
    wide_loads: T
    """Whether wide loads can read the image."""
    masked: T
    leaves_wide: T
    """Whether a footprint beyond `MAX_RADIUS` is marked in the mask, and not filtered."""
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
    """The sizes, steps and padding along one spatial axis. `size` is the image's."""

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
    ties_up: T


Axes = Sequence[Axis[Value]]


def read_piece(address: Value) -> PieceArgs[Value]:
    return PieceArgs(*islice(arg_words(address), len(PieceArgs._fields)))


def read_args(address: Value, axes: int) -> tuple[WarpArgs[Value], Axes]:
    words = arg_words(address + 8 * len(PieceArgs._fields))
    args = WarpArgs(*islice(words, len(WarpArgs._fields)))
    return args, [Axis(*islice(words, len(Axis._fields))) for _ in range(axes)]


def read_stages(address: Value, axes: int) -> Array:
    words = len(PieceArgs._fields) + len(WarpArgs._fields) + axes * len(Axis._fields)
    return Array(address + 8 * words, torch.int64)


class RowSpan(NamedTuple):
    """Consecutive result pixels of one row. It lies at the start of the scratch memory."""

    length: Value
    image: Value
    field: Value
    out: Value
    extra: Value
    row_range: Value
    """The address of two int32: the first and last row that its taps may reach."""
    x: Value
    y: Value
    z: Value

    @classmethod
    def read(cls, scratch: Value) -> "RowSpan":
        return cls(*islice(arg_words(scratch), len(cls._fields)))

    def write(self, scratch: Value) -> None:
        for index, word in enumerate(self):
            store(scratch + 8 * index, word)

    def vectors(self) -> Iterator[Value]:
        """Loop over the first pixel of each vector."""
        return loop(0, self.length, LANES)

    def holds(self, i: Value) -> Value:
        """Tell which lanes of the vector at `i` are pixels of the span."""
        return lane_numbers(LANES) < (self.length - i).to(torch.int32)

    def pixels(self, i: Value) -> list[Value]:
        """Return the (x, y, z) of the vector of pixels at `i`."""
        x, *others = (position.to(torch.int32) for position in self.origin)
        return [x + i.to(torch.int32) + lane_numbers(LANES), *others]

    @property
    def origin(self) -> tuple[Value, ...]:
        return self.x, self.y, self.z


class Buffers:
    """The rest of the scratch memory: arrays with an entry for each pixel of the span."""

    _SPAN_BYTES = 128
    _SLOTS = 2 * MAX_AXES + 2
    FIXED_BYTES = _SPAN_BYTES + _SLOTS * SLOT
    """The bytes before `values`, which are all that `locate` needs."""

    def __init__(self, scratch: Value, args: WarpArgs[Value], dtype: torch.dtype) -> None:
        slots = (scratch + (self._SPAN_BYTES + k * SLOT) for k in range(self._SLOTS))
        self.whole = [Array(next(slots), torch.int32) for _ in range(MAX_AXES)]
        self.fraction = [Array(next(slots), dtype) for _ in range(MAX_AXES)]
        # For each axis of a 2-D warp, which leaves a third one's fractions unused.
        self.inverse_stretch = self.fraction[2]
        self.offsets = next(slots)
        # At the first pixel of each vector: INSIDE, SHIFTED, GENERAL or FILLED.
        self.way = Array(next(slots), torch.uint8)
        self.has_general = Array(self.way.at(MAX_SPAN), torch.uint8)
        size = 8 * args.span * args.channels
        self.values = Array(scratch + self.FIXED_BYTES, dtype)
        self.derivatives = [Array(self.values.address + k * size, dtype) for k in (1, 2, 3)]
        self._channels = args.channels

    def index_of(self, pixel: Value, channel: Operand) -> Value:
        """Return the index in `values` or `derivatives` of a channel of the vector at `pixel`."""
        return pixel * self._channels + channel * LANES

    @classmethod
    def size(cls, span: int, channels: int, derivatives: int) -> int:
        return cls.FIXED_BYTES + 8 * span * channels * (1 + derivatives)


Stage = tuple[WarpArgs[Value], Axes, RowSpan, Buffers]


def open_stage(address: Value, scratch: Value, axis_count: int, dtype: torch.dtype) -> Stage:
    """Read a stage's arguments, span and buffers. The buffers' fractions and values are `dtype`."""
    args, axes = read_args(address, axis_count)
    return args, axes, RowSpan.read(scratch), Buffers(scratch, args, dtype)
