"""`transform`: the result has the size that is given, or else the image's."""

import math

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import part_label
from gridwarp.contract.options import TransformOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import given_sides, wrong_axes
from gridwarp_service.ops._library import geometry, refusing_bad_geometry, rules
from gridwarp_service.ops._plan import Plan, plan_sampling

_Floats = NDArray[np.float64]


def plan(options: TransformOptions, image: Input) -> Plan:
    given = _matrices(options, image)
    square = _squared(given)
    # For gradients the matrix reaches the kernels as a tensor, whose values they do not check.
    is_singular = np.linalg.slogdet(square).sign == 0
    if is_singular.any() and (options.return_matrix or not options.inverse):
        label = part_label("matrix", int(is_singular.argmax()), len(square))
        cure = "Set `inverse` if it leads from destination to source"
        raise InvalidInputError(
            f"`{label}` is singular. {'Leave `return_matrix` out' if options.inverse else cure}."
        )
    size = rules.size_or_own(given_sides(options, image), image.size)
    used = "points", "to_points", "estimate", "return_matrix"
    sampling = plan_sampling("transform", options, image, size, used)
    cost = sampling.cost
    expected, most = cost.footprint_taps
    if most and not square[:, 2, :2].any():
        most = math.prod(size) * _footprint(square, options)
        # Footprints that read nothing but a constant are skipped.
        expected = min(expected, most) if set(options.padding or ()) <= {"zeros", "constant"} else most
    return sampling._replace(
        keywords=sampling.keywords | {"matrix": given.tolist()},
        cost=cost._replace(footprint_taps=(expected, most)),
        matrix_shape=given.shape,
        matrices=_forward(square, options.inverse) if options.return_matrix else None,
    )


def _matrices(options: TransformOptions, image: Input) -> _Floats:
    """[N×]rows×columns."""
    axes = len(image.size)
    if options.points and options.to_points:
        with refusing_bad_geometry():
            fitted = geometry.estimate_matrices(
                options.points, options.to_points, options.estimate, axes
            )
        return fitted if options.batched() else fitted[0]
    numbers = np.array(options.matrix)
    count = numbers.size if numbers.ndim == 1 else numbers[0].size
    if count not in (lengths := (axes * (axes + 1), (axes + 1) ** 2)):
        cure = f"Give {' or '.join(map(str, lengths))}"
        raise wrong_axes(f"`matrix` has {count} numbers", image, cure)
    return numbers.reshape(-1, axes + 1) if numbers.ndim == 1 else numbers


def _squared(given: _Floats) -> _Floats:
    rows, side = given.shape[-2:]
    square = np.tile(np.eye(side), (given.size // (rows * side), 1, 1))
    square[:, :rows] = given
    return square


def _forward(square: _Floats, inverse: bool) -> _Floats:
    return np.linalg.inv(square).astype(np.float64) if inverse else square


def _footprint(affines: _Floats, options: TransformOptions) -> float:
    """The most taps in the box around a pixel's footprint, which is the same for all of them."""
    with np.errstate(all="ignore"):
        scales = np.linalg.svd(affines[:, :2, :2], compute_uv=False) / abs(affines[:, 2:, 2])
        shrink = np.max(scales if options.inverse else 1 / scales)
    side = math.sqrt(2) * rules.TAPS[options.mode] * np.fmax(shrink, 1) + 1
    return float(min(side, rules.MAX_TAPS) ** 2)
