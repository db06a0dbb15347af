"""Whether all of a TIFF's pixels are there.

tifffile makes the best of a damaged file: it leaves strips and planes blank.
"""

import math
from collections.abc import Sequence

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from gridwarp_service.formats._encoded import DEFLATE_MAX_RATIO, damaged, unsupported

_ABSENT = (0, 0)  # The offset and length of a tile that a sparse file leaves out.
# The compressions that are read, each with the most that it can shrink its data by.
_MAX_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_MAX_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_MAX_RATIO,
    COMPRESSION.JPEG: 2048,
    COMPRESSION.LZW: 4096,
    COMPRESSION.LZMA: 8192,
    COMPRESSION.ZSTD: 32_768,
    COMPRESSION.CCITTRLE: 32_768,
    COMPRESSION.CCITTFAX3: 32_768,
    COMPRESSION.CCITTFAX4: 32_768,
}


def check_pixels(stacks: Sequence[tifffile.TiffPageSeries], data: memoryview, part: str) -> None:
    """Refuse a file that lacks a strip or a tile, or is too short for what it promises."""
    promised = 0
    for stack in stacks:
        key = stack.keyframe
        if key.compression not in _MAX_RATIOS:
            name = getattr(key.compression, "name", key.compression)
            raise unsupported(
                part,
                f"a TIFF with the compression {name}",
                "Send it uncompressed, or with Deflate or LZW",
            )
        _check_planes(key, part)
        present = 0
        for page in stack:
            spans = list(zip(page.dataoffsets, page.databytecounts, strict=True)) if page else []
            stored = [span for span in spans if span != _ABSENT]
            is_inside = all(at and 0 < length <= len(data) - at for at, length in stored)
            if len(spans) < math.prod(key.chunked) or not is_inside:
                raise damaged(part, "TIFF", "some of its pixels are missing")
            present += len(stored)
        chunk, whole = math.prod(map(int, key.chunks)), math.prod(map(int, stack.shape))
        # An ImageJ stack may describe only its first page.
        share = present / (len(stack) * math.prod(key.chunked) or 1)
        samples = max(share * whole, chunk * (present if key.is_tiled else bool(present)))
        promised += int(samples) * _bits(key) // (8 * _MAX_RATIOS[key.compression])
        if promised > len(data):
            raise damaged(part, "TIFF", f"it is too short to hold shape {stack.shape}")


def _check_planes(page: tifffile.TiffPage, part: str) -> None:
    """Refuse doubt as to whether samples are interleaved: tifffile would read only one plane."""
    values = [tag.value for tag in page.tags.getall("PlanarConfiguration") or ()]
    if page.samplesperpixel > 1 and set(values) not in (set(), {1}, {2}):
        found = " and ".join(map(str, values))
        raise damaged(part, "TIFF", f"its PlanarConfiguration must be 1 or 2, and is {found}")


def _bits(page: tifffile.TiffPage) -> int:
    """The least that a sample takes. Thinned chroma takes next to nothing."""
    bits = max(1, int(np.min(page.bitspersample)))
    return max(1, bits // 3) if page.photometric == PHOTOMETRIC.YCBCR else bits
