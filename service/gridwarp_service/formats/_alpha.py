"""Alpha: premultiplied for filtering, divided out afterwards, and the place for a mask.

Premultiplied colour is colour × alpha with no rescaling, in a float wide enough to hold every such
product exactly, so that dividing gives back the very sample. Channels are last throughout.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp_service.formats._encoded import Encoded, filled_by

# Stands in for an alpha of 0: too faint to tint a visible pixel, yet a copy keeps hidden colour.
_FAINT = 2.0**-40
_INVISIBLE = 2.0**-30


def premultiplied(encoded: Encoded, *, wide: bool) -> Encoded:
    """A picture of 8 or 16 bits with its colours weighed by its alpha; in fp64 if `wide`."""

    def fill(out: NDArray[Any]) -> None:
        out[...] = encoded.load()
        weigh(out)

    dtype = np.float64 if wide or encoded.dtype != np.uint8 else np.float32
    return filled_by(fill, encoded.format, dtype, encoded.shape, encoded.layout, encoded.picture)


def weigh(pixels: NDArray[Any]) -> None:
    """Premultiply floats in place."""
    opacity = pixels[..., -1]
    opacity[opacity == 0] = _FAINT
    for channel in range(pixels.shape[-1] - 1):  # Long loops, where broadcasting makes short ones.
        pixels[..., channel] *= opacity


def straight(weighed: NDArray[Any], white: int) -> NDArray[Any]:
    """Undo `weigh`, into new floats."""
    pixels = np.zeros(weighed.shape, weighed.dtype)
    opacity = weighed[..., -1]
    covered, faint = opacity != 0, opacity < 1
    for channel in range(pixels.shape[-1] - 1):
        colour = pixels[..., channel]
        with np.errstate(all="ignore"):
            np.divide(weighed[..., channel], opacity, out=colour, where=covered)
        # A filter's negative lobes can all but cancel alpha, and leave any quotient.
        np.clip(colour, 0, white, out=colour, where=faint)
    np.copyto(pixels[..., -1], opacity, where=~(np.abs(opacity) < _INVISIBLE))
    return pixels


def with_mask(pixels: NDArray[Any], mask: NDArray[np.bool_], opaque: float | None) -> NDArray[Any]:
    """Clear alpha where the mask is false: the last channel, or a new one that is `opaque`."""
    channels = pixels.shape[-1]
    out = np.empty((*mask.shape, channels + (opaque is not None)), pixels.dtype)
    out[..., :channels] = pixels
    if opaque is not None:
        out[..., -1] = opaque
    np.copyto(out[..., -1], out.dtype.type(0), where=~mask)
    return out
