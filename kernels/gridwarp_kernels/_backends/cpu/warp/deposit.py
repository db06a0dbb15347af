"""Scatter, without atomics and with the same bits on any number of threads.

Each thread owns a band of the image's rows. It goes through the spans that reach the band, in
order, and adds only the taps that land there. So a pixel gets its terms in one fixed order,
wherever the bands are cut.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, loop, true_lanes
from gridwarp_kernels._backends.cpu.simd.jit import LANES, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Array, interleave, load, prefetch, store
from gridwarp_kernels._backends.cpu.simd.values import (
    Value,
    across_lanes,
    clamp,
    constant,
    fma,
    maximum,
    minimum,
    where,
)
from gridwarp_kernels._backends.cpu.warp.job import (
    FOLDED,
    UNKNOWN,
    Axis,
    Buffers,
    Span,
    read_job,
    read_piece,
)
from gridwarp_kernels._backends.cpu.warp.padding import fold
from gridwarp_kernels._backends.cpu.warp.taps import Filtering, Vectors
from gridwarp_kernels._backends.cpu.warp.weights import weights

_INT32_MAX = 2**31 - 1
# How many rows below a filter's last to prefetch.
_ROWS_AHEAD = 2


class Depositing(NamedTuple):
    filtering: Filtering
    channels: int
    """How many to add at a time."""
    interleaved: bool
    """Whether those lie side by side, so that one vector holds them."""


@kernel
def survey(variant: Filtering, address: Value, scratch: Value) -> None:
    job, (*_, axis) = read_job(address, variant.axes)
    span, buffers = Span.read(scratch), Buffers(scratch, job, variant.values)
    low, high = (Variable(constant(end, torch.int32, LANES)) for end in (_INT32_MAX, -_INT32_MAX))
    for i in span.vectors():
        known = span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
        first = buffers.whole[variant.axes - 1][i] - variant.before
        low.value = where(known, minimum(first, low.value), low.value)
        high.value = where(known, maximum(first + (variant.taps - 1), high.value), high.value)
    first, last = across_lanes(minimum, low.value), across_lanes(maximum, high.value)
    edge = (axis.size - 1).to(torch.int32)
    anywhere = (axis.period != 0) & ((first < 0) | (last > edge))
    store(span.reach, where(anywhere, 0, clamp(first, 0, edge)))
    store(span.reach + 4, where(anywhere, edge, clamp(last, 0, edge)))


@kernel
def deposit(variant: Depositing, address: Value, scratch: Value) -> None:
    filtering, together, interleaved = variant
    piece, (job, axes) = read_piece(address), read_job(address, filtering.axes)
    dtype = filtering.values
    span, buffers = Span.read(scratch), Buffers(scratch, job, dtype)
    bands = [*((constant(0), axis.size) for axis in axes[:-1]), (piece.first_row, piece.end_row)]
    targets, shares = Array.on_stack(torch.int64, 1), Array.on_stack(dtype, 1)
    mixed = Array.on_stack(dtype, together)

    def add(lane: Value, carried: Array) -> None:
        target, share = targets.scalar(lane), shares.scalar(lane)
        if interleaved:
            pixel = load(mixed.at(lane * together), dtype, together)
            store(target, fma(share, pixel, load(target, dtype, together)))
            return
        # Loads go first: planes often lie whole pages apart, where a CPU mistakes a load for
        # one that must wait for the last store.
        places = [target + c * job.image_channel for c in range(together)]
        pixels = [carried.scalar(lane + c * LANES) for c in range(together)]
        sums = [fma(share, p, load(at, dtype)) for p, at in zip(pixels, places, strict=True)]
        for at, total in zip(places, sums, strict=True):
            store(at, total)

    for i in span.vectors():
        known = span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
        taps = [_Taps(filtering, buffers, i, k, axes[k], bands[k]) for k in range(filtering.axes)]
        for plane in loop(0, job.channels, together):
            carried = Array(buffers.values.at(buffers.place(i, plane)), dtype)
            if interleaved:
                mixed[0] = interleave([carried[c * LANES] for c in range(together)])
            start = span.image + plane * job.image_channel
            corner = start + taps[0].offsets[0] + taps[1].offsets[LANES * (filtering.taps - 1)]
            for c in range(1 if interleaved else together):
                for lane in range(0, LANES, 4) if interleaved else [0]:
                    prefetch(
                        corner[lane] + c * job.image_channel + _ROWS_AHEAD * axes[1].image_step
                    )
            one = where(known, constant(1, dtype), 0)
            for target, weight in _combine(taps, start, one):
                targets[0], shares[0] = target, weight
                for lane in true_lanes(weight != 0):
                    add(lane, carried)


class _Taps:
    """One axis' taps. Those that the padding fills, or that miss the band, weigh 0."""

    def __init__(
        self,
        filtering: Filtering,
        buffers: Buffers,
        i: Value,
        number: int,
        axis: Axis[Value],
        band: tuple[Value, Value],
    ) -> None:
        self.count, dtype = filtering.taps, filtering.values
        self.offsets = Array.on_stack(torch.int64, self.count)
        self.weights = Array.on_stack(dtype, self.count)
        plain = Vectors(
            weights(filtering.mode, buffers.fraction[number][i])
            if self.count > 1
            else [constant(1, dtype, LANES)]
        )
        low, high = (end.to(torch.int32) for end in band)
        for k in loop(0, self.count):
            index = buffers.whole[number][i] + (k - filtering.before).to(torch.int32)
            folded = fold(index, axis)
            lands = (
                ((folded == index) | (axis.beyond == FOLDED)) & (folded >= low) & (folded < high)
            )
            self.offsets[k * LANES] = folded.to(torch.int64) * axis.image_step
            self.weights[k * LANES] = where(lands, plain[k], 0)


def _combine(taps: Sequence[_Taps], address: Value, weight: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the address and weight of every tap."""
    if not taps:
        yield address, weight
        return
    *inner, outer = taps
    for k in loop(0, outer.count * LANES, LANES):
        yield from _combine(inner, address + outer.offsets[k], weight * outer.weights[k])
