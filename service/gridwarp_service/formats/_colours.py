"""Colour conversions around a kernel: premultiplied alpha, and CMYK to RGB. Channels are last.

Premultiplied colour is colour × alpha with no rescaling. Its float type is wide enough to hold
every such product exactly, so that dividing by alpha gives back the original sample.
"""

import contextlib
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from gridwarp_service.formats._format import Encoded, filled_by

# Stands in for an alpha of 0: too faint to tint a visible pixel, yet a copy keeps hidden colour.
_FAINT = 2.0**-40
_INVISIBLE = 2.0**-30


def premultiplied(encoded: Encoded, *, wide: bool) -> Encoded:
    """Describe a picture as premultiplied floats, in fp64 if `wide`."""

    def fill(out: NDArray[Any]) -> None:
        out[...] = encoded.load()
        premultiply(out)

    dtype = np.float64 if wide or encoded.dtype == np.uint16 else np.float32
    return filled_by(fill, encoded.format, dtype, encoded.shape, encoded.layout, encoded.picture)


def premultiply(pixels: NDArray[Any]) -> None:
    """Multiply float colours by their alpha, in place."""
    opacity = pixels[..., -1]
    opacity[opacity == 0] = _FAINT
    for channel in range(pixels.shape[-1] - 1):  # Faster than broadcasting over few channels.
        pixels[..., channel] *= opacity


def unpremultiply(product: NDArray[Any], white: int, is_bounded: bool = True) -> NDArray[Any]:
    """Divide colours by their alpha, into a new array of floats. Light may pass `white`."""
    pixels = np.zeros(product.shape, product.dtype)
    opacity = product[..., -1]
    covered, faint = opacity != 0, opacity < 1
    for channel in range(pixels.shape[-1] - 1):
        colour = pixels[..., channel]
        with np.errstate(all="ignore"):
            np.divide(product[..., channel], opacity, out=colour, where=covered)
        # A filter's negative lobes can all but cancel alpha, and leave any quotient.
        np.clip(colour, 0, white if is_bounded else np.inf, out=colour, where=faint)
    np.copyto(pixels[..., -1], opacity, where=~(np.abs(opacity) < _INVISIBLE))
    return pixels


def cmyk_to_rgb(inks: NDArray[np.uint8], profile: bytes | None) -> NDArray[Any]:
    """Convert H×W×4 CMYK to sRGB by its profile, or without one as (1 - ink) × (1 - black)."""
    height, width, _ = inks.shape
    image = Image.frombytes("CMYK", (width, height), inks.tobytes())
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):
            source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            return np.asarray(ImageCms.profileToProfile(image, source, srgb, outputMode="RGB"))
    return np.asarray(image.convert("RGB"))
