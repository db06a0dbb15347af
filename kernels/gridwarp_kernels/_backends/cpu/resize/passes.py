"""The two kernels that apply a table along one axis.

Both see a tensor as lines of evenly spaced numbers. In both, the lanes of a vector share their
weights, and taps are summed in the table's order, so the choice between them changes no bit.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, product
from typing import Generic, NamedTuple, TypeVar

import torch

from ..simd.control import Variable, loop, odometer, unravel
from ..simd.jit import LANES, kernel
from ..simd.memory import CACHE_LINE, Array, Pixels, arg_words, load, prefetch, store
from ..simd.numerics import add_tap, convert, empty_sum
from ..simd.runs import RUN_BYTES, read_each, read_runs, write_runs
from ..simd.values import Value, constant, minimum, where

# An int in the launcher, and a Value in a kernel.
T = TypeVar("T")

MAX_DIMS = 5
# Independent sums to keep in flight, so that each need not wait for the last one's latency.
_ACCUMULATORS = 8


class PassArgs(NamedTuple, Generic[T]):
    """A pass's run-time arguments. `MAX_DIMS` of `Dim` follow, fastest first, to index lines."""

    first_line: T
    end_line: T
    source: T
    target: T
    source_step: T
    target_step: T
    length: T
    """Of a target line: in numbers for `across_lines`, and in pixels for `along_lines`."""
    starts: T
    weights: T
    taps: T
    tile: T
    """How many target pixels `along_lines` makes at a time."""


class Dim(NamedTuple, Generic[T]):
    """An axis that counts lines. Steps are strides in bytes."""

    size: T
    source_step: T
    target_step: T


class PassVariant(NamedTuple):
    source: torch.dtype
    sums: torch.dtype | None
    """None copies the single tap."""
    target: torch.dtype
    channels: int = 1
    """How many lie together in each pixel. Only `along_lines` needs to know."""


@kernel
def across_lines(variant: PassVariant, address: Value, scratch: Value) -> None:
    """Make each target line as a weighted sum of source lines, which the first `Dim` counts."""
    args, dims = _read_args(address)
    source, target = (
        Pixels(variant.source, args.source_step),
        Pixels(variant.target, args.target_step),
    )
    dense = (args.source_step == variant.source.itemsize) & (
        args.target_step == variant.target.itemsize
    )
    bulk = where(dense, args.length - args.length % (_ACCUMULATORS * LANES), 0)

    sizes = [dim.size for dim in dims[:-1]]
    for _, (i, *others) in odometer(args.first_line, args.end_line, sizes):
        first, out = _addresses(args, dims[1:], others)
        first += _start(args, i) * dims[0].source_step
        out += i * dims[0].target_step

        for x in loop(0, bulk, _ACCUMULATORS * LANES):
            offsets = [x + j * LANES for j in range(_ACCUMULATORS)]
            sums = [_Sum(variant, args, i) for _ in offsets]
            for k in _taps(variant, args):
                row = Array(first + k * dims[0].source_step, variant.source)
                for offset, total in zip(offsets, sums, strict=True):
                    total.add(k, row[offset])
            for offset, total in zip(offsets, sums, strict=True):
                Array(out, variant.target)[offset] = total.result()

        for x in loop(bulk, args.length, LANES):
            total = _Sum(variant, args, i)
            for k in _taps(variant, args):
                at = first + k * dims[0].source_step + x * args.source_step
                total.add(k, *source.read(at, args.length - x))
            target.write(out + x * args.target_step, args.length - x, [total.result()])


@kernel
def along_lines(variant: PassVariant, address: Value, scratch: Value) -> None:
    """Filter within lines. A tile of `LANES` lines is transposed, so that each has a lane."""
    args, dims = _read_args(address)
    channels, at_once = variant.channels, _ACCUMULATORS // variant.channels
    sources, targets = Array.on_stack(torch.int64, 1), Array.on_stack(torch.int64, 1)
    results = Array(scratch, variant.target)
    window = Array(scratch + args.tile * (channels * LANES * 8), variant.sums or variant.source)

    for group in loop(args.first_line, args.end_line, LANES):
        for lane in loop(0, LANES):
            # Spare lanes repeat the last line.
            line = minimum(group + lane, args.end_line - 1)
            index = unravel(line, [dim.size for dim in dims[:-1]])
            sources[lane], targets[lane] = _addresses(args, dims, index)

        for left in loop(0, args.length, args.tile):
            right = minimum(left + args.tile, args.length)
            begin, end = _start(args, left), _start(args, right - 1) + args.taps
            span = begin * channels, (end - begin) * channels
            _transpose_in(sources, variant.source, args.source_step, *span, window)

            for i in loop(left, right, at_once):
                # Spare sums repeat the last pixel.
                pixels = [minimum(i + j, right - 1) for j in range(at_once)]
                cells = list(product(pixels, range(channels)))
                firsts = [(_start(args, pixel) - begin) * channels + c for pixel, c in cells]
                sums = [_Sum(variant, args, pixel) for pixel, _ in cells]
                for k in _taps(variant, args):
                    for first, total in zip(firsts, sums, strict=True):
                        total.add(k, window[(first + k * channels) * LANES])
                for (pixel, c), total in zip(cells, sums, strict=True):
                    results[((pixel - left) * channels + c) * LANES] = total.result()

            span = left * channels, (right - left) * channels
            _transpose_out(results, targets, args.target_step, *span)


class _Sum:
    """A vector's sum over the taps of one row of the table."""

    def __init__(self, variant: PassVariant, args: PassArgs[Value], row: Value) -> None:
        self._variant = variant
        self._dtype = dtype = variant.sums or variant.source
        self._weights = Array(Array(args.weights, dtype).at(row * args.taps), dtype)
        self._total = Variable(empty_sum(dtype, LANES))

    def add(self, k: Value, value: Value) -> None:
        if self._variant.sums:
            finite = not self._variant.source.is_floating_point
            weight = self._weights.scalar(k).broadcast(LANES)
            value = add_tap(self._total.value, weight, convert(value, self._dtype), finite)
        self._total.value = value

    def result(self) -> Value:
        return convert(self._total.value, self._variant.target)


def _taps(variant: PassVariant, args: PassArgs[Value]) -> Iterable[Value]:
    return loop(0, args.taps) if variant.sums else [constant(0)]


def _transpose_in(
    lines: Array, dtype: torch.dtype, step: Value, first: Value, count: Value, tile: Array
) -> None:
    """Fill `tile` with one vector for each of `count` numbers of the lines, from `first` on."""
    run, bulk = _in_runs(dtype, step, count)
    turns = CACHE_LINE // RUN_BYTES
    for k in loop(0, bulk, run):
        # Prefetch the next tile, a few lines in each round, so each cache line is asked for once.
        for lane in range(0, LANES, turns):
            prefetch(lines.scalar(k // run % turns + lane) + (first + count + k) * step)
        values = read_runs(_lanes(lines, (first + k) * step), dtype, run)
        for j, value in enumerate(values):
            tile[(k + j) * LANES] = convert(value, tile.dtype)
    for k in loop(bulk, count):
        tile[k * LANES] = convert(read_each(_lanes(lines, (first + k) * step), dtype), tile.dtype)


def _transpose_out(tile: Array, lines: Array, step: Value, first: Value, count: Value) -> None:
    run, bulk = _in_runs(tile.dtype, step, count)
    for k in loop(0, bulk, run):
        write_runs(_lanes(lines, (first + k) * step), [tile[(k + j) * LANES] for j in range(run)])
    for k in loop(bulk, count):
        for lane in loop(0, LANES):
            store(lines.scalar(lane) + (first + k) * step, tile.scalar(k * LANES + lane))


def _in_runs(dtype: torch.dtype, step: Value, count: Value) -> tuple[int, Value]:
    """Return the length of a run, and how many of `count` numbers can move in whole runs."""
    run = RUN_BYTES // dtype.itemsize
    return run, where(step == dtype.itemsize, count - count % run, 0)


def _lanes(lines: Array, offset: Value) -> list[Value]:
    return [lines.scalar(lane) + offset for lane in range(LANES)]


def _read_args(address: Value) -> tuple[PassArgs[Value], list[Dim[Value]]]:
    words = arg_words(address)
    args = PassArgs(*islice(words, len(PassArgs._fields)))
    return args, [Dim(*islice(words, len(Dim._fields))) for _ in range(MAX_DIMS)]


def _addresses(
    args: PassArgs[Value], dims: Sequence[Dim[Value]], index: Sequence[Value]
) -> tuple[Value, Value]:
    source, target = args.source, args.target
    for dim, position in zip(dims, index, strict=True):
        source += position * dim.source_step
        target += position * dim.target_step
    return source, target


def _start(args: PassArgs[Value], i: Value) -> Value:
    return load(args.starts + 4 * i, torch.int32).to(torch.int64)
