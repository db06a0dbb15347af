"""Validation: everything that can be decided about a call from its options and headers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call, Part, bytes_in
from gridwarp.contract.ops import FLOW_OPS, OPS
from gridwarp.contract.options import Options, ReprojectOptions, ResizeOptions
from gridwarp_service.formats import (
    ARRAY_FORMAT,
    Input,
    Output,
    plan_output,
    probe_field,
    probe_image,
    probe_weight,
)
from gridwarp_service.memory.fields import FieldStore, not_stored
from gridwarp_service.ops import _measures, _scans, reproject, resize
from gridwarp_service.ops._checks import (
    check_field_for_pages,
    check_layout,
    check_pages,
    spell_size,
)
from gridwarp_service.ops._flow_items import plan_flow_item
from gridwarp_service.ops._items import Item, Source, are_stacked, common_batch, select
from gridwarp_service.ops._limits import check_input, check_size
from gridwarp_service.ops._plan import Planner
from gridwarp_service.ops._results import GradientArrays, for_gradients
from gridwarp_service.ops._values import find_nodata, with_values
from gridwarp_service.settings import Settings

_PLANNERS: dict[str, Planner] = {
    name: import_module(f"{__package__}.{name}").plan for name in (*OPS, *FLOW_OPS)
}


def validate(call: Call, limits: Settings, store: FieldStore) -> Iterator[Item]:
    """Plan a kernel call for each image or flow, without decoding or allocating anything.

    Some headers are slow to read, so the caller can stop after any item. The last checks run only
    once it has taken them all.
    """
    op, options = call.op, call.options
    shared = None
    if call.field_id:
        if (field := store.find(call.field_id)) is None:
            raise not_stored(call.field_id)
        shared = Source(field.values.data, field.header, call.field_id)
    count = len(call.parts.get(op.subject, [shared]))
    if not isinstance(options, Options):
        if getattr(options, "store", False) and count > 1:
            raise InvalidInputError("`store` gives one id. Send one `flow`.", code="invalid_option")
        for index in range(count):
            yield plan_flow_item(call, _PLANNERS[op.name], shared, index, limits)
        return

    if call.wants_arrays:
        options = options.model_copy(update={"format": ARRAY_FORMAT})
    if op.is_backward:
        options = for_gradients(options)
    items = []
    for index in range(count):
        own = options.for_images(range(index, index + 1), count) if count > 1 else options
        image = _probe_image(call, own, index)
        if count == 1:  # Before other refusals, of which this would be the cause.
            check_layout(options, [image.input])
        own = _scans.with_defaults(own, image.input)
        sources = (image, *_probe_others(call, own, image.input, shared, index))
        view = None
        if isinstance(own, ReprojectOptions):
            view = reproject.find_view(call, own, image.input, index)
            own = reproject.for_view(own, view)
            sources += (reproject.find_map(view, store, limits),)
        # A field that serves every image is opened once, which for some formats is slow.
        if len(call.parts.get(op.field or "", ())) == 1:
            shared = sources[1]
        item = _plan_item(call, own, _scans.kernel_sources(call, own, sources), index, limits)
        item = _measures.on_the_sphere(item, view.target) if view else item
        items.append(_shrunk_on_load(call, own, item, index, limits) or item)
        yield items[-1]
    check_layout(options, [item.image for item in items])
    if are_stacked(items):
        outputs = [item.result.output for item in items]
        pixels = sum(output.shape[0] for output in outputs) * math.prod(items[0].plan.size)
        check_size("The stack of results", pixels, sum(each.nbytes for each in outputs), limits)


def _probe_image(call: Call, options: Options, index: int) -> Source:
    # Gradients and plain sums are about the file's own numbers, whatever its alpha or palette.
    part, label = select(call, "image", index)
    image = probe_image(part, label, options, plain=call.op.is_backward or options.adds_pixels)
    return Source(bytes_in(part), image)


def _probe_others(
    call: Call, options: Options, image: Input, shared: Source | None, index: int
) -> list[Source]:
    sources = []
    if (name := call.op.field) and shared:
        check_field_for_pages(options, image, shared.input.encoded, name)
        field = probe_field(shared.input.encoded, name, options, image_size=image.size)
        sources.append(shared._replace(input=field))
    for name in filter(None, (call.op.field, "backward_flow")):
        if name in call.parts and not (shared and name == call.op.field):
            part, label = select(call, name, index)
            check_field_for_pages(options, image, part, label)
            field = probe_field(part, label, options, image_size=image.size)
            sources.append(Source(bytes_in(part), field))
    if "weight" in call.parts:
        part, label = select(call, "weight", index)
        sources.append(Source(bytes_in(part), probe_weight(part, label, image.size, options)))
    return sources


def _plan_item(
    call: Call, options: Options, sources: tuple[Source, ...], index: int, limits: Settings
) -> Item:
    inputs = [source.input for source in sources]
    for input in inputs:
        check_input(input, limits)
    arrays = {name: len(array) for name, array in options.batched().items()}
    image, batch = inputs[0], common_batch({each.part: each.batch for each in inputs} | arrays)
    plan = _PLANNERS[call.op.name](_measures.with_matrices(options, image), *inputs)
    output = plan_output(
        image,
        options,
        size=plan.size,
        batch=batch,
        dtype=plan.dtype,
        is_batch=bool(arrays),
        may_split=len(call.parts["image"]) == 1,
    )
    check_pages(image, output)
    check_size("The result", batch * math.prod(plan.size), output.nbytes, limits)
    if (
        hasattr(options, "nodata")
        and (nodata := find_nodata(options.nodata, image, output)) is not None
    ):
        output = replace(output, nodata=nodata)
    if image.scan:
        output = _scans.placed(output, plan, image, inputs[1] if call.op.field else None)
        plan = _scans.like_itk(plan, options)
    plan = with_values(plan, output)
    item = Item(sources, None, plan, _measures.measured(output, plan))
    if plan.cost.scatters or call.op.is_backward:
        # A gradient has a sum for each value of the image, and a splat one more for each pixel.
        pixels = batch * math.prod(image.size)
        nbytes = pixels * (image.channels + plan.cost.scatters) * item.sum_itemsize
        check_size("The array of running sums", pixels, nbytes, limits)
    if not call.op.is_backward:
        return item

    grad = _probe_grad(*select(call, "grad", index), output)
    check_input(grad.input, limits)
    unsent = inputs[1:] if isinstance(options, ReprojectOptions) else ()
    gradients = GradientArrays(output, inputs, plan.matrix_shape, unsent)
    for name, array in gradients.arrays.items():
        check_size(f"`{name}`", 0, array.nbytes, limits)
    return Item(sources, grad, plan, gradients)


def _shrunk_on_load(
    call: Call, options: Options, item: Item, index: int, limits: Settings
) -> Item | None:
    """The same resize, from an image that is decoded smaller."""
    if not isinstance(options, ResizeOptions) or item.grad or item.image.format != "jpeg":
        return None
    if not (shrinking := resize.shrink_on_load(options, item.image)):
        return None
    factor, options = shrinking
    image = probe_image(*select(call, "image", index), options, shrink=factor)
    if image.size == item.image.size:
        return None
    shrunk = _plan_item(call, options, (item.sources[0]._replace(input=image),), index, limits)
    return shrunk._replace(result=item.result)


def _probe_grad(part: Part, label: str, result: Output) -> Source:
    def mismatch(found: str) -> InvalidInputError:
        wanted = _describe(result.shape)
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
        raise mismatch(_describe(grad.shape))
    return Source(bytes_in(part), grad)


def _describe(shape: tuple[int, ...]) -> str:
    return f"{spell_size(shape[2:])} with C={shape[1]} and N={shape[0]}"
