"""Validation: everything that can be decided about a call from its options and headers."""

import math
from collections.abc import Iterator, Mapping
from typing import cast

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call, bytes_in
from gridwarp.contract.chains import ChainOptions
from gridwarp.contract.flow_files import FORMATS as FLOW_FORMATS
from gridwarp.contract.formats import ARCHIVE_FORMATS
from gridwarp.contract.options import FlowResultOptions, Options
from gridwarp_kernels import rules
from gridwarp_service.formats import ARRAY_FORMAT, plan_flow_output, probe_image
from gridwarp_service.memory.fields import FieldStore
from gridwarp_service.ops import checks, displacements, flows, steps, warps
from gridwarp_service.ops.checks import check_input, check_size
from gridwarp_service.ops.definition import AnyOp, Parts
from gridwarp_service.ops.images import plan_image
from gridwarp_service.ops.plan import FlowArrays, Item, Source, are_stacked
from gridwarp_service.ops.targets import plan_targets
from gridwarp_service.settings import Settings

DEFINITIONS: Mapping[str, AnyOp] = {
    **steps.DEFINITIONS,
    "splat": warps.SPLAT,
    "flow_compose": flows.COMPOSE,
    "flow_invert": flows.INVERT,
    "flow_resize": flows.RESIZE,
}


def validate(call: Call, limits: Settings, store: FieldStore) -> Iterator[Item]:
    """Plan a kernel call for each image or flow, without decoding or allocating anything.

    Some headers are slow to read, so the caller can stop after any item. The last checks run only
    once it has taken them all.
    """
    parts = Parts.of(call, limits, store)
    if call.op.gives == "flow":
        yield from _plan_flows(
            DEFINITIONS[call.op.name], cast(FlowResultOptions, call.options), parts
        )
        return
    options, items = cast(Options, call.options), []
    if call.wants_arrays:
        options = options.model_copy(update={"format": ARRAY_FORMAT})
    if "onto" in call.parts and not isinstance(options, ChainOptions):
        options = ChainOptions.of_one_step(call.op.name, options)
    if isinstance(options, ChainOptions):
        planned = plan_targets(options, parts)
    else:
        planned = _plan_images(DEFINITIONS[call.op.name], options, parts)
    for item in planned:
        items.append(item)
        yield item
    if are_stacked(items):
        outputs = [item.result.output for item in items]
        pixels = sum(output.shape[0] for output in outputs) * math.prod(items[0].plan.size)
        nbytes = sum(output.nbytes for output in outputs)
        check_size("The stack of results", pixels, nbytes, parts.limits)


def _plan_images(op: AnyOp, options: Options, parts: Parts) -> Iterator[Item]:
    call, images = parts.call, []
    if call.op.is_backward:
        options = _for_gradients(options)
    # Gradients and plain sums are about the file's own numbers, whatever its alpha or palette.
    is_plain, count = call.op.is_backward or options.adds_pixels, len(call.parts["image"])
    for index in range(count):
        parts.index = index
        own = options.for_images(range(index, index + 1), count) if count > 1 else options
        part, label = parts.select("image")
        images.append(image := probe_image(part, label, own, plain=is_plain))
        if count == 1:  # Checked first, since a wrong `layout` would cause other refusals.
            checks.check_layout(options, [image])
        yield plan_image(op, own, parts, Source(bytes_in(part), image), may_split=count == 1)
    if count > 1:
        checks.check_layout(options, images)


def _for_gradients(options: Options) -> Options:
    """Refuse options that do not apply to gradients, and make npz the default format."""
    if options.format not in (None, *ARCHIVE_FORMATS):
        raise InvalidInputError(
            f"`format={options.format}` cannot hold gradients. Use npz or safetensors.",
            code="unwritable_result",
        )
    asked = {"mask": options.mask, "range": options.range, "return_matrix": options.returns_matrix}
    if name := next(filter(asked.get, asked), None):
        detail = f"`{name}` is for an op's result, not for its gradients. Leave it out."
        raise InvalidInputError(detail, code="invalid_option")
    return options.model_copy(update={"format": options.format or "npz"})


def _plan_flows(op: AnyOp, options: FlowResultOptions, parts: Parts) -> Iterator[Item]:
    name = parts.call.op.subject
    count = 1 if parts.shared_field else len(parts.call.parts[name])
    if options.store and count > 1:
        raise InvalidInputError("`store` gives one id. Send one `flow`.", code="invalid_option")
    for index in range(count):
        parts.index = index
        yield _plan_flow(op, options, parts, parts.field(name, options, image_size=None))


def _plan_flow(op: AnyOp, options: FlowResultOptions, parts: Parts, first: Source) -> Item:
    checks.check_axes_are_known(flow := first.input)
    sources = (first, *op.read(options, parts, flow))
    inputs = [source.input for source in sources]
    for input in inputs:
        check_input(input, parts.limits)
    batch = checks.common_batch({input.part: input.batch for input in inputs})
    plan = op.plan(options, flow, *sources[1:])
    output = plan_flow_output(
        flow,
        options,
        shape=(batch, *plan.size, len(flow.size) if options.disparity else flow.channels),
        dtype=rules.sum_dtype(*(input.dtype.name for input in inputs)),
        wants_arrays=parts.call.wants_arrays,
        scan=displacements.header_of_result(flow, plan),
    )
    check_size("The result", batch * math.prod(plan.size), output.nbytes, parts.limits)
    # A tensor keeps the order that it came in. The formats for flows have x first.
    is_reversed = output.format in FLOW_FORMATS and flow.encoded.vector_order == "yx"
    return Item(sources, None, plan, FlowArrays(output, is_reversed), is_stored=options.store)
