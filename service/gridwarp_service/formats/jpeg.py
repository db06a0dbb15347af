"""Grey, colour and CMYK JPEG, through libjpeg-turbo.

libjpeg only warns about data that is cut short or corrupt, and fills the gap with grey. simplejpeg
is the binding that turns those warnings into errors; a warning stands only if pixels are missing.
It takes only 8 bits and the common samplings, so imagecodecs decodes the rest.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from gridwarp.contract.pictures import WRITERS, Resolution
from gridwarp.contract.pictures.colour import ADOBE_RGB
from gridwarp.contract.pictures.jpeg import (
    EXIF,
    JFIF,
    JFIF_DENSITY,
    JFIF_PREFIX,
    PROFILE,
    PROFILE_PREFIX,
    START,
    XMP_PREFIX,
    write_segment,
)
from gridwarp.contract.pictures.tags import EXIF_PREFIX
from gridwarp_service.formats import _colours, _tags
from gridwarp_service.formats._format import (
    Encoded,
    FileFormat,
    blaming_the_file,
    damaged,
    filled_by,
    picture_axes,
    unsupported,
)

FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _LOSSLESS = (0xC0, 0xC1, 0xC9), 0xC3
_SCAN, _ADOBE, _COMMENT = 0xDA, 0xEE, 0xFE
_END = b"\xff\xd9"
_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_COEFFICIENTS = 64
# Each scan passes over the whole picture, and may take only a few bytes. Writers use about ten.
_MAX_SCANS = 100
_LENGTH_BYTES = 2
# Any marker but a restart, which belongs to its scan; FF 00 is a data byte and FF FF is filler.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")

_Size = tuple[int, ...]
_FRAME = struct.Struct(">BHHB")
_COLOURSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_FIRST_ARITHMETIC_FRAME = 0xC9
_PLAIN_FRAMES = (0xC0, 0xC2)  # Baseline and progressive.
_MAX_PIXELS_PER_BYTE = 8 * 64  # Huffman coding spends at least a bit on each block.
# Filler that lets a decoder continue, whether it ran out inside a restart interval or between two.
_MORE_DATA = b"".join(b"Z" * 64 + bytes((0xFF, 0xD0 + index % 8)) for index in range(9))
_UNITS_PER_INCH = {1: 1, 2: _tags.CENTIMETRES_PER_INCH}
# Cameras embed no profile for Adobe RGB. They set the EXIF tag InteroperabilityIndex to R03.
_ADOBE_RGB_IN_EXIF = re.compile(rb"(\x01\0\x02\0\x04\0\0\0|\0\x01\0\x02\0\0\0\x04)R03\0")
_COMMON_SAMPLINGS = (0x11, 0x21, 0x12, 0x22, 0x41, 0x14)
_NOT_IN_LIBJPEG = (0xC5, 0xC6, 0xC7, 0xCB, 0xCD, 0xCE, 0xCF)


class Segment(NamedTuple):
    marker: int
    content: bytes
    end: int

    @property
    def marker_at(self) -> int:
        return self.end - len(self.content) - _LENGTH_BYTES - 1


def probe(data: memoryview, part: str) -> Encoded:
    header = _header(data)
    frame = next((segment for segment in header if segment.marker in FRAMES), None)
    if frame is None or len(frame.content) < _FRAME.size:
        raise damaged(part, "JPEG", "it has no frame header")
    bits, height, width, components = _FRAME.unpack_from(frame.content)
    if what := _what_is_unsupported(frame):
        raise unsupported(part, what, "Send it as PNG, or as a baseline JPEG")
    if frame.marker < _FIRST_ARITHMETIC_FRAME and height * width > len(data) * _MAX_PIXELS_PER_BYTE:
        raise damaged(part, "JPEG", f"it is too short to hold {width}×{height} pixels")
    if frame.marker not in _SEQUENTIAL:
        with blaming_the_file(part, "JPEG"):
            list(read_segments(data))  # This raises if there are too many scans.

    colourspace = _COLOURSPACES[components]
    pieces = sorted(_find(header, PROFILE, PROFILE_PREFIX))
    profile = b"".join(piece[2:] for piece in pieces) or None
    exif, xmp = ([*_find(header, EXIF, each), b""][0] for each in (EXIF_PREFIX, XMP_PREFIX))
    tagged = _tags.describe(exif, xmp, width, height)
    picture = replace(
        tagged,
        resolution=_choose_resolution(header, tagged.resolution),
        profile=None if colourspace == "CMYK" else profile,
        png_colour=ADOBE_RGB if not profile and _ADOBE_RGB_IN_EXIF.search(exif) else b"",
        white=None if bits == 8 else 2**bits - 1,
    )
    is_common = _is_common(frame)
    decode = _decode if is_common else _decode_rare

    def fill(out: NDArray[Any]) -> None:
        size = (0, 0) if out.shape[:2] == (height, width) else out.shape
        with blaming_the_file(part, "JPEG"):
            if bits == 12 and frame.marker != _LOSSLESS and _has_usual_sampling(frame):
                _check_codes(data, frame)
            if colourspace == "CMYK":
                # CMYK JPEGs follow Adobe, and store their values inverted.
                inverted = decode(data, colourspace, np.zeros((*out.shape[:2], 4), np.uint8), size)
                out[...] = _colours.cmyk_to_rgb(~inverted, profile)
            else:
                decode(data, colourspace, out, size)

    def shrunk(factor: int) -> Encoded:
        axes = picture_axes(-(-height // factor), -(-width // factor), min(components, 3))
        return filled_by(fill, "jpeg", np.min_scalar_type(2**bits - 1), *axes, picture)

    return replace(shrunk(1), shrunk=shrunk if is_common else None)


def copy_if_plain(data: memoryview, buffer: memoryview) -> bool:
    """Copy the file into `buffer`, for a GPU to decode, if that gives the same pixels as here.

    Return whether it was copied. `buffer` has the size of the RGB pixels. Chroma must be at full
    size, because libjpeg interpolates subsampled chroma and nvJPEG repeats it. Other decoders hide
    damage, so the entropy-coded data is checked here. They may also apply EXIF's orientation, so
    the copy's EXIF segments are marked as comments.
    """
    header = _header(data)
    frame = next(segment for segment in header if segment.marker in FRAMES)
    _, height, width, _ = _FRAME.unpack_from(frame.content)
    has_adobe = any(segment.marker == _ADOBE for segment in header)
    is_ycbcr = frame.content[_FRAME.size :: 3] == b"\1\2\3" and not has_adobe
    fits = len(data) <= len(buffer) == 3 * height * width
    has_full_chroma = _samplings(frame) == b"\x11" * 3
    if not (frame.marker in _PLAIN_FRAMES and is_ycbcr and has_full_chroma and fits):
        return False
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError:
        return False
    buffer[: len(data)] = data
    for segment in header:
        if segment.marker == EXIF:
            buffer[segment.marker_at] = _COMMENT
    return True


def _header(data: memoryview) -> list[Segment]:
    return list(takewhile(lambda segment: segment.marker != _SCAN, read_segments(data)))


def _choose_resolution(header: Sequence[Segment], exifs: Resolution | None) -> Resolution | None:
    """Prefer JFIF's resolution if it has a unit, as most readers do, unless it rounds EXIF's."""
    found = _find(header, JFIF, JFIF_PREFIX)
    if not found or len(found[0]) < JFIF_DENSITY.size:
        return exifs
    unit, x, y = JFIF_DENSITY.unpack_from(found[0])
    own = Resolution.of(x, y, _UNITS_PER_INCH.get(unit))
    if own and own.is_absolute and not (exifs and exifs.rounded(1, 2**16) == (x, y)):
        return own
    return exifs or own


def _what_is_unsupported(frame: Segment) -> str | None:
    bits, height, _, components = _FRAME.unpack_from(frame.content)
    factors = [divmod(each, 16) for each in _samplings(frame)]
    depths = range(2, 17) if frame.marker == _LOSSLESS else (8, 12)
    if bits not in ((8,) if components == 4 else depths) or components not in _COLOURSPACES:
        return f"a JPEG with {components} channels of {bits} bits"
    if frame.marker in _NOT_IN_LIBJPEG:
        return "a hierarchical JPEG, or a lossless one with arithmetic codes"
    if not height:
        return "a JPEG that gives its height only after its pixels"
    if any(each and max(axis) % each for axis in zip(*factors, strict=True) for each in axis):
        spelt = ", ".join(f"{x}×{y}" for x, y in factors)
        return f"a JPEG whose sampling factors ({spelt}) do not divide one another"
    return None


def _samplings(frame: Segment) -> bytes:
    return frame.content[_FRAME.size + 1 :: 3]


def _is_common(frame: Segment) -> bool:
    is_plain = frame.content[0] == 8 and frame.marker != _LOSSLESS
    return is_plain and _has_usual_sampling(frame)


def _has_usual_sampling(frame: Segment) -> bool:
    """Tell whether only chroma is subsampled, and by a common factor."""
    luma, *others = _samplings(frame) or [0]
    return others in ([], [0x11] * 2, [0x11, 0x11, luma]) and luma in _COMMON_SAMPLINGS


def _check_codes(data: memoryview, frame: Segment) -> None:
    """Raise if a 12-bit file is garbled, by relabelling it as 8-bit for the strict decoder."""
    _, height, width, _ = _FRAME.unpack_from(frame.content)
    relabelled, size = bytearray(data), (-(-height // 8), -(-width // 8))
    relabelled[frame.end - len(frame.content)] = 8
    _decode(memoryview(relabelled), "GRAY", np.zeros((*size, 1), np.uint8), (1, 1))


def _decode(data: memoryview, colourspace: str, out: NDArray[Any], size: _Size) -> NDArray[Any]:
    """Decode an 8-bit file with a common sampling into `out`. Raise if any pixels are missing.

    libjpeg shrinks the picture as far as it can without going below `size`, unless that is 0×0.
    """

    def run(file: bytes | memoryview, into: NDArray[Any], strict: bool) -> NDArray[Any]:
        decoded = simplejpeg.decode_jpeg(
            file, colourspace, min_height=size[0], min_width=size[1], buffer=into, strict=strict
        )
        if decoded.size != into.size:
            raise ValueError("its frame headers disagree")
        return into

    try:
        return run(data, out, strict=True)
    except ValueError:
        tidied = _tidy(data)
    try:
        return run(tidied, out, strict=True)
    except ValueError as warning:
        if "extraneous bytes" not in str(warning):
            raise
    # Cameras pad their scans, and that warning hides any later one.
    return _decode_whole(partial(run, strict=False), tidied, out)


def _decode_rare(data: memoryview, colourspace: str, out: NDArray[Any], _: _Size) -> NDArray[Any]:
    # libjpeg cannot convert a lossless file's colours, so only CMYK is asked for by name.
    asked = colourspace if colourspace == "CMYK" else None

    def run(file: bytes, into: NDArray[Any]) -> NDArray[Any]:
        return imagecodecs.jpeg8_decode(file, outcolorspace=asked, out=into)

    return _decode_whole(run, _tidy(data), out)


def _decode_whole(
    run: Callable[[bytes, NDArray[Any]], NDArray[Any]], file: bytes, out: NDArray[Any]
) -> NDArray[Any]:
    """Decode with `run`, which does not report truncation, and raise if the file is truncated.

    The file is decoded again with data appended. That changes the pixels only if it ended early.
    """
    extended = file.removesuffix(_END) + _MORE_DATA + _END
    if (run(file, out) != run(extended, np.zeros_like(out))).any():
        raise ValueError("it ends before its last pixels")
    return out


def _find(header: Sequence[Segment], marker: int, prefix: bytes) -> list[bytes]:
    return [
        segment.content.removeprefix(prefix)
        for segment in header
        if segment.marker == marker and segment.content.startswith(prefix)
    ]


def read_segments(data: memoryview) -> Iterator[Segment]:
    """Yield the segments up to the picture's end or the file's, skipping any bytes between them.

    Raises:
        ValueError: There are too many scans.
    """
    position, scans = len(START), 0
    while (found := _MARKER.search(data, position)) and found[0] != _END:
        start = found.end() + _LENGTH_BYTES
        position = max(found.end() + int.from_bytes(data[found.end() : start]), start)
        if position > len(data):
            return
        marker = data[found.end() - 1]
        if (scans := scans + (marker == _SCAN)) > _MAX_SCANS:
            raise ValueError(f"it has over {_MAX_SCANS} scans")
        yield Segment(marker, bytes(data[start:position]), position)


def _tidy(data: memoryview) -> bytes:
    """Rewrite the file without the harmless faults that libjpeg warns about and viewers ignore.

    Those are stray bytes between segments, an unknown JFIF version, a broken profile, wrong
    parameters in a sequential scan and a missing end marker. libjpeg stops at its first warning, so
    they must go before it can tell whether pixels are missing.

    Raises:
        ValueError: Whole scans are missing.
    """
    pieces: list[bytes | memoryview] = [START]
    sequential = True
    pending: set[tuple[int, int]] = set()
    for marker, content, end in read_segments(data):
        if marker in FRAMES:
            sequential = marker in _SEQUENTIAL
            count = 0 if marker == _LOSSLESS else _COEFFICIENTS
            pending = {(part, index) for part in content[6::3] for index in range(count)}
        elif marker == JFIF and content.startswith(JFIF_PREFIX):
            content = JFIF_PREFIX + b"\x01" + content[6:]
        elif marker == _SCAN and sequential:
            content = content[:-3] + _WHOLE_SPECTRUM
        if marker != PROFILE:
            pieces.append(write_segment(marker, content))
        if marker == _SCAN:
            following = _MARKER.search(data, end)
            pieces.append(data[end : following.start() if following else None])
            first, last, bits = content[-3:]
            if bits & 0x0F == 0:
                indices = range(first, last + 1)
                pending -= {(part, index) for part in content[1:-3:2] for index in indices}
    if pending:
        raise ValueError("it ends before its last scan")
    return b"".join((*pieces, _END))


FORMAT = FileFormat("JPEG", rb"\xff\xd8\xff", probe, WRITERS["jpeg"])
