"""Validation: everything that can be decided about a request from its options and headers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gridwarp._errors import InvalidInputError, TooLargeError
from gridwarp._schemas import Options, PaddedOptions, SplatOptions, TransformOptions
from gridwarp_service._fields import Fields, not_stored
from gridwarp_service._formats import (
    Input,
    Output,
    plan_output,
    probe_field,
    probe_image,
    probe_weight,
)
from gridwarp_service._ops import FIELD_ID, Op
from gridwarp_service._plans import Plan, spell_size, sum_dtype
from gridwarp_service._products import Gradients, Result, check_invertible, for_gradients
from gridwarp_service._settings import Settings


class Request(NamedTuple):
    """What a transport hands over: files by part name, in order, and options not yet validated."""

    op: Op
    parts: Mapping[str, Sequence[memoryview]]
    options: Mapping[str, Any]


class Source(NamedTuple):
    """A file or a stored field, and the array that its headers promise."""

    data: memoryview
    input: Input
    field_id: str | None = None


class Item(NamedTuple):
    """One image's share of a request."""

    sources: tuple[Source, ...]
    """The image, then the op's fields."""
    grad: Source | None
    plan: Plan
    product: Result | Gradients


def validate(request: Request, limits: Settings, store: Fields) -> list[Item]:
    """Plan a kernel call for each `image` part, without decoding or allocating anything."""
    check_options(request.options, limits)
    given = dict(request.options)
    field_id = str(given.pop(FIELD_ID, None) or "").strip()
    options = request.op.options.parse(given)
    if request.op.is_backward:
        options = for_gradients(options)
    _check_parts(request, has_field_id=bool(field_id))
    shared = None
    if field_id:
        if (field := store.find(field_id)) is None:
            raise not_stored(field_id)
        shared = Source(field.values.data, field.input, field_id)
    items = []
    for index in range(len(request.parts["image"])):
        sources = _probe_inputs(request, options, shared, index)
        items.append(_plan_item(request, options, sources, index, limits))
        # A field that serves every image is opened once, which for some formats is slow.
        if len(request.parts.get(request.op.storable_part or "", ())) == 1:
            shared = sources[1]
    return items


def missing(name: str) -> InvalidInputError:
    detail = f"`{name}` is missing. Send it as a file, as in `curl -F {name}=@FILE`."
    return InvalidInputError(detail, code="missing_part")


def check_options(options: Mapping[str, Any], limits: Settings) -> None:
    """Refuse an option that is too long, as a form would spell it."""
    for name, value in options.items():
        if len(str(value).encode(errors="replace")) > limits.max_option_bytes:
            raise too_long(name, limits)


def too_long(option: str, limits: Settings) -> TooLargeError:
    limit = f"`max_option_bytes`, {limits.max_option_bytes:,} bytes"
    return TooLargeError(f"`{option}` is longer than {limit}. Shorten it.")


def check_input(input: Input, limits: Settings) -> None:
    """Refuse a file whose values are past the limits."""
    _check_size(f"`{input.part}`", input.batch * math.prod(input.size), input.nbytes, limits)


def _check_parts(request: Request, *, has_field_id: bool) -> None:
    op = request.op
    parts = {name: files for name, files in request.parts.items() if files}
    for name in parts.keys() - op.parts.keys():
        raise op.refuse_name(name)
    if has_field_id and op.storable_part is None:
        raise op.refuse_name(FIELD_ID)
    if has_field_id and op.storable_part in parts:
        detail = f"`{FIELD_ID}` stands in for `{op.storable_part}`. Send only one of them."
        raise InvalidInputError(detail, code="invalid_option")
    for name in op.required_parts:
        if name not in parts and not (has_field_id and name == op.storable_part):
            raise missing(name)
    for name, files in parts.items():
        if len(files) not in (1, len(parts["image"])):
            raise InvalidInputError(
                f"There are {len(files)} `{name}` parts and {len(parts['image'])} `image` "
                "parts. Send one for all the images, or one for each.",
                code="batch_mismatch",
            )


def _plan_item(
    request: Request, options: Options, sources: tuple[Source, ...], index: int, limits: Settings
) -> Item:
    op = request.op
    image, *fields = inputs = [source.input for source in sources]
    for input in inputs:
        check_input(input, limits)
    batch = _common_batch(inputs)
    plan = op.plan(options, image, *fields)
    output = plan_output(image, options, size=plan.size, batch=batch, dtype=plan.dtype)
    _check_size("The result", batch * math.prod(plan.size), output.nbytes, limits)
    if not op.is_backward:
        if isinstance(options, SplatOptions):
            _check_sums(image, output, limits)
        return Item(sources, None, plan, Result(output))

    _check_sums(image, output, limits)
    if isinstance(options, TransformOptions):
        check_invertible(options, image)
    grad = _probe_grad(*_select(request, "grad", index), output)
    check_input(grad.input, limits)
    gradients = Gradients(output, inputs)
    for name, array in gradients.arrays.items():
        _check_size(f"`{name}`", 0, array.nbytes, limits)
    return Item(sources, grad, plan, gradients)


def _probe_inputs(
    request: Request, options: Options, shared: Source | None, index: int
) -> tuple[Source, ...]:
    # Gradients and plain sums are about the file's own numbers, whatever its alpha or palette.
    is_sum = isinstance(options, SplatOptions) and options.reduce == "sum"
    data, label = _select(request, "image", index)
    image = probe_image(data, label, options, plain=request.op.is_backward or is_sum)
    sources = [Source(data, image)]
    if name := request.op.storable_part:
        if shared:
            field = probe_field(shared.input.stored, name, options, image_size=image.size)
            sources.append(shared._replace(input=field))
        else:
            data, label = _select(request, name, index)
            sources.append(Source(data, probe_field(data, label, options, image_size=image.size)))
    if request.parts.get("weight"):
        data, label = _select(request, "weight", index)
        sources.append(Source(data, probe_weight(data, label, image.size, options)))
    return tuple(sources)


def _probe_grad(data: memoryview, label: str, result: Output) -> Source:
    def mismatch(found: str) -> InvalidInputError:
        wanted = _describe(result.shape)
        return InvalidInputError(
            f"`{label}` is {found}, but the result is {wanted}, laid out as {result.layout}. "
            "Send a gradient of the result's shape.",
            code="size_mismatch",
        )

    try:
        grad = probe_image(data, label, result.options, plain=True, layout=result.layout)
    except InvalidInputError as error:
        if error.code != "invalid_layout":
            raise
        raise mismatch(f"not an array of {len(result.layout)} axes") from None
    if grad.shape != result.shape:
        raise mismatch(_describe(grad.shape))
    return Source(data, grad)


def _describe(shape: tuple[int, ...]) -> str:
    return f"{spell_size(shape[2:])} with C={shape[1]} and N={shape[0]}"


def _select(request: Request, name: str, index: int) -> tuple[memoryview, str]:
    """The file of this name that goes with an image, and what errors call it."""
    files = request.parts[name]
    return (files[0], name) if len(files) == 1 else (files[index], f"{name}[{index}]")


def _common_batch(inputs: Sequence[Input]) -> int:
    largest = max(inputs, key=lambda input: input.batch)
    for input in inputs:
        if input.batch not in (1, largest.batch):
            raise InvalidInputError(
                f"`{input.part}` is a batch of {input.batch} and `{largest.part}` of "
                f"{largest.batch}. Make them equal, or send one for all.",
                code="batch_mismatch",
            )
    return largest.batch


def _check_sums(image: Input, output: Output, limits: Settings) -> None:
    """Scattering holds a sum for each value of the image, and a splat one more for each pixel."""
    options = output.options
    is_exact = isinstance(options, PaddedOptions) and options.deterministic
    itemsize = 8 if is_exact else sum_dtype(image.dtype, output.dtype).itemsize
    pixels = output.shape[0] * math.prod(image.size)
    nbytes = pixels * (image.channels + isinstance(options, SplatOptions)) * itemsize
    _check_size("The array of running sums", pixels, nbytes, limits)


def _check_size(what: str, pixels: int, nbytes: int, limits: Settings) -> None:
    if pixels > limits.max_pixels:
        raise TooLargeError(
            f"{what} has {pixels:,} pixels, and `max_pixels` is {limits.max_pixels:,}. "
            "Work on something smaller."
        )
    if nbytes > limits.max_array_bytes:
        raise TooLargeError(
            f"{what} takes {nbytes:,} bytes, and `max_array_bytes` is {limits.max_array_bytes:,}. "
            "Work on something smaller."
        )
