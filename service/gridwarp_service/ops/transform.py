"""`transform`: an affine or perspective warp, by matrices that are given or fitted to points."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import part_label
from gridwarp.contract.options import TransformOptions
from gridwarp.contract.pictures import Picture
from gridwarp_kernels import geometry, rules
from gridwarp_service.formats import Input, Output
from gridwarp_service.ops.checks import given_sides, refusing_bad_geometry, wrong_axes
from gridwarp_service.ops.definition import OpDefinition, read_nothing
from gridwarp_service.ops.plan import ImageArrays, Plan
from gridwarp_service.ops.warps import plan_sampling

_Floats = NDArray[np.float64]
# How many pixels antialiasing may add to a side, both of the result and of the image.
_MARGIN = 32
_USED = "points", "to_points", "estimate", "rotate", "flip", "expand", "feather", "return_matrix"


def _plan(options: TransformOptions, image: Input) -> Plan:
    given, size = _matrices_and_size(options, image)
    square = _squared(given)
    # For gradients the matrix reaches the kernels as a tensor, whose values they do not check.
    is_singular = np.linalg.slogdet(square).sign == 0
    if is_singular.any() and (options.return_matrix or not options.inverse):
        label = part_label("matrix", int(is_singular.argmax()), len(square))
        cure = "Set `inverse` if it leads from destination to source"
        raise InvalidInputError(
            f"`{label}` is singular. {'Leave `return_matrix` out' if options.inverse else cure}."
        )
    to_source = _to_source(square, options.inverse, size)
    is_affine, shrink = geometry.is_affine(to_source), geometry.greatest_shrink(to_source, size)
    repeats = not set(options.padding or ()) <= {"zeros", "constant"}
    # An image that repeats up to a horizon has unbounded footprints, so it is costed as a field.
    is_floor = repeats and math.isinf(shrink) and len(size) == 2
    is_partly_copied = is_affine and shrink > 1 and not repeats
    share = _share_read(to_source, image, size) if is_partly_copied else 1
    reach = None if is_floor else shrink, share
    sampling = plan_sampling("transform", options, image, size, _USED, *reach)
    keywords, cost = sampling.keywords | {"matrix": given.tolist()}, sampling.cost
    keywords |= dict(zip(("width", "height", "depth"), size[::-1], strict=False))
    if options.to_points and not is_affine:
        keywords["in_front"] = np.mean(options.to_points, axis=-2).tolist()
    if repeats and is_affine:  # Every pixel then has the largest footprint, even beyond the edge.
        cost = cost._replace(footprint_taps=(cost.footprint_taps[1],) * 2)
    return sampling._replace(
        keywords=keywords,
        cost=cost,
        matrix_shape=given.shape,
        matrices=_inverted(square, options.inverse) if options.return_matrix else None,
    )


def _matrices_and_size(options: TransformOptions, image: Input) -> tuple[_Floats, tuple[int, ...]]:
    sides = given_sides(options, image)
    if not options.turns:
        return _matrices(options, image), rules.size_or_own(sides, image.size)
    turns, size = geometry.plan_turns(
        image.size, sides, options.rotate, options.flip, options.expand
    )
    return turns if options.batched() else turns[0], size


def _matrices(options: TransformOptions, image: Input) -> _Floats:
    """Give the matrices as [N×]rows×columns, fitting them if the call has points."""
    axes = len(image.size)
    if not all(options.batched().values()):
        return np.empty((0, axes + 1, axes + 1))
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
    """Turn [N×]rows×columns matrices into N square ones."""
    rows, side = given.shape[-2:]
    square = np.tile(np.eye(side), (given.size // (rows * side), 1, 1))
    square[:, :rows] = given
    return square


def _inverted(square: _Floats, is_wanted: bool) -> _Floats:
    return np.linalg.inv(square).astype(np.float64) if is_wanted else square


@np.errstate(all="ignore")
def _to_source(square: _Floats, inverse: bool, size: tuple[int, ...]) -> _Floats:
    """Give the matrices from the result to the image, signed so the centre's depth is positive."""
    matrices = _inverted(square, not inverse)
    depths = matrices[:, -1] @ [*((side - 1) / 2 for side in size[::-1]), 1]
    return np.where(depths[:, None, None] < 0, -matrices, matrices)


@np.errstate(all="ignore")
def _share_read(to_source: _Floats, image: Input, size: tuple[int, ...]) -> float:
    """Give the largest fraction of the image in the bounding box of what one result reads."""
    extents = abs(to_source[:, :-1, :-1] / to_source[:, -1:, -1:]) @ np.add(size[::-1], _MARGIN)
    return float(np.fmin((extents + _MARGIN) / image.size[::-1], 1).prod(axis=1).max())


def to_result(plan: Plan) -> _Floats:
    """Give a plan's square matrices from the image to the result. They must be invertible."""
    side = len(plan.size) + 1
    square = _squared(np.array(plan.keywords["matrix"] or np.empty((0, side, side))))
    if (np.linalg.slogdet(square).sign == 0).any():
        raise InvalidInputError("`matrix` is singular. Among other steps, it must be invertible.")
    return _inverted(square, plan.keywords["inverse"])


def greatest_shrink(to_result: _Floats, size: tuple[int, ...]) -> float:
    return geometry.greatest_shrink(_to_source(to_result, False, size), size)


def _describe(output: Output, plan: Plan, image: Input) -> ImageArrays:
    if output.picture.has_measures and output.shape[0]:
        given = np.array(plan.keywords["matrix"], np.float64)
        picture = _transformed(output.picture, given, is_same_size=plan.size == output.image_size)
        output = replace(output, picture=picture)
    return ImageArrays(output, plan.matrices)


@np.errstate(all="ignore")
def _transformed(picture: Picture, given: NDArray[np.float64], is_same_size: bool) -> Picture:
    """Keep the picture's measures that the matrices leave true. Their direction does not matter."""
    side, matrices = given.shape[-1], _squared(given)
    matrices /= matrices[..., -1:, -1:].copy()
    if (matrices == np.eye(side)).all():
        return replace(picture, panorama=picture.panorama if is_same_size else None)
    if not (dots := picture.resolution) or matrices[..., -1, :-1].any():
        return picture.unmeasured()
    # Shifts and flips leave a pixel as large as it was, and so do turns if it is square.
    linear, lengths = matrices[..., :-1, :-1], [dots.x, dots.y, dots.z or dots.x][: side - 1]
    metric = np.diag(np.square(np.divide(lengths, dots.x)))
    is_rigid = np.allclose(linear @ metric @ linear.mT, metric, atol=1e-3)
    return replace(picture.unmeasured(), resolution=dots if is_rigid else None)


TRANSFORM = OpDefinition(read_nothing, _plan, _describe)
