"""From a field to the position in the image that each result pixel reads."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._tasks.sampling import FAR, MARGIN, Sampling
from gridwarp_kernels.rules import UNKNOWN_FLOW


class Positions(NamedTuple):
    """Positions as `whole + fraction`, N×H×W×2, so that their accuracy is the same everywhere."""

    whole: Tensor
    fraction: Tensor
    known: Tensor
    """N×H×W. Unknown positions hold harmless numbers."""


def pixels(size: Sequence[int], device: torch.device) -> Tensor:
    """List every pixel's own (x, y), as H×W×2."""
    axes = torch.meshgrid([torch.arange(side, device=device) for side in size], indexing="ij")
    return torch.stack(axes[::-1], dim=-1)


def with_nans(flow: Tensor) -> Tensor:
    """Make each unknown vector of a flow all NaN."""
    return flow.where(flow.abs().amax(dim=-1, keepdim=True) <= UNKNOWN_FLOW, torch.nan)


def dense_sampling(sampling: Sampling) -> Sampling:
    """Return the sampling that reads `densify`'s result."""
    if sampling.source == "matrix":
        return sampling._replace(source="map")
    return sampling._replace(source="flow") if sampling.source == "coarse" else sampling


def densify(sampling: Sampling, field: Tensor, size: Sequence[int]) -> Tensor:
    """Expand a matrix or a coarse flow to a vector for each of the result's pixels."""
    if sampling.source == "matrix":
        return _project(field, size)
    return resize_flow(field.double(), size) if sampling.source == "coarse" else field


def _project(matrix: Tensor, size: Sequence[int]) -> Tensor:
    # Axis by axis, since a matrix product rounds differently for each size of batch. On a whole
    # pixel, that last bit decides which side's slope a gradient takes.
    *steps, moved = matrix.reshape(matrix.shape[0], *[1] * len(size), *matrix.shape[1:]).unbind(-1)
    for axis, (step, side) in enumerate(zip(steps, reversed(size), strict=True)):
        index = torch.arange(side, dtype=torch.float64, device=matrix.device)
        moved = moved + step * index.view(-1, *[1] * (axis + 1))
    # From the horizon on, the position is unknown, and must not send NaN into a gradient.
    is_ahead = moved[..., -1:] > 0
    return torch.where(is_ahead, moved[..., :-1] / moved[..., -1:].where(is_ahead, 1), torch.nan)


def resize_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """Interpolate linearly among known vectors. A pixel is unknown if its nearest vector is."""
    known = (flow.abs() <= UNKNOWN_FLOW).all(dim=-1, keepdim=True)
    sums = torch.cat([flow.where(known, 0), known.to(flow.dtype)], dim=-1)
    for dim, new in enumerate(size, start=1):
        old = flow.shape[dim]
        i = torch.arange(new, device=flow.device)
        centre = (((2 * i + 1) * old - new).double() / (2 * new)).clamp(0, old - 1)
        low = centre.long()
        share = (centre - low).view(-1, *[1] * (flow.ndim - dim - 1))
        sums = _take(sums, dim, low).lerp(_take(sums, dim, (low + 1).clamp(max=old - 1)), share)
        known = _take(known, dim, (2 * i + 1) * old // (2 * new))
    return torch.where(known, sums[..., :-1] / sums[..., -1:].where(known, 1), torch.nan)


def _take(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    """Do `index_select` by indexing, since its own gradient on CUDA adds in no fixed order."""
    return tensor.movedim(dim, 0)[index].movedim(0, dim)


def locate(
    sampling: Sampling, field: Tensor, image_size: Sequence[int], size: Sequence[int]
) -> Positions:
    vectors = densify(sampling, field, size).double()
    usable = vectors.abs() <= UNKNOWN_FLOW if sampling.is_relative else vectors.isfinite()
    known = usable.all(dim=-1)
    vectors = vectors.where(known[..., None], 0)
    if sampling.is_relative:
        # Filled on the device, since a copy to it would wait for the host.
        vectors = vectors * torch.stack([vectors.new_full((), each) for each in sampling.scale])
    elif sampling.source == "grid":
        sides = vectors.new_tensor(image_size[::-1])
        if sampling.align_corners:
            vectors = (vectors + 1) * ((sides - 1) / 2)
        else:
            vectors = (vectors + 1) * (sides / 2) - 0.5
    vectors = vectors.clamp(-FAR, FAR)
    floor = vectors.detach().floor()
    origin = pixels(size, field.device) if sampling.is_relative else 0
    return Positions(floor.long() + origin, vectors - floor, known)


def validity(sampling: Sampling, positions: Positions, image_size: Sequence[int]) -> Tensor:
    """Find where the position is known, and inside the image on every axis that does not wrap."""
    valid = positions.known
    for axis, side in enumerate(image_size[::-1]):
        if sampling.padding[axis] != "wrap":
            whole, fraction = positions.whole[..., axis], positions.fraction[..., axis]
            margin = side * MARGIN if sampling.source in ("grid", "matrix") else 0
            above = (whole >= 0) | ((whole + fraction >= -margin) & (margin > 0))
            valid = valid & above & (whole - (side - 1) + fraction <= margin)
    return valid
