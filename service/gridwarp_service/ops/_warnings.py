"""What is legal in a call, but probably not what was meant."""

from collections.abc import Iterator, Sequence

from gridwarp import RequestWarning
from gridwarp.contract.options import ResizeOptions, SamplingOptions
from gridwarp_service.ops._items import Item
from gridwarp_service.ops._library import rules


def find_warnings(items: Sequence[Item]) -> Iterator[RequestWarning]:
    """At most one of each code, however many images there are."""
    options = items[0].result.output.options
    # Occlusion and `field_nodata` make unknown coordinates, which `fill` is then meant for.
    # Forms send the default of 0 unasked. A splat's `fill` has nothing to do with its padding.
    if (
        isinstance(options, SamplingOptions)
        and any(options.fill)
        and "constant" not in options.padding
        and options.field_nodata is None
        and items[0].plan.keywords["padding"] != rules.VOXEL_EDGES
        and not any(source.input.part.startswith("backward_flow") for source in items[0].sources)
    ):
        yield RequestWarning(
            "fill_without_constant",
            f"With `padding={','.join(options.padding)}`, `fill` is used only where a coordinate "
            "is unknown. Set `padding=constant` to have it beyond the edge too.",
        )
    if isinstance(options, ResizeOptions) and any(options.fill) and options.fit != "pad":
        yield RequestWarning("fill_without_pad", "A resize uses `fill` only with `fit=pad`.")
    images = (item.image for item in items if options.layout not in (None, item.image.layout))
    if image := next(images, None):
        yield RequestWarning(
            "layout_ignored",
            f"`layout={options.layout}` names the axes of an array, and `{image.part}` is a file "
            f"that fixes its own, so it is read as {image.layout}. Leave `layout` out. "
            "`out_layout` sets the result's axes.",
        )
    if item := next(filter(_blends_pages, items), None):
        yield RequestWarning(
            "pages_as_volume",
            f"The {item.image.size[0]} pages of `{item.image.part}` were blended as a volume, into "
            f"{item.plan.size[0]}. Set `layout=NHW` (in colour, NHWC) to keep each page, or DHW "
            "if a volume is meant.",
        )
    if item := next(filter(_makes_data_alpha, items), None):
        yield RequestWarning(
            "channel_as_alpha",
            f"The last channel of `{item.image.part}` is data, and {item.result.output.format} "
            "holds it as alpha. Use `format=tiff` or `format=npy` to keep it data.",
        )
    if item := next(filter(_loses_colour_tags, items), None):
        yield RequestWarning(
            "colour_tags_dropped",
            f"`{item.image.part}` is tagged as other than sRGB, which {item.result.output.format} "
            "cannot say, so its colours will look wrong. Use `format=png`.",
        )


def _blends_pages(item: Item) -> bool:
    picture, options = item.image.encoded.picture, item.result.output.options
    is_guessed = picture and picture.has_plain_pages and not options.layout
    is_unasked = isinstance(options, ResizeOptions) and not options.depth
    return bool(is_guessed and is_unasked and item.plan.size[0] != item.image.size[0])


def _makes_data_alpha(item: Item) -> bool:
    output, picture = item.result.output, item.image.encoded.picture
    is_data = picture is not None and not picture.alpha and not output.options.channels
    return is_data and output.format in ("png", "webp") and output.channels in (2, 4)


def _loses_colour_tags(item: Item) -> bool:
    output = item.result.output
    return b"cICP" in output.picture.png_colour and output.format in ("jpeg", "webp", "tiff")
