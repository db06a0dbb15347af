"""Scatter, without atomics and with the same bits on any number of threads.

Each thread owns a band of the image's rows. It goes through the spans that reach the band, in
order, and adds only the taps that land there. So a pixel gets its terms in one fixed order,
wherever the bands are cut.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch

from ..simd.control import Variable, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import Array, interleave, load, prefetch, store
from ..simd.values import (
    Operand,
    Value,
    across_lanes,
    clamp,
    constant,
    fma,
    maximum,
    minimum,
    where,
)
from .arguments import FOLDED, MAX_SPAN, PREFETCH_ROWS, UNKNOWN, Axis, open_stage, read_piece
from .filters import FilterVariant, weights
from .padding import fold

_INT32_MAX = 2**31 - 1
# From a pixel's entry for one tap to that for the next. The excess keeps them in other cache sets.
_PITCH = MAX_SPAN + LANES


class ScatterVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many to add at a time."""
    interleaved: bool
    """Whether those lie side by side, so that one vector holds them."""


@kernel
def find_rows(variant: FilterVariant, address: Value, scratch: Value) -> None:
    """Store the span's `row_range`, so that threads whose band it misses can skip it."""
    _, (*_, axis), span, buffers = open_stage(address, scratch, variant.axes, variant.values)
    low, high = (Variable(constant(end, torch.int32, LANES)) for end in (_INT32_MAX, -_INT32_MAX))
    for i in span.vectors():
        known = span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
        first = buffers.whole[variant.axes - 1][i] - variant.before
        low.value = where(known, minimum(first, low.value), low.value)
        high.value = where(known, maximum(first + (variant.taps - 1), high.value), high.value)
    first, last = across_lanes(minimum, low.value), across_lanes(maximum, high.value)
    edge = (axis.size - 1).to(torch.int32)
    anywhere = (axis.period != 0) & ((first < 0) | (last > edge))
    store(span.row_range, where(anywhere, 0, clamp(first, 0, edge)))
    store(span.row_range + 4, where(anywhere, edge, clamp(last, 0, edge)))


@kernel
def scatter_add(variant: ScatterVariant, address: Value, scratch: Value) -> None:
    """Add each pixel of the span, weighted, to those of its taps that lie in the piece's band."""
    filtering, group, interleaved = variant
    piece, dtype = read_piece(address), filtering.values
    args, axes, span, buffers = open_stage(address, scratch, filtering.axes, dtype)
    bands = [*((constant(0), axis.size) for axis in axes[:-1]), (piece.first_row, piece.end_row)]
    taps = [_SpanTaps(filtering) for _ in axes]
    staged = Array.on_stack(dtype, group * MAX_SPAN // LANES)

    # Loops of their own, because lanes are read back from memory faster than from registers.
    for i in span.vectors():
        known = buffers.whole[0][i] != UNKNOWN
        for k, (axis_taps, axis, band) in enumerate(zip(taps, axes, bands, strict=True)):
            axis_taps.find(i, known, buffers.whole[k][i], buffers.fraction[k][i], axis, band)

    for plane in loop(0, args.channels, group):
        for i in span.vectors():
            values = [buffers.values[buffers.index_of(i, plane + c)] for c in range(group)]
            staged[i * group] = interleave(values)

        # The channels that move as one vector, and where each such group begins in the image.
        width = group if interleaved else 0
        firsts = range(0, group, width or 1)
        starts = [span.image + (plane + c) * args.image_channel for c in firsts]
        for i in span.vectors():
            for start, lane in product(starts, range(0, LANES, 4 if interleaved else 8)):
                below = start + (filtering.taps - 1 + PREFETCH_ROWS) * axes[1].image_step
                prefetch(below + sum(each.offsets.scalar(i + lane) for each in taps))
            # Column by column, so that successive additions seldom wait on the same address.
            for column in loop(0, filtering.taps):
                for pixel in loop(i, minimum(i + LANES, span.length)):
                    values = [load(staged.at(pixel * group + c), dtype, width) for c in firsts]
                    for offset, weight in _combine(taps[1:], pixel, *taps[0].get(column, pixel)):
                        with when(weight != 0):
                            _add([start + offset for start in starts], weight, values)


class _SpanTaps:
    """One axis' taps for a whole span. Those in the padding or outside the band weigh 0."""

    def __init__(self, filtering: FilterVariant) -> None:
        self._filtering, self.count = filtering, filtering.taps
        self.offsets = Array.on_stack(torch.int64, filtering.taps * _PITCH // LANES)
        self._weights = Array.on_stack(filtering.values, filtering.taps * _PITCH // LANES)

    def find(
        self,
        i: Value,
        known: Value,
        whole: Value,
        fraction: Value,
        axis: Axis[Value],
        band: tuple[Value, Value],
    ) -> None:
        mode, (low, high) = self._filtering.mode, (end.to(torch.int32) for end in band)
        plain = [constant(1, fraction.dtype)] if mode == "nearest" else weights(mode, fraction)
        for k, weight in enumerate(plain):
            index = whole + (k - self._filtering.before)
            folded = fold(index, axis)
            lands = known & ((folded == index) | (axis.beyond == FOLDED))
            self.offsets[k * _PITCH + i] = folded.to(torch.int64) * axis.image_step
            self._weights[k * _PITCH + i] = where(
                lands & (folded >= low) & (folded < high), weight, 0
            )

    def get(self, k: Operand, pixel: Value) -> tuple[Value, Value]:
        """A tap's offset and weight."""
        return self.offsets.scalar(pixel + k * _PITCH), self._weights.scalar(pixel + k * _PITCH)


def _combine(
    taps: Sequence[_SpanTaps], pixel: Value, offset: Value, weight: Value
) -> Iterator[tuple[Value, Value]]:
    """Loop over every choice of one tap on each axis."""
    if not taps:
        yield offset, weight
        return
    *inner, outer = taps
    for k in range(outer.count) if outer.count <= 2 else loop(0, outer.count):
        step, share = outer.get(k, pixel)
        yield from _combine(inner, pixel, offset + step, weight * share)


def _add(targets: Sequence[Value], weight: Value, values: Sequence[Value]) -> None:
    # Loads go first: planes often lie whole pages apart, where a CPU mistakes a load for one that
    # must wait for the last store.
    pairs = zip(targets, values, strict=True)
    sums = [fma(weight, value, load(at, value.dtype, value.lanes)) for at, value in pairs]
    for at, total in zip(targets, sums, strict=True):
        store(at, total)
