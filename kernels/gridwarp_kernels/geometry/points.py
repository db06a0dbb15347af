"""The matrix that takes points to where they should go, by least squares."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import GeometryError

Floats = NDArray[np.float64]

# Points that are this thin across, for their length, count as a line.
_FLAT = 1e-6
# Points that are closer than this count as one, since a matrix that parts them could overflow.
_LEAST_RADIUS = 1e-100
_REFINEMENTS = 10


def estimate_matrices(
    points: ArrayLike, to_points: ArrayLike, kind: str | None, axes: int
) -> Floats:
    """Fit N square matrices from `points` to `to_points`, which are [N×]K×`axes`.

    With no `kind`, four points in a plane are the corners of something seen in perspective. Other
    numbers of them are landmarks, and get a similarity.
    """
    if not (len(np.atleast_1d(points)) and len(np.atleast_1d(to_points))):  # Nothing was detected.
        return np.empty((0, axes + 1, axes + 1))
    source, target = _read("points", points, axes), _read("to_points", to_points, axes)
    counts = {len(source), len(target)} - {1}
    if source.shape[1] != target.shape[1] or len(counts) > 1:
        raise GeometryError(
            f"`points` has shape {np.shape(points)} and `to_points` {np.shape(to_points)}. "
            "Give as many of one as of the other."
        )
    kind = kind or ("perspective" if source.shape[1:] == (4, 2) else "similarity")
    if kind == "perspective" and axes == 3:
        raise GeometryError("`estimate=perspective` is for 2-D images. Use similarity or affine.")
    fewest = {"similarity": axes, "affine": axes + 1, "perspective": 4}[kind]
    if source.shape[1] < fewest:
        raise GeometryError(
            f"`estimate={kind}` needs at least {fewest} `points`, and has {source.shape[1]}."
        )
    spans = axes - (kind == "similarity")
    source, from_source = _normalised("points", source, spans, kind)
    target, from_target = _normalised("to_points", target, spans, kind)
    fit = {"similarity": _similarity, "affine": _affine, "perspective": _perspective}[kind]
    fitted = fit(*np.broadcast_arrays(source, target))
    if (index := _first(_rank(fitted) <= axes)) is not None:
        raise GeometryError(
            f"{_label('points', index, fitted)} and `to_points` give no {kind} that can be undone. "
            "Check that they are in the same order, and that no three corners are collinear."
        )
    if source.shape[1] == fewest and (index := _first(_straddles(fitted, source))) is not None:
        raise GeometryError(
            f"{_label('points', index, fitted)} and `to_points` are no two views of one shape: the "
            "horizon would run between them. Give the corners in the same order, or for landmarks "
            "set `estimate` to similarity or affine."
        )
    matrices: Floats = np.linalg.inv(from_target) @ fitted @ from_source
    corner = matrices[:, -1:, -1:]
    return matrices / np.where(corner == 0, 1, corner)


def _read(name: str, given: ArrayLike, axes: int) -> Floats:
    points = np.asarray(given, np.float64)
    if points.ndim not in (2, 3) or points.shape[-1] != axes or not points.size:
        raise GeometryError(f"`{name}` has shape {points.shape}. Give K×{axes}, or N×K×{axes}.")
    if not (np.abs(points) < 2.0**40).all():
        raise GeometryError(f"`{name}` must hold finite pixel coordinates.")
    return points.reshape(-1, *points.shape[-2:])


def _normalised(name: str, points: Floats, spans: int, kind: str) -> tuple[Floats, Floats]:
    """Centre points on the origin at a distance near 1. Also return the matrices that do so."""
    centre, axes = points.mean(axis=1, keepdims=True), points.shape[2]
    radius = np.abs(points - centre).max(axis=(1, 2), keepdims=True)
    rank = np.where(radius.ravel() > _LEAST_RADIUS, _rank(points - points[:, :1]), 0)
    if (index := _first(rank < spans)) is not None:
        fault = ("all the same", "collinear", "in one plane")[rank[index]]
        raise GeometryError(
            f"{_label(name, index, points)} are {fault}, so they fix no {kind} matrix. "
            "Give points that spread out."
        )
    matrices = _with_linear_part(np.eye(axes) / radius)
    matrices[:, :axes, axes] = -(centre / radius)[:, 0]
    return (points - centre) / radius, matrices


def _similarity(source: Floats, target: Floats) -> Floats:
    """Fit a rotation and one scale, and never a mirror image, by Umeyama's method."""
    u, spread, vt = np.linalg.svd(target.mT @ source)
    signs = np.ones_like(spread)
    signs[:, -1] = np.sign(np.linalg.det(u @ vt))
    scale = (spread * signs).sum(axis=1) / np.square(source).sum(axis=(1, 2))
    return _with_linear_part(scale[:, None, None] * (u * signs[:, None]) @ vt)


def _affine(source: Floats, target: Floats) -> Floats:
    return _with_linear_part((np.linalg.pinv(source) @ target).mT)


def _perspective(source: Floats, target: Floats) -> Floats:
    """Fit a homography linearly, then take Gauss-Newton steps on distances in the target."""
    points = np.pad(source, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    equations = _equations(points, target)
    # Four points give eight rows, and a ninth makes the reduced SVD give the null vector.
    padded = np.pad(equations, [(0, 0), (0, 1), (0, 0)])
    best = np.linalg.svd(padded, full_matrices=False).Vh[:, -1].reshape(-1, 3, 3)
    for _ in range(_REFINEMENTS):
        landed, depth = _project(best, points)
        slopes = _equations(points / depth, landed)
        misses = (target - landed).mT.reshape(len(best), -1, 1)
        tried = best + (np.linalg.pinv(slopes, rtol=1e-10) @ misses).reshape(-1, 3, 3)
        errors = [
            np.square(_project(m, points)[0] - target).sum(axis=(1, 2)) for m in (tried, best)
        ]
        best = np.where((errors[0] < errors[1])[:, None, None], tried, best)
    return np.where((_rank(equations) < 8)[:, None, None], 0, best)


def _equations(points: Floats, target: Floats) -> Floats:
    """Make the rows that vanish on a matrix from `points` to `target`: all of x's, then y's."""
    zeros = np.zeros_like(points)
    x, y = (-target[..., axis, None] * points for axis in (0, 1))
    return np.block([[points, zeros, x], [zeros, points, y]])


def _project(matrices: Floats, points: Floats) -> tuple[Floats, Floats]:
    moved = points @ matrices.mT
    depth = np.where(np.abs(moved[..., 2:]) < _FLAT, _FLAT, moved[..., 2:])
    return moved[..., :2] / depth, depth


def _straddles(matrices: Floats, points: Floats) -> NDArray[np.bool_]:
    """Tell whether each matrix has points on both sides of its horizon."""
    depths = (points * matrices[:, -1:, :-1]).sum(axis=2) + matrices[:, -1:, -1]
    return np.asarray((depths < 0).any(axis=1) & (depths > 0).any(axis=1))


def _with_linear_part(linear: Floats) -> Floats:
    matrices = np.pad(linear, [(0, 0), (0, 1), (0, 1)])
    matrices[:, -1, -1] = 1
    return matrices


def _rank(matrices: Floats) -> NDArray[Any]:
    return np.asarray(np.linalg.matrix_rank(matrices, rtol=_FLAT))


def _first(is_at_fault: NDArray[np.bool_]) -> int | None:
    return int(is_at_fault.argmax()) if is_at_fault.any() else None


def _label(name: str, index: int, sets: Floats) -> str:
    return f"`{name}[{index}]`" if len(sets) > 1 else f"`{name}`"
