"""From a field to the place in the image that each result pixel reads, and the mask."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, when
from gridwarp_kernels._backends.cpu.simd.jit import kernel
from gridwarp_kernels._backends.cpu.simd.memory import Pixels, load
from gridwarp_kernels._backends.cpu.simd.numbers import convert
from gridwarp_kernels._backends.cpu.simd.values import Value, clamp, constant, fma, where
from gridwarp_kernels._backends.cpu.warp.coarse import stretched
from gridwarp_kernels._backends.cpu.warp.job import UNKNOWN, Axis, Buffers, Job, Span, read_job
from gridwarp_kernels._backends.cpu.warp.padding import fold, wraps
from gridwarp_kernels._sampling import FAR, MARGIN, UNKNOWN_FLOW, Source

# Gives the components of the vectors from one pixel of the span on.
Reader = Callable[[Value], list[Value]]

_RELATIVE = ("flow", "coarse")


class Locating(NamedTuple):
    source: Source
    axes: int
    field: torch.dtype
    coordinates: torch.dtype
    fractions: torch.dtype | None
    """None rounds each position to the nearest pixel."""
    masks: bool = True
    """Whether to write the mask, if the job has one."""


@kernel
def locate(variant: Locating, address: Value, scratch: Value) -> None:
    job, axes = read_job(address, variant.axes)
    span, source = Span.read(scratch), variant.source
    buffers = Buffers(scratch, job, variant.fractions or variant.coordinates)
    read = {"matrix": _projected, "coarse": _stretched}.get(source, _stored)(
        variant, job, axes, span
    )
    mask = Pixels(torch.uint8, axes[0].extra_step)

    for i in span.vectors():
        components = read(i)
        known = reduce(and_, (_is_known(source, component) for component in components))
        places = []
        for component, axis, origin in zip(components, axes, span.pixels(i), strict=False):
            position = clamp(_in_pixels(source, component, job, axis), -FAR, FAR)
            floor = position.floor()
            # The pixel's own index joins as an integer, so accuracy is the same everywhere.
            whole = floor.to(torch.int32) + (origin if source in _RELATIVE else 0)
            places.append((whole, position - floor))

        for k, (whole, fraction) in enumerate(places):
            if variant.fractions:
                buffers.fraction[k][i] = fraction.to(variant.fractions)
            else:
                whole = _nearest(whole, fraction, axes[k])
            buffers.whole[k][i] = whole if k else where(known, whole, UNKNOWN)

        if variant.masks:
            with when(job.masked != 0):
                inside = (_is_inside(source, a, *at) for a, at in zip(axes, places, strict=True))
                valid = reduce(and_, inside, known).to(torch.uint8)
                mask.write(span.extra + i * axes[0].extra_step, span.length - i, [valid])


def pixels_per_unit(
    source: Source, job: Job[Value], axis: Axis[Value], dtype: torch.dtype
) -> Value:
    """How far a position moves when the field's component grows by 1."""
    if source in _RELATIVE:
        return axis.scale.view(torch.float64).to(dtype)
    if source == "grid":
        return (axis.size - job.align_corners).to(dtype) * 0.5
    return constant(1, dtype)


def _stored(variant: Locating, job: Job[Value], axes: Sequence[Axis[Value]], span: Span) -> Reader:
    step = axes[0].field_step
    field = Pixels(variant.field, step, variant.axes, job.field_component)

    def read(i: Value) -> list[Value]:
        field.prefetch(span.field + (i + job.span) * step)
        components = field.read(span.field + i * step, span.length - i)
        return [convert(component, variant.coordinates) for component in components]

    return read


def _stretched(
    variant: Locating, job: Job[Value], axes: Sequence[Axis[Value]], span: Span
) -> Reader:
    return stretched(variant.field, job, axes, span)


def _projected(
    variant: Locating, job: Job[Value], axes: Sequence[Axis[Value]], span: Span
) -> Reader:
    side = range(variant.axes + 1)
    starts = [span.field + row * job.matrix_row for row in side]
    matrix = [[load(at + k * job.field_component, torch.float64) for k in side] for at in starts]
    # What each row of the matrix gives at x = 0.
    bases = [row[-1] for row in matrix]
    for k in range(1, variant.axes):
        position = span.origin[k].to(torch.float64)
        bases = [base + row[k] * position for base, row in zip(bases, matrix, strict=True)]
    divides = (matrix[-1][0] != 0) | (bases[-1] != 1)

    def read(i: Value) -> list[Value]:
        x = span.pixels(i)[0].to(torch.float64)
        *moved, depth = (fma(x, row[0], base) for row, base in zip(matrix, bases, strict=True))
        results = [Variable(component) for component in moved]
        with when(divides):
            for result in results:
                result.value /= depth
        return [result.value for result in results]

    return read


def _is_known(source: Source, component: Value) -> Value:
    return abs(component) <= UNKNOWN_FLOW if source in _RELATIVE else abs(component) < math.inf


def _in_pixels(source: Source, component: Value, job: Job[Value], axis: Axis[Value]) -> Value:
    dtype = component.dtype
    scale = pixels_per_unit(source, job, axis, dtype)
    if source != "grid":
        return component * scale
    if dtype == torch.float32:
        return fma(component, scale, (axis.size - 1).to(dtype) * 0.5)
    # Step for step as in torch, so that `nearest` breaks ties the same way.
    return (component + 1) * scale - (1 - job.align_corners).to(dtype) * 0.5


def _nearest(whole: Value, fraction: Value, axis: Axis[Value]) -> Value:
    """Round half to even. torch mirrors first, which under `symmetric` changes the parity."""
    tie, parity = fraction == 0.5, Variable(whole)
    with when((axis.period == 2 * axis.size) & tie.any()):
        parity.value = fold(whole, axis)
    return whole + ((fraction > 0.5) | tie & (parity.value & 1 == 1)).to(torch.int32)


def _is_inside(source: Source, axis: Axis[Value], whole: Value, fraction: Value) -> Value:
    dtype, last = fraction.dtype, (axis.size - 1).to(torch.int32)
    if source in ("grid", "matrix"):
        margin = axis.size.to(dtype) * MARGIN
        above = whole.to(dtype) + fraction >= 0 - margin
        inside = above & ((whole - last).to(dtype) + fraction <= margin)
    else:
        inside = (whole >= 0) & ((whole < last) | (whole == last) & (fraction == 0))
    return inside | wraps(axis)
