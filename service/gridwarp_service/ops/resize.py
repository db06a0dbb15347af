"""`resize`: one side alone keeps the aspect, and two leave a volume's third as it is."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from gridwarp import InvalidInputError, TooLargeError
from gridwarp.contract.options import MAX_SIDE, ResizeOptions, Sizes
from gridwarp_service.formats import Input, turn_of
from gridwarp_service.ops._checks import check_fill, given_sides, spell_size, wrong_axes
from gridwarp_service.ops._library import geometry, refusing_bad_geometry, rules
from gridwarp_service.ops._plan import (
    TABLE_BYTES_PER_PIXEL,
    TABLE_TAPS_PER_PIXEL,
    Cost,
    Plan,
    kernel_options,
)

_Size = tuple[int, ...]

# Sides are limited because of the weight tables.
_MAX_SIDE = 2**20
# The Python around each box takes as long as this many taps.
_TAPS_PER_BOX = 10**6
# What a decoder leaves of the shrink.
_LEFT_TO_THE_FILTER = 2
# A header's spacing is rounded to fp32, and so off by up to this share.
_ROUNDING = 1e-6
_USED = *Sizes.model_fields, "shrink_on_load", "return_matrix", "spacing"


def plan(options: ResizeOptions, image: Input) -> Plan:
    check_fill(options.fill, image)
    needs_matrices = options.return_matrix or image.scan
    keywords = kernel_options(options, _USED) | {"boxes": None, "fit": None, "fill": None}
    if options.spacing:
        return _plan_spacing(options, image, keywords)
    if not options.boxes and options.fit == "stretch":
        size = new_size(options, image)
        whole = Plan(
            "resize", keywords | {"size": size}, size, cost(options.mode, image.size, size)
        )
        if not needs_matrices:
            return whole
        matrix = geometry.matrix_of(image.size, size, align_corners=options.align_corners)
        return whole._replace(matrices=matrix[np.newaxis])

    regions, size = _regions(options, image)
    boxes = np.array([region.box for region in regions])
    keywords |= {"size": size, "boxes": boxes.tolist()}
    if options.fit == "pad":
        keywords |= {"fit": "pad", "fill": image.fill(options.fill)}
    largest = np.ceil((boxes[:, 2:] - boxes[:, :2]).max(axis=0))
    each = cost(options.mode, (int(largest[1]), int(largest[0])), size)
    each = each._replace(taps=each.taps + _TAPS_PER_BOX / image.channels, result_arrays=3)
    matrices = np.stack([region.matrix for region in regions]) if needs_matrices else None
    return Plan("resize", keywords, size, each, matrices=matrices)


def new_size(options: Sizes, image: Input) -> _Size:
    sides = list(zip(given_sides(options, image), image.size, strict=True))
    ratios = [new / old for new, old in sides if new]
    scales = _scales(options, image) or (ratios[0] if len(ratios) == 1 else 1,) * len(sides)
    pairs = zip(sides, scales, strict=True)
    return _checked(image, tuple(new or rules.scaled_side(old, by) for (new, old), by in pairs))


def shrink_on_load(options: ResizeOptions, image: Input) -> tuple[int, ResizeOptions] | None:
    """By how much a decoder may shrink the image first, and the same resize of what that gives."""
    is_averaging = options.antialias and options.mode != "nearest" and not options.align_corners
    if not (options.shrink_on_load and is_averaging and options.nodata is None):
        return None
    regions, size = _regions(options, image)
    boxes, sizes = np.array([each.box for each in regions]), [each.size[::-1] for each in regions]
    shrink = ((boxes[:, 2:] - boxes[:, :2]) / sizes).min()
    if not (factor := next((f for f in (8, 4, 2) if shrink >= _LEFT_TO_THE_FILTER * f), 0)):
        return None
    # A last block that is not whole gives a whole pixel, of which the box takes its share. On an
    # axis that turning the picture reverses, that block comes first.
    _, flips = turn_of(image.turned_by)
    lead = [-side % factor * (axis in flips) for axis, side in zip("HW", image.size, strict=True)]
    shrunk = tuple(map(tuple, ((boxes + np.tile(lead[::-1], 2)) / factor).tolist()))
    return factor, options.model_copy(
        update={
            "boxes": shrunk if options.batched() else shrunk[0],
            "fit": "pad" if options.fit == "pad" else "stretch",
            "height": size[0],
            "width": size[1],
            "scale": None,
        }
    )


def cost(mode: str, old: _Size, new: _Size) -> Cost:
    size, pixels = list(old), [math.prod(old)]
    for axis in rules.resize_order(old, new):
        size[axis] = new[axis]
        pixels.append(math.prod(size))
    # A filter that is stretched reads each source pixel as often as a plain one has taps.
    taps = rules.TAPS.get(mode, 2) * sum(map(max, pairwise(pixels)))
    sides = sum(old) + sum(new)
    return Cost(
        taps + TABLE_TAPS_PER_PIXEL * sides,
        sum_arrays=1,
        extra_pixels=max(pixels[1:-1]),
        table_bytes=TABLE_BYTES_PER_PIXEL * sides,
    )


def _regions(options: ResizeOptions, image: Input) -> tuple[list[geometry.Region], _Size]:
    if len(image.size) != 2:
        raise wrong_axes("`boxes` and `fit` are for 2-D images", image, "Leave them out")
    own, sides = (image.size[0], image.size[1]), given_sides(options, image)
    with refusing_bad_geometry():
        regions, size = geometry.plan_regions(
            own, options.boxes, sides, _scales(options, image), options.fit
        )
    return regions, _checked(image, size)


def _plan_spacing(options: ResizeOptions, image: Input, keywords: dict[str, Any]) -> Plan:
    """Voxels of exactly that size, as many as fill the image most nearly, about its middle."""
    assert options.spacing
    scale = _scale_for(options.spacing, image)
    size = new_size(Sizes.model_construct(scale=scale), image)
    old, new = np.array(image.size), np.array(size)
    extents = new / scale[::-1]
    matrix = geometry.matrix_of(extents.tolist(), size, ((old - extents) / 2).tolist())
    keywords, each = keywords | {"size": size}, cost(options.mode, image.size, size)
    # A single voxel takes in the whole axis, however much wider it is.
    is_whole = (new == 1) | np.isclose(extents, old, rtol=_ROUNDING, atol=0)
    if not is_whole.all():
        factors = (new / np.where(is_whole, old, extents)).tolist()
        keywords |= {"scale": factors, "fit": geometry.regions.CENTRED}
        each = each._replace(result_arrays=1)
    return Plan("resize", keywords, size, each, matrices=matrix[np.newaxis])


def _scale_for(spacing: tuple[float, ...], image: Input) -> tuple[float, ...]:
    if image.scan is None:
        detail = f"`spacing` is for NIfTI, and `{image.part}` has no millimetres. Use `scale`."
        raise InvalidInputError(detail, code="invalid_option")
    if len(spacing) not in (1, len(image.size)):
        cure = "Give one value, or one for each axis"
        raise wrong_axes(f"`spacing` has {len(spacing)} values", image, cure)
    with np.errstate(over="ignore"):
        scale = image.scan.grid.spacing[: len(image.size)] / spacing
    return tuple(scale.clip(max=MAX_SIDE).tolist())


def _scales(options: Sizes, image: Input) -> tuple[float, ...] | None:
    """For each axis, with x last."""
    if not options.scale:
        return None
    if len(options.scale) not in (1, len(image.size)):
        cure = "Give one value, or one for each axis"
        raise wrong_axes(f"`scale` has {len(options.scale)} values", image, cure)
    return options.scale[::-1] * (len(image.size) // len(options.scale))


def _checked(image: Input, size: _Size) -> _Size:
    if max(*size, *image.size) > _MAX_SIDE:
        raise TooLargeError(
            f"This resizes {spell_size(image.size)} to {spell_size(size)}, and a resize takes no "
            f"side over {_MAX_SIDE:,}. Work on something smaller."
        )
    return size
