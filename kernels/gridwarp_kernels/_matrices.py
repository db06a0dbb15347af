"""Brings a transform's matrix into the one form that the kernels read."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from gridwarp_kernels._checks import ArgumentError, as_array

Matrix = Tensor | NDArray[Any] | Sequence[float] | Sequence[Sequence[float]]

_MAX_EXPONENT = 1022


def destination_to_source(matrix: Matrix, axes: int, inverse: bool) -> Tensor:
    """N square fp64 matrices that take a result's pixel to its position in the image.

    Plain numbers that cannot be inverted are refused. A tensor's values are not read, as that
    would stall a GPU: a singular one gives unknown coordinates.
    """
    side, is_tensor = axes + 1, isinstance(matrix, Tensor)
    if not isinstance(matrix, Tensor):
        numbers = np.array(matrix, dtype=np.float64)
        if numbers.ndim == 1 and numbers.size % side == 0:
            numbers = numbers.reshape(-1, side)
        _check_shape(numbers.shape, side)
        _check_values(numbers, inverse)
        matrix = torch.tensor(numbers.tolist(), dtype=torch.float64, device="cpu")
    elif matrix.ndim == 1 and matrix.shape[0] % side == 0:
        matrix = matrix.reshape(-1, side)
    _check_shape(matrix.shape, side)
    matrix = matrix.double() if matrix.ndim == 3 else matrix.double()[None]
    if matrix.shape[1] == axes:
        last_row = torch.eye(side, dtype=matrix.dtype, device=matrix.device)[-1:]
        matrix = torch.cat([matrix, last_row.expand(matrix.shape[0], 1, side)], dim=1)
    else:
        # Any multiple of a perspective matrix means the same.
        matrix = matrix * _unit_scale(matrix, dims=(1, 2))
    if inverse:
        return matrix
    if is_tensor:
        return _invert(matrix)
    inverses, faults = torch.linalg.inv_ex(matrix)  # Plain numbers are on the CPU.
    return torch.where((faults == 0)[:, None, None], inverses, torch.nan)


def source_to_destination(matrix: Matrix, axes: int, inverse: bool) -> Tensor:
    """The inverses of those, scaled to end in 1 where they can be."""
    matrices = destination_to_source(matrix, axes, not inverse)
    corner = matrices[:, -1:, -1:]
    return matrices / corner.where(corner != 0, 1)


def has_perspective(matrix: Matrix, axes: int) -> bool:
    """Whether a matrix may have a horizon, or a negative depth. A tensor's values are not read."""
    numbers = matrix if isinstance(matrix, Tensor) else np.asarray(matrix, np.float64)
    numbers = numbers.reshape(-1, axes + 1) if numbers.ndim == 1 else numbers
    if numbers.shape[-2] == axes or isinstance(numbers, Tensor):
        return bool(numbers.shape[-2] > axes)
    return bool(numbers[..., -1, :-1].any() or (numbers[..., -1, -1] < 0).any())


def facing_forward(matrices: Tensor, size: Sequence[int], in_front: ArrayLike | None) -> Tensor:
    """Negate those of `destination_to_source`'s matrices whose picture has a negative depth.

    The kernels take a pixel to be behind the camera, and unknown, unless its depth is positive.
    What is in front is the side of the horizon that holds the point `in_front`. Without one it is
    the whole result, or where the horizon crosses that, the side that is not mirrored.
    """
    *tilts, depth = matrices.detach()[:, -1].unbind(1)
    if in_front is not None:
        numbers = np.asarray(as_array(in_front), np.float64).tolist()
        point = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        if point.shape not in ((len(size),), (1, len(size)), (len(matrices), len(size))):
            raise ArgumentError(
                f"in_front must be one point, or one for each matrix; got {tuple(point.shape)}"
            )
        side = depth + (matrices.detach()[:, -1, :-1] * point.to(matrices.device)).sum(dim=1)
    else:
        halves = [tilt * ((side - 1) / 2) for tilt, side in zip(tilts, size[::-1], strict=True)]
        side = sum(halves, depth)  # At the centre. In a volume both sides are mirrored alike.
        if len(size) == 2:
            is_crossed = halves[0].abs() + halves[1].abs() > side.abs()
            x, y, z = (matrices.detach() * _unit_scale(matrices, dims=(1,))).unbind(1)
            side = torch.where(is_crossed, (torch.linalg.cross(x, y) * z).sum(dim=1), side)
    return torch.where(side[:, None, None] < 0, -matrices, matrices)


def _invert(matrix: Tensor) -> Tensor:
    """Invert N small matrices by their cofactors. A singular one gives NaN, and no gradient.

    On a GPU, `torch.linalg` would load cuSOLVER, and fails if two threads are the first to call it.
    """
    side = matrix.shape[-1]
    scale = _unit_scale(matrix, dims=(1,))  # Or the determinant could underflow.
    matrix = matrix * scale
    # An entry's minor is the block that starts below and right of it, wrapping around the edges.
    tiled, shifts = matrix.repeat(1, 2, 2), range(1, side)
    cofactors = _determinant(
        [[tiled[:, i : i + side, j : j + side] for j in shifts] for i in shifts]
    )
    if side % 2 == 0:  # With an odd side, the wrapping has already given each its sign.
        index = torch.arange(side, device=matrix.device)
        cofactors = cofactors.where((index[:, None] + index) % 2 == 0, -cofactors)
    determinant = (matrix[:, -1:] * cofactors[:, -1:]).sum(dim=2, keepdim=True)
    regular = determinant != 0
    return (cofactors / determinant.where(regular, 1) * scale).mT.where(regular, torch.nan)


def _determinant(rows: list[list[Tensor]]) -> Tensor:
    """Expand along the first row, elementwise over the tensors that are the entries."""
    top, *rest = rows
    if not rest:
        return top[0]
    terms = [x * _determinant([row[:j] + row[j + 1 :] for row in rest]) for j, x in enumerate(top)]
    return reduce(lambda later, term: term - later, reversed(terms))


def _unit_scale(matrix: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Find the power of two that brings the largest entry near 1, and so rounds nothing."""
    largest = matrix.detach().abs().amax(dim=dims, keepdim=True)
    return (-largest.log2().floor()).clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp2()


def _check_shape(shape: Sequence[int], side: int) -> None:
    if len(shape) not in (2, 3) or shape[-1] != side or shape[-2] not in (side - 1, side):
        raise ArgumentError(
            f"matrix must be {side - 1}×{side} or {side}×{side}, or N of them; got {tuple(shape)}"
        )


def _check_values(numbers: NDArray[np.float64], inverse: bool) -> None:
    if not np.isfinite(numbers).all():
        raise ArgumentError("matrix must hold finite numbers")
    # The determinant itself would underflow long before the matrix does.
    if not inverse and (np.linalg.slogdet(numbers[..., : numbers.shape[-2]]).sign == 0).any():
        raise ArgumentError(
            "matrix is singular; pass inverse=True if it takes destination to source pixels"
        )
