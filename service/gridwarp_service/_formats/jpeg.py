"""8-bit grey and colour JPEG, through libjpeg-turbo.

libjpeg only warns about data that is cut short or corrupt, and fills the gap with grey. simplejpeg
is the binding that turns those warnings into errors.
"""

import re
from typing import Any

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from gridwarp._errors import RequestError
from gridwarp_service._formats.stored import Stored, damaged, unsupported

SIGNATURE = b"\xff\xd8\xff"
MAX_SIDE = 65_500

_END_MARKER = b"\xff\xd9"
_SPARE_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0xd9")


def probe(data: memoryview, part: str) -> Stored:
    try:
        height, width, colourspace, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError) as error:
        raise _refusal(part, error) from None
    if colourspace in ("CMYK", "YCCK"):
        raise unsupported(part, "a CMYK JPEG", "Convert it to RGB")
    grey = colourspace == "Gray"
    shape = (height, width) if grey else (height, width, 3)

    def decode(out: memoryview) -> None:
        try:
            _decode(data, "GRAY" if grey else "RGB", out)
        except ValueError as error:
            raise _refusal(part, error) from None

    return Stored("jpeg", np.dtype(np.uint8), shape, decode, layout="HWC"[: len(shape)])


def encode(pixels: NDArray[Any], quality: int) -> bytes:
    """Write H×W×1 or H×W×3 pixels of 8 bits; colour is subsampled 4:2:0, as most writers do."""
    # simplejpeg's encoder gives other pixels than Pillow's at the same quality; this one does not.
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), quality))


def _decode(data: memoryview, colourspace: str, out: memoryview) -> None:
    try:
        simplejpeg.decode_jpeg(data, colourspace, buffer=out)
    except ValueError as warning:
        # Some cameras pad a frame with zeros. Other spare bytes mean that the decoder lost its way.
        spare = _SPARE_BYTES.search(str(warning))
        ending = bytes(int(spare[1])) + _END_MARKER if spare else None
        if ending is None or data[-len(ending) :] != ending:
            raise
        simplejpeg.decode_jpeg(data, colourspace, buffer=out, strict=False)


def _refusal(part: str, error: Exception) -> RequestError:
    if "Unsupported" in str(error):
        return unsupported(part, f"an unusual JPEG ({error})", "Send it as PNG or as 8-bit JPEG")
    return damaged(part, "JPEG", error)
