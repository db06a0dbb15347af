"""Reads the 8-bit formats that Pillow does. It keeps several canvases of four bytes a pixel."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ImageFile import ImageFile

from gridwarp import TooLargeError
from gridwarp_service.formats import _exif
from gridwarp_service.formats._encoded import (
    Encoded,
    animated,
    blaming_the_file,
    damaged,
    filled_by,
    not_read,
    picture_axes,
)


def probe(
    name: str,
    plugin: type[ImageFile],
    data: memoryview,
    part: str,
    max_pixels_per_byte: int | None = None,
) -> Encoded:
    """`max_pixels_per_byte` is None where a plain picture of any size fits in a few bytes."""
    with _open(name, plugin, data, part) as image:
        if getattr(image, "is_animated", False):
            raise animated(part, name)
        (width, height), alpha = image.size, image.has_transparency_data
        mode = ("L" if image.mode in ("1", "L") else "RGB") + ("A" if alpha else "")
        tagged = _exif.describe(
            image.info.get("exif", b""), image.info.get("xmp", b""), *image.size
        )
        picture = replace(tagged, alpha=alpha, profile=image.info.get("icc_profile"))
    if max_pixels_per_byte and width * height > len(data) * max_pixels_per_byte:
        raise damaged(part, name, f"it is too short to hold {width}×{height} pixels")

    def fill(out: NDArray[Any]) -> None:
        with _open(name, plugin, data, part) as image:
            out[...] = image if image.mode == mode else image.convert(mode)

    return filled_by(fill, name.lower(), np.uint8, *picture_axes(height, width, len(mode)), picture)


@contextmanager
def _open(name: str, plugin: type[ImageFile], data: memoryview, part: str) -> Iterator[ImageFile]:
    with blaming_the_file(part, name):
        try:
            with plugin(io.BytesIO(data)) as image:
                yield image
        except Image.DecompressionBombError:
            detail = (
                f"`{part}` has more pixels than a {name} may have here. Send it as PNG or TIFF."
            )
            raise TooLargeError(detail) from None
        except OSError as error:
            if str(error).startswith("Unsupported"):
                raise not_read(part, name, error) from None
            raise
