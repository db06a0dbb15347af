"""8-bit grey and colour JPEG, through libjpeg-turbo.

libjpeg only warns about data that is cut short or corrupt, and fills the gap with grey. simplejpeg
is the binding that turns those warnings into errors.
"""

from typing import Any

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from gridwarp_service._formats.stored import Stored, damaged, unsupported

SIGNATURE = b"\xff\xd8\xff"
MAX_SIDE = 65_500


def probe(data: memoryview, part: str) -> Stored:
    try:
        height, width, colourspace, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError) as error:
        raise damaged(part, "JPEG", error) from None
    if colourspace in ("CMYK", "YCCK"):
        raise unsupported(part, "a CMYK JPEG", "Convert it to RGB")
    grey = colourspace == "Gray"
    shape = (height, width) if grey else (height, width, 3)

    def decode(out: memoryview) -> None:
        try:
            simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", buffer=out)
        except ValueError as error:
            raise damaged(part, "JPEG", error) from None

    return Stored("jpeg", np.dtype(np.uint8), shape, decode, layout="HWC"[: len(shape)])


def encode(pixels: NDArray[Any], quality: int) -> bytes:
    """Write H×W×1 or H×W×3 pixels of 8 bits; colour is subsampled 4:2:0, as most writers do."""
    # simplejpeg's encoder gives other pixels than Pillow's at the same quality; this one does not.
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), quality))
