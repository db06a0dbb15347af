"""The ops that move an image by a field: `warp`, `remap`, `grid_sample` and `splat`."""

import math
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import bytes_in
from gridwarp.contract.options import (
    FlowOptions,
    PaddedOptions,
    SamplingOptions,
    SplatOptions,
    WarpOptions,
)
from gridwarp_kernels import rules
from gridwarp_service.formats import (
    Input,
    Output,
    check_is_in_pixels,
    check_orientation,
    derive_map,
    may_be_st,
    probe_image,
    probe_weight,
)
from gridwarp_service.ops import checks, scans
from gridwarp_service.ops.cost import antialiased, filter_taps
from gridwarp_service.ops.definition import (
    OpDefinition,
    Parts,
    kernel_options,
    vector_options,
    without_measures,
)
from gridwarp_service.ops.fill import fill_values
from gridwarp_service.ops.plan import Cost, ImageArrays, Plan, Source

_FLOW_OPTIONS = "flow_scale", "flow_resize", "disparity"


def plan_sampling(
    kernel: str,
    options: SamplingOptions,
    image: Input,
    size: tuple[int, ...],
    used: Container[str] = (),
    shrink: float | None = None,
    share: float = 1,
) -> Plan:
    """Plan a kernel that samples the image at computed coordinates.

    `shrink` is the most that it shrinks the image, where that is known without reading a field.
    `share` is the largest fraction of the image's pixels that one result reads.
    """
    if options.antialias and len(image.size) == 3 and shrink is None:
        raise checks.wrong_axes("`antialias` by a field is for 2-D images", image, "Leave it out")
    cost = Cost(filter_taps(options.mode, size), has_wide_sums=options.deterministic)
    if options.antialias and options.mode != "nearest":
        cost = antialiased(cost, options.mode, image.size, size, shrink, share)
    plan = Plan(kernel, _padded_options(options, image, used), size, cost)
    return scans.like_itk(plan, options) if image.scan else plan


def _padded_options(
    options: PaddedOptions, image: Input, used: Container[str] = ()
) -> dict[str, Any]:
    checks.check_one_per_axis("padding", options.padding, image)
    return kernel_options(options, used) | {"fill": image.fill(fill_values(options.fill, image))}


def _check_flow(options: FlowOptions, image: Input, flow: Input) -> None:
    if flow.size != image.size and options.flow_resize is None:
        check_orientation(image, flow, options)
        raise checks.size_mismatch(
            flow,
            image,
            "Send a flow of the image's size, or set `flow_resize` to scale (its vectors count "
            "its own pixels) or keep (they count the image's)",
        )
    checks.check_disparity(options.disparity, flow)


def _read_flows(options: WarpOptions, parts: Parts, image: Input) -> tuple[Source, Source | None]:
    flow, backward = parts.field_for("flow", options, image), None
    if "backward_flow" in parts.call.parts:
        backward = parts.field_for("backward_flow", options, image)
    elif image.scan and flow.input.scan and not parts.call.op.is_backward:
        return scans.as_map(flow, image, options), None
    for each in filter(None, (flow, backward)):
        scans.refuse_physical(each.input)
    return flow, backward


def _plan_warp(options: WarpOptions, image: Input, flow: Source, backward: Source | None) -> Plan:
    if flow.input.scan:  # `_read_flows` has turned its millimetres into a map.
        return plan_sampling("remap", options, image, flow.input.size, _FLOW_OPTIONS)
    _check_flow(options, image, flow.input)
    plan = plan_sampling("warp", options, image, image.size)
    plan.keywords.update(vector_options(flow.input, (backward or flow).input))
    if backward is None:
        return plan
    _check_flow(options, image, backward.input)
    checks.check_same_order(flow.input, backward.input)
    return plan._replace(cost=plan.cost._replace(passes=15, pixel_bytes=80 * len(image.size)))


def _describe_warp(
    output: Output, plan: Plan, image: Input, flow: Source, backward: Source | None
) -> ImageArrays:
    """Put the result on a NIfTI flow's grid."""
    if field := flow.input.scan:
        output = scans.with_header(output, image, grid=field.grid)
    return without_measures(output)


WARP = OpDefinition(_read_flows, _plan_warp, _describe_warp)


def _by_positions(kernel: str, part: str) -> OpDefinition[SamplingOptions, Source]:
    """Define an op whose field holds a position in the image for each pixel of the result."""

    def read(options: SamplingOptions, parts: Parts, image: Input) -> tuple[Source]:
        field = parts.field_for(part, options, image)
        scans.refuse_physical(field.input)
        if field.field_id and may_be_st(field.input.encoded, field.input.part):
            check_is_in_pixels(field.input.view(field.data), field.input.part)
        return (field,)

    def plan(options: SamplingOptions, image: Input, field: Source) -> Plan:
        checks.check_vectors(field.input)
        sampling = plan_sampling(kernel, options, image, field.input.size)
        sampling.keywords.update(vector_options(field.input))
        is_st = field.input.encoded.map_units == "st"
        return _with_st_units(sampling, image, field.input) if is_st else sampling

    return OpDefinition(read, plan)


def _with_st_units(plan: Plan, image: Input, map: Input) -> Plan:
    """Have the kernel library turn an ST map into pixels, which takes a copy or two of it."""
    if len(image.size) != 2:
        raise checks.wrong_axes("`map_units=st` is for 2-D images", image, "Send it in pixels")
    copies = 2 * math.prod(map.shape) * max(map.dtype.itemsize, 4)
    cost = plan.cost._replace(table_bytes=plan.cost.table_bytes + copies)
    return plan._replace(keywords=plan.keywords | {"map_units": "st"}, cost=cost)


def _with_overscan(
    options: SamplingOptions, parts: Parts, source: Source, map: Source
) -> tuple[tuple[Source, ...], Plan] | None:
    """Let a map reach the pixels that an EXR has beyond its display window."""
    image, field = source.input, map.input
    if image.origin is None:
        return None
    whole = probe_image(source.data, image.part, options, with_overscan=True)
    checks.check_input(whole, parts.limits)
    (height, width), how = image.size, field.encoded
    gains, shifts = ((width, -height), (-0.5, height - 0.5)) if how.map_units == "st" else (1, 0)

    def fill(out: NDArray[Any]) -> None:
        vectors = field.view(map.data) if map.field_id else field.load()
        out[...] = vectors if how.vector_order == "xy" else vectors[..., ::-1]
        out *= gains
        out += np.add(shifts, image.origin or 0)
        out[(vectors == how.nodata).all(axis=-1)] = np.nan

    moved = derive_map(f"{field.part}[for {image.part}]", field, fill)
    sources = source._replace(input=whole), Source(map.data, moved)
    return sources, plan_sampling("remap", options, whole, field.size)


REMAP = replace(_by_positions("remap", "map"), reread=_with_overscan)
GRID_SAMPLE = _by_positions("grid_sample", "grid")


def _read_flow_and_weight(
    options: SplatOptions, parts: Parts, image: Input
) -> tuple[Source, Source | None]:
    flow, weight = parts.field_for("flow", options, image), None
    if "weight" in parts.call.parts:
        part, label = parts.select("weight")
        weight = Source(bytes_in(part), probe_weight(part, label, image.size, options))
    scans.refuse_physical(flow.input)
    if weight is None and options.reduce == "max" and scans.holds_labels(image):
        # Of labels that land together the greatest wins, so that none is lost to the background.
        data = bytes_in(parts.select("image")[0])
        weight = Source(data, probe_weight(data, f"weight[for {image.part}]", image.size))
    return flow, weight


def _plan_splat(options: SplatOptions, image: Input, flow: Source, weight: Source | None) -> Plan:
    is_weighted = options.reduce in ("linear", "softmax", "max")
    if is_weighted and weight is None:
        detail = f"`weight` is missing, and `reduce={options.reduce}` needs it. Send it as a file."
        raise InvalidInputError(detail, code="missing_part")
    if weight and not is_weighted:
        raise InvalidInputError(
            f"`reduce={options.reduce}` does not use `weight`. Leave that out, or set `reduce` to "
            "linear, softmax or max.",
            code="invalid_option",
        )
    if weight and weight.input.size != image.size:
        raise checks.size_mismatch(weight.input, image, "Send a weight for each pixel of the image")
    _check_flow(options, image, flow.input)
    dtype = rules.splat_dtype(
        image.dtype.name, weight.input.dtype.name if weight else None, options.reduce
    )
    taps = filter_taps(options.mode, image.size)
    cost = Cost(taps, scatters=True, has_wide_sums=options.deterministic)
    if options.reduce in ("max", "softmax"):  # These go tap by tap, at worst, and in fp64.
        each = 1 if options.mode == "nearest" else 2 ** len(image.size)
        cost = cost._replace(passes=5 * each, pixel_bytes=60 * each, has_wide_sums=True)
    keywords = _padded_options(options, image) | vector_options(flow.input)
    return Plan("splat", keywords, image.size, cost, np.dtype(dtype))


def _splat_labels(options: SplatOptions) -> SplatOptions:
    """Default to `reduce=max` as well, since labels that land together would be averaged."""
    options = scans.nearest_by_default(options)
    if options.mode == "nearest" and "reduce" not in options.model_fields_set:
        return options.model_copy(update={"reduce": "max"})
    return options


SPLAT = OpDefinition(_read_flow_and_weight, _plan_splat, for_labels=_splat_labels)
