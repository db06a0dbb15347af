"""AVIF, decoded by libavif. Its container and its AV1 headers are read here.

No binding of libavif reports a picture's bit depth, colour tags or crop. Nor can one limit the size
of a frame, and a few bytes of AV1 can make the decoder fill a huge one.
"""

import io
import math
import struct
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple, cast

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL.AvifImagePlugin import AvifImageFile

from gridwarp.contract.pictures import png
from gridwarp.contract.pictures.colour import PNG_CHUNKS
from gridwarp_service.formats import pillow
from gridwarp_service.formats._format import (
    Encoded,
    FileFormat,
    animated,
    blaming_the_file,
    filled_by,
    picture_axes,
)

# Colour and alpha may have four layers each, beside thumbnails, depth and a gain map.
_CODED_PER_PIXEL, _SPARE_PIXELS = 16, 2**22
_UNSPECIFIED, _SRGB = 2, (1, 13)
_STEPS_PER_NIT = 10_000

_VERSION_AND_FLAGS = 4
_BOX = struct.Struct(">I4s")
_TABLES = b"iinf", b"iloc", b"ipma", b"iref"
_MAX_TABLE_BYTES = 2**17
# libavif looks each entry up among all the items before it. A tile has an entry in each table.
_MAX_ENTRIES = 2**13

# As Pillow opens an AVIF it parses the EXIF, and would log a warning for each broken tag.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


class _Item(NamedTuple):
    """A picture, a tile, an alpha plane, a thumbnail or a block of metadata."""

    kind: bytes
    properties: dict[bytes, memoryview]
    """By the type of their box, except that a `colr` box is under its subtype, such as `nclx`."""
    extents: list[memoryview]
    """The pieces of its content."""


def probe(data: memoryview, part: str) -> Encoded:
    if _is_sequence(data):
        raise animated(part, "AVIF")
    with blaming_the_file(part, "AVIF"):
        main, items = _read_items(data)
        encoded = pillow.probe("AVIF", AvifImageFile, data, part)
        assert encoded.picture
        coded = [item for item in items if item.kind == b"av01"]
        _check_cost(coded, math.prod(encoded.shape[:2]))
        # A grid's coding is given for its tiles.
        bits = _bit_depth(main if main.kind == b"av01" else coded[0])
        properties = main.properties
        window = _window(properties, *encoded.shape[:2])
        is_grey = b"pixi" in properties and properties[b"pixi"][_VERSION_AND_FLAGS] == 1
        colour = b"" if encoded.picture.profile else _colour_chunk(properties)
        colour += b"".join(_light_chunks(properties)) if colour else b""
    picture = replace(encoded.picture, png_colour=colour, white=2**bits - 1 if bits > 8 else None)
    rows, columns = window or (range(side) for side in encoded.shape[:2])
    # Older versions of Pillow give grey as colour, and all do if it has alpha.
    channels = 4 if picture.alpha else 1 if is_grey or encoded.layout == "HW" else 3
    shape, layout = picture_axes(len(rows), len(columns), channels)
    if bits == 8 and shape == encoded.shape:
        return replace(encoded, picture=picture)

    def fill(out: NDArray[Any]) -> None:
        with blaming_the_file(part, "AVIF"):
            whole = encoded.load() if bits == 8 else imagecodecs.avif_decode(cast(bytes, data), 0)
            pixels = whole[rows.start : rows.stop, columns.start : columns.stop]
            if pixels.shape != shape:
                pixels = np.atleast_3d(pixels)[..., [0, 0, 0, 1][:channels]].reshape(shape)
            out[...] = pixels

    return filled_by(fill, "avif", np.min_scalar_type(2**bits - 1), shape, layout, picture)


def _check_cost(coded: list[_Item], pixels: int) -> None:
    """Raise if the coded items hold far more than the picture's pixels, which set its budget.

    libavif decodes a frame at whatever size it has, then scales it to the size that its item
    states. Any number of items may share the same bytes.
    """
    most = _CODED_PER_PIXEL * pixels + _SPARE_PIXELS
    sizes = (struct.unpack_from(">4xII", item.properties.get(b"ispe", bytes(12))) for item in coded)
    nbytes = sum(len(extent) for item in coded for extent in item.extents)
    streams = (memoryview(b"".join(item.extents)) for item in coded)
    if nbytes > most or sum(map(math.prod, sizes)) > most or count_av1_pixels(streams) > most:
        raise ValueError("its frames or tiles are far larger than its picture")


def _bit_depth(item: _Item) -> int:
    flags = item.properties[b"av1C"][2]
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def _colour_chunk(properties: dict[bytes, memoryview]) -> bytes:
    """Write PNG's `cICP` chunk for colours other than sRGB. Decoded, they are full-range RGB."""
    given = struct.unpack_from(">4xHH", properties[b"nclx"]) if b"nclx" in properties else _SRGB
    codes = [
        usual if code == _UNSPECIFIED or not 0 < code < 256 else code
        for code, usual in zip(given, _SRGB, strict=True)
    ]
    is_srgb = tuple(codes) == _SRGB
    return b"" if is_srgb else b"".join(png.chunk(b"cICP", bytes([*codes, 0, 1])))


def _light_chunks(properties: dict[bytes, memoryview]) -> Iterator[bytes | memoryview]:
    """Write PNG's chunks for an HDR picture's mastering display and its light levels."""
    if len(display := bytes(properties.get(b"mdcv", b""))) == PNG_CHUNKS[b"mDCV"]:
        # Red goes from third place to first.
        yield from png.chunk(b"mDCV", display[8:12] + display[:8] + display[12:])
    if len(levels := properties.get(b"clli", b"")) == 4:
        steps = (nits * _STEPS_PER_NIT for nits in struct.unpack(">HH", levels))
        yield from png.chunk(b"cLLI", struct.pack(">II", *steps))


def _window(properties: dict[bytes, memoryview], height: int, width: int) -> list[range] | None:
    """Return the rows and columns of the crop box ("clean aperture"), or None if there is none."""
    if b"clap" not in properties:
        return None
    numbers = struct.unpack_from(">4IiIiI", properties[b"clap"])
    across, down, right, lower = map(Fraction, numbers[::2], numbers[1::2])
    spans = []
    for side, extent, offset in ((height, down, lower), (width, across, right)):
        start = int((side - extent) / 2 + offset)
        if not 0 <= start < start + int(extent) <= side:
            raise ValueError("its crop box is not inside its pixels")
        spans.append(range(start, start + int(extent)))
    return spans


FORMAT = FileFormat("AVIF", rb".{4}ftyp(.{4})*avi[fs]", probe, heap_per_pixel=20)


# The HEIF container (ISO/IEC 23008-12), in which an AVIF keeps its pictures as items.


def _is_sequence(file: memoryview) -> bool:
    """Tell whether the file has tracks, as an animation does."""
    return any(kind == b"moov" for kind, _ in _boxes(file))


def _read_items(file: memoryview) -> tuple[_Item, list[_Item]]:
    """Return the main picture's item, and all of the items."""
    meta = _children(_children(file).get(b"meta", file[:0])[_VERSION_AND_FLAGS:])
    if not meta.keys() >= {b"iinf", b"iloc", b"iprp", b"pitm"}:
        raise ValueError("its tables are incomplete")
    tables = [*meta.items(), *_boxes(meta[b"iprp"])]
    if sum(len(box) for kind, box in tables if kind in _TABLES) > _MAX_TABLE_BYTES:
        raise ValueError(f"its tables of items take over {_MAX_TABLE_BYTES // 1024} KiB")
    kinds, properties = list(_kinds(meta[b"iinf"])), list(_properties(meta[b"iprp"]))
    extents = list(_extents(meta[b"iloc"], file, meta.get(b"idat", file[:0])))
    references = len(meta.get(b"iref", b"")) // 2  # Each takes two bytes or more.
    if len(kinds) + len(properties) + len(extents) + references > _MAX_ENTRIES:
        raise ValueError(f"its tables of items have over {_MAX_ENTRIES:,} entries")
    properties_of, extents_of = dict(properties), dict(extents)
    items = {
        item: _Item(kind, properties_of.get(item, {}), extents_of.get(item, []))
        for item, kind in kinds
    }
    if (main := int.from_bytes(meta[b"pitm"][_VERSION_AND_FLAGS:])) not in items:
        raise ValueError("its main picture is missing")
    return items[main], list(items.values())


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= _BOX.size:
        (length, kind), start = _BOX.unpack_from(data), _BOX.size
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        length = length if length >= start else len(data)
        yield kind, data[start:length]
        data = data[length:]


def _children(data: memoryview) -> dict[bytes, memoryview]:
    """Return the first box of each type, which is the one that libavif takes."""
    children: dict[bytes, memoryview] = {}
    for kind, box in _boxes(data):
        children.setdefault(kind, box)
    return children


def _kinds(iinf: memoryview) -> Iterator[tuple[int, bytes]]:
    seen = set()
    for _, entry in _boxes(iinf[_VERSION_AND_FLAGS + (4 if iinf[0] else 2) :]):
        item, kind = struct.unpack_from(">4xI2x4s" if entry[0] > 2 else ">4xH2x4s", entry)
        if item in seen:
            raise ValueError("it lists an item twice")
        seen.add(item)
        yield item, kind


def _properties(iprp: memoryview) -> Iterator[tuple[int, dict[bytes, memoryview]]]:
    listed = [
        (bytes(box[:4]) if kind == b"colr" else kind, box)
        for kind, box in _boxes(_children(iprp)[b"ipco"])
    ]
    for ipma in (box for kind, box in _boxes(iprp) if kind == b"ipma"):
        table, width = _Table(ipma), 1 + (ipma[3] & 1)
        for _ in range(table.number(4)):
            item = table.number(4 if ipma[0] else 2)
            # The top bit says whether the property is essential.
            indices = [table.number(width) % 2 ** (8 * width - 1) for _ in range(table.number(1))]
            yield item, dict(listed[index - 1] for index in reversed(indices) if index)


def _extents(
    iloc: memoryview, file: memoryview, idat: memoryview
) -> Iterator[tuple[int, list[memoryview]]]:
    table, version, room = _Table(iloc), iloc[0], len(iloc)
    offset_bytes, length_bytes = divmod(table.number(1), 16)
    base_bytes, index_bytes = divmod(table.number(1), 16)
    id_bytes = 4 if version > 1 else 2
    for _ in range(table.number(id_bytes)):
        item, source = table.number(id_bytes), idat if version and table.number(2) else file
        table.number(2)  # Which file holds it. libavif reads no other.
        base, count, extents = table.number(base_bytes), table.number(2), []
        if (room := room - count) < 0:  # An entry may take no bytes at all.
            raise ValueError("it lists more pieces than it describes")
        for _ in range(count):
            table.number(index_bytes if version else 0)
            start = base + table.number(offset_bytes)
            extents.append(source[start : start + table.number(length_bytes)])
        if sum(map(len, extents)) > len(source):
            raise ValueError("the pieces of one of its items overlap")
        yield item, extents


class _Table:
    """Reads the big-endian numbers that follow a box's version and flags."""

    def __init__(self, box: memoryview) -> None:
        self._stream = io.BytesIO(box[_VERSION_AND_FLAGS:])

    def number(self, nbytes: int) -> int:
        if len(content := self._stream.read(nbytes)) < nbytes:
            raise ValueError("one of its tables ends early")
        return int.from_bytes(content)


# Frame sizes, from an AV1 stream's headers (sections 5.3, 5.5 and 5.9 of the AV1 specification).

_SEQUENCE_HEADER, _FRAME_HEADERS = 1, (3, 6, 7)
_KEY_FRAME, _SWITCH_FRAME = 0, 3
_PER_FRAME = 2
"""The value of a sequence's switch that each frame sets for itself."""
_LONGEST_HEADER_BYTES = 512
_MAX_UNITS = 2**14  # A tile has about three.


class _Sequence(NamedTuple):
    """A sequence header's frame size, and what decides the layout of a frame's header."""

    pixels: int
    size_bits: tuple[int, int] | None = None
    """For a frame that gives its own width and height. After a still's short header, none can."""
    has_buffer_model: bool = False
    time_bits: int = 0
    id_bits: int = 0
    order_bits: int = 0
    screen_tools: int = 0
    whole_pixel_motion: int = 0


class _Bits:
    """Reads a header's fields. Past its end they are 0, and the decoder will refuse it."""

    def __init__(self, header: memoryview) -> None:
        head = header[:_LONGEST_HEADER_BYTES]
        self._value, self._left = int.from_bytes(head), 8 * len(head)

    def take(self, count: int = 1) -> int:
        self._left -= count
        return (self._value << count >> max(self._left + count, 0)) % (1 << count)


def count_av1_pixels(streams: Iterable[memoryview]) -> int:
    """Return the most pixels that decoding these AV1 streams, one after another, can produce."""
    sequence, pixels = None, 0
    for index, (kind, content) in enumerate(chain.from_iterable(map(_units, streams))):
        if index == _MAX_UNITS:
            raise ValueError(f"its AV1 data has over {_MAX_UNITS:,} units")
        if kind == _SEQUENCE_HEADER:
            sequence = _read_sequence(_Bits(content))
        elif kind in _FRAME_HEADERS:
            if sequence is None:
                raise ValueError("a frame in it has no sequence header")
            pixels += _frame_pixels(_Bits(content), sequence)
    return pixels


def _units(stream: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield each unit's (OBU's) type and content. One that states no length runs to the end."""
    while stream:
        kind, has_extension, has_length = stream[0] >> 3 & 15, stream[0] & 4, stream[0] & 2
        start, length = 2 if has_extension else 1, 0 if has_length else len(stream)
        for place, byte in enumerate(stream[start : start + 8] if has_length else b""):
            start, length = start + 1, length | (byte & 127) << 7 * place
            if byte < 128:
                break
        yield kind, stream[start : start + length]
        stream = stream[start + length :]


def _read_sequence(bits: _Bits) -> _Sequence:
    bits.take(4)  # The profile, and whether it is a still picture.
    if bits.take():  # The short header.
        bits.take(5)
        return _Sequence(_read_pixels(bits, (bits.take(4) + 1, bits.take(4) + 1)))
    has_buffer_model, time_bits = _read_timing(bits)
    size_bits = bits.take(4) + 1, bits.take(4) + 1
    pixels = _read_pixels(bits, size_bits)
    id_bits = bits.take(4) + bits.take(3) + 3 if bits.take() else 0
    bits.take(7)  # Coding tools.
    if has_order := bits.take():
        bits.take(2)
    screen_tools = _PER_FRAME if bits.take() else bits.take()
    motion = _PER_FRAME if not screen_tools or bits.take() else bits.take()
    order_bits = bits.take(3) + 1 if has_order else 0
    return _Sequence(
        pixels, size_bits, has_buffer_model, time_bits, id_bits, order_bits, screen_tools, motion
    )


def _read_timing(bits: _Bits) -> tuple[bool, int]:
    """Return whether the sequence has a decoder model, and the bits in a frame's timestamp."""
    delay_bits = time_bits = 0
    if bits.take():
        bits.take(64)  # The clock.
        if is_regular := bits.take():
            bits.take(next((zeros for zeros in range(32) if bits.take()), 0))  # Ticks a frame.
        if bits.take():
            delay_bits, _, time_bits = bits.take(5) + 1, bits.take(37), bits.take(5) + 1
        time_bits = 0 if is_regular else time_bits
    has_display_delays = bits.take()
    for _ in range(bits.take(5) + 1):  # The operating points.
        bits.take(12)
        if bits.take(5) > 7:  # A high level has a tier.
            bits.take()
        if delay_bits and bits.take():
            bits.take(2 * delay_bits + 1)
        if has_display_delays and bits.take():
            bits.take(4)
    return delay_bits > 0, time_bits


def _frame_pixels(bits: _Bits, sequence: _Sequence) -> int:
    if sequence.size_bits is None or bits.take():  # The bit is `show_existing_frame`.
        return sequence.pixels
    kind, is_shown = bits.take(2), bits.take()
    is_shown_key = kind == _KEY_FRAME and is_shown
    bits.take(sequence.time_bits if is_shown else 1)
    bits.take(1 if is_shown_key else 2)  # Flags for error resilience.
    screen_tools = bits.take() if sequence.screen_tools == _PER_FRAME else sequence.screen_tools
    if screen_tools and sequence.whole_pixel_motion == _PER_FRAME:
        bits.take()
    bits.take(sequence.id_bits)
    if kind != _SWITCH_FRAME and not bits.take():  # It has no size of its own.
        return sequence.pixels
    if is_shown_key and not sequence.has_buffer_model:
        bits.take(sequence.order_bits)
        return _read_pixels(bits, sequence.size_bits)
    # Its size lies deep in its header, and dav1d does not hold it to the sequence's.
    return 1 << sum(sequence.size_bits)


def _read_pixels(bits: _Bits, size_bits: tuple[int, int]) -> int:
    return (bits.take(size_bits[0]) + 1) * (bits.take(size_bits[1]) + 1)
