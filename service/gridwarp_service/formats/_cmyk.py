"""Inks to RGB, for the JPEG and TIFF files that come from print."""

import contextlib
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms


def to_rgb(inks: NDArray[np.uint8], profile: bytes | None) -> NDArray[Any]:
    """H×W×4 to sRGB through the profile, or without a usable one as (1 - ink) × (1 - black)."""
    height, width, _ = inks.shape
    image = Image.frombytes("CMYK", (width, height), inks.tobytes())
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):
            source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            return np.asarray(ImageCms.profileToProfile(image, source, srgb, outputMode="RGB"))
    return np.asarray(image.convert("RGB"))
