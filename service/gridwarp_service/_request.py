"""Validation: everything that can be decided about a request from its options and headers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gridwarp._errors import InvalidInputError, TooLargeError
from gridwarp._schemas import Options
from gridwarp_service._formats import Input, Output, plan_output, probe_field, probe_image
from gridwarp_service._ops import Op, Plan
from gridwarp_service._settings import Settings


class Request(NamedTuple):
    """What a transport hands over: files by part name, in order, and options not yet validated."""

    op: Op
    parts: Mapping[str, Sequence[memoryview]]
    options: Mapping[str, Any]


class Source(NamedTuple):
    """A file, and the array that its headers promise."""

    data: memoryview
    input: Input


class Item(NamedTuple):
    """One image's share of a request."""

    sources: tuple[Source, ...]
    """The image, then the op's fields."""
    plan: Plan
    output: Output


def validate(request: Request, limits: Settings) -> list[Item]:
    """Plan a kernel call for each `image` part, without decoding or allocating anything."""
    options = request.op.options.parse(request.options)
    count = _count_images(request)
    return [_plan_item(request, options, index, limits) for index in range(count)]


def _count_images(request: Request) -> int:
    op, parts = request.op, request.parts
    for name in parts.keys() - op.parts:
        raise op.refuse_name(name)
    for name in op.parts:
        if not parts.get(name):
            detail = f"`{name}` is missing. Send it as a file, as in `curl -F {name}=@FILE`."
            raise InvalidInputError(detail, code="missing_part")
        if len(parts[name]) not in (1, len(parts["image"])):
            raise InvalidInputError(
                f"There are {len(parts[name])} `{name}` parts and {len(parts['image'])} `image` "
                "parts. Send one for all the images, or one for each.",
                code="batch_mismatch",
            )
    return len(parts["image"])


def _plan_item(request: Request, options: Options, index: int, limits: Settings) -> Item:
    data, label = _select(request, "image", index)
    image = probe_image(data, label, layout=options.layout)
    sources = [Source(data, image)]
    for name in request.op.fields:
        data, label = _select(request, name, index)
        sources.append(Source(data, probe_field(data, label, image_size=image.size)))

    inputs = [source.input for source in sources]
    for input in inputs:
        _check_size(f"`{input.part}`", input.batch * math.prod(input.size), input.nbytes, limits)
    batch = _common_batch(inputs)
    plan = request.op.plan(options, *inputs)
    output = plan_output(image, options, size=plan.size, batch=batch)
    _check_size("The result", batch * math.prod(plan.size), output.nbytes, limits)
    _check_size("The image between the two passes", batch * plan.scratch_pixels, 0, limits)
    return Item(tuple(sources), plan, output)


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
