"""From one image and its op to an item: the checks and the steps that all ops on images share."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gridwarp import InvalidInputError
from gridwarp.contract.calls import bytes_in
from gridwarp.contract.options import Options
from gridwarp_kernels import rules
from gridwarp_service.formats import Input, Output, plan_output, probe_image
from gridwarp_service.ops import checks, scans
from gridwarp_service.ops.checks import check_input, check_size
from gridwarp_service.ops.cost import with_recolouring
from gridwarp_service.ops.definition import AnyOp, Parts
from gridwarp_service.ops.plan import GradientArrays, ImageArrays, Item, Plan, Source


class Batch(NamedTuple):
    """How many results an image gives, and in what form."""

    size: int
    has_axis: bool
    """Whether they have an N axis even if that is 1."""
    may_split: bool
    """Whether they may become several pictures."""


def plan_image(op: AnyOp, options: Options, parts: Parts, first: Source, may_split: bool) -> Item:
    """Plan an op, or its gradients, for one image."""
    is_backward, image = parts.call.op.is_backward, first.input
    if scans.holds_labels(image):
        options = op.for_labels(options)
    geometry = op.read(options, parts, image)
    sources = (first, *(each for each in geometry if isinstance(each, Source)))
    for source in sources:
        check_input(source.input, parts.limits)
    arrays = {name: len(array) for name, array in options.batched().items()}
    count = checks.common_batch(arrays | {each.input.part: each.input.batch for each in sources})
    plan, batch = op.plan(options, image, *geometry), Batch(count, bool(arrays), may_split)

    def describe(output: Output) -> ImageArrays:
        return op.describe(output, plan, image, *geometry)

    item = plan_item(options, parts, sources, plan, describe, batch)
    if op.reread and not is_backward and (other := op.reread(options, parts, first, *geometry)):
        item = item._replace(
            sources=other[0], plan=_with_values(other[1], other[0][0].input, item.result.output)
        )
    if plan.cost.scatters or is_backward:
        # A gradient has a sum for each value of the image, and a splat one more for each pixel.
        pixels = count * math.prod(image.size)
        nbytes = pixels * (image.channels + plan.cost.scatters) * item.sum_itemsize
        check_size("The array of running sums", pixels, nbytes, parts.limits)
    return _with_gradients(item, parts) if is_backward else item


def plan_item(
    options: Options,
    parts: Parts,
    sources: tuple[Source, ...],
    plan: Plan,
    describe: Callable[[Output], ImageArrays],
    batch: Batch,
) -> Item:
    """Plan the result of a kernel call. It is a picture of the first source's kind."""
    image = sources[0].input
    output = plan_output(
        image,
        options,
        size=plan.size,
        batch=batch.size,
        dtype=plan.dtype,
        is_batch=batch.has_axis,
        may_split=batch.may_split,
    )
    checks.check_pages(image, output)
    check_size("The result", batch.size * math.prod(plan.size), output.nbytes, parts.limits)
    if (nodata := _find_nodata(options, image, output)) is not None:
        output = replace(output, nodata=nodata)
    if image.scan:
        output = scans.with_header(output, image)
    return Item(sources, None, _with_values(plan, image, output), describe(output))


def _find_nodata(options: Options, image: Input, output: Output) -> float | None:
    """Give the value that marks holes: the option, or the file's own if the result can hold it."""
    if (nodata := options.nodata_or(image.nodata)) is None:
        return None
    dtype = (output.final_dtype if output.coding else output.dtype).name
    if rules.holds(dtype, nodata):
        return nodata
    if options.nodata_or(None) is None:
        return None
    raise InvalidInputError(
        f"`nodata` is {nodata:g}, which a result of {dtype} cannot hold. Give a value that it "
        "can, or ask for a tensor with `precision=fp32`.",
        code="invalid_option",
    )


def _with_values(plan: Plan, image: Input, output: Output) -> Plan:
    """Add the steps that every op on images has: colours, holes, channels and normalisation."""
    keywords, cost, options = dict(plan.keywords), plan.cost, output.options
    if image.recolouring:
        keywords["colours"] = tuple(image.recolouring)
        cost = with_recolouring(cost, image, output)
    if output.nodata is not None:
        keywords["nodata"] = output.nodata
        cost = cost._replace(
            taps=2 * cost.taps,
            sum_arrays=cost.sum_arrays + 3,
            passes=cost.passes + 8,
            has_wide_sums=cost.has_wide_sums or output.dtype.itemsize == 4 or options.normalises,
        )
    # The colours of a result with a `coding` are known only once the front has undone that.
    if (options.channels or options.normalises) and not output.coding:
        keywords |= {"channels": options.channels, "mean": options.mean, "std": options.std}
        cost = cost._replace(result_arrays=cost.result_arrays + 3)
    return plan._replace(keywords=keywords, cost=cost)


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
