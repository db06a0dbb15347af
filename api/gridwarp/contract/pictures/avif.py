"""Writes AVIF through libavif, at 8 or 10 bits, and reads its pixels.

It takes two bindings: Pillow's alone can add a profile or XMP, and imagecodecs' alone writes 10
bits or colour tags. So a deep picture that has a profile is written with 8.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import colour, tags
from gridwarp.contract.pictures.record import Picture, Writer

# From 0 to 10. A step slower takes three times as long, and saves 2% of the bytes.
_SPEED = 9
_DEEP_BITS, _SIXTEEN = 10, 2**16 - 1
_BT601 = 6


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import imagecodecs
    from PIL import Image

    codes, xmp = colour.code_points(picture), tags.xmp_packet(picture, pixels.shape[:2])
    chroma, is_deep = options.subsampling or "420", pixels.dtype == np.uint16
    needs_pillow = colour.fits_a_profile(picture) and (xmp or (picture.profile and not codes))
    if pixels.shape[2] == 2:  # Neither binding reads grey with alpha back as it was.
        pixels = pixels[..., [0, 0, 0, 1]]
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if needs_pillow or not (is_deep or codes):
        image = Image.fromarray(_rescaled(pixels, _SIXTEEN, 255) if is_deep else pixels)
        settings: dict[str, Any] = {"quality": options.quality, "subsampling": ":".join(chroma)}
        image.save(
            file := io.BytesIO(),
            "AVIF",
            speed=_SPEED,
            icc_profile=picture.profile,
            xmp=xmp,
            **settings,
        )
        return file.getvalue()
    primaries, curve = codes or colour.SRGB_CODES
    settings = {"primaries": primaries, "transfer": curve, "matrix": _BT601, "speed": _SPEED}
    if pixels.ndim == 3:
        settings["pixelformat"] = f"yuv{chroma}"
    if is_deep:
        pixels, settings["bitspersample"] = (
            _rescaled(pixels, _SIXTEEN, 2**_DEEP_BITS - 1),
            _DEEP_BITS,
        )
    return bytes(imagecodecs.avif_encode(np.ascontiguousarray(pixels), options.quality, **settings))


def decode(file: bytes) -> NDArray[Any]:
    """Read a file that `encode` wrote, as H×W[×C]. Ten bits are stretched to 16."""
    import imagecodecs

    pixels = imagecodecs.avif_decode(file)
    return _rescaled(pixels, 2**_DEEP_BITS - 1, _SIXTEEN) if pixels.dtype == np.uint16 else pixels


def _rescaled(levels: NDArray[Any], white: int, new_white: int) -> NDArray[Any]:
    return np.asarray(
        np.rint(levels * np.float32(new_white / white)), np.min_scalar_type(new_white)
    )


WRITER = Writer(
    encode,
    range(1, 5),
    max_side=16_384,
    dtypes=("uint8", "uint16"),
    holds_grey=False,
    holds_hdr=True,
    holds_orientation=False,
    heap_per_pixel=160,
)
