"""A JPEG file's segments: where its metadata is, and what can be tidied without touching pixels."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
SEQUENTIAL, LOSSLESS = (0xC0, 0xC1, 0xC9), 0xC3
SCAN, JFIF, EXIF, PROFILE, ADOBE, COMMENT = 0xDA, 0xE0, 0xE1, 0xE2, 0xEE, 0xFE

_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_COEFFICIENTS = 64
# Each scan passes over the whole picture, and may take only a few bytes. Writers use about ten.
_MAX_SCANS = 100
_LENGTH = struct.Struct(">H")
# Any marker but a restart, which belongs to its scan; FF 00 is a data byte and FF FF is filler.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


class Segment(NamedTuple):
    marker: int
    content: bytes
    end: int

    @property
    def marker_at(self) -> int:
        return self.end - len(self.content) - _LENGTH.size - 1


def write(marker: int, content: bytes) -> bytes:
    return bytes((0xFF, marker)) + _LENGTH.pack(_LENGTH.size + len(content)) + content


def read(data: memoryview) -> Iterator[Segment]:
    """The segments up to the picture's end or the file's, whatever lies between them.

    Raises:
        ValueError: There are too many scans.
    """
    position, scans = len(START), 0
    while (found := _MARKER.search(data, position)) and found[0] != END:
        start = found.end() + _LENGTH.size
        position = max(found.end() + int.from_bytes(data[found.end() : start]), start)
        if position > len(data):
            return
        marker = data[found.end() - 1]
        if (scans := scans + (marker == SCAN)) > _MAX_SCANS:
            raise ValueError(f"it has over {_MAX_SCANS} scans")
        yield Segment(marker, bytes(data[start:position]), position)


def tidy(data: memoryview) -> bytes:
    """The same picture without the slips that libjpeg warns about and viewers overlook.

    Those are stray bytes between segments, an unknown JFIF version, a broken profile, wrong
    parameters in a sequential scan and a missing end. libjpeg stops at its first warning, so they
    must go before it can tell whether pixels are missing.

    Raises:
        ValueError: Whole scans are missing.
    """
    pieces: list[bytes | memoryview] = [START]
    sequential = True
    pending: set[tuple[int, int]] = set()
    for marker, content, end in read(data):
        if marker in FRAMES:
            sequential = marker in SEQUENTIAL
            count = 0 if marker == LOSSLESS else _COEFFICIENTS
            pending = {(part, index) for part in content[6::3] for index in range(count)}
        elif marker == JFIF and content.startswith(b"JFIF\0"):
            content = b"JFIF\0\x01" + content[6:]
        elif marker == SCAN and sequential:
            content = content[:-3] + _WHOLE_SPECTRUM
        if marker != PROFILE:
            pieces.append(write(marker, content))
        if marker == SCAN:
            following = _MARKER.search(data, end)
            pieces.append(data[end : following.start() if following else None])
            first, last, bits = content[-3:]
            if bits & 0x0F == 0:
                indices = range(first, last + 1)
                pending -= {(part, index) for part in content[1:-3:2] for index in indices}
    if pending:
        raise ValueError("it ends before its last scan")
    return b"".join((*pieces, END))
