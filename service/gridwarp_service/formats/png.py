"""PNG at full depth, through libpng.

The decoder expands what is packed: a palette to RGB, grey of 1, 2 or 4 bits to 0..255, and a
transparent colour (tRNS) to an alpha channel. A palette's indices go through Pillow instead.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from gridwarp.contract.options import Options
from gridwarp_service.formats import _exif, kitti
from gridwarp_service.formats._encoded import (
    DEFLATE_MAX_RATIO,
    Encoded,
    Picture,
    animated,
    blaming_the_file,
    damaged,
    filled_by,
    picture_axes,
    unsupported,
)
from gridwarp_service.formats._record import EIGHT_BITS, FileFormat, PictureWriter

MAX_SIDE = 1_000_000
"""libpng refuses longer sides, when reading and when writing."""

_SIGNATURE_BYTES = 8
_HEADER_END = 33
_CHUNK_START = struct.Struct(">I4s")
_CRC = struct.Struct(">I")
_IHDR = struct.Struct(">IIBB3x")
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")
_READ_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"acTL", b"iCCP", *_COLOUR_CHUNKS)
_MAX_PROFILE_BYTES = 1 << 23


def probe(data: memoryview, part: str) -> Encoded:
    chunks = dict(_described_by(data, part))
    if len(chunks.get(b"IHDR", b"")) != _IHDR.size:
        raise damaged(part, "PNG", "it has no header")
    if int.from_bytes(chunks.get(b"acTL", b"")[:4]) > 1:
        raise animated(part, "PNG")
    width, height, depth, colour = _IHDR.unpack(chunks[b"IHDR"])
    if colour not in _SAMPLES or depth not in (1, 2, 4, 8, 16):
        raise damaged(part, "PNG", f"its header gives colour type {colour} at {depth} bits")
    if width * height * _SAMPLES[colour] * depth > 8 * len(data) * DEFLATE_MAX_RATIO:
        raise damaged(part, "PNG", f"it is too short to hold {width}×{height} pixels")
    if max(width, height) > MAX_SIDE:
        raise unsupported(part, f"a PNG with a side above {MAX_SIDE:,} pixels", "Send it as npy")

    channels = 3 if colour == _PALETTE else _SAMPLES[colour]
    if b"tRNS" in chunks and colour not in (_GREY_ALPHA, _RGBA):
        channels += 1
    picture = Picture(
        alpha=channels in (2, 4),
        orientation=_exif.read_orientation(chunks.get(b"eXIf", b"")),
        profile=_read_profile(bytes(chunks.get(b"iCCP", b""))),
        png_colour=b"".join(_chunk(k, chunks[k]) for k in _COLOUR_CHUNKS if k in chunks),
    )

    def fill_colours(out: NDArray[Any]) -> None:
        with blaming_the_file(part, "PNG"):
            # It takes any buffer, though its stub does not say so.
            imagecodecs.png_decode(cast(bytes, data), out=out)

    def fill_indices(out: NDArray[Any]) -> None:
        # Pillow lets a wrong checksum or missing rows pass, and libpng does not.
        fill_colours(np.empty((height, width, channels), np.uint8))
        with blaming_the_file(part, "PNG"):
            out[...] = PngImagePlugin.PngImageFile(io.BytesIO(data))

    dtype = np.uint16 if depth == 16 else np.uint8
    encoded = filled_by(fill_colours, "png", dtype, *picture_axes(height, width, channels), picture)
    if colour != _PALETTE:
        return encoded
    labels = replace(picture, alpha=False, palette=_read_palette(chunks))
    indices = filled_by(fill_indices, "png", np.uint8, (height, width), "HW", labels)
    return replace(encoded, indices=indices)


def encode(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    """Write H×W×C pixels of 8 or 16 bits, trading some size for several times the speed."""
    if picture.palette is None:
        file = memoryview(_encode_colours(pixels))
    else:
        file = _encode_indices(pixels[..., 0], picture.palette)
    profile = b""
    if picture.profile:
        profile = _chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.profile))
    return b"".join((file[:_HEADER_END], profile, picture.png_colour, file[_HEADER_END:]))


def _encode_colours(pixels: NDArray[Any]) -> bytes | bytearray:
    # The library's own estimate falls short on narrow images, where rows' filter bytes add up.
    filtered_bytes = pixels.nbytes + len(pixels)
    return imagecodecs.png_encode(
        np.ascontiguousarray(pixels),
        level=imagecodecs.PNG.COMPRESSION.SPEED,
        strategy=imagecodecs.PNG.STRATEGY.RLE,
        filter=imagecodecs.PNG.FILTER.SUB,
        out=filtered_bytes + filtered_bytes // 4 + 1024,
    )


def _encode_indices(indices: NDArray[np.uint8], palette: bytes) -> memoryview:
    # `fill` may be a label that the palette lacks, such as 255 for "ignore".
    palette += b"\0\0\0\xff" * (int(indices.max()) + 1 - len(palette) // 4)
    entries = np.frombuffer(palette, np.uint8).reshape(-1, 4)
    image = Image.fromarray(indices)
    image.putpalette(entries[:, :3].tobytes())
    opacities = entries[:, 3].tobytes().rstrip(b"\xff")
    if opacities:
        image.info["transparency"] = opacities
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getbuffer()


def _described_by(data: memoryview, part: str) -> Iterator[tuple[bytes, memoryview]]:
    """The chunks that say what the pixels mean. Only EXIF counts when it follows them."""
    position, has_pixels = _SIGNATURE_BYTES, False
    while position + _CHUNK_START.size <= len(data):
        length, kind = _CHUNK_START.unpack_from(data, position)
        if kind == b"IEND" or not kind.isalpha():
            break
        position += _CHUNK_START.size
        has_pixels |= kind == b"IDAT"
        if kind == b"eXIf" or (kind in _READ_CHUNKS and not has_pixels):
            yield kind, data[position : position + length]
        position += length + _CRC.size
    if not has_pixels:
        raise damaged(part, "PNG", "it ends before its pixels")


def _read_palette(chunks: dict[bytes, memoryview]) -> bytes:
    colours = bytes(chunks.get(b"PLTE", b"")[: 3 * 256])
    opacities = bytes(chunks.get(b"tRNS", b"")[:256]).ljust(256, b"\xff")
    return b"".join(
        colours[3 * index : 3 * index + 3] + opacities[index : index + 1]
        for index in range(len(colours) // 3)
    )


def _read_profile(chunk: bytes) -> bytes | None:
    """An iCCP chunk's profile. As in viewers, a broken one is passed over."""
    inflater = zlib.decompressobj()
    try:
        profile = inflater.decompress(chunk.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
    except zlib.error:
        return None
    return profile if inflater.eof else None


def _chunk(kind: bytes, content: bytes | memoryview) -> bytes:
    checksum = _CRC.pack(zlib.crc32(content, zlib.crc32(kind)))
    return b"".join((_CHUNK_START.pack(len(content), kind), content, checksum))


FORMAT = FileFormat(
    "PNG",
    rb"\x89PNG\r\n\x1a\n",
    probe,
    PictureWriter(encode, range(1, 5), MAX_SIDE, (*EIGHT_BITS, "uint16"), holds_palette=True),
    as_field=kitti.as_field,
    heap_per_pixel=4,
)
