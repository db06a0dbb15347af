"""Checks a transform's matrices, or the points or angles in their place, and plans it."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from gridwarp_kernels import geometry, rules
from gridwarp_kernels._ops import direct
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    as_array,
    check_image,
    check_size,
    one_of,
    shape_text,
)
from gridwarp_kernels._ops.fields import GatherPlan, plan_gather
from gridwarp_kernels._options import Estimate, Flip

Matrix = Tensor | NDArray[Any] | Sequence[float] | Sequence[Sequence[float]]
Numbers = TypeVar("Numbers", Tensor, NDArray[np.float64])

_MAX_EXPONENT = 1022
_SIDES = "width", "height", "depth"


def choose_matrix(
    image: Tensor,
    matrix: Matrix | None = None,
    *,
    points: ArrayLike | None = None,
    to_points: ArrayLike | None = None,
    estimate: Estimate | None = None,
    rotate: ArrayLike | None = None,
    flip: Flip | None = None,
    expand: bool = False,
    inverse: bool = False,
    in_front: ArrayLike | None = None,
    width: int | None = None,
    height: int | None = None,
    depth: int | None = None,
) -> dict[str, Any]:
    """Turn `transform`'s geometric options into those of `plan_transform`."""
    has_points, turns = points is not None or to_points is not None, rotate is not None or flip
    is_one_way = (matrix is not None) + has_points + bool(turns) == 1
    if not is_one_way or (points is None) != (to_points is None) or (inverse and matrix is None):
        raise ArgumentError(
            "transform takes a matrix, or else points and to_points without inverse, "
            "or else rotate and flip"
        )
    if expand and not turns:
        raise ArgumentError("expand is for rotate; with a matrix or points, give width and height")
    if has_points:
        kind, targets = estimate and one_of("estimate", estimate, Estimate), as_array(to_points)
        matrix = geometry.estimate_matrices(as_array(points), targets, kind, check_image(image))
        if in_front is None and len(matrix):
            in_front = np.mean(targets, axis=-2)
    elif turns:
        sides = (depth, height, width)[-check_image(image) :]
        flip = flip and one_of("flip", flip, Flip)
        matrix, size = geometry.plan_turns(image.shape[2:], sides, as_array(rotate), flip, expand)
        depth, height, width = (depth, *size)[-3:]
    placing = {"inverse": inverse, "in_front": in_front}
    return {"matrix": matrix, **placing, "width": width, "height": height, "depth": depth}


def plan_transform(image: Tensor, matrix: Matrix, **options: Any) -> GatherPlan:
    return plan_by_matrices(**place_matrices(image, matrix, **options))


def place_matrices(
    image: Tensor,
    matrix: Matrix,
    *,
    inverse: bool = False,
    in_front: ArrayLike | None = None,
    width: int | None = None,
    height: int | None = None,
    depth: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Turn a transform's options into the arguments of `plan_by_matrices`, in their order."""
    axes = check_image(image)
    if depth is not None and axes == 2:
        raise ArgumentError(f"depth is for volumes, but image is {shape_text(image.shape)}")
    size = check_size(rules.size_or_own((depth, height, width)[-axes:], image.shape[2:]))
    field = destination_to_source(matrix, axes, inverse, size, in_front)
    sides = dict(zip(_SIDES, size[::-1], strict=False))
    return {"image": image, "field": field, **sides, **options}


def plan_by_matrices(
    image: Tensor, field: Tensor, *, antialias: bool | str = True, **options: Any
) -> GatherPlan:
    """Plan a gather by matrices from the result to the image, without reading them."""
    size = [options.pop(name) for name in _SIDES[: image.ndim - 2]][::-1]
    return plan_gather("matrix", image, field, size, antialias=antialias, **options)


def destination_to_source(
    matrix: Matrix,
    axes: int,
    inverse: bool,
    size: Sequence[int] | None = None,
    in_front: ArrayLike | None = None,
) -> Tensor:
    """Make N square fp64 matrices that take a result's pixel to its position in the image.

    Plain numbers that cannot be inverted are refused. A tensor's values are not read, as that
    would stall a GPU: a singular one gives unknown coordinates. Given the result's `size`, each
    has the sign that `_faces_back` asks for.
    """
    if not isinstance(matrix, Tensor):
        return _from_numbers(np.array(matrix, dtype=np.float64), axes, inverse, size, in_front)
    matrix = _as_batch(matrix, axes + 1).double()
    if matrix.shape[1] == axes:
        last_row = torch.eye(axes + 1, dtype=matrix.dtype, device=matrix.device)[-1:]
        matrix = torch.cat([matrix, last_row.expand(matrix.shape[0], 1, -1)], dim=1)
        return matrix if inverse else invert(matrix)
    # Any multiple of a perspective matrix means the same.
    matrix = matrix * _unit_scale(matrix, dims=(1, 2))
    matrix = matrix if inverse else invert(matrix)
    if size is None:
        return matrix
    entries = [row.unbind(1) for row in matrix.detach().unbind(1)]
    point = None if in_front is None else matrix.new_tensor(_points(in_front, matrix)).unbind(1)
    return torch.where(_faces_back(entries, size, point).view(-1, 1, 1), -matrix, matrix)


def source_to_destination(matrix: Matrix, axes: int, inverse: bool) -> Tensor:
    """Make N square matrices from the image to the result, scaled to end in 1 where they can be."""
    matrices = destination_to_source(matrix, axes, not inverse)
    corner = matrices[:, -1:, -1:]
    return matrices / corner.where(corner != 0, 1)


def _from_numbers(
    numbers: NDArray[np.float64],
    axes: int,
    inverse: bool,
    size: Sequence[int] | None,
    in_front: ArrayLike | None,
) -> Tensor:
    """Do `destination_to_source` in NumPy, which is several times quicker on so few numbers."""
    numbers = _as_batch(numbers, axes + 1)
    if not np.isfinite(numbers).all():
        raise ArgumentError("matrix must hold finite numbers")
    if is_affine := numbers.shape[1] == axes:
        square = np.zeros((len(numbers), axes + 1, axes + 1))
        square[:, :axes], square[:, axes, axes] = numbers, 1
    else:
        exponents = np.frexp(abs(numbers).max(axis=(1, 2), keepdims=True))[1]
        square = np.ldexp(numbers, 1 - exponents)
    try:
        to_source = square if inverse else np.linalg.inv(square)
    except np.linalg.LinAlgError:
        raise ArgumentError(
            "matrix is singular; pass inverse=True if it takes destination to source pixels"
        ) from None
    if size is not None and not is_affine:
        points = [None] * len(square) if in_front is None else _points(in_front, square)
        for each, entries, point in zip(to_source, to_source.tolist(), points, strict=True):
            if _faces_back(entries, size, point):
                each *= -1
    if direct.is_eager():
        return torch.from_numpy(to_source)
    # torch traces a list as a constant, but not an array.
    return torch.tensor(to_source.ravel().tolist(), dtype=torch.float64, device="cpu").view(
        square.shape
    )


def _faces_back(
    entries: Sequence[Sequence[Any]], size: Sequence[int], point: Sequence[Any] | None
) -> Any:
    """Tell whether a matrix from result to image must be negated. Entries are floats or tensors.

    The kernels take a pixel to lie beyond the horizon unless its depth is positive. The side to
    keep is the one that holds `point`. Without one it is the whole result or, where the horizon
    crosses that, the side that is not mirrored.
    """
    *tilts, depth = entries[-1]
    centre = [(side - 1) / 2 for side in reversed(size)]
    terms = [tilt * at for tilt, at in zip(tilts, point or centre, strict=True)]
    depth = sum(terms, depth)
    if point or len(size) == 3:  # Both sides of a volume are mirrored alike.
        return depth < 0
    swing, distance = abs(terms[0]) + abs(terms[1]), abs(depth)
    if (swing <= distance) is True:  # Plain numbers can skip the determinant.
        return depth < 0
    return (swing > distance) & (determinant_of(entries) < 0) | (swing <= distance) & (depth < 0)


def _points(in_front: ArrayLike, matrices: Tensor | NDArray[Any]) -> list[Any]:
    """List a point for each matrix."""
    points = np.asarray(as_array(in_front), np.float64)
    shape = len(matrices), matrices.shape[-1] - 1
    if points.shape not in (shape[1:], (1, shape[1]), shape):
        raise ArgumentError(
            f"in_front must be one point, or one for each matrix; got {points.shape}"
        )
    return list(np.broadcast_to(points, shape).tolist())


def invert(matrix: Tensor) -> Tensor:
    """Invert N small matrices by their cofactors. A singular one gives NaN, and no gradient.

    On a GPU, `torch.linalg` would load cuSOLVER, and fails if two threads are the first to call it.
    """
    side = matrix.shape[-1]
    scale = _unit_scale(matrix, dims=(1,))  # Or the determinant could underflow.
    matrix = matrix * scale
    # An entry's minor is the block that starts below and right of it, wrapping around the edges.
    tiled, shifts = matrix.repeat(1, 2, 2), range(1, side)
    cofactors = determinant_of(
        [[tiled[:, i : i + side, j : j + side] for j in shifts] for i in shifts]
    )
    if side % 2 == 0:  # With an odd side, the wrapping has already given each its sign.
        index = torch.arange(side, device=matrix.device)
        cofactors = cofactors.where((index[:, None] + index) % 2 == 0, -cofactors)
    determinant = (matrix[:, -1:] * cofactors[:, -1:]).sum(dim=2, keepdim=True)
    regular = determinant != 0
    inverses: Tensor = (cofactors / determinant.where(regular, 1) * scale).mT
    return inverses.where(regular, torch.nan)


def determinant_of(rows: Sequence[Sequence[Any] | Tensor]) -> Any:
    """Compute a determinant along the first row. Entries may be tensors, taken elementwise."""
    top, *rest = rows
    if not rest:
        return top[0]
    terms = [
        x * determinant_of([[*row[:j], *row[j + 1 :]] for row in rest]) for j, x in enumerate(top)
    ]
    return reduce(lambda later, term: term - later, reversed(terms))


def _unit_scale(matrix: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Find the power of two that brings the largest entry near 1, and so rounds nothing."""
    largest = matrix.detach().abs().amax(dim=dims, keepdim=True)
    return (-largest.log2().floor()).clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp2()


def _as_batch(matrix: Numbers, side: int) -> Numbers:
    """Give one matrix, its numbers in a row or N matrices the shape N×rows×side."""
    if matrix.shape == (0,):
        matrix = matrix.reshape(0, side, side)
    if matrix.ndim == 1 and matrix.shape[0] % side == 0:
        matrix = matrix.reshape(-1, side)
    shape = tuple(matrix.shape)
    if len(shape) not in (2, 3) or shape[-1] != side or shape[-2] not in (side - 1, side):
        raise ArgumentError(
            f"matrix must be {side - 1}×{side} or {side}×{side}, or N of them; got {shape}"
        )
    return matrix if matrix.ndim == 3 else matrix[None]
