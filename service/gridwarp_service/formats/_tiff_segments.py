"""Checks on a TIFF's strips and tiles, for the decoders that tifffile hands them to unchecked."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import imagecodecs
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, PLANARCONFIG, TiffPage, TiffPageSeries

from gridwarp_service.formats import _jpeg_segments, _lzw
from gridwarp_service.formats._jpeg_segments import Segment

_SPARE_JPEG_PIXELS = 2**22
_COLOURSPACES: dict[int, str] = {
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.YCBCR: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}


def check(stacks: Sequence[TiffPageSeries], data: memoryview) -> None:
    """Raise if a strip or tile would cost far more than its pixels, or mislead its decoder."""
    uses = Counter(
        (page.keyframe or stack.keyframe, page.jpegtables, at, length)
        for stack in stacks
        for page in filter(None, stack)
        for at, length in zip(page.dataoffsets, page.databytecounts, strict=True)
        if length
    )
    # A writer may store equal tiles once, but different ones have places of their own.
    stored = sum(length for *_, length in uses)
    read = sum(length for *_, length in uses.elements())
    if stored > 2 * len(data) or read > 2 * (len(data) + sum(stack.nbytes for stack in stacks)):
        raise ValueError("its strips or tiles overlap one another")

    spare_pixels, tried = _SPARE_JPEG_PIXELS, set()
    for (key, tables, at, length), count in uses.items():
        segment = data[at : at + length]
        if key.compression == COMPRESSION.LZW:
            _lzw.check_codes(in_bit_order(segment, key))
        elif key.compression == COMPRESSION.JPEG:
            headers = list(_jpeg_segments.read(segment))
            # libjpeg paints a whole frame, however little data follows. Writers only round up.
            spare_pixels += count * (4 * math.prod(key.chunks) - _count_pixels(headers))
            if spare_pixels < 0:
                raise ValueError("a JPEG in it is far larger than its strip or tile")
            if (kind := (key, tables, *(each[:2] for each in headers))) not in tried:
                _try_libjpeg(segment, tables, key)
                tried.add(kind)


def in_bit_order(segment: memoryview, page: TiffPage) -> bytes:
    """Give a strip's or tile's bytes as its decompressor takes them."""
    is_reversed = page.fillorder == FILLORDER.LSB2MSB
    return bytes(imagecodecs.bitorder_decode(bytes(segment)) if is_reversed else segment)


def _count_pixels(headers: Sequence[Segment]) -> int:
    frames = (each.content for each in headers if each.marker in _jpeg_segments.FRAMES)
    return sum(int.from_bytes(frame[1:3]) * int.from_bytes(frame[3:5]) for frame in frames)


def _try_libjpeg(segment: memoryview, tables: bytes | None, page: TiffPage) -> None:
    """Decode as tifffile will. Where libjpeg refuses, that tries a decoder which can crash."""
    colours: dict[str, Any] = {}
    if not page.extrasamples:
        colours["outcolorspace"] = _COLOURSPACES.get(page.photometric)
        if page.photometric == PHOTOMETRIC.RGB and not page.is_jfif:
            colours["colorspace"] = "RGB"
    if page.planarconfig != PLANARCONFIG.CONTIG:
        colours["outcolorspace"] = "GRAYSCALE"
    imagecodecs.jpeg8_decode(bytes(segment), tables=tables, **colours)
