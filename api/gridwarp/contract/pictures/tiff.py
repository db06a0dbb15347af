"""Writes uncompressed TIFF, with a page for each slice and each frame."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures.png import palette_entries
from gridwarp.contract.pictures.record import Picture, Writer

GDAL_NODATA = 42113

_AXES = str.maketrans("NDHWC", "TZYXS")
_IMAGEJ_DTYPES, _IMAGEJ_BYTES = "BHf", 2**31


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import tifffile

    pixels = pixels.astype(np.float32) if pixels.dtype.name == "bfloat16" else pixels
    channels, axes = pixels.shape[-1], picture.layout.translate(_AXES)
    plain = channels - picture.alpha
    # A fourth band of integers is mostly infrared, and viewers can show the other three.
    colours = 3 if plain == 3 or (plain == 4 and pixels.dtype.kind == "u") else 1
    settings: dict[str, Any] = {"photometric": "rgb" if colours == 3 else "minisblack"}
    if picture.palette is not None:
        colormap = palette_entries(picture, 256)[:, :3].T * np.uint16(257)
        settings = {"photometric": "palette", "colormap": colormap}
    if channels == 1:
        pixels, axes = pixels[..., 0], axes[:-1]
        # ImageJ knows a time-lapse only by its own description.
        fits = pixels.dtype.char in _IMAGEJ_DTYPES and pixels.nbytes < _IMAGEJ_BYTES
        settings["imagej"] = "T" in axes and fits and 1 not in pixels.shape and not picture.palette
    else:
        extras = ["unspecified"] * (plain - colours) + ["unassalpha"] * picture.alpha
        settings |= {"planarconfig": "contig", "extrasamples": extras}
        # TIFF packs bits only for a single channel.
        pixels = pixels * np.uint8(255) if pixels.dtype == np.bool_ else pixels
    if picture.nodata is not None:
        settings["extratags"] = [(GDAL_NODATA, "s", 0, f"{picture.nodata:.17g}", False)]
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, iccprofile=picture.profile, metadata={"axes": axes}, **settings)
    return file.getvalue()


WRITER = Writer(encode, range(1, 65_535), 2**32 - 1, None, holds_palette=True)
