"""Finds where a warp shrinks, and the footprint that each such pixel has in the image.

With J the Jacobian of the position, the footprint is S = √(J·Jᵀ), its eigenvalues clamped. J is
in fp64, since rounding would decide which of two nearly equal steps is the shorter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, when
from gridwarp_kernels._backends.cpu.simd.jit import LANES, call, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Array, load
from gridwarp_kernels._backends.cpu.simd.values import (
    Value,
    clamp,
    constant,
    minimum,
    where,
)
from gridwarp_kernels._backends.cpu.warp.job import (
    MAX_SPAN,
    SLOT,
    UNKNOWN,
    Buffers,
    Job,
    Span,
    read_job,
)
from gridwarp_kernels._backends.cpu.warp.padding import is_blank
from gridwarp_kernels._sampling import LEAST_SHRINK, MAX_RADIUS

# A span must leave room in the buffers for a neighbour at each end.
MAX_MEASURED_SPAN = MAX_SPAN - LANES
# No footprint covers more taps along an axis.
MAX_TAPS = math.ceil(2 * math.sqrt(2) * MAX_RADIUS)


class Measuring(NamedTuple):
    radius: int
    values: torch.dtype
    matrix: bool


class Footprints:
    """For each pixel of the span, the box of taps around its footprint, x first, and S⁻¹."""

    _SLOTS = 9
    BYTES = _SLOTS * SLOT + 3 * Buffers.HEAD

    def __init__(self, buffers: Buffers) -> None:
        slots = (buffers.rest + k * SLOT for k in range(self._SLOTS + 1))
        self.first = [Array(next(slots), torch.int32) for _ in range(2)]
        # 0 where the plain filter's result stands.
        self.count = [Array(next(slots), torch.int32) for _ in range(2)]
        # From the position to the first tap.
        self.distance = [Array(next(slots), buffers.values.dtype) for _ in range(2)]
        # The entries xx, xy and yy.
        self.inverse = [Array(next(slots), buffers.values.dtype) for _ in range(3)]
        # Scratch memory in which to locate the span's own row and its two neighbours.
        start = next(slots)
        self.rows = [start + k * Buffers.HEAD for k in range(3)]


class _Places(NamedTuple):
    whole: list[Value]
    fraction: list[Value]
    known: Value

    @classmethod
    def read(cls, scratch: Value, job: Job[Value], i: Value, exists: Value) -> "_Places":
        buffers = Buffers(scratch, job, torch.float64)
        whole, fraction = ([a[i] for a in both[:2]] for both in (buffers.whole, buffers.fraction))
        return cls(whole, fraction, exists & (whole[0] != UNKNOWN))


class _Shape:
    """The footprints of a vector of pixels, wherever those lie."""

    def __init__(self, variant: Measuring) -> None:
        self._variant = variant
        zero = constant(0, variant.values, LANES)
        self.shrinks = Variable(zero != 0)
        self.inverse = [Variable(zero) for _ in range(3)]
        # How far the footprint extends along x and y.
        self.reach = [Variable(zero) for _ in range(2)]

    def update(self, along_x: Sequence[Value], along_y: Sequence[Value]) -> None:
        (ux, vx), (uy, vy), (radius, dtype, _) = along_x, along_y, self._variant
        # J·Jᵀ is mean·I + [[skew, shear], [shear, -skew]], with eigenvalues mean ± spread.
        xx, yy, shear = ux * ux + uy * uy, vx * vx + vy * vy, ux * vx + uy * vy
        mean = (xx + yy) * 0.5
        skew = xx - mean
        spread = (skew * skew + shear * shear + 1e-12 * (mean + 1) * (mean + 1)).sqrt()
        self.shrinks.value = mean + spread > LEAST_SHRINK**2

        with when(self.shrinks.value.any()):
            most = (MAX_RADIUS / radius) ** 2
            major, minor = (
                where(value > LEAST_SHRINK**2, clamp(value, 1, most), 1).to(dtype).sqrt()
                for value in (mean + spread, mean - spread)
            )
            skew, shear, spread = (value.to(dtype) for value in (skew, shear, spread))
            middle, tilt = (major + minor) * 0.5, (major - minor) / (2 * spread)
            sxx, sxy, syy = middle + tilt * skew, tilt * shear, middle - tilt * skew
            shrinkage = constant(1, dtype) / (major * minor)
            for entry, cofactor in zip(self.inverse, (syy, 0 - sxy, sxx), strict=True):
                entry.value = cofactor * shrinkage
            for reach, diagonal in zip(self.reach, (sxx, syy), strict=True):
                reach.value = (diagonal + abs(sxy)) * radius


@kernel
def measure(variant: Measuring, address: Value, scratch: Value) -> None:
    job, axes = read_job(address, 2)
    (x, y), span = axes, Span.read(scratch)
    buffers, shape = Buffers(scratch, job, variant.values), _Shape(variant)
    footprints = Footprints(buffers)
    above, level, below = footprints.rows
    has_above, has_below = span.y > 0, span.y < y.out_size - 1
    # An affine warp has one Jacobian, so its first vector speaks for the span.
    affine = _is_affine(job, span) if variant.matrix else constant(0, torch.bool)
    measured = span._replace(length=where(affine, minimum(span.length, LANES), span.length))

    lead = minimum(span.x, 1)
    length = minimum(measured.length + 1, x.out_size - span.x) + lead
    span._replace(length=length, field=span.field - lead * x.field_step, x=span.x - lead).write(
        level
    )
    call(job.locate, address, level)
    for row, exists, step in ((above, has_above, -1), (below, has_below, 1)):
        with when(exists):
            measured._replace(field=span.field + step * y.field_step, y=span.y + step).write(row)
            call(job.locate, address, row)

    for i in span.vectors():
        with when(i < measured.length):
            column, last = span.pixels(i)[0], (x.out_size - 1).to(torch.int32)
            here = _Places.read(level, job, i + lead, span.holds(i))
            left = _Places.read(level, job, i + lead - 1, column > 0)
            right = _Places.read(level, job, i + lead + 1, column < last)
            up = _Places.read(above, job, i, has_above)
            down = _Places.read(below, job, i, has_below)
            shape.update(_shorter_step(left, here, right), _shorter_step(up, here, down))

        shrinks = shape.shrinks.value & span.holds(i) & (buffers.whole[0][i] != UNKNOWN)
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
            shrinks &= ~is_blank(firsts, counts, axes)
            # The plain filter takes no trouble over unknown positions.
            buffers.whole[0][i] = where(shrinks, UNKNOWN, buffers.whole[0][i])
            for k in range(2):
                footprints.first[k][i] = where(shrinks, firsts[k], 0)
                footprints.count[k][i] = where(shrinks, counts[k], 0)


def _is_affine(job: Job[Value], span: Span) -> Value:
    row = span.field + 2 * job.matrix_row
    return (load(row, torch.float64) == 0) & (load(row + job.field_component, torch.float64) == 0)


def _shorter_step(before: _Places, here: _Places, after: _Places) -> Sequence[Value]:
    """The longer step may cross a motion boundary. With no known neighbour the step is 0."""
    (behind, behind_length), (ahead, ahead_length) = _step(before, here), _step(here, after)
    return [where(ahead_length <= behind_length, a, b) for a, b in zip(ahead, behind, strict=True)]


def _step(start: _Places, end: _Places) -> tuple[list[Value], Value]:
    usable = start.known & end.known
    wholes = (
        b.to(torch.float64) - a.to(torch.float64)
        for a, b in zip(start.whole, end.whole, strict=True)
    )
    fractions = (b - a for a, b in zip(start.fraction, end.fraction, strict=True))
    u, v = (where(usable, w + f, 0) for w, f in zip(wholes, fractions, strict=True))
    return [u, v], where(usable, u * u + v * v, math.inf)
