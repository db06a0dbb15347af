"""The flow ops for ITK's displacement fields, which hold millimetres on a grid of their own.

A field is 1×[D×]H×W×V, with x first. Matrices say how its millimetres become voxels. Unlike the
ops on flows in pixels, these give NaN only where a field that they read has an unknown vector.
Points here are V×K in fp64, and are taken a strip at a time.
"""

import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._backends.reference.coordinates import with_nans
from gridwarp_kernels._ops import flows, warp
from gridwarp_kernels._ops.inversion import Inverter
from gridwarp_kernels._options import Backend, Padding

_Matrix = Sequence[Sequence[float]]
_STRIP_VOXELS = 2**16


def compose_displacements(
    flow: Tensor,
    then: Tensor,
    *,
    voxels_to_then: _Matrix,
    millimetres_to_then: _Matrix,
    flow_scale: float,
    field_nodata: float | None = None,
    out_dtype: torch.dtype,
    backend: Backend,
) -> Tensor:
    """Compute flow(p) + then(p + flow(p)) on `flow`'s grid. `then` is zero outside its own grid.

    Args:
        flow: The field that moves a point first.
        then: The field that moves it on.
        voxels_to_then: V×(V+1), from the indices of `flow`'s voxels to those of `then`'s.
        millimetres_to_then: V×V, from a vector to a step in `then`'s indices.
        flow_scale: Multiplies every vector that is read.
        field_nodata: Marks unknown vectors.
        out_dtype: The result's dtype.
        backend: The kernels that sample `then`.
    """
    first, second = (_read(each, flow_scale, field_nodata) for each in (flow, then))
    grid, per_millimetre = map(first.new_tensor, (voxels_to_then, millimetres_to_then))
    vectors = first.view(-1, first.shape[-1])

    def compose(strip: slice, voxels: Tensor) -> Tensor:
        own = vectors[strip].T
        places = grid[:, :-1] @ voxels + grid[:, -1:] + per_millimetre @ own
        return own + _sample(second, places, cast(Padding, rules.VOXEL_EDGES), backend)

    return _by_strips(first, out_dtype, compose)


def invert_displacements(
    flow: Tensor,
    *,
    millimetres_to_voxels: _Matrix,
    flow_scale: float,
    field_nodata: float | None = None,
    out_dtype: torch.dtype,
    backend: Backend,
) -> Tensor:
    """Solve inverse(p) + flow(p + inverse(p)) = 0 on `flow`'s grid.

    Beyond the grid, `flow` keeps the vectors of its edge. Were it zero there, the voxels that it
    moves away from would have no solution. Where none is found, as in a fold, the result is the
    closest try, or NaN if `flow` has unknown vectors.
    """
    field = _read(flow, flow_scale, field_nodata)
    has_holes = bool(field.isnan().any())
    per_millimetre = field.new_tensor(millimetres_to_voxels)
    per_voxel = field.new_tensor(np.linalg.inv(millimetres_to_voxels))

    def move(places: Tensor) -> Tensor:
        return places + per_millimetre @ _sample(field, places, "border", backend)

    inverter = Inverter(move, *[field.shape[1:-1]] * 3)

    def invert(strip: slice, voxels: Tensor) -> Tensor:
        places, is_solved = inverter.closest(voxels)
        inverse = per_voxel @ (places - voxels)
        return inverse.where(is_solved, math.nan) if has_holes else inverse

    return _by_strips(field, out_dtype, invert)


def resize_displacements(
    flow: Tensor,
    *,
    size: Sequence[int],
    flow_scale: float,
    field_nodata: float | None = None,
    out_dtype: torch.dtype,
    backend: Backend,
) -> Tensor:
    """Interpolate a field on another number of voxels. Its millimetres stay as they are."""
    field = with_nans(flows.in_pixels("flow", flow, flow_scale, None, "xy", field_nodata))
    is_same = tuple(size) == field.shape[1:-1]
    return (field if is_same else flows.resized(field, size, backend, scales=False)).to(out_dtype)


def _read(flow: Tensor, flow_scale: float, field_nodata: float | None) -> Tensor:
    field = flows.in_pixels("flow", flow.double(), flow_scale, None, "xy", field_nodata)
    return with_nans(field).contiguous()


def _sample(field: Tensor, places: Tensor, padding: Padding, backend: Backend) -> Tensor:
    """Interpolate a field linearly at places that count its voxels."""
    axes = len(places)
    map = places.T.contiguous().view(*[1] * axes, -1, axes)
    vectors = warp.remap(field.movedim(-1, 1), map, padding=padding, backend=backend)
    return vectors.reshape(axes, -1)


def _by_strips(
    like: Tensor, dtype: torch.dtype, compute: Callable[[slice, Tensor], Tensor]
) -> Tensor:
    """Make a field on the grid of `like`, from the vectors that `compute` gives for its voxels."""
    size, field = like.shape[1:-1], torch.empty_like(like, dtype=dtype)
    vectors = field.view(-1, len(size))
    for start in range(0, len(vectors), _STRIP_VOXELS):
        strip = slice(start, min(start + _STRIP_VOXELS, len(vectors)))
        rest, indices = torch.arange(strip.start, strip.stop, device=like.device), []
        for side in reversed(size):
            indices.append(rest % side)
            rest = rest // side
        vectors[strip] = compute(strip, torch.stack(indices).double()).T
    return field
