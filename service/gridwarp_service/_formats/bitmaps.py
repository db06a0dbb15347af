"""WebP, AVIF, GIF and BMP: the 8-bit pictures that Pillow reads."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import AvifImagePlugin, BmpImagePlugin, GifImagePlugin, Image, ImageFile, WebPImagePlugin

from gridwarp._errors import TooLargeError
from gridwarp_service._formats import exif
from gridwarp_service._formats.stored import (
    Picture,
    Stored,
    animated,
    blaming_the_file,
    damaged,
    filled_by,
    picture_axes,
)

WEBP_MAX_SIDE = 16_383

_PLUGINS: dict[str, type[ImageFile.ImageFile]] = {
    "WebP": WebPImagePlugin.WebPImageFile,
    "AVIF": AvifImagePlugin.AvifImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}
# The best that LZW and run lengths can do. WebP and AVIF fit a plain picture in a few bytes.
_MAX_PIXELS_PER_BYTE = {"GIF": 4096, "BMP": 128}


def probe(name: str, data: memoryview, part: str) -> Stored:
    with _open(name, data, part) as image:
        if getattr(image, "is_animated", False):
            raise animated(part, name)
        (width, height), alpha = image.size, image.has_transparency_data
        mode = ("L" if image.mode in ("1", "L") else "RGB") + ("A" if alpha else "")
        orientation = exif.read_orientation(image.info.get("exif", b""))
        picture = Picture(alpha, orientation, image.info.get("icc_profile"))
    if name in _MAX_PIXELS_PER_BYTE and width * height > len(data) * _MAX_PIXELS_PER_BYTE[name]:
        raise damaged(part, name, f"it is too short to hold {width}×{height} pixels")

    def fill(out: NDArray[Any]) -> None:
        with _open(name, data, part) as image:
            out[...] = image if image.mode == mode else image.convert(mode)

    return filled_by(fill, name.lower(), np.uint8, *picture_axes(height, width, len(mode)), picture)


def encode_webp(pixels: NDArray[Any], quality: int | None, profile: bytes | None) -> bytes:
    """Write H×W×C pixels of 8 bits, losslessly if there is no `quality`. Grey becomes RGB."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    # A lossless file's `quality` is the effort spent on making it small.
    settings = (
        {"lossless": True, "quality": 0, "method": 1} if quality is None else {"quality": quality}
    )
    file = io.BytesIO()
    image.save(file, "WEBP", exact=True, icc_profile=profile, **settings)
    return file.getvalue()


@contextmanager
def _open(name: str, data: memoryview, part: str) -> Iterator[ImageFile.ImageFile]:
    with blaming_the_file(part, name):
        try:
            with _PLUGINS[name](io.BytesIO(data)) as image:
                yield image
        except Image.DecompressionBombError:
            detail = (
                f"`{part}` has more pixels than a {name} may have here. Send it as PNG or TIFF."
            )
            raise TooLargeError(detail) from None
