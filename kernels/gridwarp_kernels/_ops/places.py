"""Where each pixel of a chain's result lies in one of the chain's frames.

A *frame* is the picture between two steps, which is never made. `Places` is taken from the last
frame back to the first. Matrices are only multiplied on the way. A field or a lens is read at the
places so far, which from then on are an array of the result's size.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels import geometry
from gridwarp_kernels._ops import gather
from gridwarp_kernels._ops.edges import Cover, replaced
from gridwarp_kernels._ops.fields import plan_gather
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.sampling import Source

Window = tuple[slice, ...]
Edges = NDArray[np.float64]
"""N×2A pixel edges of boxes: the least x, y[, z], and then the greatest."""

# Cover rises a little faster than it would, so that rounding dims no pixel along a shared edge.
_STEEPNESS = 1 + 2.0**-8


@dataclass(frozen=True)
class Places:
    """The place of each pixel: `matrix` times its position in `base`, or times its own."""

    count: int
    size: tuple[int, ...]
    """With `count`, the result's N and size."""
    dtype: torch.dtype
    device: torch.device
    backend: Backend
    matrix: Tensor
    """N square matrices, in fp64 on the host."""
    slopes: Tensor
    """N×A×A: how `base` changes from pixel to pixel, as far as the matrices so far tell."""
    base: Tensor | None = None
    """N×A×[D×]H×W finite positions, for A axes with x first."""
    window: Window | None = None
    """Until the first step, the pixels of the last frame that the result is."""
    ramps: tuple[Tensor, ...] = ()
    """The edges that were passed since `base` was made, as functions of it."""
    earlier: Cover | None = None
    """What was left by the edges before those, and by places that were unknown."""

    @classmethod
    def of(
        cls, count: int, window: Window, dtype: torch.dtype, device: torch.device, backend: Backend
    ) -> Self:
        """Start with the pixels of a window in the last frame."""
        size, starts = tuple(each.stop - each.start for each in window), [w.start for w in window]
        shift = scaling([1.0] * len(size), starts[::-1])
        return cls(count, size, dtype, device, backend, shift, shift[:, :-1, :-1], window=window)

    def through(self, matrices: Tensor) -> Self:
        """Go through a step of matrices."""
        return replace(self, matrix=matrices @ self.matrix, window=None)

    def at(self, positions: Tensor, is_lost: Tensor | None = None) -> Self:
        """Go to new positions, which mean nothing where `is_lost`."""
        slopes, cover, matrix = self.slopes, self.cover(), self.matrix
        if geometry.is_affine(matrix.numpy(force=True)):
            slopes = matrix[:, :-1, :-1] / matrix[:, -1:, -1:] @ slopes
        if is_lost is not None and is_lost.view(torch.uint8).max():
            positions = replaced(positions, is_lost, 0)
            cover = Cover.without(is_lost.expand(self.count, *self.size)).joined(cover)
        kept = self.count, self.size, self.dtype, self.device, self.backend
        identity = scaling([1.0] * len(self.size), [0.0] * len(self.size))
        return type(self)(*kept, identity, slopes, positions, earlier=cover)

    def worked_out(self) -> Self:
        """Apply the matrix, so that `base` holds the places themselves."""
        matrix = self.matrix.numpy(force=True)
        is_identity = (matrix == np.eye(matrix.shape[-1])).all() and not self.matrix.requires_grad
        if self.base is not None and is_identity and len(matrix) <= len(self.base):
            return self
        if geometry.is_affine(matrix) and not self.matrix.requires_grad:
            rows = self.matrix[:, :-1] / self.matrix[:, -1:, -1:]
            positions = self._values_of(rows)
            is_singular = None if rows.isfinite().all() else ~positions.isfinite().all(dim=1)
            return self.at(positions, is_singular)
        moved, depth = self._values_of(self.matrix).split(len(self.size), dim=1)
        is_behind = ~(depth[:, 0] > 0)
        return self.at(moved / replaced(depth, is_behind, 1), is_behind)

    def read(self, table: Tensor, to_table: Tensor | None = None) -> Tensor:
        """Interpolate an N×C×[D×]H×W table at the places, after the matrix `to_table`."""
        if self.window and to_table is None:
            return table[:, :, *self.window].to(self.dtype)
        places = self if to_table is None else self.through(to_table)
        source, field = places.as_field()
        plan = plan_gather(source, table, field, self.size, padding="border", out_dtype=self.dtype)
        return gather.sample(plan, False, False, self.backend)[0]

    def as_field(self) -> tuple[Source, Tensor]:
        """Give the places as a kernel reads them: matrices, or else a map."""
        if self.base is None:
            return "matrix", self.matrix
        return "map", self.positions().movedim(1, -1)

    def positions(self) -> Tensor:
        """Give the places as N×A×[D×]H×W."""
        base = self.worked_out().base
        assert base is not None
        return base

    def cut(self, edges: Edges, axes: Sequence[int]) -> Self:
        """Lower the cover by a box's edges along these of its axes."""
        ramps = self.ramps_of(edges, axes)
        return self if ramps is None else replace(self, ramps=(*self.ramps, ramps))

    def ramps_of(self, edges: Edges, axes: Sequence[int]) -> Tensor | None:
        """Give the ramps of those edges that cut any pixel, as N×E×(A+1), or None if none does.

        An edge is a straight line under any matrix, and what is beyond a horizon is beyond one of
        each pair of edges.
        """
        count = len(self.size)
        chosen = [*axes, *(axis + count for axis in axes)]
        lines = np.tile(np.eye(count, count + 1), (len(edges), 2, 1))
        lines[..., -1] = 0.5 - edges
        lines[:, count:] *= -1
        ramps = torch.from_numpy(lines[:, chosen]) @ self.matrix
        pace = (ramps[..., :-1] @ self.slopes).square().sum(dim=-1, keepdim=True)
        ramps = (ramps * (_STEEPNESS * pace.clamp(min=1e-30).rsqrt())).nan_to_num(-1)
        ramps[..., -1] += 0.5
        least = (ramps.numpy(force=True) @ self._corners.T).min(axis=(0, 2), initial=1)
        cutting = np.flatnonzero(least < 1).tolist() if axes else []
        return ramps[:, cutting].expand(self.count, -1, -1) if cutting else None

    def cover(self) -> Cover | None:
        """Work out what all edges so far leave of the result. None if they leave it whole."""
        if not self.ramps:
            return self.earlier
        if self.base is None:
            return Cover.of_ramps(self.ramps, self.size, self.device).joined(self.earlier)
        values = (self._values_of(ramps).amin(dim=1) for ramps in self.ramps)
        return Cover.of_values(reduce(torch.minimum, values)).joined(self.earlier)

    @cached_property
    def _corners(self) -> NDArray[np.float64]:
        """The corners of the box that holds all of `base`, each with a 1 at its end."""
        if self.base is None:
            spans = [[0.0, side - 1.0] for side in self.size[::-1]]
        else:
            spans = [
                [float(each.amin()), float(each.amax())] for each in self.base.detach().unbind(1)
            ]
        return np.array(list(itertools.product(*spans, [1.0])))

    def _values_of(self, rows: Tensor) -> Tensor:
        """Compute N×R×(A+1) linear functions of each pixel's position in `base`, as N×R×[D×]H×W."""
        axes = len(self.size)
        *factors, total = rows.to(self.device).view(*rows.shape, *[1] * axes).unbind(2)
        if self.base is not None:
            total = total.to(self.dtype)
            for factor, position in zip(factors, self.base.split(1, dim=1), strict=True):
                total = total.addcmul(factor.to(self.dtype), position)
            return total
        terms = [
            factor * torch.arange(side, device=self.device).view(-1, *[1] * axis)
            for axis, (factor, side) in enumerate(zip(factors, self.size[::-1], strict=True))
        ]
        # Only the last sum is as large as the result, so the others can be in fp64.
        return reduce(torch.add, terms[1:], total).to(self.dtype) + terms[0].to(self.dtype)


def scaling(gains: Sequence[float], shifts: Sequence[float]) -> Tensor:
    """Make the 1×(A+1)×(A+1) matrix that multiplies each axis by a gain, and then adds a shift."""
    matrix = np.diag([*gains, 1.0])
    matrix[:-1, -1] = shifts
    return torch.from_numpy(matrix[None])


def edges_of(size: Sequence[int]) -> Edges:
    """Give the edges of a whole frame."""
    return np.array([[0] * len(size) + [*size[::-1]]], np.float64)
