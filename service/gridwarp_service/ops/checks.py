"""Checks that several ops share: the limits on arrays, and how parts and options fit together."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gridwarp import InvalidInputError, TooLargeError
from gridwarp.contract.options import Options, Sizes, TransformOptions
from gridwarp_kernels import geometry, rules
from gridwarp_service.formats import Input, Output, resolve_field_layout
from gridwarp_service.settings import Settings


def check_input(input: Input, limits: Settings) -> None:
    """Refuse a file whose values are past the limits."""
    pixels, nbytes = input.batch * math.prod(input.size), max(input.nbytes, input.coded_bytes)
    check_size(f"`{input.part}`", pixels, nbytes, limits)


def check_size(what: str, pixels: int, nbytes: int, limits: Settings) -> None:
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


def common_batch(batches: dict[str, int]) -> int:
    """Give the result's N, from the N of each named part and option. An N of 1 serves any other."""
    largest = max(batches, key=lambda name: (batches[name] != 1, batches[name]))
    for name, batch in batches.items():
        if rules.common_batch(batch, batches[largest]) is None:
            raise InvalidInputError(
                f"`{name}` is a batch of {batch} and `{largest}` of {batches[largest]}. "
                "Make them equal, or send one for all.",
                code="batch_mismatch",
            )
    return batches[largest]


def check_layout(options: Options, images: Sequence[Input]) -> None:
    """Refuse a `layout` that contradicts a file, unless it applies to another of the images."""
    image = next((each for each in images if each.contradicts_layout), None)
    if image and all(each.encoded.picture or each.contradicts_layout for each in images):
        raise InvalidInputError(
            f"`layout={options.layout}` contradicts `{image.part}`, whose file says that it is "
            f"{image.layout}. Leave `layout` out. `out_layout` sets the result's axes.",
            code="invalid_layout",
        )


def check_pages(image: Input, output: Output) -> None:
    """Refuse to change the number of pages, unless the file or the call says they are a volume."""
    if output.picture.has_plain_pages and output.shape[2] != image.size[0]:
        raise pages_in_doubt(image, f"whose depth would become {output.shape[2]}")


def check_axes_are_known(flow: Input) -> None:
    """Refuse a flow whose shape leaves its vector axis in doubt, when no image can settle that."""
    if flow.encoded.layout is None:
        resolve_field_layout(flow.encoded.shape, None, None, flow.part)


def check_disparity(disparity: str | None, flow: Input) -> None:
    if disparity is None:
        check_vectors(flow, "Set `disparity` to left or right if it is a disparity")
    elif flow.channels != 1:
        raise InvalidInputError(
            f"`disparity` is for one-channel fields; `{flow.part}` holds vectors. Leave it out.",
            code="invalid_option",
        )


def check_one_per_axis(name: str, values: Sequence[object] | None, image: Input) -> None:
    if values and len(values) not in (1, len(image.size)):
        cure = "Give one value, or one for each axis"
        raise wrong_axes(f"`{name}` has {len(values)} values", image, cure)


def check_same_order(first: Input, second: Input) -> None:
    """Refuse two flows of different vector orders, as when one was stored with its own."""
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
    """Give the ([depth,] height, width) that the options ask for, with None for any left out."""
    if options.depth and len(image.size) == 2:
        raise wrong_axes("`depth` is for volumes", image, "Leave it out")
    return (options.depth, options.height, options.width)[-len(image.size) :]


@contextmanager
def refusing_bad_geometry(code: str = "invalid_option") -> Iterator[None]:
    """Turn an error of the geometry package into a refusal with this code."""
    try:
        yield
    except geometry.GeometryError as error:
        raise InvalidInputError(str(error), code=code) from None


def wrong_axes(fault: str, image: Input, cure: str) -> InvalidInputError:
    """Build the refusal of an option that is for another number of axes than the image has."""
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


def pages_in_doubt(image: Input, why: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{image.part}` does not say whether its {image.size[0]} pages are pictures or a volume, "
        f"{why}. Set `layout={image.layout.replace('D', 'N')}` to keep each page by itself, or "
        f"`layout={image.layout}` for a volume.",
        code="ambiguous_layout",
    )


def spell_size(size: tuple[int, ...]) -> str:
    """Write a size with the width first."""
    return "×".join(map(str, reversed(size)))
