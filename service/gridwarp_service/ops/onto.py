"""`onto`: images that are laid over another, in order, in one kernel call."""

import itertools
import math
from dataclasses import replace

import numpy as np

from gridwarp import InvalidInputError
from gridwarp.contract.calls import bytes_in
from gridwarp.contract.chains import ChainOptions
from gridwarp_kernels import rules
from gridwarp_service.formats import Input, Output, describe_frame, probe_canvas
from gridwarp_service.ops import chain, checks, images
from gridwarp_service.ops.cost import with_layer
from gridwarp_service.ops.definition import Parts
from gridwarp_service.ops.plan import Cost, ImageArrays, Item, Plan, Source
from gridwarp_service.ops.steps import Route

# Layers are blended even under `nearest`, so a palette's indices would not do.
_AS_COLOURS = {"mode": "bilinear"}
_MARGIN = 6


def read_onto(options: ChainOptions, parts: Parts, index: int) -> Source:
    parts.index = index
    part, label = parts.select("onto")
    onto = probe_canvas(part, label, options.model_copy(update=_AS_COLOURS))
    checks.check_input(onto, parts.limits)
    return Source(bytes_in(part), onto)


def plan_paste(
    options: ChainOptions, parts: Parts, canvas: Source, indices: range
) -> tuple[Item, chain.Steps | None]:
    """Plan laying the images at these indices on a canvas. Also give the last one's steps."""
    onto, side = canvas.input, len(canvas.input.size) + 1
    sources, layers, matrices = [canvas], [], [np.empty((0, side, side))]
    keywords, cost, steps = {}, Cost(0, result_arrays=int(options.precision != "auto")), None
    # With no boxes or faces there are no crops either, and `image` may be anything.
    for index in indices if all(options.batched_steps().values()) else ():
        own, source = chain.read_image(options, parts, index, is_layer=True, **_AS_COLOURS)
        image, steps = source.input, chain.Steps(own, parts, source.input, onto)
        count = chain.count_results(image, route := steps.route, parts)
        _check_fits(onto, route, count)

        mean, largest = _windows(route)
        filtering = chain.plan_filter(own, image, route, mean)
        layer = replace(route, batch=1).cost(filtering.cost, mean, pads=bool(options.padding))
        cost = with_layer(cost, layer, image, count / onto.batch, mean, largest, options.feather)
        keywords = filtering.keywords | {"feather": options.feather, "fill": None, "nodata": None}
        values = {"alpha": _has_alpha(image, onto), "nodata": own.nodata_or(image.nodata)}
        layers.append((len(sources), route.keywords_for(first=len(sources) + 1), values))
        sources += source, *route.fields, *route.maps
        if options.return_matrix:
            matrices.append(np.broadcast_to(route.matrices(), (count, side, side)))

    def describe(output: Output) -> ImageArrays:
        return ImageArrays(output, np.concatenate(matrices) if options.return_matrix else None)

    plan = Plan("paste", keywords | {"layers": layers}, onto.size, cost)
    batch = images.Batch(onto.batch, False, may_split=len(parts.call.parts["onto"]) == 1)
    return images.plan_item(options, parts, (*sources,), plan, describe, batch), steps


def _check_fits(onto: Input, route: Route, count: int) -> None:
    if route.size != onto.size:
        result = describe_frame("the warp's result", route.size)
        raise checks.size_mismatch(onto, result, "Give the last step that size, or no size")
    if onto.batch not in (1, count):
        raise InvalidInputError(
            f"`{onto.part}` is a batch of {onto.batch}, and there are {count} results to lay on "
            "it. Send one for all, or one for each.",
            code="batch_mismatch",
        )


def _has_alpha(image: Input, onto: Input) -> bool:
    """Check that two images' channels match, and tell whether either file says it has alpha."""
    pictures = [each.encoded.picture for each in (image, onto)]
    alpha = any(picture and picture.alpha for picture in pictures)
    try:
        mixing = rules.Mixing.of(
            image.channels, image.dtype.name, onto.channels, onto.dtype.name, alpha
        )
    except ValueError as error:
        raise InvalidInputError(str(error), code="size_mismatch") from None
    uses = mixing.has_alpha, mixing.is_under_alpha
    for each, picture, is_used in zip((image, onto), pictures, uses, strict=True):
        if is_used and picture and not picture.alpha:
            detail = f"The last channel of `{each.part}` is data, and no alpha."
            raise InvalidInputError(f"{detail} Give both images the same.", code="size_mismatch")
    return alpha


@np.errstate(all="ignore")
def _windows(route: Route) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Give the size of the part of the canvas that a result covers: on average, and at most."""
    if not route.is_straight:
        return route.size, route.size
    corners = itertools.product(*((-0.5, side - 0.5) for side in route.start[::-1]), [1])
    moved = route.matrices() @ np.array(list(corners)).T
    depths = moved[:, -1:]
    is_bounded = (depths > 0).all(axis=2) | (depths < 0).all(axis=2)
    extents = np.where(is_bounded, np.ptp(moved[:, :-1] / depths, axis=2), math.inf)
    sizes = np.fmin(extents[:, ::-1] + _MARGIN, route.size)
    mean = sizes.max(axis=0) * (sizes.prod(axis=1).mean() / sizes.max(axis=0).prod()) ** (
        1 / len(route.size)
    )
    return tuple(map(math.ceil, mean)), tuple(map(math.ceil, sizes.max(axis=0)))
