"""The maps that are kept for cameras' views: where each pixel of a view lies in the image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .lenses import Floats, to_rays
from .views import View, source_positions

MARK = 1e30
"""Stands for NaN in a field that is interpolated. It shows in any blend, and spoils no gradient."""

_TILE_PIXELS, _TILE_SIDE = 2**14, 2**7
# Beyond this side, fp32 would be off by a thousandth of a pixel.
_FP32_SIDE = 2**14
# Linear interpolation is off by up to an eighth of the second differences. This keeps it to 0.004.
_MOST_BEND = 0.032
# A map takes the widest of these spacings at which it is too bent in no more than this share.
_SPACINGS, _MOST_BENT = (8, 4, 2), 0.01
_LATTICE = np.indices((17, 17)).reshape(2, -1) / 16
_NEIGHBOURS = (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)


class ViewMap(NamedTuple):
    """The N×H×W×2 map of N views that differ only in their turn.

    A map that `is_interpolated` is read between its nodes. They are `spacing` pixels apart, start
    one before the view's first pixel, and end beyond its last.
    Its x is `MARK` where the view sees nothing. Its y is `MARK` where interpolation would not do,
    as at a panorama's seam and poles, so that the reader must use `source_positions` there.
    """

    views: tuple[View, ...]
    is_interpolated: bool = False

    @property
    def spacing(self) -> int:
        return min(map(_widest_spacing, self.views)) if self.is_interpolated else 1

    @property
    def shape(self) -> tuple[int, int, int, int]:
        height, width = self.views[0].size
        if self.is_interpolated:
            height, width = (math.ceil(side / self.spacing) + 2 for side in (height, width))
        return len(self.views), height, width, 2

    @property
    def dtype(self) -> np.dtype[Any]:
        is_short = max(self.views[0].source_size) <= _FP32_SIDE
        return np.dtype(np.float32 if is_short else np.float64)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_of_a_panorama(self) -> bool:
        """Whether `PanoramaRays` describe it, so that a kernel can make it."""
        source, target, _ = self.views[0]
        has_lens = target.model == "fisheye" or target.distorts
        return source.model == "equirect" and not (has_lens or self.is_interpolated)

    def fill(self, map: NDArray[Any]) -> Iterator[None]:
        """Write the map. It yields after each tile, so that the caller can stop."""
        _, height, width, _ = self.shape
        find = partial(_marked_positions, self.spacing) if self.is_interpolated else _positions
        rows = min(height, max(_TILE_SIDE, _TILE_PIXELS // width))
        columns = _TILE_PIXELS // rows
        corners = itertools.product(range(0, height, rows), range(0, width, columns))
        for (top, left), (index, view) in itertools.product(corners, enumerate(self.views)):
            tile = map[index, top : top + rows, left : left + columns]
            with np.errstate(all="ignore"):  # What is too far out for fp32 becomes unknown.
                tile[..., 0], tile[..., 1] = find(view, top, left, *tile.shape[:2])
            yield


class PanoramaRays(NamedTuple):
    """The rays of N views of a panorama, turned into its frame: `gain · column + shift`."""

    columns: Floats
    """N×1×W×3."""
    rows: Floats
    """N×H×1×4: each row's gain and shift."""
    frame: Floats
    """1×1×1×6: the panorama's `SpherePart`, its width and its height."""

    @classmethod
    def of(cls, views: Sequence[View]) -> "PanoramaRays":
        (source, target, _), (height, width) = views[0], views[0].size
        columns = to_rays(target, np.arange(width, dtype=np.float64), np.zeros(width))
        first = to_rays(target, np.zeros(height), np.arange(height, dtype=np.float64))
        if target.model == "equirect":  # Each row is the first one's circle, resized and moved.
            radii = np.hypot(first[0], first[2])
            columns[1], gains, shifts = 0, radii / radii[0], first * [[0], [1], [0]]
        else:
            gains, shifts = np.ones(height), first - first[:, :1]
        turns = np.reshape([view.turn for view in views], (-1, 3, 3))
        columns, shifts = (np.einsum("nij,jp->npi", turns, each) for each in (columns, shifts))
        rows = np.insert(shifts, 0, gains, axis=-1)
        frame = np.array([*source.shown, *views[0].source_size[::-1]], np.float64)
        return cls(columns[:, None], rows[:, :, None], frame[None, None, None])


def _positions(
    view: View, top: int, left: int, height: int, width: int, spacing: int = 1
) -> Floats:
    """Find where a rectangle of nodes lies in the image, as 2×H×W."""
    y, x = np.indices((height, width), np.float64).reshape(2, -1)
    found = source_positions(view, (x + left) * spacing, (y + top) * spacing)
    return np.reshape(found, (2, height, width))


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _widest_spacing(view: View) -> int:
    """Choose the spacing of a map that is interpolated, from how a lattice of its points bends."""
    points = _LATTICE * np.subtract(view.size[::-1], 1)[:, None]
    x, y = np.hstack([points + np.array(by)[:, None] for by in _NEIGHBOURS])
    bends = _bends(view, *np.reshape(source_positions(view, x, y), (2, 5, -1)).swapaxes(0, 1))
    return next((s for s in _SPACINGS if (bends * s * s > _MOST_BEND).mean() <= _MOST_BENT), 1)


def _bends(view: View, here: Floats, *neighbours: Floats) -> Floats:
    """Sum the second differences along x and y. They are 0 far outside the image."""
    left, right, above, below = neighbours
    bends = (abs(left + right - 2 * here) + abs(above + below - 2 * here)).max(axis=0)
    return np.where((abs(here) < 2 * max(view.source_size)).all(axis=0), bends, 0)


def _marked_positions(
    spacing: int, view: View, top: int, left: int, height: int, width: int
) -> Floats:
    """Do as `_positions` does for a map that is interpolated, whose first node is (-1, -1)."""
    around = _positions(view, top - 2, left - 2, height + 2, width + 2, spacing)
    here, beside = around[:, 1:-1, 1:-1], (around[:, 1:-1, :-2], around[:, 1:-1, 2:])
    is_bent = _bends(view, here, *beside, around[:, :-2, 1:-1], around[:, 2:, 1:-1]) > _MOST_BEND

    is_seen = (abs(around) < MARK**0.25).all(axis=0)
    rows = is_seen[2:].astype(np.uint8) + is_seen[1:-1] + is_seen[:-2]
    neighbours = rows[:, 2:] + rows[:, 1:-1] + rows[:, :-2]
    is_rough = is_bent | ((neighbours > 0) & (neighbours < 9))
    marks = np.stack([~is_seen[1:-1, 1:-1], is_rough])
    return np.where(marks, MARK, np.where(is_seen[1:-1, 1:-1], here, 0))
