"""What is legal in a call, but probably not what was meant."""

from collections.abc import Iterator, Sequence

from gridwarp import RequestWarning
from gridwarp.contract.options import SamplingOptions
from gridwarp_service.ops._validation import Item


def find_warnings(items: Sequence[Item]) -> Iterator[RequestWarning]:
    """At most one of each code, however many images there are."""
    options = items[0].result.output.options
    # Forms send the default of 0 unasked. A splat's `fill` has nothing to do with its padding.
    if (
        isinstance(options, SamplingOptions)
        and any(options.fill)
        and "constant" not in options.padding
    ):
        yield RequestWarning(
            "fill_without_constant",
            f"With `padding={','.join(options.padding)}`, `fill` is used only where a coordinate "
            "is unknown. Set `padding=constant` to have it beyond the edge too.",
        )
    images = (item.image for item in items if options.layout not in (None, item.image.layout))
    if image := next(images, None):
        yield RequestWarning(
            "layout_ignored",
            f"`layout={options.layout}` names the axes of an array, and `{image.part}` is a file "
            f"that fixes its own, so the result is {image.layout}. Leave `layout` out and "
            "transpose the result, or send the pixels as npy.",
        )
