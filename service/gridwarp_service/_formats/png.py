"""PNG at full depth, through libpng.

The decoder expands what is packed: a palette to RGB, grey of 1, 2 or 4 bits to 0..255, and a
transparent colour (tRNS) to an alpha channel.
"""

import struct
from collections.abc import Iterator
from typing import Any, cast

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from gridwarp_service._formats.stored import Stored, damaged, unsupported

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_SIDE = 1_000_000
"""libpng refuses longer sides, when reading and when writing."""

_CHUNK_START = struct.Struct(">I4s")
_CRC_BYTES = 4
_IHDR = struct.Struct(">IIBB3x")
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEFLATE_MAX_RATIO = 1032


def probe(data: memoryview, part: str) -> Stored:
    chunks = dict(_chunks_before_pixels(data, part))
    if len(chunks.get(b"IHDR", b"")) != _IHDR.size:
        raise damaged(part, "PNG", "it has no header")
    if b"acTL" in chunks:
        raise unsupported(part, "an animated PNG", "Send each frame as an image of its own")
    width, height, depth, colour = _IHDR.unpack(chunks[b"IHDR"])
    if colour not in _SAMPLES or depth not in (1, 2, 4, 8, 16):
        raise damaged(part, "PNG", f"its header gives colour type {colour} at {depth} bits")
    if width * height * _SAMPLES[colour] * depth > 8 * len(data) * _DEFLATE_MAX_RATIO:
        raise damaged(part, "PNG", f"it is too short to hold {width}×{height} pixels")
    if max(width, height) > MAX_SIDE:
        raise unsupported(part, f"a PNG with a side above {MAX_SIDE:,} pixels", "Send it as npy")

    channels = 3 if colour == _PALETTE else _SAMPLES[colour]
    if b"tRNS" in chunks and colour not in (_GREY_ALPHA, _RGBA):
        channels += 1
    dtype = np.dtype(np.uint16 if depth == 16 else np.uint8)
    shape = (height, width) if channels == 1 else (height, width, channels)

    def decode(out: memoryview) -> None:
        try:
            # It takes any buffer, though its stub does not say so.
            imagecodecs.png_decode(cast(bytes, data), out=np.ndarray(shape, dtype, out))
        except (imagecodecs.PngError, ValueError) as error:
            raise damaged(part, "PNG", error) from None

    return Stored("png", dtype, shape, decode, layout="HWC"[: len(shape)])


def encode(pixels: NDArray[Any]) -> bytes:
    """Write H×W×C pixels of 8 or 16 bits, trading some size for several times the speed."""
    # The library's own estimate falls short on narrow images, where rows' filter bytes add up.
    filtered_bytes = pixels.nbytes + len(pixels)
    encoded = imagecodecs.png_encode(
        np.ascontiguousarray(pixels),
        level=imagecodecs.PNG.COMPRESSION.SPEED,
        strategy=imagecodecs.PNG.STRATEGY.RLE,
        filter=imagecodecs.PNG.FILTER.SUB,
        out=filtered_bytes + filtered_bytes // 4 + 1024,
    )
    return bytes(encoded)


def _chunks_before_pixels(data: memoryview, part: str) -> Iterator[tuple[bytes, memoryview]]:
    position = len(SIGNATURE)
    while position + _CHUNK_START.size <= len(data):
        length, kind = _CHUNK_START.unpack_from(data, position)
        if kind == b"IDAT":
            return
        position += _CHUNK_START.size
        if kind in (b"IHDR", b"tRNS", b"acTL"):
            yield kind, data[position : position + length]
        position += length + _CRC_BYTES
    raise damaged(part, "PNG", "it ends before its pixels")
