"""Checks that a format can hold a result, and converts its values, channels and mask to fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.pictures import avif, exr, gif, jpeg, nifti, png, tags, tiff, webp
from gridwarp.contract.pictures.colour import check_colours, code_points, profile_for
from gridwarp.contract.pictures.record import Picture, Writer

WRITERS: Mapping[str, Writer] = {
    "avif": avif.WRITER,
    "exr": exr.WRITER,
    "gif": gif.WRITER,
    "jpeg": jpeg.WRITER,
    "nifti": nifti.WRITER,
    "png": png.WRITER,
    "tiff": tiff.WRITER,
    "webp": webp.WRITER,
}

_EIGHT, _SIXTEEN = 2**8 - 1, 2**16 - 1


def check_fits(format: str, batch: int, size: tuple[int, ...], channels: int, cure: str) -> None:
    """Refuse a shape that the format cannot hold. `cure` names a tensor format."""
    writer = WRITERS[format]
    if len(size) != 2 and not writer.holds_volumes:
        what, cure = "a volume", f"{cure}, or TIFF"
    elif batch != 1:
        what = f"a batch of {batch} where one image goes"
    elif channels in (2, 4) and channels not in writer.channels:
        colours = "0" if channels == 2 else "0,1,2"
        what = f"{channels} channels, for it has no alpha"
        cure = f"Use PNG or WebP to keep that, or `channels={colours}` to leave it out"
    elif channels not in writer.channels:
        what, cure = f"{channels} channels", f"{cure}, or pick some with `channels`"
    elif max(size) > writer.max_side:
        what = f"a side above {writer.max_side:,} pixels"
    else:
        return
    raise unwritable(format, what, cure)


def unwritable(format: str, what: str, cure: str) -> InvalidInputError:
    """Build the error for a result that its format cannot hold."""
    detail = f"The result's `format`, {format}, cannot hold {what}. {cure}."
    return InvalidInputError(detail, code="unwritable_result")


def check_levels(format: str, dtype: np.dtype[Any], picture: Picture, whose: str) -> None:
    """Refuse values that need a `range`: those with no white, and 16 bits where only 8 fit."""
    dtypes, white = WRITERS[format].dtypes, picture.white or white_of(dtype)
    if not dtypes or dtype == np.bool_ or (white and (white < _SIXTEEN or "uint16" in dtypes)):
        return
    is_light = picture.exr and (picture.png_colour or picture.profile)
    as_shown = "`colorspace=srgb` to show its light, or " if is_light else ""
    raise InvalidInputError(
        f"{whose} holds {'uint16' if white else dtype}, which {format} does not. Give {as_shown}"
        "`range=lo,hi`, the values that become black and white, or use `format=npy`.",
        code="range_required",
    )


def check_meaning(
    format: str,
    dtype: np.dtype[Any],
    picture: Picture,
    channels: int,
    range: tuple[float, ...] | None,
) -> None:
    """Refuse a format in which the values would be shown as something that they are not."""
    writer = WRITERS[format]
    has_own_tags = writer.holds_png_colour or (writer.holds_hdr and code_points(picture))
    if writer.is_for_viewing and not has_own_tags:
        check_colours(picture, format, "Use `format=png`, or `format=npy` for the values alone")
    if writer.check:
        writer.check(dtype, replace(picture, white=_EIGHT) if range else picture, channels)
    channels -= picture.alpha  # That alpha is a mask.
    if picture.has_data_channels and channels in (2, 4) and not writer.holds_data:
        colours, whole = ("0", "0,1") if channels == 2 else ("0,1,2", "0,1,2,3")
        raise InvalidInputError(
            f"The last of the image's {channels} channels is data, and {format} would show it as "
            f"alpha. Use `format=tiff` or `format=npy` to keep it, `channels={colours}` to leave "
            f"it out, or `channels={whole}` if it is alpha.",
            code="unwritable_result",
        )


def arrange(array: NDArray[Any], picture: Picture) -> tuple[NDArray[Any], Picture]:
    """View an array in the picture's layout as [N×][D×]H×W×C, with no batch of 1."""
    layout = picture.layout
    if "C" not in layout:
        array, layout = array[..., np.newaxis], f"{layout}C"
    if "N" in layout and len(array) == 1:
        array, layout = array[0], layout[1:]
    array = np.moveaxis(array, layout.index("C"), -1)
    timing = picture.timing if "N" in layout else None
    return array, replace(picture, layout=f"{layout.replace('C', '')}C", timing=timing)


def as_pixels(
    writer: Writer,
    pixels: NDArray[Any],
    picture: Picture,
    mask: NDArray[np.bool_] | None = None,
    range: tuple[float, ...] | None = None,
) -> tuple[NDArray[Any], Picture]:
    """Convert values from `arrange` that have passed the checks into pixels for `writer`."""
    is_label_map = writer.holds_palette and mask is None and not range
    if picture.palette is not None and writer.is_for_viewing and not is_label_map:
        pixels, picture = _coloured(pixels, picture)
    if picture.alpha and picture.is_premultiplied and (range or not writer.holds_data):
        pixels, picture = (
            _straight(pixels, range or (0, 1)),
            replace(picture, is_premultiplied=False),
        )
    pixels, picture = _levelled(writer, pixels, picture, mask is not None, range)
    has_alpha = pixels.shape[-1] in (2, 4) and _ends_in_alpha(writer, picture)
    if mask is not None:
        opaque = None if has_alpha else picture.white or 1
        pixels = _with_mask(pixels, mask.reshape(pixels.shape[:-1]), opaque)
    picture = replace(picture, alpha=has_alpha or mask is not None)
    if picture.orientation != 1 and not writer.holds_orientation:
        pixels, picture = _upright(pixels, picture.orientation), replace(picture, orientation=1)
    return pixels, replace(picture, profile=profile_for(writer, picture, pixels.shape[-1]))


def _ends_in_alpha(writer: Writer, picture: Picture) -> bool:
    """Tell whether the last of two or four channels is to be written as alpha."""
    if not picture.white:  # Floats are plain data, except on their way into or out of an EXR.
        is_of_an_exr = bool(picture.exr or picture.is_premultiplied or writer.premultiplies)
        return picture.alpha and is_of_an_exr
    # Only a format for data can hold integers whose last channel is no alpha.
    return picture.alpha or writer.premultiplies or not writer.holds_data


def white_of(dtype: np.dtype[Any]) -> int | None:
    return {"B": _EIGHT, "H": _SIXTEEN}.get(dtype.char)


def _levelled(
    writer: Writer,
    pixels: NDArray[Any],
    picture: Picture,
    has_mask: bool,
    range: tuple[float, ...] | None,
) -> tuple[NDArray[Any], Picture]:
    """Convert values to a dtype that the format holds. An integer's maximum becomes white."""
    own = white_of(pixels.dtype)
    if range:
        scan = picture.scan and picture.scan.without_meaning()
        stretched = replace(picture, white=_EIGHT, nodata=None, scan=scan)
        return _stretch(pixels, *range, top=_EIGHT), stretched
    if pixels.dtype == np.bool_ and (has_mask or not writer.holds_data):
        return pixels * np.uint8(_EIGHT), replace(picture, white=_EIGHT)
    white = picture.white or own
    if not (white and writer.is_for_viewing and (own or not writer.holds_data)):
        return pixels, replace(picture, white=white)
    top = _SIXTEEN if white > _EIGHT and "uint16" in (writer.dtypes or ["uint16"]) else _EIGHT
    if not white == own == top:
        pixels = _stretch(pixels, 0, white, top=top)
        if picture.nodata is not None:
            mark = _stretch(np.array([picture.nodata]), 0, white, top=top)
            picture = replace(picture, nodata=float(mark[0]))
    return pixels, replace(picture, white=top)


def _stretch(values: NDArray[Any], *ends: float, top: int) -> NDArray[Any]:
    """Map the range `ends` to 0..`top`. Values beyond it saturate, and NaN becomes 0."""
    low, high = ends
    wide = np.float64 if top > _EIGHT or values.itemsize > 4 or values.dtype.char in "iI" else "f"
    with np.errstate(all="ignore"):
        levels = np.subtract(values, low, dtype=wide, casting="unsafe")
        levels *= top / (high - low)
    np.rint(np.minimum(np.fmax(levels, 0, out=levels), top, out=levels), out=levels)
    return np.asarray(levels, np.min_scalar_type(top))


def _straight(pixels: NDArray[Any], range: tuple[float, ...]) -> NDArray[Any]:
    """Divide colours by an alpha from 0 to 1, and spread that over the colours' range."""
    out, (low, high) = pixels.astype(np.float32), range
    colours, opacity = out[..., :-1], out[..., -1:]
    with np.errstate(all="ignore"):
        np.divide(colours, opacity, out=colours, where=opacity > 0)
        opacity[...] = low + opacity * (high - low)
    return out


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    turned = pixels.swapaxes(-3, -2) if tags.swaps_sides(orientation) else pixels
    return np.flip(turned, tuple("HW".index(axis) - 3 for axis in tags.FLIPS[orientation]))


def _coloured(indices: NDArray[Any], picture: Picture) -> tuple[NDArray[Any], Picture]:
    entries = png.palette_entries(picture, 256)
    has_alpha = bool((entries[:, 3] < _EIGHT).any())
    colours = entries[:, : 3 + has_alpha][indices[..., 0]]
    return colours, replace(picture, palette=None, nodata=None, alpha=has_alpha)


def _with_mask(pixels: NDArray[Any], mask: NDArray[np.bool_], opaque: int | None) -> NDArray[Any]:
    """Clear alpha where the mask is false: the last channel, or a new one that is `opaque`."""
    channels = pixels.shape[-1]
    out = np.empty((*mask.shape, channels + (opaque is not None)), pixels.dtype)
    out[..., :channels] = pixels
    if opaque is not None:
        out[..., -1] = opaque
    np.copyto(out[..., -1], out.dtype.type(0), where=~mask)
    return out
