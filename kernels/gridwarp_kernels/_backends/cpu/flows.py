"""The kernels that compose, check and invert flows. `_tasks.flows` says what each computes."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, and_, sub
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._tasks import flows
from gridwarp_kernels._tasks.flows import Follow, Following, Linearise, Solve
from gridwarp_kernels._tasks.sampling import FAR, Sampling
from gridwarp_kernels.rules import UNKNOWN_FLOW
from .layout import prefer_huge_pages
from .rows import Cursor, Format, View, each_vector, run_rows
from .simd.control import Variable, until, when
from .simd.jit import LANES, kernel
from .simd.numerics import add_tap, empty_sum
from .simd.values import Value, clamp, constant, fma, where
from .warp.padding import remainder

Vector = Sequence[Value]


class _Variant(NamedTuple):
    formats: tuple[Format, ...]
    wraps: tuple[bool, ...]
    """For each axis, whether the frame repeats. Otherwise its edge does."""
    kind: Following | None = None


def follow(sampling: Sampling, task: Follow) -> None:
    tensors = task.out, task.flow, task.other
    code = _follow_rows(_variant(sampling, tensors)._replace(kind=task.kind))
    run_rows(code, tensors, 4 * sampling.taps)


def linearise(sampling: Sampling, task: Linearise) -> None:
    tensors = task.inverses, task.motion, task.flow
    prefer_huge_pages(task.motion)
    run_rows(_linearise_rows(_variant(sampling, tensors)), tensors, 8 * sampling.taps)


def solve(sampling: Sampling, task: Solve) -> None:
    tensors = task.back, task.has_landed, task.blocks, task.flow, task.inverses
    cost = flows.NEWTON_STEPS * 12 * sampling.taps
    run_rows(_solve_rows(_variant(sampling, tensors)), tensors, cost)


def _variant(sampling: Sampling, tensors: Sequence[Tensor]) -> _Variant:
    return _Variant(tuple(map(Format.of, tensors)), tuple(p == "wrap" for p in sampling.padding))


@kernel
def _follow_rows(variant: _Variant, address: Value, scratch: Value) -> None:
    for cursor, (out, flow, other) in each_vector(address, len(variant.wraps), variant.formats):
        own = _known(flow.read(cursor))
        taps = _Taps(own, cursor.pixels, other, variant.wraps)
        onward = taps.blend(other, _known)
        total = list(map(add, own, onward))
        if variant.kind == "compose":
            result, is_kept = total, taps.is_inside & _is_number(total)
        else:
            allowed = fma(_square(own) + _square(onward), flows.SHARE_OF_MOTION, flows.ALLOWANCE)
            result, is_kept = list(own), _square(total) <= allowed
        out.write(cursor, [where(is_kept, each, math.nan) for each in result])


@kernel
def _linearise_rows(variant: _Variant, address: Value, scratch: Value) -> None:
    axes = range(len(variant.wraps))
    for cursor, (inverses, motion, flow) in each_vector(address, len(axes), variant.formats):
        own = _known(flow.read(cursor))
        columns = [_slope(flow, cursor, own, axis) for axis in axes]
        for axis, column in enumerate(columns):
            column[axis] += 1
        rows = _adjugate(columns)
        scale = constant(1, own[0].dtype) / _dot(rows[0], columns[0])
        entries = [entry * scale for row in rows for entry in row]
        inverses.write(cursor, list(map(_finite_or_zero, entries)))
        motion.write(cursor, [_square(own)])


@kernel
def _solve_rows(variant: _Variant, address: Value, scratch: Value) -> None:
    axes, dtype = len(variant.wraps), variant.formats[0].dtype
    for cursor, (out, has_landed, blocks, flow, inverses) in each_vector(
        address, axes, variant.formats
    ):
        lows = [0 - pixel.to(dtype) for pixel in cursor.pixels]
        highs = [low + (size - 1).to(dtype) for low, size in zip(lows, out.sizes, strict=True)]
        guess = _first_guess(cursor, out, has_landed, blocks)
        back = [Variable(each) for each in map(clamp, guess, lows, highs)]
        steps, missed_by = Variable(constant(0)), Variable(constant(0, dtype, LANES))
        is_done = Variable(constant(0, torch.bool))
        for _ in until(lambda: is_done.value):  # noqa: B023
            old = [each.value for each in back]
            taps = _Taps(old, cursor.pixels, flow, variant.wraps)
            miss = list(map(add, old, taps.blend(flow, _known)))
            entries = taps.blend(inverses)
            step = (_dot(entries[k * axes : (k + 1) * axes], miss) for k in range(axes))
            new = list(map(clamp, map(sub, old, map(_finite_or_zero, step)), lows, highs))
            # A pixel stops for good once its step is mere rounding, whatever the other lanes do.
            rounding = fma(_square(old), (2 * torch.finfo(dtype).eps) ** 2, 2.0**-100)
            moves = (_square(list(map(sub, new, old))) > rounding) & (
                steps.value < flows.NEWTON_STEPS
            )
            for each, before, after in zip(back, old, new, strict=True):
                each.value = where(moves, after, before)
            missed_by.value, is_done.value = _square(miss), ~moves.any()
            steps.value += 1
        is_found = missed_by.value <= flows.MOST_MISS**2
        out.write(cursor, [where(is_found, each.value, math.nan) for each in back])


def _first_guess(cursor: Cursor, landed: View, has_landed: View, blocks: View) -> Vector:
    """Reverse the vector that lands on each pixel or, in a gap, the mean of those around."""
    vector, is_gap = list(map(Variable, landed.read(cursor))), has_landed.read(cursor)[0] == 0
    with when(is_gap.any()):
        dtype, sides = blocks.format.dtype, zip(blocks.sizes, landed.sizes, strict=True)
        centres = [
            fma(pixel.to(dtype) + 0.5, few.to(dtype) / many.to(dtype), -0.5)
            for pixel, (few, many) in zip(cursor.pixels, sides, strict=True)
        ]
        *sums, share = _Taps(centres, None, blocks, [False] * len(centres)).blend(blocks)
        for each, total in zip(vector, sums, strict=True):
            each.value = where(is_gap, _finite_or_zero(total / share), each.value)
    return [0 - each.value for each in vector]


class _Taps:
    """The pixels that linear interpolation reads around a vector of positions in a frame."""

    def __init__(
        self, places: Vector, origin: Vector | None, frame: View, wraps: Sequence[bool]
    ) -> None:
        self._axes: list[tuple[Value, Value, Value]] = []
        self.is_inside = constant(1, torch.bool, LANES)
        for axis, (place, size, repeats) in enumerate(zip(places, frame.sizes, wraps, strict=True)):
            place, last = clamp(place, -FAR, FAR), (size - 1).to(torch.int32)
            whole = place.floor().to(torch.int32) + (origin[axis] if origin else 0)
            fraction, pair = place - place.floor(), (whole, whole + 1)
            self.is_inside &= (whole >= 0) & ((whole < last) | (whole == last) & (fraction == 0))
            low, high = (remainder(k, last + 1) if repeats else clamp(k, 0, last) for k in pair)
            self._axes.append((low, high, where(low == high, 0, fraction)))

    def blend(self, view: View, clean: Callable[[Vector], Vector] | None = None) -> Vector:
        """Interpolate a view. Where `clean` leaves NaN, only a tap of some weight passes it on."""

        def along(axis: int, offsets: Value) -> Vector:
            if axis < 0:
                return clean(view.fetch(offsets)) if clean else view.fetch(offsets)
            *pair, fraction = self._axes[axis]
            totals = [empty_sum(fraction.dtype, LANES)] * view.format.components
            for index, weight in zip(pair, (1 - fraction, fraction), strict=True):
                values = along(axis - 1, offsets + view.offsets(axis, index))
                pairs = zip(totals, values, strict=True)
                totals = [add_tap(total, weight, value, not clean) for total, value in pairs]
            return totals

        lows = (view.offsets(axis, low) for axis, (low, _, _) in enumerate(self._axes))
        view.prefetch_below(reduce(add, lows))
        return along(len(self._axes) - 1, constant(0))


def _slope(flow: View, cursor: Cursor, own: Vector, axis: int) -> list[Value]:
    """Find the shorter of the steps to a pixel's known neighbours along an axis, or 0."""
    best = [constant(0, own[0].dtype, LANES)] * len(own)
    least, lasts = best[0] + math.inf, [(size - 1).to(torch.int32) for size in flow.sizes]
    for sign in (1, -1):
        wanted = [pixel + sign * (k == axis) for k, pixel in enumerate(cursor.pixels)]
        inside = [clamp(index, 0, last) for index, last in zip(wanted, lasts, strict=True)]
        beside = _known(flow.fetch(reduce(add, map(flow.offsets, range(len(own)), inside))))
        step = [(other - here) * sign for other, here in zip(beside, own, strict=True)]
        is_shorter = (inside[axis] == wanted[axis]) & (_square(step) < least)
        best = [where(is_shorter, new, old) for new, old in zip(step, best, strict=True)]
        least = where(is_shorter, _square(step), least)
    return best


def _adjugate(columns: Sequence[Vector]) -> list[Vector]:
    """Give the rows of the adjugate of a 2×2 or 3×3 matrix."""
    if len(columns) == 2:
        (a, c), (b, d) = columns
        return [[d, 0 - b], [0 - c, a]]
    pairs = ((columns[k - 2], columns[k - 1]) for k in range(3))
    return [[p[k - 2] * q[k - 1] - p[k - 1] * q[k - 2] for k in range(3)] for p, q in pairs]


def _known(vector: Vector) -> Vector:
    """Put NaN in place of each component that makes its vector unknown."""
    return [where(abs(each) <= UNKNOWN_FLOW, each, math.nan) for each in vector]


def _is_number(vector: Vector) -> Value:
    return reduce(and_, (each == each for each in vector))


def _finite_or_zero(value: Value) -> Value:
    return where(abs(value) < math.inf, value, 0)


def _dot(first: Vector, second: Vector) -> Value:
    return reduce(add, map(Value.__mul__, first, second))


def _square(vector: Vector) -> Value:
    return _dot(vector, vector)
