"""`resize`: a whole image, boxes in it or a scan by its spacing, with a separable filter."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError, RequestWarning, TooLargeError
from gridwarp.contract.options import MAX_SIDE, ResizeOptions, Sizes
from gridwarp.contract.pictures import Writer
from gridwarp_kernels import geometry, rules
from gridwarp_service.formats import Input, Output, probe_image, turn_of
from gridwarp_service.ops import checks, scans
from gridwarp_service.ops.cost import resize_cost
from gridwarp_service.ops.definition import OpDefinition, Parts, kernel_options
from gridwarp_service.ops.fill import fill_values
from gridwarp_service.ops.plan import ImageArrays, Plan, Source

_Size = tuple[int, ...]
_Floats = NDArray[np.float64]

# Sides are limited because of the weight tables.
_MAX_SIDE = 2**20
# The Python around each box takes as long as this many taps.
_TAPS_PER_BOX = 10**6
# A decoder that shrinks leaves at least this factor to the filter, whose quality is better.
_LEFT_TO_THE_FILTER = 2
# A header's spacing is rounded to fp32, and so off by up to this fraction.
_ROUNDING = 1e-6
_USED = *Sizes.model_fields, "shrink_on_load", "return_matrix", "spacing"
_UNUSED_FILL = RequestWarning(
    "fill_without_pad", "A resize uses `fill` only with `fit=pad` or `boxes`."
)


def _check_labels(options: ResizeOptions, parts: Parts, image: Input) -> tuple[()]:
    # The schema refuses this pair when both are given, so here `nearest` is a label map's default.
    if options.align_corners and options.mode == "nearest":
        raise InvalidInputError(
            f"`{image.part}` is a label map, which is sampled with `nearest`, and that has no "
            "`align_corners`. Leave it out, or set `mode=bilinear` to blend the labels.",
            code="invalid_option",
        )
    return ()


def _plan(options: ResizeOptions, image: Input) -> Plan:
    fill_values(options.fill, image)  # A wrong one is refused even where it is not used.
    if options.spacing:
        return _plan_spacing(options, image, options.spacing)
    picture = image.encoded.picture
    needs_matrices = options.return_matrix or image.scan or (picture and picture.has_measures)
    if options.has_regions:
        regions, size = _regions(options, image)
        plan = _plan_boxes(
            options, image, np.reshape([each.box for each in regions], (-1, 4)), size
        )
        matrices = np.reshape([each.matrix for each in regions if needs_matrices], (-1, 3, 3))
        return plan._replace(matrices=matrices if needs_matrices else None)
    size = new_size(options, image, most=None if options.upscale else image.size)
    plan = _plan_whole(options, image.size, size)
    if not needs_matrices:
        return plan
    matrix = geometry.matrix_of(image.size, plan.size, align_corners=options.align_corners)
    return plan._replace(matrices=matrix[np.newaxis])


def _plan_whole(options: ResizeOptions, old: _Size, new: _Size) -> Plan:
    keywords = kernel_options(options, _USED)
    keywords |= {"size": new, "boxes": None, "fit": None, "fill": None, "upscale": None}
    may_fill = options.fit == "pad" or options.boxes is not None
    warnings = (_UNUSED_FILL,) if any(options.fill) and not may_fill else ()
    return Plan("resize", keywords, new, resize_cost(options.mode, old, new), warnings=warnings)


def _plan_boxes(options: ResizeOptions, image: Input, boxes: _Floats, size: _Size) -> Plan:
    """Plan the resize of N×4 boxes, each at the cost of the largest."""
    extents = (boxes[:, 2:] - boxes[:, :2]).max(axis=0, initial=1)
    width, height = np.ceil(extents.clip(max=2 * np.array(image.size[::-1])))
    plan = _plan_whole(options, (int(height), int(width)), size)
    plan.keywords.update(boxes=boxes.tolist(), fill=image.fill(fill_values(options.fill, image)))
    if options.fit == "pad":
        plan.keywords.update(fit="pad", upscale=options.upscale)
    taps = plan.cost.taps + _TAPS_PER_BOX / image.channels
    return plan._replace(cost=plan.cost._replace(taps=taps, result_arrays=3))


def _plan_spacing(options: ResizeOptions, image: Input, spacing: tuple[float, ...]) -> Plan:
    """Plan voxels of exactly this spacing, as many as best cover the image, centred on it."""
    if image.scan is None:
        detail = f"`spacing` is for NIfTI, and `{image.part}` has no millimetres. Use `scale`."
        raise InvalidInputError(detail, code="invalid_option")
    checks.check_one_per_axis("spacing", spacing, image)
    with np.errstate(over="ignore"):
        scale = (image.scan.grid.spacing[: len(image.size)] / spacing).clip(max=MAX_SIDE)
    size = new_size(Sizes.model_construct(scale=tuple(scale.tolist())), image)
    old, new = np.array(image.size), np.array(size)
    extents = new / scale[::-1]
    matrix = geometry.matrix_of(extents.tolist(), size, ((old - extents) / 2).tolist())
    plan = _plan_whole(options, image.size, size)._replace(matrices=matrix[np.newaxis])
    # A single voxel takes in the whole axis, however much wider it is.
    is_whole = (new == 1) | np.isclose(extents, old, rtol=_ROUNDING, atol=0)
    if is_whole.all():
        return plan
    factors = (new / np.where(is_whole, old, extents)).tolist()
    plan.keywords.update(scale=factors, fit=geometry.regions.CENTRED)
    return plan._replace(cost=plan.cost._replace(result_arrays=1))


def new_size(options: Sizes, image: Input, most: _Size | None = None) -> _Size:
    """Give the result's size, by its sides or its scale. No side is longer than in `most`."""
    size = rules.resized(image.size, checks.given_sides(options, image))
    if scales := _scales(options, image):
        size = tuple(map(rules.scaled_side, image.size, scales))
    return _checked(image, tuple(map(min, size, most or size)))


def _regions(options: ResizeOptions, image: Input) -> tuple[list[geometry.Region], _Size]:
    if len(image.size) != 2:
        raise checks.wrong_axes("`boxes` and `fit` are for 2-D images", image, "Leave them out")
    own, sides = (image.size[0], image.size[1]), checks.given_sides(options, image)
    with checks.refusing_bad_geometry():
        regions, size = geometry.plan_regions(
            own, options.boxes, sides, _scales(options, image), options.fit, options.upscale
        )
    return regions, _checked(image, size)


def _scales(options: Sizes, image: Input) -> tuple[float, ...] | None:
    """Give `scale` as a factor for each axis, with x last."""
    if not options.scale:
        return None
    checks.check_one_per_axis("scale", options.scale, image)
    return options.scale[::-1] * (len(image.size) // len(options.scale))


def _checked(image: Input, size: _Size) -> _Size:
    if max(*size, *image.size) > _MAX_SIDE:
        raise TooLargeError(
            f"This resizes {checks.spell_size(image.size)} to {checks.spell_size(size)}, and a "
            f"resize takes no side over {_MAX_SIDE:,}. Work on something smaller."
        )
    return size


def _describe(output: Output, plan: Plan, image: Input) -> ImageArrays:
    """Move a scan's grid, and a picture's resolution and place, by the resize's matrices."""
    if plan.matrices is None:
        return ImageArrays(output)
    if image.scan:
        output = scans.resized(output, image, plan.matrices)
    picture, matrices = output.picture, plan.matrices if output.options.returns_matrix else None
    if not picture.has_measures:
        return ImageArrays(output, matrices)
    if len(plan.matrices) == 1:
        picture = picture.resized(plan.matrices[0], output.image_size, plan.size)
    elif isinstance(output.writer, Writer):  # Each box's file gets its own as it is written.
        matrices = plan.matrices
    else:
        picture = picture.unmeasured()
    return ImageArrays(replace(output, picture=picture), matrices)


def _decode_smaller(
    options: ResizeOptions, parts: Parts, source: Source
) -> tuple[tuple[Source], Plan] | None:
    """Plan the same resize from a JPEG that is decoded at a fraction of its size."""
    image = source.input
    if image.format != "jpeg" or not (shrinking := shrink_on_load(options, image)):
        return None
    factor, boxes, size = shrinking
    smaller = probe_image(source.data, image.part, options, shrink=factor)
    if smaller.size == image.size:
        return None
    return (source._replace(input=smaller),), _plan_boxes(options, smaller, boxes, size)


def shrink_on_load(options: ResizeOptions, image: Input) -> tuple[int, _Floats, _Size] | None:
    """Give the factor by which a decoder may shrink, the boxes in its output, and the new size."""
    is_averaging = options.antialias and options.mode != "nearest" and not options.align_corners
    if (
        not (options.shrink_on_load and is_averaging and options.nodata is None)
        or options.linear_light
        or options.boxes == ()
    ):
        return None
    regions, size = _regions(options, image)
    boxes, sizes = np.array([each.box for each in regions]), [each.size[::-1] for each in regions]
    shrink = ((boxes[:, 2:] - boxes[:, :2]) / sizes).min()
    if not (factor := next((f for f in (8, 4, 2) if shrink >= _LEFT_TO_THE_FILTER * f), 0)):
        return None
    # A partial block at the edge is decoded as a whole pixel, of which the box covers a part. On an
    # axis that the EXIF orientation reverses, that block comes first.
    _, flips = turn_of(image.turned_by)
    lead = [-side % factor * (axis in flips) for axis, side in zip("HW", image.size, strict=True)]
    return factor, (boxes + np.tile(lead[::-1], 2)) / factor, size


RESIZE = OpDefinition(_check_labels, _plan, _describe, reread=_decode_smaller)
