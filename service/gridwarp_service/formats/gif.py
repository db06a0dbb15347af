"""GIF, still or animated. Pillow decodes each frame, and its blocks are listed here."""

import re
import struct
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.GifImagePlugin import GifImageFile

from gridwarp.contract.pictures import WRITERS, Picture
from gridwarp.contract.pictures.gif import TICK_MILLISECONDS
from gridwarp_service.formats import _animation, pillow
from gridwarp_service.formats._animation import Disposal, Frame
from gridwarp_service.formats._format import Encoded, FileFormat, damaged

_SCREEN, _IMAGE = struct.Struct("<6xHHB2x"), struct.Struct("<x4HB")
_CONTROL = struct.Struct("<3xBH")
"""A frame's flags and its delay."""
_IMAGE_MARK, _EXTENSION_MARK = b",", b"!"
_CONTROL_START, _HAS_TRANSPARENCY = b"!\xf9\x04", 1
_IS_INTERLACED = 0x40
_DISPOSALS: dict[int, Disposal] = {2: "clear", 3: "undo", 4: "undo"}
_REPEATS = re.compile(rb"!\xff\x0b(?:NETSCAPE2\.0|ANIMEXTS1\.0)\x03\x01(..)", re.DOTALL)
# Pieces that each start with their length, and then an empty one.
_PIECES = re.compile(
    b"(?:%s)*+\0" % b"|".join(rb"\x%02x.{%d}" % (n, n) for n in range(255, 0, -1)), re.DOTALL
)
_PADDING = re.compile(rb"\0+")
_MAX_PIXELS_PER_BYTE = 4096  # LZW's best ratio.
_MAX_BLOCKS = 4 * _animation.MAX_FRAMES


class _Block(NamedTuple):
    content: memoryview
    is_whole: bool


def probe(data: memoryview, part: str) -> Encoded:
    width, height, flags = _SCREEN.unpack(bytes(data[: _SCREEN.size]).ljust(_SCREEN.size))
    head = data[: _SCREEN.size + _palette_bytes(flags)]
    blocks = list(_read_blocks(data[len(head) :], part))
    if (count := sum(block.content[:1] == _IMAGE_MARK for block in blocks)) < 2:
        return pillow.probe("GIF", GifImageFile, data, part, _MAX_PIXELS_PER_BYTE)
    _animation.check_count(count, part)
    if not blocks[-1].is_whole:
        raise damaged(part, "GIF", "it ends within a frame")

    frames, plays, control = list[Frame](), 1, b""
    for content, _ in blocks:
        if content[:1] == _IMAGE_MARK:
            frames.append(_read_frame(head, control, content, part))
            control = b""
        elif content[:3] == _CONTROL_START:
            control = bytes(content[: _CONTROL.size + 1]) + b"\0"
        elif found := _REPEATS.match(content):
            plays = repeats + 1 if (repeats := int.from_bytes(found[1], "little")) else 0
    width = max(width, *(frame.left + frame.width for frame in frames))
    height = max(height, *(frame.top + frame.height for frame in frames))

    def has_gaps(frame: Frame) -> bool:
        return frame.is_blended or (frame.width, frame.height) != (width, height)

    alpha = has_gaps(frames[0]) or any(
        has_gaps(after) and (frame.disposal == "clear" or (frame.disposal, index) == ("undo", 0))
        for index, (frame, after) in enumerate(pairwise(frames))
    )
    shape, picture = (height, width, 3 + alpha), Picture(alpha)
    still = Encoded("gif", np.dtype(np.uint8), shape, lambda out: None, "HWC", picture=picture)
    return _animation.played(still, frames, plays)


def _read_blocks(data: memoryview, part: str) -> Iterator[_Block]:
    """Yield the extensions and the images, up to the trailer or anything that is neither."""
    at = 0
    for _ in range(_MAX_BLOCKS):
        start = at = padding.end() if (padding := _PADDING.match(data, at)) else at
        if data[at : at + 1] == _IMAGE_MARK:
            at += _IMAGE.size + _palette_bytes(int.from_bytes(data[at:][_IMAGE.size - 1 :][:1])) + 1
        elif data[at : at + 1] == _EXTENSION_MARK:
            at += 2
        else:
            return
        pieces = _PIECES.match(data, at)
        at = pieces.end() if pieces else len(data)
        yield _Block(data[start:at], bool(pieces))
    raise damaged(part, "GIF", f"it has over {_MAX_BLOCKS:,} blocks")


def _palette_bytes(flags: int) -> int:
    return 3 * (2 << (flags & 7)) if flags & 0x80 else 0


def _read_frame(head: memoryview, control: bytes, image: memoryview, part: str) -> Frame:
    """Describe a frame, which is decoded as a GIF of its own whose one palette is the frame's."""
    left, top, width, height, own = _IMAGE.unpack_from(image)
    if not 0 < width * height <= len(image) * _MAX_PIXELS_PER_BYTE:
        raise damaged(part, "GIF", f"one of its frames cannot hold {width}×{height} pixels")
    flags, ticks = _CONTROL.unpack_from(control) if control else (0, 0)
    size, codes = struct.pack("<HH", width, height), _IMAGE.size + _palette_bytes(own)
    palette: tuple[bytes | memoryview, ...] = (
        (bytes([own, 0, 0]), image[_IMAGE.size : codes]) if _palette_bytes(own) else (head[10:],)
    )
    start = _IMAGE_MARK + bytes(4) + size + bytes([own & _IS_INTERLACED])
    still = head[:6], size, *palette, control, start, image[codes:], b";"
    timing = ticks * TICK_MILLISECONDS, _DISPOSALS.get(flags >> 2 & 7, "keep")
    is_blended = bool(flags & _HAS_TRANSPARENCY)
    return Frame(left, top, width, height, *timing, is_blended, partial(_decode, still, part))


def _decode(pieces: tuple[bytes | memoryview, ...], part: str) -> NDArray[Any]:
    with pillow.opened("GIF", GifImageFile, b"".join(pieces), part) as image:
        return np.asarray(image.convert("RGBA"))


FORMAT = FileFormat("GIF", rb"GIF8[79]a", probe, WRITERS["gif"], heap_per_pixel=16)
