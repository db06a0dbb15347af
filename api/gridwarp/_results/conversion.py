"""Convert a result's array into a picture, by the same rules as the server."""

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
    """[N×][D×]H×W×C values, with the `Picture` that describes them."""

    values: NDArray[Any]
    picture: Picture

    @classmethod
    def of(cls, array: NDArray[Any], picture: Picture) -> Self:
        """Rearrange `array`, which may have more or fewer N and C axes than `picture` names."""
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
        """Convert the values for that format's writer, or refuse what the format cannot hold."""
        values, picture = self
        if range is not None and not range[0] < range[1]:
            detail = "`range` takes (lo, hi) with lo below hi."
            raise InvalidInputError(detail, code="invalid_option")
        writer, is_batch = WRITERS[format], "N" in picture.layout
        batch = len(values) if is_batch and not writer.holds_series(picture) else 1
        size, channels = values.shape[is_batch:-1], values.shape[-1]
        pictures.check_fits(format, batch, size, channels, "Use `.numpy()`, or save it as .npy")
        pictures.check_meaning(format, values.dtype, picture, channels, range)
        if range is None:
            pictures.check_levels(format, values.dtype, picture, "The result")
        mask = mask if writer.holds_mask else None
        values, picture = pictures.as_pixels(writer, values, picture, mask, range)
        pictures.check_fits(format, 1, size, values.shape[-1], "Save it as .png")  # A palette's.
        return type(self)(values, picture)

    def encode(self, format: str, options: Options) -> bytes:
        return WRITERS[format].encode(self.values, self.picture, options)

    def for_a_glance(self) -> Self:
        """Make a preview: of a volume's middle slice, and stretched if its white is unknown."""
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
    """Write a result as another call's input file, to keep its tags. None if an array will do."""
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
    """Guess `HW`, `CHW` or `HWC` from a shape. It is empty if the channel axis is in doubt."""
    if len(shape) < 3:
        return "HW"
    first, last = shape[-3] <= _MAX_CHANNELS, shape[-1] <= _MAX_CHANNELS
    return "" if first == last else "CHW" if first else "HWC"


def fitting_layout(named: str, rank: int) -> str | None:
    """Add or drop N and C until the layout has `rank` axes. None if that cannot be done."""
    lacks_c, lacks_n = "C" * ("C" not in named), "N" * ("N" not in named)
    layouts = named, named.removesuffix("C"), lacks_n + named, lacks_n + named + lacks_c
    return next((each for each in layouts if named and len(each) == rank), None)


def _format_that_says_all(array: NDArray[Any], picture: Picture) -> str | None:
    """Choose a format that keeps all of `picture`'s tags. None if none is needed, or none fits."""
    if picture.scan:
        return "nifti"
    if picture.exr and not picture.white and picture.layout in ("HW", "HWC"):
        return "exr"
    white, channels = white_of(array.dtype), array.shape[-1] if picture.layout[-1:] == "C" else 1
    is_one_picture = picture.layout in ("HW", "HWC") and picture.png_colour
    is_animation = picture.layout in ("NHW", "NHWC") and picture.timing
    if white and channels - picture.alpha in (1, 3) and (is_one_picture or is_animation):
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
    """Give the least and the greatest finite value, moved apart if they are equal."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))
