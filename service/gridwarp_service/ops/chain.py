"""An image or labels, taken along a chain's steps and sampled once."""

import math
from functools import cached_property
from typing import Any, NamedTuple

from gridwarp import InvalidInputError
from gridwarp.contract.calls import bytes_in
from gridwarp.contract.chains import ChainOptions, blaming_step
from gridwarp.contract.options import Options, SamplingOptions
from gridwarp_service.formats import Input, Output, describe_frame, probe_image
from gridwarp_service.ops import checks, images, scans
from gridwarp_service.ops.definition import Parts
from gridwarp_service.ops.fill import fill_values
from gridwarp_service.ops.plan import ImageArrays, Item, Plan, Source
from gridwarp_service.ops.steps import DEFINITIONS, Route, plan_route, with_parts
from gridwarp_service.ops.warps import plan_sampling

_OF_THE_CHAIN = ChainOptions.model_fields.keys() - SamplingOptions.model_fields.keys()


class Raster(NamedTuple):
    """An image or labels, with the options that are its own."""

    options: ChainOptions
    source: Source


class Steps:
    """The steps for one source. Their route is planned only if a target needs it."""

    def __init__(
        self, options: ChainOptions, parts: Parts, first: Input | None, onto: Input | None = None
    ) -> None:
        """Take the source's size from the first image or labels, or in reverse from `onto`."""
        self._options, self._parts = options, parts
        self._canvas = onto.size if onto and not options.reverse else None
        self.source = _source_frame(options, onto if options.reverse else first)
        step, *others = options.all_steps
        # `resize` has no `align_corners` with `nearest`, as labels need.
        aligns = step.op == "resize" and vars(step.options)["align_corners"]
        self.is_one_op = not (others or onto or options.reverse or aligns)

    @cached_property
    def route(self) -> Route:
        has_pixels = not self._parts.call.parts.keys().isdisjoint(("image", "labels"))
        needs_maps = has_pixels and not self.is_one_op
        return plan_route(self._options, self._parts, self.source, self._canvas, needs_maps)


def _source_frame(options: ChainOptions, shown: Input | None) -> Input:
    """Give the image that shows the source's size, or else a stand-in of `source_size`."""
    if not options.source_size:
        if shown:
            return shown
        other = "`onto`" if options.reverse else "an `image`"
        detail = f"The source's size is unknown. Give width,height as `source_size`, or {other}."
        raise InvalidInputError(detail, code="invalid_option")
    frame = describe_frame("source_size", options.source_size[::-1])
    if shown and shown.size != frame.size:
        raise checks.size_mismatch(frame, shown, "Leave `source_size` out")
    return shown or frame


def read_image(
    options: ChainOptions, parts: Parts, index: int, is_layer: bool = False, **reading: Any
) -> Raster:
    """Describe one of the call's images. `reading` overrides the options for that alone."""
    call, parts.index = parts.call, index
    if (count := len(call.parts["image"])) > 1 and call.op.gives == "targets":
        options = options.for_images(range(index, index + 1), count)
    elif count > 1:
        own = call.options.for_images(range(index, index + 1), count)
        steps = ChainOptions.of_one_step(call.op.name, own).steps
        options = options.model_copy(update={"steps": steps})
    part, label = parts.select("image")
    image = probe_image(part, label, options.model_copy(update=reading), is_layer=is_layer)
    checks.check_layout(options, [image] if count == 1 else [])
    if scans.holds_labels(image):
        options = scans.nearest_by_default(options)
    return Raster(options, Source(bytes_in(part), image))


def plan_raster(raster: Raster, parts: Parts, steps: Steps) -> Item:
    options, source = raster
    may_split = len(parts.call.parts.get("image", ())) <= 1
    if steps.is_one_op:  # Then it has that op's cost, its bits and its shortcuts.
        [(step, own)] = with_parts(options, parts)
        if options.return_matrix and not step.options.takes("return_matrix"):
            steps.route.matrices()  # That refuses it.
        merged = _for_its_op(options, step.options)
        with blaming_step(0):
            return images.plan_image(DEFINITIONS[step.op], merged, own, source, may_split)

    image, route = source.input, steps.route
    batch = count_results(image, route, parts)
    plan = plan_filter(options, image, route, route.size)
    cost = route.cost(plan.cost, route.size, pads=bool(options.padding))
    plan = plan._replace(keywords=plan.keywords | {"route": route.keywords}, cost=cost)
    matrices = route.matrices() if options.return_matrix else None

    def describe(output: Output) -> ImageArrays:
        return ImageArrays(route.describe(output, image), matrices)

    sources = source, *route.fields, *route.maps
    shape = images.Batch(batch, route.is_batch, may_split)
    return images.plan_item(options, parts, sources, plan, describe, shape)


def _for_its_op(options: ChainOptions, step: Options) -> Options:
    """Add the chain's options on values to those of its only step."""
    names = (options.model_fields_set - _OF_THE_CHAIN) | {"return_matrix"}
    names = (names & type(step).model_fields.keys()) - step.model_fields_set
    given = {name: value for name in names if (value := vars(options)[name]) is not None}
    return step.model_copy(update=given)


def count_results(image: Input, route: Route, parts: Parts) -> int:
    """Check that an image is in the route's first frame, and count its results."""
    checks.check_input(image, parts.limits)
    if image.size != route.start:
        frame = describe_frame("the steps' result", route.start)
        raise checks.size_mismatch(image, frame, "With `reverse`, send a result of these steps")
    return checks.common_batch({image.part: image.batch, "steps": route.batch})


def plan_filter(options: ChainOptions, image: Input, route: Route, size: tuple[int, ...]) -> Plan:
    """Plan the one sampling, for a result of this size."""
    if "zeros" in (options.padding or ()) and any(fill_values(options.fill, image)):
        detail = "A chain has one value beyond all of its edges. Leave out `padding=zeros`."
        raise InvalidInputError(detail, code="invalid_option")
    is_on = options.antialias
    if is_on is None:
        is_on = any(stage.op in ("transform", "resize", "reproject") for stage in route.stages)
    shrink = route.shrink if is_on and options.mode != "nearest" else 0
    repeats = not set(options.padding or ()) <= {"zeros", "constant"}
    if repeats and len(size) == 2 and math.isinf(shrink or 0):
        shrink = None  # An image that repeats up to a horizon has footprints of any size.
    settled = options.model_copy(update={"antialias": is_on})
    plan = plan_sampling("chain", settled, image, size, _OF_THE_CHAIN, shrink)
    if "ties" not in options.model_fields_set and not image.scan:
        plan.keywords["ties"] = None
    if repeats and shrink:  # Every pixel then has the largest footprint, even beyond the edge.
        most = plan.cost.footprint_taps[1]
        plan = plan._replace(cost=plan.cost._replace(footprint_taps=(most, most)))
    return plan
