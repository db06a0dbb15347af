"""Validation: everything that can be decided about a call from its options and headers."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call, Part, bytes_in, part_label
from gridwarp.contract.ops import OPS
from gridwarp.contract.options import Options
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
from gridwarp_service.ops._checks import spell_size
from gridwarp_service.ops._limits import check_input, check_size
from gridwarp_service.ops._plan import Plan
from gridwarp_service.ops._results import GradientArrays, ImageArrays, for_gradients
from gridwarp_service.ops._rules import rules
from gridwarp_service.settings import Settings

_PLANNERS = {name: import_module(f"{__package__}.{name}").plan for name in OPS}


class Source(NamedTuple):
    """The bytes of a part or a stored field, and the array that its headers promise."""

    data: memoryview
    input: Input
    field_id: str | None = None


class Item(NamedTuple):
    """One image's share of a call."""

    sources: tuple[Source, ...]
    """The image, then the op's other parts."""
    grad: Source | None
    plan: Plan
    result: ImageArrays | GradientArrays

    @property
    def image(self) -> Input:
        return self.sources[0].input

    @property
    def result_bytes(self) -> int:
        return sum(array.nbytes for array in self.result.arrays.values())

    @property
    def is_written_in_place(self) -> bool:
        """Gradients never are: they may have to be put back into their inputs' layouts."""
        return self.result.output.is_written_in_place and self.grad is None

    @property
    def sum_itemsize(self) -> int:
        """The bytes of each running sum that its kernel keeps."""
        dtype = rules.sum_dtype(self.image.dtype.name, self.result.output.dtype.name)
        return 8 if self.plan.cost.has_exact_sums or dtype == "float64" else 4


def validate(call: Call, limits: Settings, store: FieldStore) -> list[Item]:
    """Plan a kernel call for each `image` part, without decoding or allocating anything."""
    op, options = call.op, call.options
    assert isinstance(options, Options)
    if call.wants_arrays:
        options = options.model_copy(update={"format": ARRAY_FORMAT})
    if op.is_backward:
        options = for_gradients(options)
    shared = None
    if call.field_id:
        if (field := store.find(call.field_id)) is None:
            raise not_stored(call.field_id)
        shared = Source(field.values.data, field.header, call.field_id)
    items = []
    for index in range(len(call.parts["image"])):
        sources = _probe_inputs(call, options, shared, index)
        items.append(_plan_item(call, options, sources, index, limits))
        # A field that serves every image is opened once, which for some formats is slow.
        if len(call.parts.get(op.field or "", ())) == 1:
            shared = sources[1]
    return items


def _probe_inputs(
    call: Call, options: Options, shared: Source | None, index: int
) -> tuple[Source, ...]:
    # Gradients and plain sums are about the file's own numbers, whatever its alpha or palette.
    part, label = _select(call, "image", index)
    image = probe_image(part, label, options, plain=call.op.is_backward or options.adds_pixels)
    sources = [Source(bytes_in(part), image)]
    if (name := call.op.field) and shared:
        field = probe_field(shared.input.encoded, name, options, image_size=image.size)
        sources.append(shared._replace(input=field))
    elif name:
        part, label = _select(call, name, index)
        field = probe_field(part, label, options, image_size=image.size)
        sources.append(Source(bytes_in(part), field))
    if "weight" in call.parts:
        part, label = _select(call, "weight", index)
        sources.append(Source(bytes_in(part), probe_weight(part, label, image.size, options)))
    return tuple(sources)


def _plan_item(
    call: Call, options: Options, sources: tuple[Source, ...], index: int, limits: Settings
) -> Item:
    inputs = [source.input for source in sources]
    for input in inputs:
        check_input(input, limits)
    batch = _common_batch(inputs)
    plan: Plan = _PLANNERS[call.op.name](options, *inputs)
    output = plan_output(inputs[0], options, size=plan.size, batch=batch, dtype=plan.dtype)
    check_size("The result", batch * math.prod(plan.size), output.nbytes, limits)
    item = Item(sources, None, plan, ImageArrays(output))
    if plan.cost.scatters or call.op.is_backward:
        # A gradient has a sum for each value of the image, and a splat one more for each pixel.
        pixels = batch * math.prod(item.image.size)
        nbytes = pixels * (item.image.channels + plan.cost.scatters) * item.sum_itemsize
        check_size("The array of running sums", pixels, nbytes, limits)
    if not call.op.is_backward:
        return item

    grad = _probe_grad(*_select(call, "grad", index), output)
    check_input(grad.input, limits)
    gradients = GradientArrays(output, inputs, plan.matrix_shape)
    for name, array in gradients.arrays.items():
        check_size(f"`{name}`", 0, array.nbytes, limits)
    return Item(sources, grad, plan, gradients)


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


def _select(call: Call, name: str, index: int) -> tuple[Part, str]:
    """The part of this name that goes with an image, and what errors call it."""
    given = call.parts[name]
    return given[index if len(given) > 1 else 0], part_label(name, index, len(given))


def _common_batch(inputs: Sequence[Input]) -> int:
    largest = max(inputs, key=lambda input: input.batch)
    for input in inputs:
        if rules.common_batch(input.batch, largest.batch) is None:
            raise InvalidInputError(
                f"`{input.part}` is a batch of {input.batch} and `{largest.part}` of "
                f"{largest.batch}. Make them equal, or send one for all.",
                code="batch_mismatch",
            )
    return largest.batch
