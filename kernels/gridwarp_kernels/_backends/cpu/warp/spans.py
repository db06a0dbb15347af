"""The outer loop over spans, and the stages that move a span between `out` and the buffers."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from ..simd.control import Variable, loop, odometer, when
from ..simd.jit import LANES, call, kernel
from ..simd.memory import Array, Pixels, load, store
from ..simd.numerics import convert
from ..simd.values import Value, constant, minimum
from .arguments import MAX_AXES, PieceArgs, RowSpan, open_stage, read_args, read_piece, read_stages


@kernel
def run_stages(axis_count: int, address: Value, scratch: Value) -> None:
    piece, (args, axes) = read_piece(address), read_args(address, axis_count)
    stages, width = read_stages(address, axis_count), axes[0].out_size
    spans_per_row = (width + args.span - 1) // args.span
    sizes = [spans_per_row, *(axis.out_size for axis in axes[1:])]
    for index, (*origin, n) in odometer(piece.first_span, piece.end_span, sizes):
        row_range = piece.row_ranges + 8 * index
        with when(_reaches_band(piece, row_range, axes[-1].size)):
            origin[0] *= args.span
            image = piece.image + n * args.image_batch
            field = piece.field + n * args.field_batch
            out = piece.out + n * args.out_batch
            extra = piece.extra + n * args.extra_batch
            for position, axis in zip(origin, axes, strict=True):
                field += position * axis.field_step
                out += position * axis.out_step
                extra += position * axis.extra_step
            length = minimum(width - origin[0], args.span)
            origin += [constant(0)] * (MAX_AXES - axis_count)
            RowSpan(length, image, field, out, extra, row_range, *origin).write(scratch)
            for k in loop(0, args.stages):
                call(stages.scalar(k), address, scratch)


def _reaches_band(piece: PieceArgs[Value], row_range: Value, rows: Value) -> Value:
    """Tell whether a span's taps reach the piece's band of rows, so that it cannot be skipped."""
    reaches = Variable(piece.end_row - piece.first_row == rows)
    with when(~reaches.value):
        first, last = (Array(row_range, torch.int32).scalar(k).to(torch.int64) for k in (0, 1))
        reaches.value = (first < piece.end_row) & (last >= piece.first_row)
    return reaches.value


class SpanVariant(NamedTuple):
    values: torch.dtype
    out: torch.dtype
    channels: int
    """How many lie together in each pixel of `out`."""


@kernel
def load_span(variant: SpanVariant, address: Value, scratch: Value) -> None:
    for pixels, source, remaining, slots in _span_vectors(variant, address, scratch):
        for slot, value in zip(slots, pixels.read(source, remaining), strict=True):
            store(slot, convert(value, variant.values))


@kernel
def store_span(variant: SpanVariant, address: Value, scratch: Value) -> None:
    for pixels, target, remaining, slots in _span_vectors(variant, address, scratch):
        values = [convert(load(slot, variant.values, LANES), variant.out) for slot in slots]
        pixels.write(target, remaining, values)


def _span_vectors(
    variant: SpanVariant, address: Value, scratch: Value
) -> Iterator[tuple[Pixels, Value, Value, list[Value]]]:
    """Yield each vector's `Pixels`, its address in `out`, the pixels left, and its buffers."""
    args, (x,), span, buffers = open_stage(address, scratch, 1, variant.values)
    out, group = (
        Pixels(variant.out, x.out_step, variant.channels, args.out_channel),
        variant.channels,
    )
    for plane in loop(0, args.channels, group):
        for vectors, pixels in out.stretches(span.length):
            for i in vectors:
                at = span.out + plane * args.out_channel + i * pixels.step
                pixels.prefetch(at + args.span * pixels.step)
                first = buffers.values.at(buffers.index_of(i, plane))
                slots = [first + c * LANES * variant.values.itemsize for c in range(group)]
                yield pixels, at, span.length - i, slots
