"""Refuses a TIFF that is damaged, or that would cost far more than its size, before it is decoded.

tifffile makes the best of a damaged file: it drops tags and pages silently, leaves missing strips
blank, believes every number in OME-XML, and hands strips to their decoders unchecked. The checks
stand here in the order in which they run.
"""

import math
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from xml.parsers import expat

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from tifffile import (
    COMPRESSION,
    PHOTOMETRIC,
    PLANARCONFIG,
    TIFF,
    TiffFormat,
    TiffFrame,
    TiffPage,
    TiffPageSeries,
)

from gridwarp_service.formats import jpeg
from gridwarp_service.formats._format import DEFLATE_MAX_RATIO, damaged, unsupported
from gridwarp_service.formats.tiff import _old_jpeg, _strips

_FORMS = {
    b"II*\0": TIFF.CLASSIC_LE,
    b"MM\0*": TIFF.CLASSIC_BE,
    b"II+\0": TIFF.BIG_LE,
    b"MM\0+": TIFF.BIG_BE,
}
_VALUE_BYTES = {kind: struct.calcsize(f"<{code}") for kind, code in TIFF.DATA_FORMATS.items()}
_SUB_DIRECTORIES, _FIRST_PRIVATE_TAG = 330, 32_768
# Every page of a stack may point to one palette and one description, however small the pages are.
_SHARED_BYTES, _SHARED_BYTES_PER_PAGE = 2**20, 2**12

_MAX_PLANES = 2**20
# The XML parser copies a namespace into the name of every element that uses it.
_MAX_NAMESPACE_LENGTH = 256

_ABSENT = (0, 0)  # The offset and length of a tile that a sparse file leaves out.
# The compressions that are read, each with the most that it can shrink its data by.
_MAX_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.OJPEG: 512,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_MAX_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_MAX_RATIO,
    COMPRESSION.JPEG: 2048,
    COMPRESSION.LZW: 4096,
    COMPRESSION.LZMA: 8192,
    COMPRESSION.ZSTD: 32_768,
    COMPRESSION.CCITTRLE: 32_768,
    COMPRESSION.CCITTFAX3: 32_768,
    COMPRESSION.CCITTFAX4: 32_768,
}

_SPARE_JPEG_PIXELS = 2**22
_COLOURSPACES: dict[int, str] = {
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.YCBCR: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}

_CLEAR, _END = 256, 257
# A table is full after 3,838 codes. Like libtiff, this allows a writer to overrun it a little.
_MOST_CODES = 4862
# At least so many codes after a Clear have 9 bits, whether or not more Clears are among them.
_NARROW_CODES = 254


class _Tag(NamedTuple):
    code: int
    kind: int
    values: memoryview | None
    """None if they lie beyond the end of the file."""


def check_directories(data: memoryview) -> None:
    """Raise `ValueError` unless every page and its standard tags are there, each in its own place.

    Pages may share a profile or a palette, but tifffile reads a copy for each tag that points to
    it. So all that it would read must be in proportion to the file. That ends a looping chain too.
    """
    room = 2 * len(data) + _SHARED_BYTES
    for nbytes in _lengths_read(data, _FORMS[bytes(data[:4])]):
        if (room := room - nbytes) < 0:
            raise ValueError("its pages or their tags overlap one another")


def _lengths_read(data: memoryview, form: TiffFormat) -> Iterator[int]:
    """Yield the bytes that tifffile would read for each page's and preview's directory and tags."""
    position = _number_at(data, form.offsetsize, form.offsetformat)
    while position:
        tags, position = _read_directory(data, form, position)
        yield _length_of(tags, form)
        for code, kind, values in tags:
            if values is None and code < _FIRST_PRIVATE_TAG:
                raise ValueError(f"the values of its tag {code} are missing")
            if values and code == _SUB_DIRECTORIES:
                for (at,) in struct.iter_unpack(form.byteorder + TIFF.DATA_FORMATS[kind], values):
                    yield _length_of(_read_directory(data, form, at)[0], form)
    if position is None:
        raise ValueError("its chain of pages breaks off")


def _read_directory(data: memoryview, form: TiffFormat, at: int) -> tuple[list[_Tag], int | None]:
    """Return a directory's tags and the next one's offset, which is None if the file ends first."""
    start = at + form.tagnosize
    end = start + (_number_at(data, at, form.tagnoformat) or 0) * form.tagsize
    if (following := _number_at(data, end, form.offsetformat)) is None:
        return [], None
    tags = []
    for code, kind, count, inline in struct.iter_unpack(form.tagheaderformat, data[start:end]):
        length = count * _VALUE_BYTES.get(kind, 0)
        (offset,) = struct.unpack(form.offsetformat, inline)
        values = (memoryview(inline) if length <= form.offsetsize else data[offset:])[:length]
        tags.append(_Tag(code, kind, values if len(values) == length else None))
    return tags, following


def _length_of(tags: list[_Tag], form: TiffFormat) -> int:
    values = sum(len(tag.values or b"") for tag in tags)
    return form.tagsize * (1 + len(tags)) + max(values - _SHARED_BYTES_PER_PAGE, 0)


def _number_at(data: memoryview, at: int, format: str) -> int | None:
    fits = at + struct.calcsize(format) <= len(data)
    return int(struct.unpack_from(format, data, at)[0]) if fits else None


def read_ome_xml(xml: str, pages: int) -> dict[str, str]:
    """Check OME-XML, and return the attributes of its first `Pixels`, such as `PhysicalSizeX`.

    Raises:
        ValueError: The XML is far larger once expanded, or claims too many planes.
    """
    planes, pixels = 0.0, dict[str, str]()

    def count_planes(name: str, attributes: dict[str, str]) -> None:
        nonlocal planes
        if name.endswith("Pixels") and not pixels:
            pixels.update(attributes)
        namespaces = (value for key, value in attributes.items() if key.startswith("xmlns"))
        if max(map(len, namespaces), default=0) > _MAX_NAMESPACE_LENGTH:
            raise ValueError(f"its OME-XML has a namespace of over {_MAX_NAMESPACE_LENGTH} letters")
        planes += _planes_in(name, attributes, pages)
        if not planes <= _MAX_PLANES + 2 * pages:
            raise ValueError(f"its OME-XML describes over {_MAX_PLANES:,} planes that it lacks")

    def refuse_doctype(*_: object) -> None:
        raise ValueError("its OME-XML has a DOCTYPE")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = count_planes, refuse_doctype
    with suppress(expat.ExpatError):  # tifffile passes over such XML too.
        parser.Parse(xml, True)
    return pixels


def _planes_in(element: str, attributes: dict[str, str], pages: int) -> float:
    def number(key: str, default: float) -> float:
        return float(attributes.get(key, default))

    if element.endswith("Pixels"):
        return math.prod(max(abs(number(f"Size{axis}", 1)), 1) for axis in "ZCT")
    if element.endswith("TiffData"):
        return abs(number("PlaneCount", number("NumPlanes", "IFD" in attributes))) or pages
    if element[:-1].endswith("Along"):  # A further axis, folded into Z, C or T.
        return abs((number("End", 0) - number("Start", 0)) / number("Step", 1))
    return 0


def check_pixels(stacks: Sequence[TiffPageSeries], data: memoryview, part: str) -> None:
    """Refuse a file that lacks a strip or a tile, or is too short for what it promises."""
    promised = 0
    for stack in stacks:
        key = stack.keyframe
        if key.compression not in _MAX_RATIOS:
            name = getattr(key.compression, "name", key.compression)
            raise unsupported(
                part,
                f"a TIFF with the compression {name}",
                "Send it uncompressed, or with Deflate or LZW",
            )
        _check_planes(key, part)
        if _old_jpeg.is_used(key):
            _old_jpeg.check_kind(key, part)
        present = 0
        for page in stack:
            if page and _old_jpeg.is_used(key):  # Its tags may be wrong. Its codes are checked.
                present += math.prod(key.chunked)
                continue
            spans = _spans_of(page, key, data) if page else []
            stored = [span for span in spans if span != _ABSENT]
            is_inside = all(at and 0 < length <= len(data) - at for at, length in stored)
            if len(spans) < math.prod(key.chunked) or not is_inside:
                raise damaged(part, "TIFF", "some of its pixels are missing")
            present += len(stored)
        chunk, whole = math.prod(map(int, key.chunks)), math.prod(map(int, stack.shape))
        # An ImageJ stack may describe only its first page.
        share = present / (len(stack) * math.prod(key.chunked) or 1)
        samples = max(share * whole, chunk * (present if key.is_tiled else bool(present)))
        promised += int(samples) * _bits(key) // (8 * _MAX_RATIOS[key.compression])
        if promised > len(data):
            raise damaged(part, "TIFF", f"it is too short to hold shape {stack.shape}")


def _spans_of(page: TiffPage | TiffFrame, key: TiffPage, data: memoryview) -> list[tuple[int, int]]:
    """List each strip's or tile's offset and length.

    An uncompressed last strip may claim spare bytes that lie beyond the file's end.
    """
    spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if key.compression == COMPRESSION.NONE:
        for index, (at, length) in enumerate(spans):
            if at + length > len(data) and _strips.is_last(key, index):
                spans[index] = at, min(length, _strips.bytes_needed(key, index))
    return spans


def _check_planes(page: TiffPage, part: str) -> None:
    """Refuse a page that is not clearly interleaved or planar: tifffile would read one plane."""
    values = [tag.value for tag in page.tags.getall("PlanarConfiguration") or ()]
    if page.samplesperpixel > 1 and set(values) not in (set(), {1}, {2}):
        found = " and ".join(map(str, values))
        raise damaged(part, "TIFF", f"its PlanarConfiguration must be 1 or 2, and is {found}")


def _bits(page: TiffPage) -> int:
    """Return the fewest bits that a sample takes. Subsampled chroma takes next to nothing."""
    bits = max(1, int(np.min(page.bitspersample)))
    return max(1, bits // 3) if page.photometric == PHOTOMETRIC.YCBCR else bits


def check_segments(stacks: Sequence[TiffPageSeries], data: memoryview) -> None:
    """Raise if a strip or tile would cost far more than its pixels, or mislead its decoder."""
    if _old_jpeg.is_used(stacks[0].keyframe):
        _old_jpeg.check_overlap((page.aspage() for s in stacks for page in s if page), data)
        return
    uses = Counter(
        (page.keyframe or stack.keyframe, page.jpegtables, at, length)
        for stack in stacks
        for page in filter(None, stack)
        for at, length in _spans_of(page, stack.keyframe, data)
        if length
    )
    # A writer may store equal tiles once, but different ones have places of their own.
    stored = sum(length for *_, length in uses)
    read = sum(length for *_, length in uses.elements())
    if stored > 2 * len(data) or read > 2 * (len(data) + sum(stack.nbytes for stack in stacks)):
        raise ValueError("its strips or tiles overlap one another")

    spare_pixels, tried = _SPARE_JPEG_PIXELS, set()
    for (key, tables, at, length), count in uses.items():
        segment = data[at : at + length]
        if key.compression == COMPRESSION.LZW:
            check_lzw(bytes(_strips.in_bit_order(segment, key)))
        elif key.compression == COMPRESSION.JPEG:
            headers = list(jpeg.read_segments(segment))
            # libjpeg paints a whole frame, however little data follows. Writers only round up.
            spare_pixels += count * (4 * math.prod(key.chunks) - _count_jpeg_pixels(headers))
            if spare_pixels < 0:
                raise ValueError("a JPEG in it is far larger than its strip or tile")
            if (kind := (key, tables, *(each[:2] for each in headers))) not in tried:
                _try_libjpeg(segment, tables, key)
                tried.add(kind)


def _count_jpeg_pixels(headers: Sequence[jpeg.Segment]) -> int:
    frames = (each.content for each in headers if each.marker in jpeg.FRAMES)
    return sum(int.from_bytes(frame[1:3]) * int.from_bytes(frame[3:5]) for frame in frames)


def _try_libjpeg(segment: memoryview, tables: bytes | None, page: TiffPage) -> None:
    """Raise if libjpeg refuses a strip. tifffile would then try a decoder that can crash."""
    colours: dict[str, Any] = {}
    if not page.extrasamples:
        colours["outcolorspace"] = _COLOURSPACES.get(page.photometric)
        if page.photometric == PHOTOMETRIC.RGB and not page.is_jfif:
            colours["colorspace"] = "RGB"
    if page.planarconfig != PLANARCONFIG.CONTIG:
        colours["outcolorspace"] = "GRAYSCALE"
    imagecodecs.jpeg8_decode(bytes(segment), tables=tables, **colours)


def check_lzw(stream: bytes) -> None:
    """Raise `ValueError` unless every Clear code is followed by a byte, a Clear or the end.

    After a Clear the table is empty, so the next code must stand for a single byte. imagecodecs
    2026.3.6, the last for Python 3.11, does not check that. Any other code makes it follow a
    pointer that an earlier file left in the table's memory, and return what lies there.
    """
    if any(code > _END for code in _codes_after_clears(stream)):
        raise ValueError("an LZW code refers to a table that is still empty")


def _codes_after_clears(stream: bytes) -> Iterator[int]:
    """Yield the code after each Clear, unpacking a whole table's codes at a time with NumPy."""
    is_old_style = stream[:1] == b"\0"  # Such files pack their codes from the lowest bit up.
    # The four bytes that start at each byte.
    words = np.ndarray(len(stream), "<u4" if is_old_style else ">u4", stream + bytes(3), 0, (1,))
    position = 0
    while (bits_left := 8 * len(stream) - position) >= 9:
        places, shifts, masks, ends = _lzw_layout(position % 8, is_old_style)
        count = ends.searchsorted(bits_left, "right")
        window = words[position // 8 :][: places[-1] + 1].astype(np.uint32)
        codes = (window.take(places[:count]) >> shifts[:count]) & masks[:count]
        marks = ((codes == _CLEAR) | (codes == _END)).nonzero()[0].tolist()
        first = 0
        # Past a Clear, only those codes were read rightly whose width it did not change.
        for mark in [at for at in marks if at < _NARROW_CODES] or marks[:1]:
            yield codes[first]
            if codes[mark] == _END:
                return
            first = mark + 1
        if not marks:
            if count == _MOST_CODES:
                raise ValueError("its LZW codes overflow their table")
            yield codes[0]
            return
        position += int(ends[first - 1])


@cache
def _lzw_layout(first_bit: int, is_old_style: bool) -> tuple[NDArray[Any], ...]:
    """Return the first byte, shift, mask and end bit of each code that can follow a Clear."""
    # Each code but the first adds an entry. New-style files widen their codes one entry early.
    entries = _END + np.arange(_MOST_CODES) + (not is_old_style)
    widths = 9 + np.searchsorted([512, 1024, 2048], entries, "right")
    places, bits = np.divmod(first_bit + widths.cumsum() - widths, 8)
    shifts = bits if is_old_style else 32 - widths - bits
    return places, shifts.astype(np.uint32), (2**widths - 1).astype(np.uint32), widths.cumsum()
