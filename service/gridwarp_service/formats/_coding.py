"""What a kernel filters in place of a picture's own levels, and the way back from its result.

That may be sRGB in place of other colours, linear light, colour multiplied by alpha, or all three.
A worker converts opaque 8-bit pictures, which is quickest. The others are converted here, as they
are decoded. Channels are last.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import Picture, colour, light, white_of
from gridwarp.contract.pictures.light import Colours
from gridwarp_service.formats import _colours
from gridwarp_service.formats._format import Encoded, filled_by

_EIGHT, _SIXTEEN = 2**8 - 1, 2**16 - 1
# Light fits in 16 bits if the darkest level of 8 gets this many steps, as sRGB's does.
_LEAST_STEPS = 16
# A filter's overshoot takes floats a little beyond black and white, and another scale much further.
_OVERSHOOT = 0.25
# A strip stays in the cache, and is too small for BLAS to start threads.
_STRIP_PIXELS, _PIXELS_PER_THREAD, _MOST_THREADS = 2**14, 2**18, 4
# Little CMS takes milliseconds to prepare for each strip.
_LITTLE_CMS_PIXELS = 2**20


class Recolouring(NamedTuple):
    """The fields of the kernel library's `Conversion`."""

    curve: bytes
    matrix: tuple[float, ...]
    result_curve: bytes
    dtype: str


class _Change(NamedTuple):
    """What `linear_light` and `colorspace` ask of an image's levels."""

    colours: Colours
    shown: Colours
    """The result's colours."""
    is_light: bool
    white: int
    planes: int
    """The number of colours. A further channel is alpha."""


@dataclass(frozen=True)
class Coding:
    """How the values that a kernel filters differ from those that the caller gets."""

    white: int
    """The level of white in the result."""
    scale: int
    """The value of white, and of opaque, in the kernel's arrays."""
    count: int
    """The number of colours. A further channel is alpha."""
    is_premultiplied: bool = False
    light: Colours | None = None
    """What the result's levels mean, if the kernel's values are light."""

    def fill(self, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
        """Express the option `fill`, which is a colour of the result, as the kernel's values."""
        pixel = np.full((1, channels), values, np.float64)
        if self.light:
            if not ((pixel >= 0) & (pixel <= self.white)).all():
                detail = f"`fill` must be a colour here. Give values from 0 to {self.white}."
                raise InvalidInputError(detail, code="invalid_option")
            pixel /= self.white
            pixel[:, : self.count] = self.light.to_light(pixel[:, : self.count], 1)
            pixel *= self.scale
        if self.is_premultiplied:
            _colours.premultiply(pixel)
        return tuple(pixel[0].tolist())

    def restore(self, values: NDArray[Any], options: Options, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Convert a kernel's result to the caller's, with `channels`, `mean` and `std` applied."""
        pixels, order = values.reshape(-1, values.shape[-1]), list(options.channels or ())
        out = np.empty((len(pixels), len(order) or pixels.shape[1]), dtype)

        def convert(strip: slice) -> None:
            levels = self._restored(pixels[strip])
            levels = levels[:, order] if order else levels
            if options.normalises:
                levels -= options.mean or 0
                levels /= options.std or 1
            _store(levels, out[strip])

        _in_strips(convert, len(pixels))
        return out.reshape(*values.shape[:-1], out.shape[1])

    def _restored(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.is_premultiplied:
            values = _colours.unpremultiply(values, self.scale, is_bounded=self.white > 1)
        if not self.light:
            return values
        shares = values / self.scale
        shown, opacity = shares[:, : self.count], shares[:, self.count :]
        levels = shown if self.light.is_linear else self.light.to_levels(shown, 1)
        return np.hstack([levels, opacity]) * self.white


def recode(
    encoded: Encoded, options: Options, part: str, *, weighs_by_alpha: bool, is_layer: bool
) -> tuple[Encoded, Coding | None, Recolouring | None]:
    """Describe an image as its kernel takes it, and with the colour tags of its result.

    Args:
        encoded: The image as its file has it.
        options: `linear_light` and `colorspace` are read.
        part: What refusals call it.
        weighs_by_alpha: Whether its colours are to be multiplied by its alpha.
        is_layer: Whether it is mixed with other images, by a kernel that wants straight alpha.
    """
    assert encoded.layout
    picture, white = encoded.picture or Picture(), white_of(encoded.dtype) or 1
    channels = encoded.shape[encoded.layout.index("C")] if "C" in encoded.layout else 1
    colours = _colours_to_change(encoded, options, channels, part, is_layer)
    if picture.is_premultiplied and (is_layer or colours):
        encoded = _per_pixel(encoded, lambda pixels: _colours.unpremultiply(pixels, 1, False))
        encoded = replace(encoded, picture=replace(picture, is_premultiplied=False))
        weighs_by_alpha = not (is_layer or options.copies_pixels)
    coding, recolouring = Coding(white, white, channels - picture.alpha), None
    if colours:
        white, count = picture.white or white, 1 if channels < 3 else 3
        shown = light.srgb() if options.colorspace else colours
        change = _Change(colours, shown, _filters_light(options, shown, is_layer), white, count)
        encoded, recolouring = _changed(encoded, change, channels, part, is_layer)
        if change.is_light:
            coding = Coding(white, _SIXTEEN if recolouring else 1, count, light=shown)
        if shown is not colours:
            encoded = _tagged_as_srgb(encoded, white)
    if weighs_by_alpha:
        encoded = _colours.premultiplied(encoded, wide=options.precision == "fp64")
        coding = replace(coding, is_premultiplied=True)
    return encoded, coding if coding.light or weighs_by_alpha else None, recolouring


def _filters_light(options: Options, colours: Colours, is_layer: bool) -> bool:
    """Tell whether the levels must become light. Layers always do, which gives them one scale."""
    is_needless = options.copies_pixels or colours.is_linear
    return options.linear_light and (is_layer or not is_needless)


def _colours_to_change(
    encoded: Encoded, options: Options, channels: int, part: str, is_layer: bool
) -> Colours | None:
    """Read what the levels mean, if the options change them. Refuse values that are no colours."""
    picture = encoded.picture or Picture()
    if not options.colorspace and (not options.linear_light or (picture.exr and not is_layer)):
        return None
    asked = "`colorspace`" if options.colorspace else "`linear_light`"

    def refuse(fault: str, cure: str = "Leave it out") -> InvalidInputError:
        detail = f"{asked} is for pictures of light, and `{part}` {fault}. {cure}."
        return InvalidInputError(detail, code="invalid_option")

    if (colours := light.colours_of(picture, channels)) is None:
        raise refuse("is tagged with a narrow range or a logarithmic curve")
    if options.colorspace and colours.is_hdr:
        raise refuse("is HDR, which no tone mapping here brings into sRGB")
    if picture.exr and not (picture.png_colour or picture.profile):
        raise refuse("has other channels than colours", "Pick a layer with `image_key`")
    if colours is light.srgb() and not _filters_light(options, colours, is_layer):
        return None
    if encoded.dtype.kind in "ib" or (encoded.dtype.kind == "u" and encoded.dtype.itemsize > 2):
        raise refuse(f"holds {encoded.dtype}, which has no white", "Send uint8, uint16 or floats")
    if channels > 4 or (encoded.picture and channels - picture.alpha not in (1, 3)):
        raise refuse(f"has {channels} channels, and not one or three colours and any alpha")
    if options.nodata_or(encoded.nodata) is not None:
        raise refuse("has holes that `nodata` marks")
    return colours


def _tagged_as_srgb(encoded: Encoded, white: int) -> Encoded:
    assert encoded.picture
    tags: dict[str, Any] = {"profile": None, "png_colour": colour.SRGB, "white": white}
    return replace(encoded, picture=replace(encoded.picture, exr=None, **tags))


def _changed(
    encoded: Encoded, change: _Change, channels: int, part: str, is_layer: bool
) -> tuple[Encoded, Recolouring | None]:
    """Have the change made in the quickest way: by a worker, by Little CMS, or by tables here."""
    is_bytes = encoded.dtype == np.uint8 and change.white == _EIGHT
    is_converted = change.shown is not change.colours
    is_plain = channels == change.planes and not is_layer and "D" not in (encoded.layout or "")
    if is_bytes and is_plain and not (is_converted and change.colours.profile):
        return encoded, _for_a_worker(change)
    if is_bytes and is_converted and change.planes == 3 and not change.is_light:
        profile = colour.rgb_profile(encoded.picture or Picture(), channels) or b""
        by_profile = partial(light.bytes_in_srgb, profile)
        return _per_pixel(encoded, by_profile, strip_pixels=_LITTLE_CMS_PIXELS), None
    dtype = np.float32 if change.is_light else None
    return _per_pixel(encoded, partial(_convert, change, part), dtype), None


@lru_cache(maxsize=16)
def _for_a_worker(change: _Change) -> Recolouring:
    colours, shown, is_light, white, count = change
    levels = np.arange(white + 1, dtype=np.uint8)
    curve, result_curve = colours.to_light(levels, white), shown.to_light(levels, white)
    is_mixed = shown is not colours and count == 3
    matrix = colours.matrix if is_mixed and colours.matrix is not None else np.eye(count)
    is_narrow = result_curve[1] * _SIXTEEN >= _LEAST_STEPS
    dtype = "uint8" if not is_light else "uint16" if is_narrow else "float32"
    return Recolouring(curve.tobytes(), (*matrix.ravel().tolist(),), result_curve.tobytes(), dtype)


def _convert(change: _Change, part: str, pixels: NDArray[Any]) -> NDArray[Any]:
    """Convert K×C pixels to light from 0 to 1, or to levels."""
    colours, shown, is_light, white, count = change
    levels, opacity = _checked(pixels[:, :count], colours, part), pixels[:, count:]
    if shown is colours:
        values = colours.to_light(levels, white)
    else:
        values = colours.to_srgb_light(levels, white).clip(0, 1)
    if is_light:
        return np.hstack([values, opacity / np.float32(white)])
    return np.hstack([shown.to_levels(values, white), opacity])


def _checked(levels: NDArray[Any], colours: Colours, part: str) -> NDArray[Any]:
    """Refuse floats that are on another scale than 0 to 1, where a curve must be undone."""
    if levels.dtype.kind != "u" and not colours.is_linear:
        stray = levels[~(abs(levels - 0.5) <= 0.5 + _OVERSHOOT)]
        if stray.size:
            raise InvalidInputError(
                f"`{part}` holds {float(stray[0]):g}, and `linear_light` and `colorspace` take "
                "floats from 0 to 1. Divide them by the value of white, or send integers.",
                code="invalid_option",
            )
    return levels


def _per_pixel(
    encoded: Encoded,
    convert: Callable[[NDArray[Any]], NDArray[Any]],
    dtype: type[np.generic] | None = None,
    strip_pixels: int = _STRIP_PIXELS,
) -> Encoded:
    """Describe an image whose K×C pixels pass through `convert`."""
    layout = encoded.layout or ""

    def as_pixels(array: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(array, layout.index("C"), -1) if "C" in layout else array[..., None]

    def fill(out: NDArray[Any]) -> None:
        shape = (place := as_pixels(out)).shape
        pixels, converted = (
            each.reshape(-1, shape[-1]) for each in (as_pixels(encoded.load()), place)
        )
        _in_strips(
            lambda strip: _store(convert(pixels[strip]), converted[strip]),
            len(pixels),
            strip_pixels,
        )
        if not np.may_share_memory(converted, out):
            place[...] = converted.reshape(shape)

    how = encoded.shape, layout, encoded.picture
    return filled_by(fill, encoded.format, dtype or encoded.dtype, *how)


def _store(values: NDArray[Any], out: NDArray[Any]) -> None:
    """Round values, which may be overwritten, into `out`. Integers saturate, and NaN is 0."""
    if out.dtype.kind == "u" and values.dtype.kind == "f":
        np.fmax(values, 0, out=values)
        np.rint(np.minimum(values, np.iinfo(out.dtype).max, out=values), out=values)
    with np.errstate(over="ignore"):
        np.copyto(out, values, casting="unsafe")


def _in_strips(convert: Callable[[slice], object], length: int, step: int = _STRIP_PIXELS) -> None:
    """Call `convert` on each strip of so many pixels, on several cores if there are many."""
    strips = [slice(start, start + step) for start in range(0, length, step)]
    threads = min(length // _PIXELS_PER_THREAD, os.cpu_count() or 1, _MOST_THREADS) or 1

    def run(share: int) -> None:
        for strip in strips[share::threads]:
            convert(strip)

    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(run, range(threads)))
