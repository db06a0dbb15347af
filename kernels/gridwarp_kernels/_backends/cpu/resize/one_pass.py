"""Both passes of a 2-D resize at once, for short filters.

Two passes read every pixel and store an image between them. This reads only the taps, which is
less work where a resize skips most pixels or a pixel has many channels. The bits are the same.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

from gridwarp_kernels._tasks.resampling import Pass
from .. import threads
from ..jobs import CpuJob, NativeCall, Place
from ..layout import MAX_GROUP, TensorLayout
from ..simd.control import Variable, if_else, loop, odometer
from ..simd.jit import LANES, kernel
from ..simd.memory import Array, Pixels, arg_words, pack_args
from ..simd.numerics import add_tap, convert, empty_sum
from ..simd.runs import bits_of, bytes_read, read_each, read_runs
from ..simd.values import Operand, Value, constant

# An int in the launcher, and a Value in the kernel.
T = TypeVar("T")

_MAX_TAPS = 4
# Up to this many taps for each of the image's pixels, loading them one by one beats two passes.
_MAX_DENSITY = 1.5
# How many vectors of a pixel's channels share each turn of the loops over taps.
_VECTORS = 4


class OnePassVariant(NamedTuple):
    source: torch.dtype
    sums: torch.dtype | None
    """None copies the single tap."""
    intermediate: torch.dtype
    target: torch.dtype
    channels: int
    """How many lie together in a pixel. With 0, a vector's lanes are channels and not pixels."""
    is_bilinear: bool
    """Whether both axes have two taps, and those on x lie side by side."""


class Args(NamedTuple, Generic[T]):
    """A line is a row of one plane. The `Steps` of both tensors follow, then x's and y's `Axis`."""

    first_line: T
    end_line: T
    source: T
    target: T
    planes: T
    channels: T
    x_first: T


class Steps(NamedTuple, Generic[T]):
    batch: T
    channel: T
    y: T
    x: T


class Axis(NamedTuple, Generic[T]):
    size: T
    taps: T
    offsets: T
    """The address of each pixel's first tap's offset, as int64."""
    weights: T
    """The address of a row for each tap, with `pitch` weights."""
    pitch: T


def is_better(image: TensorLayout, out: TensorLayout, passes: Sequence[Pass], copies: bool) -> bool:
    taps = [each.table.taps for each in passes]
    if len(image.shape) != 4 or len(passes) != 2 or max(taps) > _MAX_TAPS:
        return False
    reads, channels = taps[0] * taps[1], _channels(image, out)
    copies_words = copies and channels == 1 and image.dtype.itemsize >= 4
    is_sparse = out.size * reads <= _MAX_DENSITY * image.size
    return is_sparse or copies_words or (channels == 0 and reads <= 4)


def job(
    image: TensorLayout,
    out: TensorLayout,
    passes: Sequence[Pass],
    sums: torch.dtype | None,
    intermediate: torch.dtype,
    thread_count: int,
) -> CpuJob:
    dtypes = image.dtype, intermediate, out.dtype
    source, between, target = dtypes if sums else map(bits_of, dtypes)
    group, taps = _channels(image, out), [each.table.taps for each in passes]
    is_bilinear = taps == [2, 2] and image.strides[-1] == (group or image.shape[1])
    variant = OnePassVariant(source, sums, between, target, group, is_bilinear)
    count, channels, height, _ = out.shape
    planes = channels if variant.channels == 1 else 1
    words = [*Args(0, 0, 0, 0, planes, channels, passes[0].dim == -1)[4:], *image.steps, *out.steps]
    arrays = []
    for dim, table in sorted(passes, key=lambda each: -each.dim):
        # Spare lanes read the first pixel.
        spare = 0, -table.size_out % LANES
        offsets = np.pad(table.start.astype(np.int64) * image.steps[dim], spare)
        precision = np.float64 if sums == torch.float64 else np.float32
        weights = np.pad(table.weights.T, [(0, 0), spare]).astype(precision, order="C")
        addresses = offsets.ctypes.data, weights.ctypes.data
        words += Axis(table.size_out, table.taps, *addresses, len(offsets))
        arrays += [offsets, weights]
    lines = count * planes * height
    cost = out.size * (4 + 2 * taps[0] * taps[1])
    code, rest = _one_pass(variant), pack_args(*words)
    parts = threads.split(lines, threads.piece_count(cost, thread_count))
    pieces = [[NativeCall(code, part, cost // lines, [Place(0), Place(1)], rest)] for part in parts]
    return CpuJob(pieces, cost, 0, thread_count, arrays)


def _channels(image: TensorLayout, out: TensorLayout) -> int:
    if not (image.is_interleaved and out.is_interleaved):
        return 1
    return image.shape[1] if image.shape[1] <= MAX_GROUP else 0


# The weight of an axis' k-th tap, and some vectors at the taps with these numbers on x and y.
Weights = Callable[[Operand], Value]
Reader = Callable[[Operand, Operand], Sequence[Value]]


@kernel
def _one_pass(variant: OnePassVariant, address: Value, scratch: Value) -> None:
    words = arg_words(address)
    args = Args(*islice(words, len(Args._fields)))
    image, out = (Steps(*islice(words, len(Steps._fields))) for _ in range(2))
    x_axis, y_axis = (Axis(*islice(words, len(Axis._fields))) for _ in range(2))
    dtype, group, size = variant.source, variant.channels, variant.source.itemsize
    x_offsets, y_offsets = (Array(axis.offsets, torch.int64) for axis in (x_axis, y_axis))
    x_weights, y_weights = (Array(a.weights, variant.sums or dtype) for a in (x_axis, y_axis))

    def filtered(read: Reader, count: int, x_weight: Weights, y: Value) -> Sequence[Value]:
        if not variant.sums:
            return read(0, 0)
        along_x = x_axis.taps, x_weight
        along_y = y_axis.taps, lambda k: y_weights.scalar(k * y_axis.pitch + y)
        orders = (read, along_x, along_y), (lambda ky, kx: read(kx, ky), along_y, along_x)
        results = [Variable(constant(0, variant.target, LANES)) for _ in range(count)]
        with if_else(args.x_first != 0) as branches:
            for branch, order in zip(branches, orders, strict=True):
                with branch:
                    for result, value in zip(results, _sums(variant, count, *order), strict=True):
                        result.value = value
        return [result.value for result in results]

    def by_pixel(source: Value, target: Value, x: Value, y: Value) -> None:
        def lanes(offset: Value) -> list[Value]:
            return [source + offset + x_offsets.scalar(x + lane) for lane in range(LANES)]

        # Both taps of a row come with one load, unless that would read past them.
        has_pairs = variant.is_bilinear and bytes_read(dtype, 2 * group) == 2 * group * size
        rows = [read_runs(lanes(k * image.y), dtype, 2 * group) for k in (0, 1) if has_pairs]

        def read(kx: Any, ky: Any) -> Sequence[Value]:
            if has_pairs:
                return rows[ky][kx * group : (kx + 1) * group]
            tap = kx * image.x + ky * image.y
            return [read_each(lanes(tap + c * size), dtype) for c in range(group)]

        values = filtered(read, group, lambda k: x_weights[k * x_axis.pitch + x], y)
        pixels = Pixels(variant.target, out.x, group, out.channel)
        pixels.write(target + x * out.x, x_axis.size - x, values)

    def by_channel(source: Value, target: Array, x: Value, y: Value) -> None:
        def tap(kx: Operand, ky: Operand) -> Array:
            return Array(source + kx * image.x + ky * image.y, dtype)

        def whole(c: Value) -> Reader:
            return lambda *numbers: [tap(*numbers)[c + k] for k in firsts]

        def part(c: Value) -> Reader:
            return lambda *numbers: _run_of(dtype).read(tap(*numbers).at(c), args.channels - c)

        def weight(k: Operand) -> Value:
            return x_weights.scalar(k * x_axis.pitch + x)

        firsts = range(0, _VECTORS * LANES, LANES)
        bulk = args.channels & -firsts.stop
        for c in loop(0, bulk, firsts.stop):
            for k, value in zip(firsts, filtered(whole(c), _VECTORS, weight, y), strict=True):
                target[c + k] = value
        for c in loop(bulk, args.channels, LANES):
            values = filtered(part(c), 1, weight, y)
            _run_of(target.dtype).write(target.at(c), args.channels - c, values)

    for _, (y, plane, n) in odometer(args.first_line, args.end_line, [y_axis.size, args.planes]):
        source = args.source + n * image.batch + plane * image.channel + y_offsets.scalar(y)
        target = args.target + n * out.batch + plane * out.channel + y * out.y
        for x in loop(0, x_axis.size, LANES if group else 1):
            if group:
                by_pixel(source, target, x, y)
            else:
                pixel = Array(target + x * out.x, variant.target)
                by_channel(source + x_offsets.scalar(x), pixel, x, y)


def _run_of(dtype: torch.dtype) -> Pixels:
    return Pixels(dtype, constant(dtype.itemsize))


def _sums(
    variant: OnePassVariant, count: int, read: Reader, *passes: tuple[Value, Weights]
) -> Sequence[Value]:
    """Emit the sums of both passes, each given as its number of taps and their weights.

    `read` takes a tap's number in each pass, in the same order.
    """
    sums, dtypes = variant.sums, (variant.source, variant.intermediate, variant.target)
    assert sums is not None

    def after(done: int, *chosen: Operand) -> Sequence[Value]:
        if not done:
            return read(*chosen)
        (taps, weight_of), is_finite = passes[done - 1], not dtypes[done - 1].is_floating_point
        totals = [Variable(empty_sum(sums, LANES)) for _ in range(count)]
        for k in range(2) if variant.is_bilinear else loop(0, taps):
            weight = weight_of(k).broadcast(LANES)
            for total, value in zip(totals, after(done - 1, k, *chosen), strict=True):
                total.value = add_tap(total.value, weight, convert(value, sums), is_finite)
        return [convert(total.value, dtypes[done]) for total in totals]

    return after(2)
