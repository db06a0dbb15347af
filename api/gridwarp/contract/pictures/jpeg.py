"""Writes JPEG through libjpeg-turbo; by default with 4:2:0 chroma, as most writers do."""

import struct
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures.record import Picture, Writer

PROFILE_PREFIX = b"ICC_PROFILE\0"

_PROFILE_HEAD = struct.Struct(f">2sH{len(PROFILE_PREFIX)}sBB")
_PIECE_BYTES, _MAX_PIECES = 65_519, 255


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import imagecodecs  # simplejpeg would give other pixels than Pillow's at the same quality.

    chroma = options.subsampling if pixels.shape[2] == 3 else None
    dense = pixels.ravel().reshape(pixels.shape)  # It minds even the stride of a lone channel.
    file = imagecodecs.jpeg8_encode(dense, options.quality, subsampling=chroma)
    return with_profile(memoryview(file), picture.profile)


def with_profile(file: memoryview, profile: bytes | None) -> bytes:
    after_jfif = 4 + int.from_bytes(file[4:6])  # The first segment's length follows two markers.
    return b"".join((file[:after_jfif], *_profile_segments(profile or b""), file[after_jfif:]))


def _profile_segments(profile: bytes) -> Iterator[bytes]:
    pieces = [profile[at : at + _PIECE_BYTES] for at in range(0, len(profile), _PIECE_BYTES)]
    for number, piece in enumerate(pieces if len(pieces) <= _MAX_PIECES else (), 1):
        length = _PROFILE_HEAD.size - 2 + len(piece)
        yield _PROFILE_HEAD.pack(b"\xff\xe2", length, PROFILE_PREFIX, number, len(pieces)) + piece


WRITER = Writer(encode, (1, 3), max_side=65_500, holds_mask=False)
