"""Blends two images, or an image and a fill, by a cover that it works out as it goes."""

from typing import Generic, NamedTuple, TypeVar

import torch

from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.progress import between_steps
from gridwarp_kernels._tasks.sampling import Blend
from .layout import MAX_GROUP
from .simd.control import Variable, loop, when
from .simd.jit import LANES, kernel
from .simd.memory import Array, Pixels, arg_words, pack_args
from .simd.numerics import convert
from .simd.values import Value, clamp, constant, fma, lane_numbers, minimum, where

# An int in the launcher, and a Value in the kernel.
T = TypeVar("T")

_STEP_VALUES = 2**24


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
    sums, numbers = (
        sum_dtype(variant.out, variant.top or variant.out),
        Array(args.numbers, torch.float64),
    )
    outs = Pixels(variant.out, args.out_step, variant.group, args.out_channel)

    def cover_at(x: Value, y: Value) -> Value:
        least = Variable(constant(1, torch.float32, LANES))
        if variant.cover:
            at = args.cover + y * args.cover_row + x * args.cover_step
            least.value = (
                Pixels(variant.cover, args.cover_step).read(at, args.width - x)[0].to(torch.float32)
            )
        for edge in loop(0, args.edges):
            across, down, rest = (numbers.scalar(3 * edge + k) for k in (1, 2, 3))
            # The first lane's is in fp64, so that its accuracy does not fall with the size.
            first = fma(across, x.to(torch.float64), fma(down, y.to(torch.float64), rest))
            lanes = lane_numbers(LANES).to(torch.float32)
            least.value = minimum(
                least.value, fma(lanes, across.to(torch.float32), first.to(torch.float32))
            )
        if variant.is_hard:
            one = constant(1, torch.float32, LANES)
            return where(least.value >= numbers.scalar(0).to(torch.float32), one, 0)
        return clamp(least.value, 0, 1)

    def mix(top: Value, under: Value, cover: Value) -> Value:
        """Blend, but copy bits where the cover is 0 or 1, whatever the other value is."""
        high, low = convert(top, sums), convert(under, sums)
        blended = convert(fma(cover.to(sums), high - low, low), variant.out)
        copied = top if top.dtype == variant.out else convert(high, variant.out)
        return where(cover >= 1, copied, where(cover > 0, blended, under))

    for y in loop(args.first_row, args.end_row):
        for x in loop(0, args.width, LANES):
            cover, remaining = cover_at(x, y), args.width - x
            with when((cover > 0 if variant.top else cover < 1).any()):
                for plane in loop(0, args.channels, variant.group):
                    at = args.out + plane * args.out_channel + y * args.out_row + x * args.out_step
                    own, other = outs.read(at, remaining), args.other + plane * args.other_channel
                    if variant.top:
                        tops = Pixels(
                            variant.top, args.other_step, variant.group, args.other_channel
                        )
                        start = other + y * args.other_row + x * args.other_step
                        pairs = zip(tops.read(start, remaining), own, strict=True)
                    else:
                        starts = (other + c * args.other_channel for c in range(variant.group))
                        fills = (
                            Array(each, variant.out).scalar(0).broadcast(LANES) for each in starts
                        )
                        pairs = zip(own, fills, strict=True)
                    outs.write(at, remaining, [mix(*pair, cover) for pair in pairs])
