"""A result's array on its way to a picture, by the contract's rules."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract import pictures
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import WRITERS, Picture, white_of
from gridwarp.contract.pictures.colour import fits_a_profile

_MAX_CHANNELS = 4


class PictureArray(NamedTuple):
    """[N×][D×]H×W×C values, with what is known of them."""

    values: NDArray[Any]
    picture: Picture

    @classmethod
    def of(cls, array: NDArray[Any], picture: Picture) -> Self:
        """`array` may lack the axis of one channel, or have gained those of a batch or several."""
        layout = fitting_layout(picture.layout, array.ndim)
        if layout is None:
            raise InvalidInputError(
                f"The result's shape, {array.shape}, does not tell where its channels are. "
                "Give `layout` in the call.",
                code="ambiguous_layout",
            )
        return cls(*pictures.arrange(array, replace(picture, layout=layout)))

    def for_format(
        self, format: str, mask: NDArray[np.bool_] | None, range: tuple[float, float] | None
    ) -> Self:
        """As that format's writer takes them."""
        values, picture = self
        if range is not None and not range[0] < range[1]:
            detail = "`range` takes (lo, hi) with lo below hi."
            raise InvalidInputError(detail, code="invalid_option")
        writer, is_batch = WRITERS[format], "N" in picture.layout
        batch = len(values) if is_batch and not writer.holds_data else 1
        size, channels = values.shape[is_batch:-1], values.shape[-1]
        pictures.check_fits(format, batch, size, channels, "Use `.numpy()`, or save it as .npy")
        pictures.check_meaning(format, picture, channels)
        if range is None:
            pictures.check_levels(format, values.dtype, picture.white, "The result")
        mask = mask if writer.holds_mask else None
        values, picture = pictures.as_pixels(writer, values, picture, mask, range)
        pictures.check_fits(format, 1, size, values.shape[-1], "Save it as .png")  # A palette's.
        return type(self)(values, picture)

    def encode(self, format: str, options: Options) -> bytes:
        return WRITERS[format].encode(self.values, self.picture, options)

    def for_a_glance(self) -> Self:
        """A volume's middle slice; with no known white, from the least value to the greatest."""
        values, picture = self
        if picture.layout == "DHWC":
            values, picture = values[len(values) // 2], replace(picture, layout="HWC")
        if picture.has_data_channels and not picture.alpha and values.shape[-1] in (2, 4):
            values = values[..., :-1]
        has_white = picture.white in range(1, 2**16 - 1) or values.dtype in (np.uint8, np.bool_)
        return type(self)(values, picture).for_format(
            "png", None, None if has_white else _extent(values)
        )


def as_input_file(array: NDArray[Any], picture: Picture) -> bytes | None:
    """Write a result for another call, in a file that says what it means. None if an array can."""
    if not (format := _format_that_says_all(array, picture)):
        return None
    if format != "tiff":
        return (
            PictureArray.of(array, picture).for_format(format, None, None).encode(format, Options())
        )
    # A TIFF holds an odd depth as it is, so its values are not stretched.
    values, written = PictureArray.of(array, replace(picture, white=None)).for_format(
        format, None, None
    )
    return PictureArray(values, replace(written, white=picture.white)).encode(format, Options())


def guess_layout(shape: tuple[int, ...]) -> str:
    """`CHW` or `HWC` if exactly one of the two candidate channel axes is short enough."""
    if len(shape) < 3:
        return "HW"
    first, last = shape[-3] <= _MAX_CHANNELS, shape[-1] <= _MAX_CHANNELS
    return "" if first == last else "CHW" if first else "HWC"


def fitting_layout(named: str, rank: int) -> str | None:
    lacks_c, lacks_n = "C" * ("C" not in named), "N" * ("N" not in named)
    layouts = named, named.removesuffix("C"), lacks_n + named, lacks_n + named + lacks_c
    return next((each for each in layouts if named and len(each) == rank), None)


def _format_that_says_all(array: NDArray[Any], picture: Picture) -> str | None:
    if picture.scan:
        return "nifti"
    white, channels = white_of(array.dtype), array.shape[-1] if picture.layout[-1:] == "C" else 1
    is_one_picture = picture.layout in ("HW", "HWC") and channels - picture.alpha in (1, 3)
    if picture.png_colour and white and is_one_picture:
        return "png"
    if not fits_a_profile(picture):
        return None
    has_alpha = picture.alpha and white
    if picture.palette or picture.nodata is not None or has_alpha or picture.has_plain_pages:
        return "tiff"
    has_tags = picture.has_measures or picture.profile or picture.png_colour
    is_odd_depth = white and picture.white not in (None, white)
    may_seem_alpha = picture.has_data_channels and channels in (2, 4)
    keeps_its_axes = "N" not in picture.layout and 1 not in array.shape
    return "tiff" if (has_tags or is_odd_depth or may_seem_alpha) and keeps_its_axes else None


def _extent(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest finite value, which are never the same."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))
