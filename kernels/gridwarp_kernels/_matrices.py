"""Brings a transform's matrix into the one form that the kernels read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels._checks import ArgumentError

Matrix = Tensor | NDArray[Any] | Sequence[float] | Sequence[Sequence[float]]


def destination_to_source(matrix: Matrix, axes: int, inverse: bool) -> Tensor:
    """N square fp64 matrices that take a result's pixel to its position in the image.

    Plain numbers that cannot be inverted are refused. A tensor's values are not read, as that
    would stall a GPU: a singular one gives unknown coordinates.
    """
    side = axes + 1
    if not isinstance(matrix, Tensor):
        numbers = np.array(matrix, dtype=np.float64)
        if numbers.ndim == 1 and numbers.size % side == 0:
            numbers = numbers.reshape(-1, side)
        _check_shape(numbers.shape, side)
        _check_values(numbers, inverse)
        matrix = torch.tensor(numbers.tolist(), dtype=torch.float64)
    elif matrix.ndim == 1 and matrix.shape[0] % side == 0:
        matrix = matrix.reshape(-1, side)
    _check_shape(matrix.shape, side)
    matrix = matrix.double() if matrix.ndim == 3 else matrix.double()[None]
    if matrix.shape[1] == axes:
        last_row = torch.eye(side, dtype=matrix.dtype, device=matrix.device)[-1:]
        matrix = torch.cat([matrix, last_row.expand(matrix.shape[0], 1, side)], dim=1)
    if inverse:
        return matrix
    regular = (torch.linalg.inv_ex(matrix.detach()).info == 0)[:, None, None]
    # The inner `where` keeps a singular matrix's gradient at zero.
    return torch.where(regular, torch.linalg.inv_ex(matrix.where(regular, 0)).inverse, torch.nan)


def _check_shape(shape: Sequence[int], side: int) -> None:
    if len(shape) not in (2, 3) or shape[-1] != side or shape[-2] not in (side - 1, side):
        raise ArgumentError(
            f"matrix must be {side - 1}×{side} or {side}×{side}, or N of them; got {tuple(shape)}"
        )


def _check_values(numbers: NDArray[np.float64], inverse: bool) -> None:
    if not np.isfinite(numbers).all():
        raise ArgumentError("matrix must hold finite numbers")
    if not inverse and (np.linalg.det(numbers[..., : numbers.shape[-2]]) == 0).any():
        raise ArgumentError(
            "matrix is singular; pass inverse=True if it takes destination to source pixels"
        )
