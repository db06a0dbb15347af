"""Writes uncompressed TIFF, with a page for each slice and each frame."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import tags
from gridwarp.contract.pictures.png import palette_entries
from gridwarp.contract.pictures.record import Picture, Writer

GDAL_NODATA, XMP = 42113, 700
MICRONS_PER_INCH = 25_400

_AXES = str.maketrans("NDHWC", "TZYXS")
_IMAGEJ_DTYPES, _IMAGEJ_BYTES = "BHf", 2**31


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import tifffile

    pixels = pixels.astype(np.float32) if pixels.dtype.name == "bfloat16" else pixels
    channels, axes = pixels.shape[-1], picture.layout.translate(_AXES)
    axes = axes.replace("Z", "I") if picture.has_plain_pages else axes
    extras = _extra_tags(picture, pixels.shape[-3:-1])
    plain = channels - picture.alpha
    # A fourth band of integers is mostly infrared, and viewers can show the other three.
    colours = 3 if plain == 3 or (plain == 4 and pixels.dtype.kind == "u") else 1
    settings: dict[str, Any] = {"photometric": "rgb" if colours == 3 else "minisblack"}
    if picture.palette is not None:
        colormap = palette_entries(picture, 256)[:, :3].T * np.uint16(257)
        settings = {"photometric": "palette", "colormap": colormap}
    if channels == 1:
        pixels, axes = pixels[..., 0], axes[:-1]
        # ImageJ knows a time-lapse, or the distance between slices, only by its own description.
        is_for_imagej = "T" in axes or bool(picture.resolution and picture.resolution.z)
        fits = pixels.dtype.char in _IMAGEJ_DTYPES and pixels.nbytes < _IMAGEJ_BYTES
        fits &= 1 not in pixels.shape and not picture.palette and "I" not in axes
        settings["imagej"] = is_for_imagej and fits
    else:
        alpha = "assocalpha" if picture.is_premultiplied else "unassalpha"
        samples = ["unspecified"] * (plain - colours) + [alpha] * picture.alpha
        settings |= {"planarconfig": "contig", "extrasamples": samples}
        # TIFF packs bits only for a single channel.
        pixels = pixels * np.uint8(255) if pixels.dtype == np.bool_ else pixels
    if pixels.dtype.kind == "u" and picture.white and picture.white < np.iinfo(pixels.dtype).max:
        pixels = pixels.clip(max=picture.white)
        settings |= {"bitspersample": picture.white.bit_length(), "imagej": False}
    settings["metadata"] = {"axes": axes}
    if (dots := picture.resolution) and dots.z and settings.get("imagej"):
        per_micron = dots.x / MICRONS_PER_INCH, dots.y / MICRONS_PER_INCH
        settings |= {"resolution": per_micron, "resolutionunit": tags.NO_UNIT}
        settings["metadata"] |= {"unit": "micron", "spacing": MICRONS_PER_INCH / dots.z}
    elif dots:
        unit = tags.INCH if dots.is_absolute else tags.NO_UNIT
        settings |= {"resolution": dots[:2], "resolutionunit": unit}
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, iccprofile=picture.profile, extratags=extras, **settings)
    return file.getvalue()


def read_nodata(text: Any, *, is_fp32: bool) -> float | None:
    """Read the value of a `GDAL_NODATA` tag, if there is a number in it."""
    try:
        nodata = float(text.replace(",", "."))
    except (ValueError, AttributeError, TypeError):
        return None
    # Writers give fp32's extremes, the commonest marks, to too few digits.
    extreme = math.copysign(float(np.finfo(np.float32).max), nodata)
    return extreme if is_fp32 and math.isclose(nodata, extreme, rel_tol=1e-5) else nodata


def _extra_tags(picture: Picture, size: tuple[int, ...]) -> list[tuple[int, str, int, Any, bool]]:
    extras = picture.place.tags() if picture.place else []
    if picture.nodata is not None:
        extras.append((GDAL_NODATA, "s", 0, f"{picture.nodata:.17g}", False))
    if picture.orientation != 1:
        extras.append((tags.ORIENTATION, "H", 1, picture.orientation, False))
    if xmp := tags.xmp_packet(picture, size):
        extras.append((XMP, "B", len(xmp), xmp, True))
    return extras


WRITER = Writer(encode, range(1, 65_535), 2**32 - 1, None, holds_palette=True)
