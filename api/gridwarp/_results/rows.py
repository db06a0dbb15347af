"""Move points and boxes by a result's matrices, in the caller's process."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.spelling import fault_of_boxes, rank_of


def move_rows(name: str, given: Any, matrices: NDArray[Any]) -> Any:
    """Move K points or boxes by each of N matrices, or else N sets of them by one each."""
    if not isinstance(given, list | tuple):
        given = given.detach().cpu().numpy() if hasattr(given, "detach") else np.asarray(given)
    is_list = isinstance(given, list | tuple)
    if (1 + max(map(rank_of, given), default=0) if is_list else given.ndim) < 3:
        moved = [_move(name, given, matrix) for matrix in matrices]
        return moved[0] if len(moved) == 1 else np.array(moved)
    if len(given) != len(matrices):
        raise InvalidInputError(
            f"`{name}` is a batch of {len(given)}, and there are {len(matrices)} results. "
            "Give a set for each, or one set and its `index`.",
            code="batch_mismatch",
        )
    moved = [move_rows(name, rows, matrices[[n]]) for n, rows in enumerate(given)]
    return moved if is_list else np.reshape(moved, given.shape)


def _move(name: str, given: Any, matrix: NDArray[Any]) -> NDArray[np.float64]:
    axes = len(matrix) - 1
    rows, width = np.asarray(given, np.float64), axes * (2 if name == "boxes" else 1)
    rows = rows if rows.size else rows.reshape(0, width)
    if rows.shape[-1:] != (width,):
        detail = f"`{name}` has shape {rows.shape}. Give K×{width}, with no scores or classes."
        raise InvalidInputError(detail, code="invalid_option")
    if name == "points":
        return _project(rows, matrix)
    if fault := fault_of_boxes(np.atleast_2d(rows)):
        raise InvalidInputError(f"`boxes`: {fault}.", code="invalid_option")
    # A box lies on pixel edges, half a pixel from where the matrix counts.
    corners = list(itertools.product(*((axis, axis + axes) for axis in range(axes))))
    moved = _project(rows[..., corners] - 0.5, matrix) + 0.5
    return np.concatenate([moved.min(axis=-2), moved.max(axis=-2)], axis=-1)


def _project(points: NDArray[np.float64], matrix: NDArray[Any]) -> NDArray[np.float64]:
    moved = points @ matrix[:, :-1].T + matrix[:, -1]
    return np.asarray(moved[..., :-1] / moved[..., -1:], np.float64)
