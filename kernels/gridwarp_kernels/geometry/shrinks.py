"""How far a matrix or a view shrinks the image, which decides how it is antialiased.

A shrink is the number of the image's pixels that one step in the result crosses. Matrices here are
N×3×3, or N×4×4 for volumes, and lead from the result to the image.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .lenses import Floats
from .views import View, source_positions

# The points (x, y) that are looked at, as shares of the way across the result.
_MATRIX_LATTICE, _VIEW_LATTICE = (np.indices((n, n)).T / (n - 1) for n in (9, 33))


def is_affine(matrices: Floats) -> bool:
    return not matrices[:, -1, :-1].any()


@np.errstate(all="ignore")
def greatest_shrink(matrices: Floats, size: Sequence[int]) -> float:
    """Bound the shrink of any of the matrices, anywhere in a result of this size.

    It is exact for affine ones, and infinite at a horizon. For volumes it is the largest of
    `shrinks_by_axis`. A matrix of NaN shrinks nothing.
    """
    if len(size) == 3:
        shrinks = shrinks_by_axis(matrices, size)
    elif is_affine(matrices):
        shrinks = _largest_stretch(matrices[:, :2, :2]) / abs(matrices[:, 2, 2])
    else:
        # The Jacobian is `slopes / depth²`. Both the norm of the one and the other's inverse are
        # convex, so within a cell of the lattice each is greatest at one of its corners.
        slopes, depth = _slopes(matrices[:, None, None], _MATRIX_LATTICE * _last_pixel(size))
        nearness = np.where(depth <= 0, np.inf, depth**-2)
        shrinks = _greatest_by_cell(_largest_stretch(slopes)) * _greatest_by_cell(nearness)
    return float(np.fmax.reduce(shrinks, axis=None, initial=0))


@np.errstate(all="ignore")
def shrinks_by_axis(matrices: Floats, size: Sequence[int]) -> Floats:
    """Measure the shrink along each of the image's axes, x first, at the result's centre."""
    slopes, depth = _slopes(matrices, _last_pixel(size) / 2)
    return np.asarray(np.linalg.norm(slopes, axis=-1) / np.square(depth)[:, None])


@lru_cache(maxsize=64)
@np.errstate(all="ignore")
def shrink_of_view(view: View) -> float:
    """Find the greatest shrink on a lattice of the view's pixels. One between them may be more."""
    points = (_VIEW_LATTICE * _last_pixel(view.size)).reshape(-1, 1, 2)
    x, y = (points + np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])).reshape(-1, 2).T
    places = np.stack(source_positions(view, x, y), axis=-1).reshape(-1, 5, 2)
    ahead, behind = places[:, 1:3] - places[:, :1], places[:, :1] - places[:, 3:]
    # As in the kernels, the shorter step counts: the other may cross a panorama's seam.
    lengths = [np.nan_to_num(np.square(step).sum(axis=-1), nan=np.inf) for step in (ahead, behind)]
    steps = np.where((lengths[0] <= lengths[1])[..., None], ahead, behind)
    return float(_largest_stretch(np.nan_to_num(steps)).max())


def _last_pixel(size: Sequence[int]) -> Floats:
    return np.array([side - 1.0 for side in reversed(size)])


def _slopes(matrices: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Compute the Jacobians at the points times the squares of their depths, and those depths."""
    moved = (matrices[..., :-1] * points[..., None, :]).sum(axis=-1) + matrices[..., -1]
    depth, tilt = moved[..., -1:, None], matrices[..., -1:, :-1]
    return matrices[..., :-1, :-1] * depth - moved[..., :-1, None] * tilt, depth[..., 0, 0]


def _largest_stretch(jacobians: Floats) -> NDArray[Any]:
    """Compute the larger singular value of each 2×2 matrix."""
    a, b, c, d = (jacobians[..., row, column] for row in (0, 1) for column in (0, 1))
    return np.asarray((np.hypot(a + d, b - c) + np.hypot(a - d, b + c)) / 2)


def _greatest_by_cell(values: Floats) -> Floats:
    rows = np.maximum(values[:, 1:], values[:, :-1])
    return np.maximum(rows[..., 1:], rows[..., :-1])
