"""Checks that several ops make on how their parts and options fit together."""

from collections.abc import Sequence

from gridwarp import InvalidInputError, RequestError
from gridwarp.contract.calls import Part
from gridwarp.contract.options import FlowOptions, Options, PaddedOptions, Sizes, TransformOptions
from gridwarp_service.formats import Encoded, Input, Output, check_orientation, probe_field


def check_layout(options: Options, images: Sequence[Input]) -> None:
    """Refuse a `layout` that contradicts a file, unless the call has arrays that it is for."""
    image = next((each for each in images if each.contradicts_layout), None)
    if image and all(each.encoded.picture or each.contradicts_layout for each in images):
        raise InvalidInputError(
            f"`layout={options.layout}` contradicts `{image.part}`, whose file says that it is "
            f"{image.layout}. Leave `layout` out. `out_layout` sets the result's axes.",
            code="invalid_layout",
        )


def check_pages(image: Input, output: Output) -> None:
    """Refuse to change the number of pages that neither the file nor the call says are slices."""
    if output.picture.has_plain_pages and output.shape[2] != image.size[0]:
        raise _pages_in_doubt(image, f"whose depth would become {output.shape[2]}")


def check_field_for_pages(options: Options, image: Input, field: Part | Encoded, part: str) -> None:
    """Refuse 2-D vectors for unmarked pages. Three of their fields may pass for one of a volume."""
    picture = image.encoded.picture
    if options.layout or not (picture and picture.has_plain_pages):
        return
    try:
        flat = probe_field(field, part, options, image_size=image.size[1:])
    except RequestError:
        return
    if flat.channels == 2 and flat.batch in (1, image.size[0]):
        raise _pages_in_doubt(image, f"and `{part}` may hold 2-D vectors")


def check_flow(options: FlowOptions, image: Input, flow: Input) -> None:
    if flow.size != image.size and options.flow_resize is None:
        check_orientation(image, flow, options)
        raise size_mismatch(
            flow,
            image,
            "Send a flow of the image's size, or set `flow_resize` to scale (its vectors count "
            "its own pixels) or keep (they count the image's)",
        )
    check_disparity(options.disparity, flow)


def check_disparity(disparity: str | None, flow: Input) -> None:
    if disparity is None:
        check_vectors(flow, "Set `disparity` to left or right if it is a disparity")
    elif flow.channels != 1:
        raise InvalidInputError(
            f"`disparity` is for one-channel fields; `{flow.part}` holds vectors. Leave it out.",
            code="invalid_option",
        )


def check_padding(options: PaddedOptions, image: Input) -> None:
    if options.padding and len(options.padding) not in (1, len(image.size)):
        cure = "Give one value, or one for each axis"
        raise wrong_axes(f"`padding` has {len(options.padding)} values", image, cure)
    check_fill(options.fill, image)


def check_fill(fill: tuple[float, ...], image: Input) -> None:
    if len(fill) not in (1, image.channels):
        raise InvalidInputError(
            f"`fill` has {len(fill)} values, but `{image.part}` has {image.channels} "
            "channels. Give one value, or one for each channel.",
            code="invalid_option",
        )


def check_alike(first: Input, second: Input) -> None:
    """Two flows of one call are read by one rule. A stored one may remember another."""
    if first.encoded.vector_order != second.encoded.vector_order:
        raise InvalidInputError(
            f"`{first.part}` was stored with `vector_order={first.encoded.vector_order}`. "
            f"Set that here too, and send `{second.part}` in the same order.",
            code="invalid_option",
        )


def check_vectors(field: Input, cure: str = "Send one component for each axis") -> None:
    if field.channels != len(field.size):
        detail = f"`{field.part}` has one value for each pixel, not a vector. {cure}."
        raise InvalidInputError(detail, code="invalid_field")


def given_sides(options: TransformOptions | Sizes, image: Input) -> tuple[int | None, ...]:
    if options.depth and len(image.size) == 2:
        raise wrong_axes("`depth` is for volumes", image, "Leave it out")
    return (options.depth, options.height, options.width)[-len(image.size) :]


def wrong_axes(fault: str, image: Input, cure: str) -> InvalidInputError:
    """The refusal of an option that suits another number of axes than the image has."""
    kind = "a volume" if len(image.size) == 3 else "2-D (a volume names its `layout`)"
    if len(image.size) == 3 and image.encoded.picture and image.encoded.picture.has_plain_pages:
        cure += f", or set `layout={image.layout.replace('D', 'N')}` if its pages are pictures"
    detail = f"{fault}, but `{image.part}` is {kind}. {cure}."
    return InvalidInputError(detail, code="invalid_option")


def size_mismatch(field: Input, image: Input, cure: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{field.part}` is {spell_size(field.size)} but `{image.part}` is "
        f"{spell_size(image.size)}. {cure}.",
        code="size_mismatch",
    )


def _pages_in_doubt(image: Input, why: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{image.part}` does not say whether its {image.size[0]} pages are pictures or a volume, "
        f"{why}. Set `layout={image.layout.replace('D', 'N')}` to keep each page by itself, or "
        f"`layout={image.layout}` for a volume.",
        code="ambiguous_layout",
    )


def spell_size(size: tuple[int, ...]) -> str:
    """Width first, as people say it."""
    return "×".join(map(str, reversed(size)))
