"""WebP, of one frame."""

import io
from functools import partial
from typing import Any

from numpy.typing import NDArray
from PIL import Image
from PIL.WebPImagePlugin import WebPImageFile

from gridwarp.contract.options import Options
from gridwarp_service.formats import _pillow
from gridwarp_service.formats._encoded import Picture
from gridwarp_service.formats._record import FileFormat, PictureWriter


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    """Write H×W×C pixels of 8 bits, losslessly unless `quality` was given. Grey becomes RGB."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    # A lossless file's `quality` is the effort spent on making it small.
    settings: dict[str, Any] = {"lossless": True, "quality": 0, "method": 1}
    if "quality" in options.model_fields_set:
        settings = {"quality": options.quality}
    file = io.BytesIO()
    image.save(file, "WEBP", exact=True, icc_profile=picture.profile, **settings)
    return file.getvalue()


FORMAT = FileFormat(
    "WebP",
    rb"RIFF.{4}WEBP",
    partial(_pillow.probe, "WebP", WebPImageFile),
    PictureWriter(encode, range(1, 5), max_side=16_383, holds_grey=False, heap_per_pixel=40),
    heap_per_pixel=20,
)
