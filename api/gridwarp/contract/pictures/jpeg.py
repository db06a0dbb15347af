"""Writes JPEG through libjpeg-turbo; by default with 4:2:0 chroma, as most writers do."""

import struct
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import tags
from gridwarp.contract.pictures.record import Picture, Writer

START = b"\xff\xd8"
JFIF, EXIF, PROFILE = 0xE0, 0xE1, 0xE2
"""The markers APP0, APP1 and APP2. XMP has the same one as EXIF."""
PROFILE_PREFIX = b"ICC_PROFILE\0"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
JFIF_PREFIX = b"JFIF\0"
JFIF_DENSITY = struct.Struct(">2xBHH")
"""After the version: a unit (none, inch or centimetre), and dots across and down."""

_PIECE_BYTES, _MAX_PIECES = 65_519, 255


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import imagecodecs  # simplejpeg would give other pixels than Pillow's at the same quality.

    chroma = options.subsampling if pixels.shape[2] == 3 else None
    dense = pixels.ravel().reshape(pixels.shape)  # imagecodecs checks even a lone axis's stride.
    file = imagecodecs.jpeg8_encode(dense, options.quality, subsampling=chroma)
    return with_tags(memoryview(file), picture, pixels.shape[:2])


def with_tags(file: memoryview, picture: Picture, size: tuple[int, ...]) -> bytes:
    """Add a picture's resolution, tags and profile to a bare JPEG of this (height, width)."""
    _, rest = _split_off(file[len(START) :], JFIF, JFIF_PREFIX)
    xmp = tags.xmp_packet(picture, size)
    segments = _jfif(picture), _exif(picture), xmp and write_segment(EXIF, XMP_PREFIX + xmp)
    return b"".join((START, *segments, *_profile_segments(picture.profile or b""), rest))


def orient(file: bytes, picture: Picture) -> bytes:
    jfif, rest = _split_off(memoryview(file)[len(START) :], JFIF, JFIF_PREFIX)
    _, rest = _split_off(rest, EXIF, tags.EXIF_PREFIX)
    return b"".join((START, jfif, _exif(picture), rest))


def _jfif(picture: Picture) -> bytes:
    dots = picture.resolution
    whole = dots and dots.rounded(1, 2**16 - 1)
    density = (dots.is_absolute, *whole) if dots and whole else (0, 1, 1)
    return write_segment(JFIF, JFIF_PREFIX + struct.pack(">2BBHH2x", 1, 1, *density))


def _exif(picture: Picture) -> bytes:
    """Write the EXIF segment. It repeats the resolution, because JFIF holds only whole numbers."""
    block = tags.exif_block(picture, with_resolution=True)
    return block and write_segment(EXIF, tags.EXIF_PREFIX + block)


def _profile_segments(profile: bytes) -> Iterator[bytes]:
    pieces = [profile[at : at + _PIECE_BYTES] for at in range(0, len(profile), _PIECE_BYTES)]
    for number, piece in enumerate(pieces if len(pieces) <= _MAX_PIECES else (), 1):
        yield write_segment(PROFILE, PROFILE_PREFIX + bytes((number, len(pieces))) + piece)


def write_segment(marker: int, content: bytes) -> bytes:
    return bytes((0xFF, marker)) + (2 + len(content)).to_bytes(2) + content


def _split_off(data: memoryview, marker: int, prefix: bytes) -> tuple[memoryview, memoryview]:
    """Split off the first segment if it has this marker and prefix. Return it and the rest."""
    is_there = data[:2] == bytes((0xFF, marker)) and data[4:][: len(prefix)] == prefix
    end = 2 + int.from_bytes(data[2:4]) if is_there else 0
    return data[:end], data[end:]


WRITER = Writer(encode, (1, 3), max_side=65_500, holds_mask=False, orient=orient)
