"""What a TIFF's samples mean: light, a palette's indices or inks."""

from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from gridwarp.contract.calls import bytes_in
from gridwarp_service.formats import _cmyk
from gridwarp_service.formats._encoded import Encoded, filled_by, unsupported

CURE = "Send it as grey or RGB, in integers or floats"


def interpret(encoded: Encoded, page: tifffile.TiffPage, part: str) -> Encoded:
    """Turn samples into grey or RGB, or refuse their colour model."""
    kind, layout = page.photometric, encoded.layout or ""
    if kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return _from_light(encoded, page, colours=1)
    is_bytes = encoded.dtype == np.uint8 and page.bitspersample == 8 and "C" in layout
    # YCbCr is converted as it is decoded.
    if kind == PHOTOMETRIC.RGB or (kind, is_bytes, page.samplesperpixel) == (
        PHOTOMETRIC.YCBCR,
        True,
        3,
    ):
        return _from_light(encoded, page, colours=3)
    is_indexed = encoded.dtype.kind in "bu" and layout.endswith("HW") and "C" not in layout
    if kind == PHOTOMETRIC.PALETTE and is_indexed and page.colormap is not None:
        return _from_palette(encoded, page.colormap)
    if kind == PHOTOMETRIC.SEPARATED and is_bytes and page.samplesperpixel == 4:
        return _from_inks(encoded, layout)
    model = f"the colour model {getattr(kind, 'name', kind)}"
    samples = f"{page.samplesperpixel} samples of {page.bitspersample} bits"
    raise unsupported(part, f"a TIFF in {model}, with {samples}", CURE)


def is_bilevel(page: tifffile.TiffPage) -> bool:
    """Whether it is a picture in black and white, and not an array of bool that tifffile wrote."""
    return page.bitspersample == 1 and not page.parent.is_shaped


def _from_light(encoded: Encoded, page: tifffile.TiffPage, colours: int) -> Encoded:
    """The samples with black at zero and straight alpha. Floats are data, and stay as they are."""
    assert encoded.picture
    layout, is_unsigned = encoded.layout or "", encoded.dtype in (np.uint8, np.uint16)
    extra = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = page.samplesperpixel == colours + 1 and "C" in layout
    has_alpha &= extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    is_negative = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
    # tifffile marks the bool arrays that it writes as white-is-zero, but means them as they are.
    is_negative &= is_unsigned or is_bilevel(page)
    # It stretches samples of several sizes, such as 5, 6 and 5 bits, over their dtype.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * encoded.dtype.itemsize
    white = 2 ** min(bits, 64) - 1
    is_stretched = encoded.dtype == np.uint8 and white in (3, 15)  # As in a PNG.

    def fill(out: NDArray[Any]) -> None:
        encoded.decode(bytes_in(out))
        samples = np.moveaxis(out, layout.index("C"), 0) if has_alpha else out
        light = samples[:-1] if has_alpha else samples
        if has_alpha and is_unsigned and extra == EXTRASAMPLE.ASSOCALPHA:
            light[...] = np.rint(light * (white / samples[-1].clip(1))).clip(0, white)
        if is_negative:
            light[...] = ~light if white == 1 else white - light
        if is_stretched:
            out *= 255 // white

    is_short = (is_unsigned and bits % 8 and not is_stretched) or is_bilevel(page)
    picture = replace(encoded.picture, alpha=has_alpha, white=white if is_short else None)
    return filled_by(fill, "tiff", encoded.dtype, encoded.shape, encoded.layout, picture)


def _from_palette(encoded: Encoded, colormap: NDArray[Any]) -> Encoded:
    assert encoded.picture
    # Entries have 16 bits, though some writers fill only the low 8.
    colours = (colormap.reshape(3, -1).T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)

    def fill(out: NDArray[Any]) -> None:
        colours.take(encoded.load(), axis=0, out=out, mode="clip")

    def fill_indices(out: NDArray[Any]) -> None:
        out[...] = encoded.load()

    shape, layout = (*encoded.shape, 3), f"{encoded.layout}C"
    coloured = filled_by(fill, "tiff", np.uint8, shape, layout, encoded.picture)
    if encoded.dtype.itemsize > 1:
        return coloured
    palette = np.pad(colours[:256], [(0, 0), (0, 1)], constant_values=255).tobytes()
    labels = replace(encoded.picture, palette=palette)
    indices = filled_by(fill_indices, "tiff", np.uint8, encoded.shape, encoded.layout, labels)
    return replace(coloured, indices=indices)


def _from_inks(encoded: Encoded, layout: str) -> Encoded:
    assert encoded.picture
    profile, picture = encoded.picture.profile, replace(encoded.picture, profile=None)
    sides = [side for axis, side in zip(layout, encoded.shape, strict=True) if axis != "C"]

    def fill(out: NDArray[Any]) -> None:
        inks = np.moveaxis(encoded.load(), layout.index("C"), -1).reshape(-1, sides[-1], 4)
        out[...] = _cmyk.to_rgb(inks, profile).reshape(out.shape)

    return filled_by(fill, "tiff", np.uint8, (*sides, 3), f"{layout.replace('C', '')}C", picture)
