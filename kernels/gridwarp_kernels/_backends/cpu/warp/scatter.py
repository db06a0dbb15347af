"""Scatter, without atomics and with the same bits on any number of threads.

Each thread owns whole images, or a band of an image's rows. It goes through the spans that reach
the band, in order, and adds only the taps that land there. So a pixel gets its terms in one fixed
order, wherever the bands are cut.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add, mul
from typing import NamedTuple

import torch

from ..simd.control import Variable, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import Array, interleave, load, prefetch, store
from ..simd.values import (
    Value,
    across_lanes,
    clamp,
    constant,
    fma,
    lane_numbers,
    maximum,
    minimum,
    where,
)
from .arguments import (
    FOLDED,
    MAX_SPAN,
    PREFETCH_ROWS,
    UNKNOWN,
    Axis,
    PieceArgs,
    Stage,
    open_stage,
    read_piece,
)
from .filters import FilterVariant, weights
from .padding import fold

_INT32_MAX = 2**31 - 1
# From a pixel's entry for one tap to that for the next. The excess keeps them in other cache sets.
_PITCH = MAX_SPAN + LANES
_VECTORS = MAX_SPAN // LANES


class ScatterVariant(NamedTuple):
    filtering: FilterVariant
    channels: int
    """How many lie side by side, and are added as one vector."""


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
    filtering, width = variant
    piece, dtype = read_piece(address), filtering.values
    args, axes, span, buffers = stage = open_stage(address, scratch, filtering.axes, dtype)
    values, shares = (Array.on_stack(dtype, n * _VECTORS) for n in (width, 1))
    targets, is_live = (Array.on_stack(each, _VECTORS) for each in (torch.int64, torch.uint8))
    # Taps of no weight add to a sink, one for each lane. A branch would be mispredicted at edges.
    sinks = Array.on_stack(dtype, width)
    sinks[0] = constant(0, dtype, width * LANES)
    sink = sinks.at(lane_numbers(LANES).to(torch.int64) * width)

    taps = _find_taps(filtering, piece, stage)
    for plane in loop(0, args.channels, width):
        start = piece.sums + (span.image - piece.image) + plane * args.image_channel
        below = start + (filtering.taps - 1 + PREFETCH_ROWS) * axes[1].image_step
        for i in span.vectors():
            for lane in range(0, LANES, 4 if width > 1 else 8):
                prefetch(below + sum(each.offsets.scalar(i + lane) for each in taps))
            channels = [buffers.values[buffers.index_of(i, plane + c)] for c in range(width)]
            values[i * width] = interleave(channels)
        # Tap by tap, so that successive additions seldom wait on the same address.
        for choice in _choices(filtering.taps, filtering.axes):
            # Loops of their own, because lanes are read back from memory faster than registers.
            for i in span.vectors():
                chosen = [each.get(k, i) for each, k in zip(taps, choice, strict=True)]
                offsets, factors = zip(*chosen, strict=True)
                shares[i] = share = reduce(mul, factors)
                targets[i] = where(share != 0, reduce(add, offsets, start), sink)
                is_live[i] = (share != 0).any().to(torch.uint8)
            for i in span.vectors():
                with when(is_live.scalar(i) != 0):
                    for pixel in (i + lane for lane in range(LANES)):
                        _add(targets.scalar(pixel), shares.scalar(pixel), values, pixel, width)


@kernel
def rank_arrivals(filtering: FilterVariant, address: Value, scratch: Value) -> None:
    """Enter each pixel of the span in the `Rank` records of its taps, where it beats the best yet.

    Pixels come in the image's order, so the last of equals wins.
    """
    piece, words = read_piece(address), (filtering.axes + 1) // 2
    _, axes, span, buffers = stage = open_stage(address, scratch, filtering.axes, torch.float64)
    taps, count = _find_taps(filtering, piece, stage), filtering.taps**filtering.axes
    targets, shares = (Array.on_stack(torch.int64, count) for _ in range(2))
    weights, sink = (Array.on_stack(torch.int64, 1) for _ in range(2))
    sink[0] = constant(0, torch.int64, LANES)
    below = span.image + (filtering.taps - 1 + PREFETCH_ROWS) * axes[1].image_step

    for i in span.vectors():
        # As integers, floats of one sign are in order. Adding 0 leaves only one zero.
        bits = (buffers.values[i] + 0).view(torch.int64)
        weights[0], lands = where(bits < 0, bits ^ (2**63 - 1), bits), Variable(bits != bits)
        for n, choice in enumerate(product(map(constant, range(filtering.taps)), repeat=len(axes))):
            chosen = [each.get(k, i) for each, k in zip(taps, choice, strict=True)]
            offsets, factors = zip(*chosen, strict=True)
            share = where(buffers.values[i] > -math.inf, reduce(mul, factors), 0)
            shares[n * LANES] = share.view(torch.int64)
            targets[n * LANES] = where(share != 0, reduce(add, offsets, span.image), sink.address)
            lands.value |= share != 0
        for lane in loop(0, where(lands.value.any(), constant(LANES), 0)):
            prefetch(below + sum(each.offsets.scalar(i + lane) for each in taps))
            place = [span.x + i + lane | span.y << 32, span.z][:words]
            for at in (lane + n * LANES for n in range(count)):
                record = Array(targets.scalar(at), torch.int64)
                own = [*place, *[shares.scalar(at)] * (count > 1), weights.scalar(lane)]
                wins = constant(1, torch.bool)
                for k in range(words, len(own)):
                    wins = (own[k] > record.scalar(k)) | (own[k] == record.scalar(k)) & wins
                # A loser writes to the sink, since a branch would be mispredicted.
                target = Array(where(wins, record.address, sink.at(4)), torch.int64)
                for k, word in enumerate(own):
                    target[k] = word


def _find_taps(
    filtering: FilterVariant, piece: PieceArgs[Value], stage: Stage
) -> list["_SpanTaps"]:
    _, axes, span, buffers = stage
    bands = [*((constant(0), axis.size) for axis in axes[:-1]), (piece.first_row, piece.end_row)]
    taps = [_SpanTaps(filtering) for _ in axes]
    for i in span.vectors():
        known = span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
        for k, (axis_taps, axis, band) in enumerate(zip(taps, axes, bands, strict=True)):
            axis_taps.find(i, known, buffers.whole[k][i], buffers.fraction[k][i], axis, band)
    return taps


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
            self.offsets[k * _PITCH + i] = (
                folded.view(torch.uint32).to(torch.int64) * axis.image_step
            )
            self._weights[k * _PITCH + i] = where(
                lands & (folded >= low) & (folded < high), weight, 0
            )

    def get(self, k: Value, i: Value) -> tuple[Value, Value]:
        """Return a tap's offsets and weights, for the vector of pixels at `i`."""
        return self.offsets[i + k * _PITCH], self._weights[i + k * _PITCH]


def _choices(taps: int, axes: int) -> Iterator[list[Value]]:
    """Loop over every choice of one tap on each axis, x fastest."""
    for k in loop(0, taps):
        yield from ([*inner, k] for inner in _choices(taps, axes - 1)) if axes > 1 else [[k]]


def _add(target: Value, share: Value, values: Array, pixel: Value, width: int) -> None:
    dtype, lanes = values.dtype, width if width > 1 else 0
    value = load(values.at(pixel * width), dtype, lanes)
    store(target, fma(share, value, load(target, dtype, lanes)))
