"""Writes WebP, losslessly unless `quality` was given. Grey becomes RGB."""

import io
from typing import Any

from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures.record import Picture, Writer


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    # A lossless file's `quality` is the effort spent on making it small.
    settings: dict[str, Any] = {"lossless": True, "quality": 0, "method": 1}
    if "quality" in options.model_fields_set:
        settings = {"quality": options.quality}
    file = io.BytesIO()
    image.save(file, "WEBP", exact=True, icc_profile=picture.profile, **settings)
    return file.getvalue()


WRITER = Writer(encode, range(1, 5), max_side=16_383, holds_grey=False, heap_per_pixel=40)
