"""From a field to the place in the image that a pixel reads."""

from typing import NamedTuple

import triton
import triton.language as tl

from gridwarp_kernels import _sampling
from gridwarp_kernels._backends.triton.descriptors import View, offset
from gridwarp_kernels._backends.triton.numerics import clamp, is_finite
from gridwarp_kernels._backends.triton.padding import WRAP, padding_of

UNKNOWN_FLOW = tl.constexpr(_sampling.UNKNOWN_FLOW)
FAR = tl.constexpr(_sampling.FAR)
MARGIN = tl.constexpr(_sampling.MARGIN)


class Place(NamedTuple):
    """A position as `whole + fraction` on each axis, so that it is as accurate everywhere."""

    whole: tl.tuple
    fraction: tl.tuple
    known: tl.tensor


@triton.jit
def locate(
    field: View,
    pixel: tl.tuple,
    active: tl.tensor,
    image_sizes: tl.tuple,
    scale_ptr: tl.tensor,
    SOURCE: tl.constexpr,
) -> Place:
    """`scale_ptr` has the coordinates' dtype: a flow's scale, or for a grid 1 to align corners."""
    DTYPE: tl.constexpr = scale_ptr.dtype.element_ty
    if SOURCE == "matrix":
        vector = _project(field, pixel)
    else:
        vector = _load_vector(field, pixel, active, DTYPE)
    known = active
    whole, fraction = (), ()
    for axis in tl.static_range(len(pixel)):
        value = vector[axis]
        if SOURCE == "flow":
            known &= tl.abs(value) <= UNKNOWN_FLOW
            value *= tl.load(scale_ptr + axis)
        else:
            known &= is_finite(value)
        if SOURCE == "grid":
            aligned = tl.load(scale_ptr + axis)
            value = (value + 1) * ((image_sizes[axis].to(DTYPE) - aligned) * 0.5) + (
                aligned - 1
            ) * 0.5
        value = clamp(tl.where(known, value, 0.0), -FAR, FAR)
        floor = tl.floor(value)
        whole += (floor.to(tl.int32) + pixel[axis] if SOURCE == "flow" else floor.to(tl.int32),)
        fraction += (value - floor,)
    return Place(whole, fraction, known)


@triton.jit
def is_valid(place: Place, sizes: tl.tuple, paddings: tl.tensor, SOURCE: tl.constexpr) -> tl.tensor:
    """Where the position is known, and inside the image on every axis that does not wrap."""
    valid = place.known
    for axis in tl.static_range(len(sizes)):
        whole, fraction = place.whole[axis], place.fraction[axis]
        past_end = (whole - (sizes[axis] - 1)).to(fraction.dtype) + fraction
        if SOURCE == "grid" or SOURCE == "matrix":
            margin = sizes[axis].to(fraction.dtype) * MARGIN
            inside = (whole.to(fraction.dtype) + fraction >= -margin) & (past_end <= margin)
        else:
            inside = (whole >= 0) & (past_end <= 0)
        valid &= inside | (padding_of(paddings, axis) == WRAP)
    return valid


@triton.jit
def _load_vector(field: View, pixel: tl.tuple, active: tl.tensor, DTYPE: tl.constexpr) -> tl.tuple:
    at = offset(field, pixel)
    vector = ()
    for axis in tl.static_range(len(pixel)):
        vector += (tl.load(field.ptr + axis * field.channel_stride + at, active).to(DTYPE),)
    return vector


@triton.jit
def _project(matrix: View, pixel: tl.tuple) -> tl.tuple:
    """A matrix's view has its rows as channels and its columns along x."""
    AXES: tl.constexpr = len(pixel)
    moved = ()
    for row in tl.static_range(AXES + 1):
        row_ptr = matrix.ptr + row * matrix.channel_stride
        total = tl.load(row_ptr + AXES * matrix.strides[0])
        for axis in tl.static_range(AXES):
            total += tl.load(row_ptr + axis * matrix.strides[0]) * pixel[axis].to(tl.float64)
        moved += (total,)
    reciprocal = 1.0 / moved[AXES]
    return [value * reciprocal for value in moved[:AXES]]
