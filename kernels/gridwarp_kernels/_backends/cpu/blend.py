"""Blends two images, or an image and a fill, by a cover that it works out as it goes."""

from typing import Generic, NamedTuple, TypeVar

import torch

from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.progress import between_steps
from gridwarp_kernels._tasks.sampling import Blend
from .layout import MAX_GROUP
from .simd.control import Variable, loop, when
from .simd.jit import LANES, kernel
from .simd.memory import Array, Pixels, arg_words, load, pack_args
from .simd.numerics import convert
from .simd.values import Value, clamp, constant, fma, lane_numbers, maximum, minimum, where

# An int in the launcher, and a Value in the kernel.
T = TypeVar("T")

_STEP_VALUES, _STRETCH = 2**24, 64


class _Variant(NamedTuple):
    out: torch.dtype
    top: torch.dtype | None
    """None if `out` is on top, and a fill under it."""
    cover: torch.dtype | None
    group: int
    """How many channels are moved together."""
    is_hard: bool


class _Args(NamedTuple, Generic[T]):
    """Addresses, and strides in bytes."""

    first_row: T
    end_row: T
    width: T
    channels: T
    edges: T
    numbers: T
    """In fp64: the least cover that a hard edge keeps, and then each ramp's three."""
    out: T
    out_channel: T
    out_row: T
    out_step: T
    other: T
    """The image on top, or else the fill."""
    other_channel: T
    other_row: T
    other_step: T
    cover: T
    cover_row: T
    cover_step: T


def blend(task: Blend) -> None:
    out, top, fill, ramps, cover, least = task
    channels, height, width = out.shape
    other = fill.expand(channels)[:, None, None] if top is None else top
    group = channels if channels <= MAX_GROUP else 1
    dtypes = (None if each is None else each.dtype for each in (top, cover))
    code = _blend_rows(_Variant(out.dtype, next(dtypes), next(dtypes), group, least is not None))
    numbers = torch.cat([ramps.new_tensor([least or 0]), ramps.flatten()])
    places = [numbers.data_ptr()]
    for each in (out, other, out[0] if cover is None else cover):
        places += each.data_ptr(), *(stride * each.element_size() for stride in each.stride())
    rows = max(1, _STEP_VALUES // (width * (channels + len(ramps))))
    for first in range(0, height, rows):
        between_steps()
        sizes = first, min(first + rows, height), width, channels, len(ramps)
        code.run(pack_args(*sizes, *places), None)


@kernel
def _blend_rows(variant: _Variant, address: Value, scratch: Value) -> None:
    args = _Args(*(word for word, _ in zip(arg_words(address), _Args._fields, strict=False)))
    numbers = Array(args.numbers, torch.float64)
    for y in loop(args.first_row, args.end_row):
        # Ramps are linear, so those at a stretch's two ends tell whether it needs any work.
        for start in loop(0, args.width, _STRETCH):
            end = minimum(start + _STRETCH, args.width)
            least, most = Variable(constant(1, torch.float64)), Variable(constant(1, torch.float64))
            for edge in loop(0, args.edges):
                first, last = (_ramp_at(numbers, edge, x, y) for x in (start, end))
                least.value = minimum(least.value, minimum(first, last))
                most.value = minimum(most.value, maximum(first, last))
            is_idle = most.value <= 0 if variant.top else least.value >= 1
            if variant.top and not variant.cover:
                with when(least.value >= 1):
                    for x in loop(start, end, LANES):
                        _mix_vector(variant, args, x, y, constant(1, torch.float32, LANES))
                is_idle |= least.value >= 1
            with when(~is_idle | (variant.cover is not None and variant.top is None)):
                for x in loop(start, end, LANES):
                    cover = _cover_at(variant, args, x, y)
                    with when((cover > 0 if variant.top else cover < 1).any()):
                        _mix_vector(variant, args, x, y, cover)


def _ramp_at(numbers: Array, edge: Value, x: Value, y: Value) -> Value:
    across, down, rest = (numbers.scalar(3 * edge + k) for k in (1, 2, 3))
    return fma(across, x.to(torch.float64), fma(down, y.to(torch.float64), rest))


def _cover_at(variant: _Variant, args: _Args[Value], x: Value, y: Value) -> Value:
    """Work out the cover of a vector of pixels, in fp32."""
    numbers, one = Array(args.numbers, torch.float64), constant(1, torch.float32, LANES)
    least, lanes = Variable(one), lane_numbers(LANES).to(torch.float32)
    if variant.cover:
        at = args.cover + y * args.cover_row + x * args.cover_step
        [given] = Pixels(variant.cover, args.cover_step).read(at, args.width - x)
        least.value = given.to(torch.float32)
    for edge in loop(0, args.edges):
        # The first lane's is in fp64, so that its accuracy does not fall with the size.
        across, first = numbers.scalar(3 * edge + 1), _ramp_at(numbers, edge, x, y)
        ramp = fma(lanes, across.to(torch.float32), first.to(torch.float32))
        least.value = minimum(least.value, ramp)
    if variant.is_hard:
        return where(least.value >= numbers.scalar(0).to(torch.float32), one, 0)
    return clamp(least.value, 0, 1)


def _mix_vector(variant: _Variant, args: _Args[Value], x: Value, y: Value, cover: Value) -> None:
    outs, remaining = (
        Pixels(variant.out, args.out_step, variant.group, args.out_channel),
        args.width - x,
    )
    for plane in loop(0, args.channels, variant.group):
        at = args.out + plane * args.out_channel + y * args.out_row + x * args.out_step
        own, other = outs.read(at, remaining), args.other + plane * args.other_channel
        if variant.top:
            pixels = Pixels(variant.top, args.other_step, variant.group, args.other_channel)
            tops, unders = (
                pixels.read(other + y * args.other_row + x * args.other_step, remaining),
                own,
            )
        else:
            fills = (other + c * args.other_channel for c in range(variant.group))
            tops, unders = own, [load(each, variant.out).broadcast(LANES) for each in fills]
        outs.write(at, remaining, [_mixed(*pair, cover) for pair in zip(tops, unders, strict=True)])


def _mixed(top: Value, under: Value, cover: Value) -> Value:
    """Blend into the dtype of `under`. Where the cover is 0 or 1, the other value has no effect."""
    sums = sum_dtype(top.dtype, under.dtype)
    high, low = convert(top, sums), convert(under, sums)
    blend = where(cover >= 1, high, fma(cover.to(sums), high - low, low))
    mixed = convert(blend, under.dtype)
    mixed = where(cover >= 1, top, mixed) if top.dtype == under.dtype else mixed  # Keeps its bits.
    return where(cover > 0, mixed, under)
