"""8-bit grey, colour and CMYK JPEG, through libjpeg-turbo.

libjpeg only warns about data that is cut short or corrupt, and fills the gap with grey. simplejpeg
is the binding that turns those warnings into errors; a warning stands only if pixels are missing.
"""

import struct
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp_service.formats import _cmyk, _exif
from gridwarp_service.formats import _jpeg_segments as segments
from gridwarp_service.formats._encoded import (
    Encoded,
    Picture,
    blaming_the_file,
    damaged,
    filled_by,
    picture_axes,
    unsupported,
)
from gridwarp_service.formats._jpeg_segments import Segment
from gridwarp_service.formats._record import FileFormat, PictureWriter

_FRAME = struct.Struct(">BHHB")
_COLOURSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_FIRST_ARITHMETIC_FRAME = 0xC9
_MAX_PIXELS_PER_BYTE = 8 * 64  # Huffman coding spends at least a bit on each block.
# Whether the decoder stopped inside a restart interval or between two, this lets it go on.
_MORE_DATA = b"".join(b"Z" * 64 + bytes((0xFF, 0xD0 + index % 8)) for index in range(9))
_PROFILE_PREFIX = b"ICC_PROFILE\0"
_PROFILE_PIECE_BYTES = 65_519
_MAX_PROFILE_PIECES = 255


def probe(data: memoryview, part: str) -> Encoded:
    header = list(takewhile(lambda segment: segment.marker != segments.SCAN, segments.read(data)))
    frame = next((segment for segment in header if segment.marker in segments.FRAMES), None)
    if frame is None or len(frame.content) < _FRAME.size:
        raise damaged(part, "JPEG", "it has no frame header")
    bits, height, width, components = _FRAME.unpack_from(frame.content)
    if bits != 8 or components not in _COLOURSPACES:
        what = f"a JPEG with {components} channels of {bits} bits"
        raise unsupported(part, what, "Send it as PNG or as 8-bit JPEG")
    if frame.marker < _FIRST_ARITHMETIC_FRAME and height * width > len(data) * _MAX_PIXELS_PER_BYTE:
        raise damaged(part, "JPEG", f"it is too short to hold {width}×{height} pixels")

    colourspace = _COLOURSPACES[components]
    pieces = sorted(_find(header, segments.PROFILE, _PROFILE_PREFIX))
    profile = b"".join(piece[2:] for piece in pieces) or None
    orientation = _exif.read_orientation(
        next(iter(_find(header, segments.EXIF, _exif.PREFIX)), b"")
    )

    def fill(out: NDArray[Any]) -> None:
        with blaming_the_file(part, "JPEG"):
            if colourspace == "CMYK":
                # Adobe's files, and so everyone's, hold inks inverted.
                inverted = _decode(data, colourspace, np.empty((height, width, 4), np.uint8))
                out[...] = _cmyk.to_rgb(~inverted, profile)
            else:
                _decode(data, colourspace, out)

    picture = Picture(orientation=orientation, profile=None if colourspace == "CMYK" else profile)
    shape, layout = picture_axes(height, width, min(components, 3))
    return filled_by(fill, "jpeg", np.uint8, shape, layout, picture)


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    """Write H×W×1 or H×W×3 pixels of 8 bits; colour is subsampled 4:2:0, as most writers do."""
    # simplejpeg's encoder gives other pixels than Pillow's at the same quality; this one does not.
    file = memoryview(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), options.quality))
    after_jfif = next(segments.read(file)).end
    profile = _profile_segments(picture.profile or b"")
    return b"".join((file[:after_jfif], *profile, file[after_jfif:]))


def _decode(data: memoryview, colourspace: str, out: NDArray[Any]) -> NDArray[Any]:
    def run(file: bytes | memoryview, into: NDArray[Any], strict: bool) -> NDArray[Any]:
        decoded = simplejpeg.decode_jpeg(file, colourspace, buffer=into, strict=strict)
        if decoded.size != into.size:
            raise ValueError("its frame headers disagree")
        return into

    try:
        return run(data, out, strict=True)
    except ValueError:
        tidied = segments.tidy(data)
    try:
        return run(tidied, out, strict=True)
    except ValueError as warning:
        if "extraneous bytes" not in str(warning):
            raise
    # Cameras pad their scans. That warning hides any later one, so ask in another way whether the
    # data runs out: then, and only then, more of it changes the picture.
    extended = tidied.removesuffix(segments.END) + _MORE_DATA + segments.END
    if (run(tidied, out, strict=False) != run(extended, np.empty_like(out), strict=False)).any():
        raise ValueError("it ends before its last pixels")
    return out


def _find(header: Sequence[Segment], marker: int, prefix: bytes) -> list[bytes]:
    return [
        segment.content.removeprefix(prefix)
        for segment in header
        if segment.marker == marker and segment.content.startswith(prefix)
    ]


def _profile_segments(profile: bytes) -> list[bytes]:
    starts = range(0, len(profile), _PROFILE_PIECE_BYTES)
    if len(starts) > _MAX_PROFILE_PIECES:
        return []
    contents = (
        _PROFILE_PREFIX + bytes((number, len(starts))) + profile[at : at + _PROFILE_PIECE_BYTES]
        for number, at in enumerate(starts, 1)
    )
    return [segments.write(segments.PROFILE, content) for content in contents]


FORMAT = FileFormat(
    "JPEG",
    rb"\xff\xd8\xff",
    probe,
    PictureWriter(encode, (1, 3), max_side=65_500, holds_mask=False),
)
