"""Where each pixel of a chain's result lies in one of the chain's frames.

A *frame* is the picture between two steps, which is never made. `Places` is taken from the last
frame back to the first. Matrices are only multiplied on the way. A field or a lens is read at the
places so far, which from then on are an array of the result's size.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels import geometry, rules
from gridwarp_kernels._ops import gather
from gridwarp_kernels._ops.edges import WHOLE, Cover, linear_functions
from gridwarp_kernels._ops.fields import plan_gather
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.sampling import Source

Numbers = TypeVar("Numbers", Tensor, NDArray[np.float64])
Window = tuple[slice, ...]
Edges = NDArray[np.float64]
"""N×2A pixel edges of boxes: the least x, y[, z], and then the greatest."""

# Cover rises a little faster than it would, so that rounding dims no pixel along a shared edge.
STEEPNESS = 1 + 2.0**-8
# The value of a ramp whose edge cuts other results of the batch, but not its own.
_FAR = 2.0**20


class Places(NamedTuple):
    """The place of each pixel: `matrix` times its position in `base`, or times its own."""

    cover: Cover
    """What the edges so far leave of the result, whose N and size it has."""
    dtype: torch.dtype
    device: torch.device
    matrix: Tensor
    """N square matrices, in fp64 on the host."""
    slopes: Tensor
    """N×A×A: how `base` changes from pixel to pixel, as far as the matrices so far tell."""
    corners: NDArray[np.float64]
    """(A+1)×2ᴬ: those of a box that holds all of `base`, with a row of ones."""
    base: Tensor | None = None
    """N×A×[D×]H×W finite positions, for A axes with x first."""
    is_applied: bool = False
    """Whether `matrix` is the identity on `base`."""
    window: Window | None = None
    """Until the first step, the pixels of the last frame that the result is."""

    @classmethod
    def of(
        cls, count: int, window: Window, dtype: torch.dtype, device: torch.device, backend: Backend
    ) -> Self:
        """Start with the pixels of a window in the last frame."""
        size, starts = tuple(each.stop - each.start for each in window), [w.start for w in window]
        shift = scaling([1.0] * len(size), starts[::-1])
        cover = Cover(size, backend, shift.new_empty(count, 0, len(size) + 1))
        corners = corners_of([(0, side - 1) for side in size[::-1]])
        return cls(cover, dtype, device, shift, shift[:, :-1, :-1], corners, window=window)

    @property
    def size(self) -> tuple[int, ...]:
        return self.cover.size

    def through(self, matrices: Tensor) -> Self:
        """Go through a step of matrices."""
        return self._replace(matrix=matrices @ self.matrix, is_applied=False, window=None)

    def at(self, positions: Tensor) -> Self:
        """Go to new positions. Any that are NaN or hold a share of `MARK` lose their cover."""
        slopes, cover, matrix = self.slopes, self.cover, self.matrix
        if not self.is_applied and geometry.is_affine(matrix.numpy(force=True)):
            slopes = matrix[:, :-1, :-1] / matrix[:, -1:, -1:] @ slopes
        ends = _ends_of(positions)
        if not (abs(ends) <= rules.UNKNOWN_FLOW).all():
            is_known = positions.detach().abs().amax(dim=1) <= rules.UNKNOWN_FLOW
            known = is_known.view(torch.uint8).to(self.dtype)
            only_known = Cover(cover.size, cover.backend, cover.ramps[: len(known), :0], known)
            positions = only_known.fade(positions.clone(), [0], WHOLE)
            cover, ends = cover.with_values(known), _ends_of(positions)
        identity = scaling([1.0] * len(self.size), [0.0] * len(self.size))
        kept = cover, self.dtype, self.device, identity, slopes
        return type(self)(*kept, corners_of(ends.tolist()), positions, is_applied=True)

    def worked_out(self) -> Self:
        """Apply the matrix, so that `base` holds the places themselves."""
        if self.is_applied:
            return self
        if geometry.is_affine(self.matrix.numpy(force=True)) and not self.matrix.requires_grad:
            return self.at(self._values_of(self.matrix[:, :-1] / self.matrix[:, -1:, -1:]))
        moved, depth = self._values_of(self.matrix).split(len(self.size), dim=1)
        is_ahead = depth > 0
        return self.at((moved / depth.where(is_ahead, 1)).where(is_ahead, math.nan))

    def read(self, table: Tensor, to_table: Tensor | None = None) -> Tensor:
        """Interpolate an N×C×[D×]H×W table at the places, after the matrix `to_table`."""
        if self.window and to_table is None:
            return table[:, :, *self.window].to(self.dtype)
        places = self if to_table is None else self.through(to_table)
        source, field = places.as_field()
        plan = plan_gather(source, table, field, self.size, padding="border", out_dtype=self.dtype)
        return gather.sample(plan, False, False, self.cover.backend)[0]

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
        if (ramps := self.ramps_of(edges, axes)) is None:
            return self
        if self.base is None:
            return self._replace(cover=self.cover.with_ramps(ramps))
        return self._replace(cover=self.cover.with_values(self._values_of(ramps).amin(dim=1)))

    def ramps_of(self, edges: Edges, axes: Sequence[int]) -> Tensor | None:
        """Give the ramps of those edges that cut any pixel, as N×E×(A+1), or None if none does.

        An edge is a straight line under any matrix, and what is beyond a horizon is beyond one of
        each pair of edges.
        """
        count = len(self.size)
        lines = np.tile(np.eye(count, count + 1), (len(edges), 2, 1))
        lines[..., -1] = 0.5 - edges
        lines[:, count:] *= -1
        lines = lines[:, [*axes, *(axis + count for axis in axes)]]
        with np.errstate(all="ignore"):
            ramps = _as_ramps(lines @ self.matrix.numpy(force=True), self.slopes.numpy(force=True))
            is_cutting = ~((ramps @ self.corners).min(axis=2, initial=1) >= 1)
        if not len(cutting := np.flatnonzero(is_cutting.any(axis=0))):
            return None
        if self.matrix.requires_grad or self.slopes.requires_grad:
            tracked = _as_ramps(torch.from_numpy(lines[:, cutting]) @ self.matrix, self.slopes)
            return tracked.where(torch.from_numpy(is_cutting[:, cutting, None]), _uncut(tracked))
        ramps = np.where(
            is_cutting[..., None], np.nan_to_num(ramps, nan=-1), _FAR * np.eye(count + 1)[-1]
        )
        return torch.from_numpy(ramps[:, cutting])

    def _values_of(self, rows: Tensor) -> Tensor:
        """Compute N×R×(A+1) linear functions of each pixel's position in `base`, as N×R×[D×]H×W."""
        if self.base is None:
            return linear_functions(rows, self.size, self.dtype, self.device)
        rows = rows.to(self.device, self.dtype).view(*rows.shape, *[1] * len(self.size))
        *factors, total = rows.unbind(2)
        for factor, position in zip(factors, self.base.split(1, dim=1), strict=True):
            total = total.addcmul(factor, position)
        return total


def _as_ramps(lines: Numbers, slopes: Numbers) -> Numbers:
    """Scale lines, which are 0 on their edge, to rise by 1 in a pixel and be a half on the edge."""
    pace = (((lines[..., :-1] @ slopes) ** 2).sum(-1) + 1e-30) ** 0.5
    ramps: Numbers = lines * (STEEPNESS / pace)[..., None]
    ramps[..., -1] += 0.5
    return ramps


def _uncut(like: Tensor) -> Tensor:
    return _FAR * torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)[-1]


def _ends_of(positions: Tensor) -> NDArray[np.float64]:
    """Find the least and the greatest of each axis of N×A×[D×]H×W positions, as A×2."""
    ends = [end for axis in positions.detach().unbind(1) for end in axis.aminmax()]
    return torch.stack(ends).double().numpy(force=True).reshape(-1, 2)


def corners_of(spans: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    """Give the corners of a box as columns, with a row of ones."""
    return np.array(list(itertools.product(*spans, [1.0]))).T


def scaling(gains: Sequence[float], shifts: Sequence[float]) -> Tensor:
    """Make the 1×(A+1)×(A+1) matrix that multiplies each axis by a gain, and then adds a shift."""
    matrix = np.diag([*gains, 1.0])
    matrix[:-1, -1] = shifts
    return torch.from_numpy(matrix[None])


def edges_of(size: Sequence[int]) -> Edges:
    """Give the edges of a whole frame."""
    return np.array([[0] * len(size) + [*size[::-1]]], np.float64)
