"""PNG at full depth, still or animated, read by libpng.

ISA-L inflates it, in half of zlib's time or less.
The decoder expands what is packed: a palette to RGB, grey of 1, 2 or 4 bits to 0..255, and a
transparent colour (tRNS) to an alpha channel. A palette's indices go through Pillow instead.
"""

import binascii
import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

import imagecodecs
import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray
from PIL import PngImagePlugin

from gridwarp.contract.pictures import WRITERS, Resolution, png
from gridwarp.contract.pictures.colour import PNG_CHUNKS
from gridwarp.contract.pictures.png import DENSITY, MAX_SIDE, stored
from gridwarp.contract.pictures.tags import XMP_KEYWORD
from gridwarp_service.formats import _animation, _tags, flows
from gridwarp_service.formats._format import (
    DEFLATE_MAX_RATIO,
    Encoded,
    FileFormat,
    blaming_the_file,
    damaged,
    filled_by,
    picture_axes,
    unsupported,
)

_READ_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"acTL", b"iCCP", b"pHYs", *PNG_CHUNKS)
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
# ImageMagick's and exiv2's places for EXIF, from before PNG had one.
_EXIF_AS_HEX = (b"Raw profile type exif", b"Raw profile type APP1")
_MAX_PROFILE_BYTES, _MAX_TEXT_BYTES = 1 << 23, 1 << 20
# Larger pictures are left to libpng, which needs no copy of their rows.
_MAX_STORED_BYTES = 2**26
_DISPOSALS: dict[int, _animation.Disposal] = {1: "clear", 2: "undo"}
_USUAL_RATE = 100


def probe(data: memoryview, part: str) -> Encoded:
    chunks = dict(_metadata_chunks(data, part))
    if len(chunks.get(b"IHDR", b"")) != png.HEADER.size:
        raise damaged(part, "PNG", "it has no header")
    width, height, depth, colour, is_interlaced = png.HEADER.unpack(chunks[b"IHDR"])
    if colour not in png.SAMPLES or depth not in (1, 2, 4, 8, 16):
        raise damaged(part, "PNG", f"its header gives colour type {colour} at {depth} bits")
    row_bits = width * png.SAMPLES[colour] * depth
    if height * row_bits > 8 * len(data) * DEFLATE_MAX_RATIO:
        raise damaged(part, "PNG", f"it is too short to hold {width}×{height} pixels")
    if max(width, height) > MAX_SIDE:
        raise unsupported(part, f"a PNG with a side above {MAX_SIDE:,} pixels", "Send it as npy")

    channels = 3 if colour == png.PALETTE else png.SAMPLES[colour]
    if b"tRNS" in chunks and colour not in (png.GREY_ALPHA, png.RGBA):
        channels += 1
    tagged = _tags.describe(*_read_tags(chunks), width, height)
    colour_chunks = (
        kind for kind, length in PNG_CHUNKS.items() if len(chunks.get(kind, b"")) == length
    )
    picture = replace(
        tagged,
        resolution=_read_resolution(chunks.get(b"pHYs", b"")) or tagged.resolution,
        alpha=channels in (2, 4),
        profile=_read_profile(bytes(chunks.get(b"iCCP", b""))),
        png_colour=b"".join(piece for k in colour_chunks for piece in png.chunk(k, chunks[k])),
    )

    def fill_colours(out: NDArray[Any]) -> None:
        file = data if is_interlaced else _inflated(data, height * (1 + -(-row_bits // 8)))
        with blaming_the_file(part, "PNG"):
            # It takes any buffer, though its stub does not say so.
            imagecodecs.png_decode(cast(bytes, file), out=out)

    def fill_indices(out: NDArray[Any]) -> None:
        # Pillow lets a wrong checksum or missing rows pass, and libpng does not.
        fill_colours(np.empty((height, width, channels), np.uint8))
        with blaming_the_file(part, "PNG"):
            out[...] = PngImagePlugin.PngImageFile(io.BytesIO(data))

    dtype = np.uint16 if depth == 16 else np.uint8
    encoded = filled_by(fill_colours, "png", dtype, *picture_axes(height, width, channels), picture)
    if int.from_bytes(chunks.get(b"acTL", b"")[:4]) > 1:
        with blaming_the_file(part, "PNG"):
            count, plays = png.ANIMATION.unpack(chunks[b"acTL"])
            _animation.check_count(count, part)
            return _animation.played(
                encoded, _read_frames(data, chunks, encoded, count, part), plays
            )
    if colour != png.PALETTE:
        return encoded
    labels = replace(picture, alpha=False, palette=_read_palette(chunks))
    indices = filled_by(fill_indices, "png", np.uint8, (height, width), "HW", labels)
    return replace(encoded, indices=indices)


def _read_frames(
    data: memoryview, chunks: dict[bytes, memoryview], still: Encoded, count: int, part: str
) -> list[_animation.Frame]:
    """List an APNG's frames. Pixels before the first `fcTL` are for viewers that cannot play it."""
    runs: list[list[png.Chunk]] = []
    for chunk in png.read_chunks(data):
        if chunk.kind == b"fcTL":
            _animation.check_count(len(runs) + 1, part)
            runs.append([chunk])
        elif chunk.kind in (b"IDAT", b"fdAT") and runs:
            runs[-1].append(chunk)
    if len(runs) != count:
        raise ValueError(f"it has {len(runs)} of its {count} frames")
    shared = [piece for k in (b"PLTE", b"tRNS") if k in chunks for piece in png.chunk(k, chunks[k])]

    def decode(run: list[png.Chunk], height: int, width: int) -> NDArray[Any]:
        header = struct.pack(">II", width, height) + chunks[b"IHDR"][8:]
        stream = b"".join(each.content[4 * (each.kind == b"fdAT") :] for each in run[1:])
        pieces = *png.chunk(b"IHDR", header), *shared, *png.chunk(b"IDAT", stream)
        file = b"".join((png.SIGNATURE, *pieces, *png.chunk(b"IEND", b"")))
        out = np.zeros((height, width, *still.shape[2:]), still.dtype)
        with blaming_the_file(part, "PNG"):
            if not all(each.is_sound(data) for each in run):
                raise ValueError("a frame's checksum is wrong")
            imagecodecs.png_decode(file, out=out)
        return np.atleast_3d(out)

    frames = []
    for run in runs:
        _, width, height, left, top, ticks, rate, disposal, blends = png.FRAME.unpack(
            run[0].content
        )
        if not (top < top + height <= still.shape[0] and left < left + width <= still.shape[1]):
            raise ValueError("one of its frames is not inside it")
        milliseconds = 1000 * ticks / (rate or _USUAL_RATE)
        how = (
            _DISPOSALS.get(disposal, "keep"),
            bool(blends and still.picture and still.picture.alpha),
        )
        pixels = partial(decode, run, height, width)
        frames.append(_animation.Frame(left, top, width, height, milliseconds, *how, pixels))
    return frames


def _inflated(file: memoryview, nbytes: int) -> bytes | memoryview:
    """Rewrite the file with its rows uncompressed, so that libpng has nothing left to inflate.

    A file that is irregular in any way is returned unchanged, for libpng to accept or refuse.
    """
    chunks = [each for each in png.read_chunks(file) if each.kind == b"IDAT"]
    is_one_run = all(before.end == after.start for before, after in pairwise(chunks))
    if nbytes > _MAX_STORED_BYTES or not (is_one_run and all(c.is_sound(file) for c in chunks)):
        return file
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        rows = inflater.decompress(b"".join(each.content for each in chunks), nbytes + 1)
    except igzip_lib.IsalError:  # type: ignore[misc]  # Its stub has the class as an instance.
        return file
    if not inflater.eof or len(rows) != nbytes:
        return file
    tail = stored(rows)
    del rows
    return b"".join((file[: chunks[0].start], *tail))


def _metadata_chunks(data: memoryview, part: str) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the kind and content of each metadata chunk. After IDAT, only EXIF and XMP count.

    A text chunk is yielded under its keyword, with its kind at the start of its content.
    """
    has_pixels = False
    for kind, content, _ in png.read_chunks(data):
        has_pixels |= kind == b"IDAT"
        if kind == b"eXIf" or (kind in _READ_CHUNKS and not has_pixels):
            yield kind, content
        elif kind in _TEXT_CHUNKS:
            keyword = bytes(content[:80]).partition(b"\0")[0]
            if keyword in (*_EXIF_AS_HEX, XMP_KEYWORD):
                yield keyword, memoryview(kind + content[len(keyword) + 1 :][:_MAX_TEXT_BYTES])
    if not has_pixels:
        raise damaged(part, "PNG", "it ends before its pixels")


def _read_tags(chunks: dict[bytes, memoryview]) -> tuple[bytes, bytes]:
    """Return the EXIF block and the XMP packet, each empty if absent."""
    exif = bytes(chunks.get(b"eXIf", b""))
    for keyword in _EXIF_AS_HEX:
        if keyword in chunks and not exif:
            digits = b"".join(_read_text(chunks[keyword]).split()[2:])  # After a name and a length.
            with suppress(ValueError):
                exif = binascii.a2b_hex(digits[: len(digits) // 2 * 2])
    return exif, _read_text(chunks[XMP_KEYWORD]) if XMP_KEYWORD in chunks else b""


def _read_resolution(chunk: bytes | memoryview) -> Resolution | None:
    if len(chunk) != DENSITY.size:
        return None
    x, y, is_per_metre = DENSITY.unpack(chunk)
    return Resolution.per_metre(x, y) if is_per_metre else Resolution.of(x, y, None)


def _read_text(chunk: memoryview) -> bytes:
    """Return up to `_MAX_TEXT_BYTES` of a text chunk. As in viewers, a broken one is ignored."""
    kind, text = bytes(chunk[:4]), bytes(chunk[4:])
    if kind == b"zTXt":
        is_deflated, text = True, text[1:]
    elif kind == b"iTXt":  # Its language and its keyword's translation come first.
        is_deflated, text = text[:1] == b"\1", text[2:].split(b"\0", 2)[-1]
    else:
        return text
    try:
        return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if is_deflated else text
    except zlib.error:
        return b""


def _read_palette(chunks: dict[bytes, memoryview]) -> bytes:
    colours = bytes(chunks.get(b"PLTE", b"")[: 3 * 256])
    opacities = bytes(chunks.get(b"tRNS", b"")[:256]).ljust(256, b"\xff")
    return b"".join(
        colours[3 * index : 3 * index + 3] + opacities[index : index + 1]
        for index in range(len(colours) // 3)
    )


def _read_profile(chunk: bytes) -> bytes | None:
    """Return the ICC profile in an iCCP chunk. As in viewers, a broken one is ignored."""
    inflater = zlib.decompressobj()
    try:
        profile = inflater.decompress(chunk.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
    except zlib.error:
        return None
    return profile if inflater.eof else None


FORMAT = FileFormat(
    "PNG", png.SIGNATURE, probe, WRITERS["png"], as_field=flows.kitti_as_field, heap_per_pixel=4
)
