"""The stage that finds where a warp shrinks, and each such pixel's footprint.

With J the Jacobian of the position, the footprint is S = √(J·Jᵀ), its eigenvalues clamped. J is
in fp64, since rounding would decide which of two nearly equal steps is the shorter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gridwarp_kernels._tasks.sampling import WIDE
from gridwarp_kernels.rules import MAX_RADIUS, MAX_TAPS, MIN_SHRINK, SLIGHT_SHRINK, SOFT_RADIUS
from ..simd.control import Variable, loop, when
from ..simd.jit import LANES, call, kernel
from ..simd.memory import Array, Pixels, load
from ..simd.values import Operand, Value, clamp, constant, fma, maximum, minimum, where
from .arguments import (
    MAX_SPAN,
    SLOT,
    UNKNOWN,
    Axes,
    Buffers,
    RowSpan,
    WarpArgs,
    open_stage,
    read_stages,
)
from .filters import Softness
from .padding import is_all_padding

# A span must leave room in the buffers for a neighbour at each end.
MAX_ANTIALIAS_SPAN = MAX_SPAN - LANES


class FootprintVariant(NamedTuple):
    radius: int
    values: torch.dtype
    matrix: bool
    keeps_steps: bool = False


class Footprints:
    """For each pixel of the span, the box of taps around its footprint, x first, and S⁻¹."""

    _SLOTS = 15
    BYTES = _SLOTS * SLOT + 3 * Buffers.FIXED_BYTES

    def __init__(self, buffers: Buffers) -> None:
        # These warps are 2-D, so they take the place of a third axis's derivatives.
        slots = (buffers.derivatives[2].address + k * SLOT for k in range(self._SLOTS + 1))
        self.first = [Array(next(slots), torch.int32) for _ in range(2)]
        # 0 where the plain filter's result stands.
        self.count = [Array(next(slots), torch.int32) for _ in range(2)]
        # From the position to the first tap.
        self.distance = [Array(next(slots), buffers.values.dtype) for _ in range(2)]
        # The entries xx, xy and yy.
        self.inverse = [Array(next(slots), buffers.values.dtype) for _ in range(3)]
        # For the field's gradient: J's columns, and whether each is the step to the pixel ahead.
        self.steps = [[Array(next(slots), torch.float64) for _ in range(2)] for _ in range(2)]
        self.is_ahead = [Array(next(slots), torch.int32) for _ in range(2)]
        # Scratch memory in which to locate the span's own row and its two neighbours.
        start = next(slots)
        self.rows = [start + k * Buffers.FIXED_BYTES for k in range(3)]


class _RowPositions(NamedTuple):
    whole: list[Value]
    fraction: list[Value]
    known: Value

    @classmethod
    def read(
        cls, scratch: Value, args: WarpArgs[Value], i: Value, exists: Value
    ) -> "_RowPositions":
        buffers = Buffers(scratch, args, torch.float64)
        whole, fraction = ([a[i] for a in both[:2]] for both in (buffers.whole, buffers.fraction))
        return cls(whole, fraction, exists & (whole[0] != UNKNOWN))


def decompose(along_x: Sequence[Value], along_y: Sequence[Value]) -> tuple[Value, ...]:
    """Write J·Jᵀ as mean·I + [[skew, shear], [shear, -skew]], with eigenvalues mean ± spread."""
    (ux, vx), (uy, vy) = along_x, along_y
    xx, yy, shear = ux * ux + uy * uy, vx * vx + vy * vy, ux * vx + uy * vy
    mean = (xx + yy) * 0.5
    skew = xx - mean
    spread = (skew * skew + shear * shear + 1e-12 * (mean + 1) * (mean + 1)).sqrt()
    return mean, skew, shear, spread


class _FootprintShape:
    """The size and tilt of the footprints of a vector of pixels."""

    def __init__(self, variant: FootprintVariant) -> None:
        self._variant = variant
        zero = constant(0, variant.values, LANES)
        self.shrinks, self.is_wide = Variable(zero != 0), Variable(zero != 0)
        self.inverse = [Variable(zero) for _ in range(3)]
        # How far the footprint extends along x and y.
        self.reach = [Variable(zero) for _ in range(2)]
        # The squares of the shrinks along x and y, before any clamping.
        self.squares = [Variable(zero) for _ in range(2)]

    def update(self, along_x: Sequence[Value], along_y: Sequence[Value]) -> None:
        radius, dtype, *_ = self._variant
        mean, skew, shear, spread = decompose(along_x, along_y)
        self.shrinks.value = mean + spread > MIN_SHRINK**2

        with when(self.shrinks.value.any()):
            most = (MAX_RADIUS / radius) ** 2
            self.is_wide.value = mean + spread > most
            for square, value in zip(self.squares, (mean + skew, mean - skew), strict=True):
                square.value = value.to(dtype)
            major, minor = (
                where(value > MIN_SHRINK**2, clamp(value, 1, most), 1).to(dtype).sqrt()
                for value in (mean + spread, mean - spread)
            )
            skew, shear, spread = (value.to(dtype) for value in (skew, shear, spread))
            middle, tilt = (major + minor) * 0.5, (major - minor) / (2 * spread)
            sxx, sxy, syy = middle + tilt * skew, tilt * shear, middle - tilt * skew
            shrinkage = constant(1, dtype) / (major * minor)
            for entry, cofactor in zip(self.inverse, (syy, 0 - sxy, sxx), strict=True):
                entry.value = cofactor * shrinkage
            radii: list[Operand] = [radius, radius]
            if radius == 1:
                xx, xy, yy = (entry.value for entry in self.inverse)
                are_soft = (Softness.of(own, xy).is_begun for own in (xx, yy))
                radii = [where(each, constant(SOFT_RADIUS, dtype), 1) for each in are_soft]
            self.reach[0].value = fma(sxx, radii[0], abs(sxy) * radii[1])
            self.reach[1].value = fma(syy, radii[1], abs(sxy) * radii[0])

    def may_touch(self, wholes: Sequence[Value], axes: Axes) -> Value:
        """Find where the footprint, were it not clamped, might read more than padding."""
        shrinks = (clamp(square.value, 0, 2.0**48).sqrt() for square in self.squares)
        reaches = [((each + 2) * 1.5 * self._variant.radius).to(torch.int32) for each in shrinks]
        firsts = [whole - reach for whole, reach in zip(wholes, reaches, strict=True)]
        return ~is_all_padding(firsts, [2 * reach for reach in reaches], axes)


@kernel
def find_footprints(variant: FootprintVariant, address: Value, scratch: Value) -> None:
    """Fill `Footprints`, from the positions of the span's pixels and of their four neighbours."""
    args, axes, span, buffers = open_stage(address, scratch, 2, variant.values)
    (x, y), shape, footprints = axes, _FootprintShape(variant), Footprints(buffers)
    (above, level, below), mask = footprints.rows, Pixels(torch.uint8, x.extra_step)
    has_above, has_below = span.y > 0, span.y < y.out_size - 1
    # An affine warp has one Jacobian, so the span's first vector is enough.
    affine = _is_affine(args, span) if variant.matrix else constant(0, torch.bool)
    measured = span._replace(length=where(affine, minimum(span.length, LANES), span.length))

    lead = minimum(span.x, 1)
    length = minimum(measured.length + 1, x.out_size - span.x) + lead
    widened = span._replace(length=length, field=span.field - lead * x.field_step, x=span.x - lead)
    widened.write(level)
    call(args.locate, address, level)
    for row, exists, step in ((above, has_above, -1), (below, has_below, 1)):
        with when(exists):
            measured._replace(field=span.field + step * y.field_step, y=span.y + step).write(row)
            call(args.locate, address, row)

    for i in span.vectors():
        with when(i < measured.length):
            column, last = span.pixels(i)[0], (x.out_size - 1).to(torch.int32)
            here = _RowPositions.read(level, args, i + lead, span.holds(i))
            left = _RowPositions.read(level, args, i + lead - 1, column > 0)
            right = _RowPositions.read(level, args, i + lead + 1, column < last)
            up = _RowPositions.read(above, args, i, has_above)
            down = _RowPositions.read(below, args, i, has_below)
            steps = _shorter_step(left, here, right), _shorter_step(up, here, down)
            shape.update(steps[0][0], steps[1][0])
            for k, ((u, v), is_ahead) in enumerate(steps if variant.keeps_steps else ()):
                footprints.steps[k][0][i], footprints.steps[k][1][i] = u, v
                footprints.is_ahead[k][i] = is_ahead.to(torch.int32)

        shrinks = shape.shrinks.value & span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
        is_wide = shrinks & shape.is_wide.value & (args.leaves_wide != 0)
        with when(is_wide.any() & (args.masked != 0)):
            is_marked = is_wide & shape.may_touch([each[i] for each in buffers.whole[:2]], axes)
            [before] = mask.read(at := span.extra + i * x.extra_step, span.length - i)
            marks = before.to(torch.int32) + is_marked.to(torch.int32) * WIDE
            mask.write(at, span.length - i, [marks.to(torch.uint8)])
        shrinks &= ~is_wide
        footprints.count[0][i] = constant(0, torch.int32, LANES)
        with when(shrinks.any()):
            for entry, array in zip(shape.inverse, footprints.inverse, strict=True):
                array[i] = entry.value
            firsts, counts = [], []
            for k, reach in enumerate(shape.reach):
                fraction = buffers.fraction[k][i]
                start, end = (fraction - reach.value).floor() + 1, (fraction + reach.value).floor()
                firsts.append(buffers.whole[k][i] + clamp(start, -MAX_TAPS, 1).to(torch.int32))
                counts.append(clamp(end - start + 1, 1, MAX_TAPS).to(torch.int32))
                footprints.distance[k][i] = start - fraction
            shrinks &= ~is_all_padding(firsts, counts, axes)
            # Marked as unknown, these pixels are skipped by the sampling stages.
            buffers.whole[0][i] = where(shrinks, UNKNOWN, buffers.whole[0][i])
            for k in range(2):
                footprints.first[k][i] = where(shrinks, firsts[k], 0)
                footprints.count[k][i] = where(shrinks, counts[k], 0)


class ChoiceVariant(NamedTuple):
    values: torch.dtype
    counts: tuple[int, int]
    """The lengths of the two lists of stages."""


@kernel
def choose_filter(variant: ChoiceVariant, address: Value, scratch: Value) -> None:
    """Run one of the two lists of stages that follow the program's own, for a warp by a matrix.

    The first is for an affine shrink of up to 2 whose footprint is not tilted, as under a rotation
    with a uniform scale. That is a plain separable filter. The second finds each footprint.
    """
    args, axes, span, buffers = open_stage(address, scratch, 2, variant.values)
    rows = [span.field + row * args.matrix_row for row in range(3)]
    (a, b, _), (c, d, _), (*_, depth) = (
        [load(row + k * args.field_component, torch.float64) for k in range(3)] for row in rows
    )
    squares = [each / (depth * depth) for each in (a * a + b * b, c * c + d * d)]
    greatest, is_level = maximum(*squares), abs(a * c + b * d) <= depth * depth * 2.0**-46
    is_slight = (greatest > MIN_SHRINK**2) & (greatest <= SLIGHT_SHRINK**2)
    is_separable = _is_affine(args, span) & is_level & is_slight
    for axis, square in enumerate(squares):
        inverse = where(square > MIN_SHRINK**2, constant(1, torch.float64) / square.sqrt(), 1)
        buffers.inverse_stretch[axis] = inverse.to(variant.values)
        is_separable &= axes[axis].out_size > 1
    middle = args.stages + variant.counts[0]
    end = where(is_separable, middle, middle + variant.counts[1])
    for k in loop(where(is_separable, args.stages, middle), end):
        call(read_stages(address, 2).scalar(k), address, scratch)


def _is_affine(args: WarpArgs[Value], span: RowSpan) -> Value:
    row = span.field + 2 * args.matrix_row
    return (load(row, torch.float64) == 0) & (load(row + args.field_component, torch.float64) == 0)


def _shorter_step(
    before: _RowPositions, here: _RowPositions, after: _RowPositions
) -> tuple[Sequence[Value], Value]:
    """Pick the shorter step to a known neighbour, or 0. The longer may cross a motion boundary."""
    (behind, behind_length), (ahead, ahead_length) = _step(before, here), _step(here, after)
    is_ahead = ahead_length <= behind_length
    return [where(is_ahead, a, b) for a, b in zip(ahead, behind, strict=True)], is_ahead


def _step(start: _RowPositions, end: _RowPositions) -> tuple[list[Value], Value]:
    usable = start.known & end.known
    wholes = (
        b.to(torch.float64) - a.to(torch.float64)
        for a, b in zip(start.whole, end.whole, strict=True)
    )
    fractions = (b - a for a, b in zip(start.fraction, end.fraction, strict=True))
    u, v = (where(usable, w + f, 0) for w, f in zip(wholes, fractions, strict=True))
    return [u, v], where(usable, u * u + v * v, math.inf)
