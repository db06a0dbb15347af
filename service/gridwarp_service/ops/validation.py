"""Validation: everything that can be decided about a call from its options and headers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, cast

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call, bytes_in
from gridwarp.contract.flow_files import FORMATS as FLOW_FORMATS
from gridwarp.contract.formats import GRADIENT_FORMATS
from gridwarp.contract.options import FlowResultOptions, Options
from gridwarp_kernels import rules
from gridwarp_service.formats import (
    ARRAY_FORMAT,
    Input,
    Output,
    plan_flow_output,
    plan_output,
    probe_image,
)
from gridwarp_service.memory.fields import FieldStore, not_stored
from gridwarp_service.ops import checks, flows, reproject, resize, scans, transform, warps
from gridwarp_service.ops.checks import check_input, check_size
from gridwarp_service.ops.definition import OpDefinition, Parts
from gridwarp_service.ops.plan import FlowArrays, GradientArrays, Item, Plan, Source, are_stacked
from gridwarp_service.settings import Settings

_AnyOp: TypeAlias = OpDefinition[Any, *tuple[Any, ...]]

DEFINITIONS: Mapping[str, _AnyOp] = {
    "warp": warps.WARP,
    "remap": warps.REMAP,
    "grid_sample": warps.GRID_SAMPLE,
    "splat": warps.SPLAT,
    "transform": transform.TRANSFORM,
    "resize": resize.RESIZE,
    "reproject": reproject.REPROJECT,
    "flow_compose": flows.COMPOSE,
    "flow_invert": flows.INVERT,
    "flow_resize": flows.RESIZE,
}


def validate(call: Call, limits: Settings, store: FieldStore) -> Iterator[Item]:
    """Plan a kernel call for each image or flow, without decoding or allocating anything.

    Some headers are slow to read, so the caller can stop after any item. The last checks run only
    once it has taken them all.
    """
    op, parts = DEFINITIONS[call.op.name], Parts(call, limits, store)
    if call.field_id:
        if (field := store.find(call.field_id)) is None:
            raise not_stored(call.field_id)
        parts.shared_field = Source(field.values.data, field.header, call.field_id)
    if call.op.gives == "flow":
        yield from _plan_flows(op, cast(FlowResultOptions, call.options), parts)
    else:
        yield from _plan_images(op, cast(Options, call.options), parts)


def _plan_images(op: _AnyOp, options: Options, parts: Parts) -> Iterator[Item]:
    call, items = parts.call, []
    if call.wants_arrays:
        options = options.model_copy(update={"format": ARRAY_FORMAT})
    if call.op.is_backward:
        options = _for_gradients(options)
    # Gradients and plain sums are about the file's own numbers, whatever its alpha or palette.
    is_plain, count = call.op.is_backward or options.adds_pixels, len(call.parts["image"])
    for index in range(count):
        parts.index = index
        own = options.for_images(range(index, index + 1), count) if count > 1 else options
        part, label = parts.select("image")
        image = probe_image(part, label, own, plain=is_plain)
        if count == 1:  # Checked first, since a wrong `layout` would cause other refusals.
            checks.check_layout(options, [image])
        items.append(_plan_image(op, own, parts, Source(bytes_in(part), image)))
        yield items[-1]
    if count > 1:
        checks.check_layout(options, [item.image for item in items])
    if are_stacked(items):
        outputs = [item.result.output for item in items]
        pixels = sum(output.shape[0] for output in outputs) * math.prod(items[0].plan.size)
        nbytes = sum(output.nbytes for output in outputs)
        check_size("The stack of results", pixels, nbytes, parts.limits)


def _plan_image(op: _AnyOp, options: Options, parts: Parts, first: Source) -> Item:
    call, limits, image = parts.call, parts.limits, first.input
    if scans.holds_labels(image):
        options = op.for_labels(options)
    geometry = op.read(options, parts, image)
    sources = (first, *(each for each in geometry if isinstance(each, Source)))
    for source in sources:
        check_input(source.input, limits)
    arrays = {name: len(array) for name, array in options.batched().items()}
    batch = checks.common_batch({each.input.part: each.input.batch for each in sources} | arrays)
    plan = op.plan(options, image, *geometry)

    output = plan_output(
        image,
        options,
        size=plan.size,
        batch=batch,
        dtype=plan.dtype,
        is_batch=bool(arrays),
        may_split=len(call.parts["image"]) == 1,
    )
    checks.check_pages(image, output)
    check_size("The result", batch * math.prod(plan.size), output.nbytes, limits)
    if (nodata := _find_nodata(options, image, output)) is not None:
        output = replace(output, nodata=nodata)
    if image.scan:
        output = scans.with_header(output, image)
    result = op.describe(output, plan, image, *geometry)

    if op.shortcut and not call.op.is_backward and (shorter := op.shortcut(options, parts, image)):
        sources, plan = (first._replace(input=shorter[0]), *sources[1:]), shorter[1]
    item = Item(sources, None, _with_values(plan, output), result)
    if plan.cost.scatters or call.op.is_backward:
        # A gradient has a sum for each value of the image, and a splat one more for each pixel.
        pixels = batch * math.prod(image.size)
        nbytes = pixels * (image.channels + plan.cost.scatters) * item.sum_itemsize
        check_size("The array of running sums", pixels, nbytes, limits)
    return _with_gradients(item, parts) if call.op.is_backward else item


def _find_nodata(options: Options, image: Input, output: Output) -> float | None:
    """Give the value that marks holes: the option, or the file's own if the result can hold it."""
    if (nodata := options.nodata_or(image.nodata)) is None:
        return None
    dtype = (output.final_dtype if output.is_premultiplied else output.dtype).name
    if rules.holds(dtype, nodata):
        return nodata
    if options.nodata_or(None) is None:
        return None
    raise InvalidInputError(
        f"`nodata` is {nodata:g}, which a result of {dtype} cannot hold. Give a value that it "
        "can, or ask for a tensor with `precision=fp32`.",
        code="invalid_option",
    )


def _with_values(plan: Plan, output: Output) -> Plan:
    """Add the steps that every op on images has: holes, channel order and normalisation."""
    keywords, cost, options = dict(plan.keywords), plan.cost, output.options
    if output.nodata is not None:
        keywords["nodata"] = output.nodata
        cost = cost._replace(
            taps=2 * cost.taps,
            sum_arrays=cost.sum_arrays + 3,
            passes=cost.passes + 8,
            has_wide_sums=cost.has_wide_sums or output.dtype.itemsize == 4 or options.normalises,
        )
    # The colours of a premultiplied result are known only once the front has divided by alpha.
    if (options.channels or options.normalises) and not output.is_premultiplied:
        keywords |= {"channels": options.channels, "mean": options.mean, "std": options.std}
        cost = cost._replace(result_arrays=cost.result_arrays + 3)
    return plan._replace(keywords=keywords, cost=cost)


def _for_gradients(options: Options) -> Options:
    """Refuse options that do not apply to gradients, and make npz the default format."""
    if options.format not in (None, *GRADIENT_FORMATS):
        raise InvalidInputError(
            f"`format={options.format}` cannot hold gradients. Use npz or safetensors.",
            code="unwritable_result",
        )
    asked = {"mask": options.mask, "range": options.range, "return_matrix": options.returns_matrix}
    if name := next(filter(asked.get, asked), None):
        detail = f"`{name}` is for an op's result, not for its gradients. Leave it out."
        raise InvalidInputError(detail, code="invalid_option")
    return options.model_copy(update={"format": options.format or "npz"})


def _with_gradients(item: Item, parts: Parts) -> Item:
    """Turn an op's item into that of its backward pass."""
    grad = _probe_grad(parts, item.result.output)
    check_input(grad.input, parts.limits)
    inputs = {source.input.part.partition("[")[0]: source.input for source in item.sources}
    result = GradientArrays(item.result.output, inputs, item.plan.matrix_shape, parts.call.op.parts)
    for name, array in result.arrays.items():
        check_size(f"`{name}`", 0, array.nbytes, parts.limits)
    return item._replace(grad=grad, result=result)


def _probe_grad(parts: Parts, result: Output) -> Source:
    part, label = parts.select("grad")

    def mismatch(found: str) -> InvalidInputError:
        wanted = _spell_shape(result.shape)
        return InvalidInputError(
            f"`{label}` is {found}, but the result is {wanted}, laid out as {result.layout}. "
            "Send a gradient of the result's shape.",
            code="size_mismatch",
        )

    try:
        grad = probe_image(part, label, result.options, plain=True, layout=result.layout)
    except InvalidInputError as error:
        if error.code != "invalid_layout":
            raise
        raise mismatch(f"not an array of {len(result.layout)} axes") from None
    if grad.shape != result.shape:
        raise mismatch(_spell_shape(grad.shape))
    return Source(bytes_in(part), grad)


def _spell_shape(shape: tuple[int, ...]) -> str:
    return f"{checks.spell_size(shape[2:])} with C={shape[1]} and N={shape[0]}"


def _plan_flows(op: _AnyOp, options: FlowResultOptions, parts: Parts) -> Iterator[Item]:
    name = parts.call.op.subject
    count = 1 if parts.shared_field else len(parts.call.parts[name])
    if options.store and count > 1:
        raise InvalidInputError("`store` gives one id. Send one `flow`.", code="invalid_option")
    for index in range(count):
        parts.index = index
        yield _plan_flow(op, options, parts, parts.field(name, options, image_size=None))


def _plan_flow(op: _AnyOp, options: FlowResultOptions, parts: Parts, first: Source) -> Item:
    checks.check_axes_are_known(flow := first.input)
    sources = (first, *op.read(options, parts, flow))
    inputs = [source.input for source in sources]
    for input in inputs:
        check_input(input, parts.limits)
        scans.refuse_physical(input)
    batch = checks.common_batch({input.part: input.batch for input in inputs})
    plan = op.plan(options, flow, *sources[1:])
    output = plan_flow_output(
        flow,
        options,
        shape=(batch, *plan.size, len(flow.size) if options.disparity else flow.channels),
        dtype=rules.sum_dtype(*(input.dtype.name for input in inputs)),
        wants_arrays=parts.call.wants_arrays,
    )
    check_size("The result", batch * math.prod(plan.size), output.nbytes, parts.limits)
    # A tensor keeps the order that it came in. The formats for flows have x first.
    is_reversed = output.format in FLOW_FORMATS and flow.encoded.vector_order == "yx"
    return Item(sources, None, plan, FlowArrays(output, is_reversed), is_stored=options.store)
