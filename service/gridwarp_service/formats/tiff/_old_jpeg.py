"""Checks the pages of a TIFF with old-style JPEG (Compression 6), which libtiff decodes.

Such a page is one JPEG scan, cut into strips. Its header is where `JPEGInterchangeFormat` points,
or at the start of the first strip, or is left out in favour of tags that point to each table.
libtiff paints what it cannot decode grey, green or black, and reports nothing. So the pieces are
also put together as libtiff does it, into a JPEG file for the strict decoder.
"""

import re
import struct
from collections.abc import Iterable

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from gridwarp import RequestError
from gridwarp.contract.pictures.jpeg import START, write_segment
from gridwarp_service.formats import jpeg
from gridwarp_service.formats._format import unsupported

_BASELINE, _HUFFMAN, _SCAN, _QUANTISATION, _INTERVAL = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_FIRST_RESTART, _FIRST_METADATA, _END = 0xD0, 0xE0, b"\xff\xd9"
_PROCESS, _STREAM, _STREAM_LENGTH, _RESTART_INTERVAL = 512, 513, 514, 515
_QUANTISATION_TABLES, _DC_TABLES, _AC_TABLES = 519, 520, 521
_LOSSLESS = 14
_SEGMENT = re.compile(rb"(?:\xff++\xd8)*+\xff++([^\0])(..)", re.DOTALL)
_END_OF_SCAN = re.compile(rb"\xff[^\0\xff\xd0-\xd7]")
_MOST_SEGMENTS = 256
# A stream with no length runs to the file's end, and so over the pages that follow.
_SHARED_BYTES = 2**24


def is_used(page: TiffPage) -> bool:
    return page.compression == COMPRESSION.OJPEG


def is_grey(page: TiffPage) -> bool:
    """Tell whether a page is grey old-style JPEG. Unless told, tifffile gives it three samples."""
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return is_used(page) and is_grey and page.tags.valueof("SamplesPerPixel", 1) == 1


def check_kind(page: TiffPage, part: str) -> None:
    """Refuse the kinds of old-style JPEG that are not read."""
    is_colour = (page.photometric, page.samplesperpixel) == (PHOTOMETRIC.YCBCR, 3)
    is_planar = page.planarconfig != PLANARCONFIG.CONTIG and len(page.dataoffsets) > 1
    faults = {
        "that is lossless": page.tags.valueof(_PROCESS) == _LOSSLESS,
        "that is not grey or YCbCr of 8 bits": page.bitspersample != 8
        or page.dtype != np.uint8
        or not (is_colour or is_grey(page)),
        "in separate planes": is_colour and is_planar,
        "in several columns of tiles": page.is_tiled and page.tilewidth < page.imagewidth,
    }
    if fault := next(filter(faults.get, faults), None):
        what = f"a TIFF with old-style JPEG {fault}"
        raise unsupported(part, what, "Send it uncompressed, or with Deflate or LZW")


def check_overlap(pages: Iterable[TiffPage], data: memoryview) -> None:
    """Raise if the pages would be read from far more bytes than the file has."""
    read = sum(len(piece) for page in pages for piece in _pieces(page, data))
    if read > 3 * len(data) + _SHARED_BYTES:
        raise ValueError("its strips or tiles overlap one another")


def check_codes(page: TiffPage, data: memoryview) -> None:
    """Raise if a page that libtiff has decoded is cut short or garbled."""
    try:
        picture = jpeg.probe(memoryview(_as_jpeg(page, data)), "strip")
        (picture.shrunk(8) if picture.shrunk else picture).load()
    except RequestError:
        raise ValueError("its old-style JPEG is cut short or garbled") from None


def _pieces(page: TiffPage, data: memoryview) -> list[memoryview]:
    """List the interchange stream, which may be empty, and then the strips."""
    stream = _numbers(page, _STREAM)[0], _numbers(page, _STREAM_LENGTH)[0]
    has_lengths = "StripByteCounts" in page.tags or "TileByteCounts" in page.tags
    lengths = page.databytecounts if has_lengths else [0] * len(page.dataoffsets)
    spans = stream, *zip(page.dataoffsets, lengths, strict=False)
    return [data[at or len(data) :][: length or None] for at, length in spans]


def _numbers(page: TiffPage, tag: int) -> list[int]:
    return list(map(int, np.ravel(page.tags.valueof(tag, 0))))


def _as_jpeg(page: TiffPage, data: memoryview) -> bytes:
    stream, *strips = _pieces(page, data)
    pieces: list[bytes | memoryview] = [stream, *strips[:1]]
    for index, strip in enumerate(strips[1:]):
        pieces += bytes((0xFF, _FIRST_RESTART + index % 8)), strip
    segments, start = _read_header(joined := b"".join(pieces))
    if not any(marker in jpeg.FRAMES for marker, _ in segments):
        segments += _header_from_tags(page, data)
    frame = next(content for marker, content in segments if marker in jpeg.FRAMES)
    # Each strip is a restart interval, unless the header says otherwise.
    interval, rows = _numbers(page, _RESTART_INTERVAL)[0], page.tilelength or page.rowsperstrip
    if rows < page.imagelength:
        across, down = (1, 1) if is_grey(page) else divmod(frame[7], 16)
        interval = -(-(page.tilewidth or page.imagewidth) // (8 * across)) * (rows // (8 * down))
    header = [START, write_segment(_INTERVAL, struct.pack(">H", interval))]
    for marker, content in segments:
        if marker in jpeg.FRAMES:  # The rows below the picture need not be there.
            content = content[:1] + struct.pack(">H", page.imagelength) + content[3:]
        header.append(write_segment(marker, content))
    end = found.start() if (found := _END_OF_SCAN.search(joined, start)) else len(joined)
    return b"".join((*header, memoryview(joined)[start:end], _END))


def _read_header(stream: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """Give each segment's marker and content, without metadata, and where the codes start."""
    segments, at = [], 0
    for _ in range(_MOST_SEGMENTS):
        if not (found := _SEGMENT.match(stream, at)):
            break
        marker, at = found[1][0], found.start(2) + int.from_bytes(found[2])
        if marker < _FIRST_METADATA:
            segments.append((marker, stream[found.end() : at]))
        if marker == _SCAN:
            break
    return segments, at


def _header_from_tags(page: TiffPage, data: memoryview) -> list[tuple[int, bytes]]:
    """Make the segments of a header. A sample with no table of its own has the one before it."""
    samples, segments = range(1 if is_grey(page) else 3), []
    for tag in (_QUANTISATION_TABLES, _DC_TABLES, _AC_TABLES):
        at = 0
        for sample, own in zip(samples, [*_numbers(page, tag), 0, 0], strict=False):
            table = data[(at := own or at) :]
            if tag == _QUANTISATION_TABLES:
                segments.append((_QUANTISATION, bytes([sample, *table[:64]])))
            else:  # Sixteen counts of codes are followed by a value for each code.
                name = 16 * (tag == _AC_TABLES) + sample
                segments.append((_HUFFMAN, bytes([name, *table[: 16 + sum(table[:16])]])))
    across, down = (1, 1) if is_grey(page) else page.subsampling or (2, 2)
    frame = struct.pack(">BHHB", 8, 0, page.tilewidth or page.imagewidth, len(samples))
    frame += b"".join(bytes((n + 1, 0x11 if n else 16 * across + down, n)) for n in samples)
    scan = bytes([len(samples), *(each for n in samples for each in (n + 1, 0x11 * n)), 0, 63, 0])
    return [*segments, (_BASELINE, frame), (_SCAN, scan)]
