"""`transform`: an affine or perspective warp."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels._ops import direct
from gridwarp_kernels._ops.antialias import antialias_for_matrices
from gridwarp_kernels._ops.checks import one_of
from gridwarp_kernels._ops.matrices import (
    Matrix,
    choose_matrix,
    place_matrices,
    plan_by_matrices,
    source_to_destination,
)
from gridwarp_kernels._ops.paste import paste_by
from gridwarp_kernels._ops.registration import traceable
from gridwarp_kernels._ops.steps import OPTIONS_OF
from gridwarp_kernels._ops.values import Sampled, with_matrices, without
from gridwarp_kernels._ops.warp import by_field
from gridwarp_kernels._options import Backend, Estimate, Flip, Mode, Padding, Ties


@traceable
def transform(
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
    onto: Tensor | None = None,
    feather: float = 0.0,
    alpha: bool = False,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = True,
    deterministic: bool = False,
    ties: Ties = "even",
    nodata: float | None = None,
    linear_light: bool = False,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    return_matrix: bool = False,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Apply an affine or perspective matrix that takes source (x, y, 1) to the destination.

    `matrix` is 2×3 or 3×3, N of those, or their 6 or 9 numbers row by row; for a volume, 3×4 or
    4×4. With `inverse` it takes destination to source instead. The result has the image's size
    unless `width`, `height` or `depth` says otherwise. It is antialiased where it shrinks, in a
    volume too; `antialias=False` gives OpenCV's pixels.

    In place of `matrix`, [N×]K×2|3 `points` and `to_points` give the least-squares `estimate` that
    takes the one to the other: by default "perspective" for four points in 2-D, and otherwise
    "similarity". They have no gradient.

    Or else `flip` mirrors the image along "x", "y" or "xy", and `rotate` then turns it about its
    centre by so many degrees counter-clockwise, or by N angles. With `expand`, the result is large
    enough to hold all of it.

    What lies beyond a perspective's horizon is unknown. The side that is kept holds the points, or
    else `in_front`, which is [N×]2|3 in the result, or else is the one that is not mirrored.

    `return_matrix` adds the N square matrices from source to destination as a last result. `onto`,
    `feather` and `alpha` are as in `chain`, and the other options as in `warp`.

    Example:
        >>> image = torch.tensor([[[[5.0, 10.0, 20.0]]]])
        >>> transform(image, [[1, 0, 1], [0, 1, 0]])  # one pixel to the right
        tensor([[[[ 0.,  5., 10.]]]])
    """
    arguments = without(locals(), "return_matrix")
    step = {name: arguments.pop(name) for name in OPTIONS_OF["transform"]}
    if onto is not None or feather:
        return paste_by([{"op": "transform", **step}], return_matrix=return_matrix, **arguments)
    chosen = choose_matrix(image, **step)
    arguments = without(arguments, "onto", "feather", "alpha") | chosen
    placed = place_matrices(**arguments)
    is_filtered = antialias and mode != "nearest"
    if is_filtered and image.ndim == 4 and direct.layouts(image, matrices := placed["field"]):
        # With this settled here, the plan does not depend on the matrices, and can be kept.
        size = placed["height"], placed["width"]
        placed["antialias"] = antialias_for_matrices(matrices, size, one_of("mode", mode, Mode))
    results = by_field(plan_by_matrices, placed)
    if not return_matrix:
        return results
    return with_matrices(results, source_to_destination(chosen["matrix"], image.ndim - 2, inverse))
