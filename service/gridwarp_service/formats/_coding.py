"""What a kernel filters in place of a picture's own levels, and the way back from its result.

That may be colour multiplied by alpha, or linear light, or both. Conversion to sRGB is part of the
way back where it can be, since a result is mostly far smaller than its picture. Channels are last.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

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
_STRIP_PIXELS, _STRIPS_PER_THREAD, _MOST_THREADS = 2**14, 16, 4


@dataclass(frozen=True)
class Coding:
    """How the values that a kernel filters differ from those that the caller gets."""

    white: int
    """The level of white in the file, and in the result."""
    scale: int
    """The value of white, and of opaque, in the kernel's arrays."""
    count: int
    """The number of colours. A further channel is alpha."""
    is_premultiplied: bool = False
    colours: Colours | None = None
    """What the file's levels mean, if either of the next two is set."""
    is_light: bool = False
    converts: bool = False
    """Whether the result is converted to sRGB."""

    def kernel_dtype(self, image: np.dtype[Any], final: np.dtype[Any]) -> np.dtype[Any]:
        """Choose the dtype of the kernel's result, from its image's and from the caller's."""
        if self.is_light and image == np.uint16 and final == np.uint8 and not self.converts:
            return image
        return image if image == np.float64 else np.dtype(np.float32)

    def fill(self, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
        """Express the option `fill`, which is a colour of the result, as the kernel's values."""
        pixel = np.full((1, channels), values, np.float64)
        if self.colours:
            if not ((pixel >= 0) & (pixel <= self.white)).all():
                detail = f"`fill` must be a colour here. Give values from 0 to {self.white}."
                raise InvalidInputError(detail, code="invalid_option")
            shares = pixel / self.white
            own = (light.srgb() if self.converts else self.colours).to_light(shares, 1)
            own = own[:, : self.count]
            if self.converts and self.count == 3 and self.colours.matrix is not None:
                own = own @ np.linalg.pinv(self.colours.matrix)
            shares[:, : self.count] = own if self.is_light else self._levels(own, 1)
            pixel = shares * self.scale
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
                levels = (levels - np.array(options.mean or 0, levels.dtype)) / np.array(
                    options.std or 1, levels.dtype
                )
            _store(levels, out[strip])

        _in_strips(convert, len(pixels))
        return out.reshape(*values.shape[:-1], out.shape[1])

    def _restored(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.is_premultiplied:
            values = _colours.unpremultiply(values, self.scale, is_bounded=self.white > 1)
        if not self.colours:
            return values
        if values.dtype == np.uint16:
            return _from_sixteen_bits(self.colours).take(values, mode="clip")
        own = values[:, : self.count]
        if self.is_light:
            shown = own / np.float32(self.scale) if self.scale > 1 else own
        else:
            shown = self.colours.to_light(own, self.scale)
        if self.converts:
            levels = light.srgb().to_levels(self.colours.with_srgb_primaries(shown), self.white)
        else:
            levels = self._levels(shown, self.white)
        opacity = values[:, self.count :] * (self.white / self.scale)
        return np.hstack([levels, opacity]) if opacity.size else levels

    def _levels(self, shown: NDArray[Any], white: int) -> NDArray[Any]:
        assert self.colours
        return shown * white if self.colours.is_linear else self.colours.to_levels(shown, white)


def recode(
    encoded: Encoded, options: Options, part: str, *, weighs_by_alpha: bool, is_layer: bool
) -> tuple[Encoded, Coding | None]:
    """Describe an image as its kernel takes it, and with the colour tags of its result.

    Args:
        encoded: The image as its file has it.
        options: `linear_light` and `colorspace` are read.
        part: What refusals call it.
        weighs_by_alpha: Whether its colours are to be multiplied by its alpha.
        is_layer: Whether it is mixed with other images, by a kernel that wants straight alpha.
    """
    assert encoded.layout
    picture = encoded.picture or Picture()
    channels = encoded.shape[encoded.layout.index("C")] if "C" in encoded.layout else 1
    if is_layer and picture.is_premultiplied:
        encoded = _per_pixel(encoded, lambda pixels: _colours.unpremultiply(pixels, 1, False))
        encoded = replace(encoded, picture=(picture := replace(picture, is_premultiplied=False)))
    coding = Coding(white := white_of(encoded.dtype) or 1, white, channels - picture.alpha)
    if colours := _colours_to_change(encoded, options, channels, part, is_layer):
        white = picture.white or white
        coding = Coding(white, white, 1 if channels < 3 else 3, picture.is_premultiplied, colours)
        if options.colorspace and colours is not light.srgb():
            encoded, coding = _in_srgb(encoded, coding, part, is_layer)
        if _filters_light(options, colours, is_layer):
            encoded, coding = _as_light(encoded, coding, part, is_layer or channels > coding.count)
        if not (coding.is_light or coding.converts):
            coding = replace(coding, colours=None)
    if weighs_by_alpha:
        encoded = _colours.premultiplied(encoded, wide=options.precision == "fp64")
        coding = replace(coding, is_premultiplied=True)
    return encoded, coding if coding.colours or weighs_by_alpha else None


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


def _in_srgb(encoded: Encoded, coding: Coding, part: str, is_layer: bool) -> tuple[Encoded, Coding]:
    """Tag an image as sRGB, and have its result converted; or else convert the image itself."""
    colours, count, white, picture = coding.colours, coding.count, coding.white, encoded.picture
    assert colours
    assert picture
    picture = replace(
        picture,
        profile=None,
        png_colour=colour.SRGB,
        is_premultiplied=False,
        white=picture.white or (1 if white == 1 else None),
        exr=None,
    )
    # Tables have no inverse for `fill`, and only decoding shows whether floats have a white of 1.
    if not (is_layer or colours.profile or (white == 1 and not colours.is_linear)):
        return replace(encoded, picture=picture), replace(coding, converts=True)

    def convert(pixels: NDArray[Any]) -> NDArray[Any]:
        shown = colours.to_srgb_light(_checked(pixels[:, :count], colours, part), white)
        return np.hstack([light.srgb().to_levels(shown, white), pixels[:, count:]])

    converted = replace(_per_pixel(encoded, convert), picture=picture)
    return converted, replace(coding, colours=light.srgb())


def _as_light(encoded: Encoded, coding: Coding, part: str, is_wide: bool) -> tuple[Encoded, Coding]:
    """Describe an image as light: as floats from 0 to 1, or unless `is_wide` perhaps in 16 bits."""
    colours, count, white = coding.colours, coding.count, coding.white
    assert colours
    if encoded.dtype == np.uint8 and not is_wide and _to_sixteen_bits(colours)[1] >= _LEAST_STEPS:

        def fill(out: NDArray[Any]) -> None:
            _widen(encoded.load().reshape(-1), _for_pairs(colours), out.reshape(-1))

        how = encoded.format, np.uint16, encoded.shape, encoded.layout, encoded.picture
        return filled_by(fill, *how), replace(coding, scale=_SIXTEEN, is_light=True)

    def convert(pixels: NDArray[Any]) -> NDArray[Any]:
        shown = colours.to_light(_checked(pixels[:, :count], colours, part), white)
        return np.hstack([shown, pixels[:, count:] / np.float32(white)])

    return _per_pixel(encoded, convert, np.float32), replace(coding, scale=1, is_light=True)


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


@lru_cache(maxsize=8)
def _to_sixteen_bits(colours: Colours) -> NDArray[np.uint16]:
    shown = colours.to_light(np.arange(_EIGHT + 1, dtype=np.uint8), _EIGHT)
    return np.rint(shown * _SIXTEEN).astype(np.uint16)


@lru_cache(maxsize=8)
def _for_pairs(colours: Colours) -> NDArray[np.uint32]:
    """Tabulate the light of two neighbouring bytes at once, which halves the lookups."""
    pairs = np.arange(_SIXTEEN + 1, dtype=np.uint16).view(np.uint8)
    return _to_sixteen_bits(colours)[pairs].view(np.uint32)


@lru_cache(maxsize=8)
def _from_sixteen_bits(colours: Colours) -> NDArray[np.uint8]:
    return np.rint(colours.to_levels(np.linspace(0, 1, _SIXTEEN + 1), _EIGHT)).astype(np.uint8)


def _widen(levels: NDArray[np.uint8], table: NDArray[np.uint32], out: NDArray[np.uint16]) -> None:
    even = len(levels) // 2 * 2
    pairs, wide = levels[:even].view(np.uint16), out[:even].view(np.uint32)
    _in_strips(lambda strip: table.take(pairs[strip], out=wide[strip], mode="clip"), len(pairs))
    out[even:] = table[levels[even:].repeat(2).view(np.uint16)].view(np.uint16)[::2]


def _per_pixel(
    encoded: Encoded,
    convert: Callable[[NDArray[Any]], NDArray[Any]],
    dtype: type[np.generic] | None = None,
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
        _in_strips(lambda strip: _store(convert(pixels[strip]), converted[strip]), len(pixels))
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


def _in_strips(convert: Callable[[slice], object], length: int) -> None:
    """Call `convert` on each strip of so many pixels, on several cores if there are many."""
    strips = [slice(start, start + _STRIP_PIXELS) for start in range(0, length, _STRIP_PIXELS)]
    threads = min(len(strips) // _STRIPS_PER_THREAD, os.cpu_count() or 1, _MOST_THREADS) or 1

    def run(share: int) -> None:
        for strip in strips[share::threads]:
            convert(strip)

    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(run, range(threads)))
