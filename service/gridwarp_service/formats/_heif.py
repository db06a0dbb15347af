"""The HEIF container (ISO/IEC 23008-12), in which AVIF and HEIC keep their pictures as items."""

import io
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gridwarp.contract.pictures import png
from gridwarp.contract.pictures.colour import PNG_CHUNKS, SRGB_CODES, UNSPECIFIED

# Colour and alpha may have four layers each, beside thumbnails, depth and a gain map.
_CODED_PER_PIXEL, _SPARE_PIXELS = 16, 2**22
_STEPS_PER_NIT = 10_000

VERSION_AND_FLAGS = 4
_BOX = struct.Struct(">I4s")
_TABLES = b"iinf", b"iloc", b"ipma", b"iref"
_MAX_TABLE_BYTES = 2**17
# libavif looks each entry up among all the items before it. A tile has an entry in each table.
_MAX_ENTRIES = 2**13


class Item(NamedTuple):
    """A picture, a tile, an alpha plane, a thumbnail or a block of metadata."""

    kind: bytes
    properties: dict[bytes, memoryview]
    """By the type of their box, except that a `colr` box is under its subtype, such as `nclx`."""
    extents: list[memoryview]
    """The pieces of its content."""


def check_cost(
    coded: Sequence[Item],
    pixels: int,
    count_pixels: Callable[[Iterable[memoryview]], int] | None = None,
) -> None:
    """Raise if the coded items hold far more than the picture's pixels, which set its budget.

    Any number of items may share the same bytes. `count_pixels` reads the frames' sizes from their
    streams, for a library that decodes a frame at whatever size it has.
    """
    most = _CODED_PER_PIXEL * pixels + _SPARE_PIXELS
    sizes = (struct.unpack_from(">4xII", item.properties.get(b"ispe", bytes(12))) for item in coded)
    nbytes = sum(len(extent) for item in coded for extent in item.extents)
    streams = (memoryview(b"".join(item.extents)) for item in coded)
    if (
        nbytes > most
        or sum(map(math.prod, sizes)) > most
        or (count_pixels and count_pixels(streams) > most)
    ):
        raise ValueError("its frames or tiles are far larger than its picture")


def colour_chunks(given: Sequence[int], properties: dict[bytes, memoryview]) -> bytes:
    """Write PNG's chunks for primaries and a curve other than sRGB's, as full-range RGB."""
    codes = [
        usual if code == UNSPECIFIED or not 0 < code < 256 else code
        for code, usual in zip(given, SRGB_CODES, strict=True)
    ]
    if tuple(codes) == SRGB_CODES:
        return b""
    return b"".join((*png.chunk(b"cICP", bytes([*codes, 0, 1])), *_light_chunks(properties)))


def _light_chunks(properties: dict[bytes, memoryview]) -> Iterator[bytes | memoryview]:
    """Write PNG's chunks for an HDR picture's mastering display and its light levels."""
    if len(display := bytes(properties.get(b"mdcv", b""))) == PNG_CHUNKS[b"mDCV"]:
        # Red goes from third place to first.
        yield from png.chunk(b"mDCV", display[8:12] + display[:8] + display[12:])
    if len(levels := properties.get(b"clli", b"")) == 4:
        steps = (nits * _STEPS_PER_NIT for nits in struct.unpack(">HH", levels))
        yield from png.chunk(b"cLLI", struct.pack(">II", *steps))


def is_sequence(file: memoryview) -> bool:
    """Tell whether the file has tracks, as an animation does."""
    return any(kind == b"moov" for kind, _ in _boxes(file))


def has_items(file: memoryview) -> bool:
    return b"meta" in _children(file)


def read_items(file: memoryview) -> tuple[Item, list[Item]]:
    """Return the main picture's item, and all of the items."""
    meta = _children(_children(file).get(b"meta", file[:0])[VERSION_AND_FLAGS:])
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
        item: Item(kind, properties_of.get(item, {}), extents_of.get(item, []))
        for item, kind in kinds
    }
    if (main := int.from_bytes(meta[b"pitm"][VERSION_AND_FLAGS:])) not in items:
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
    """Return the first box of each type, which is the one that the libraries take."""
    children: dict[bytes, memoryview] = {}
    for kind, box in _boxes(data):
        children.setdefault(kind, box)
    return children


def _kinds(iinf: memoryview) -> Iterator[tuple[int, bytes]]:
    seen = set()
    for _, entry in _boxes(iinf[VERSION_AND_FLAGS + (4 if iinf[0] else 2) :]):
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
        self._stream = io.BytesIO(box[VERSION_AND_FLAGS:])

    def number(self, nbytes: int) -> int:
        if len(content := self._stream.read(nbytes)) < nbytes:
            raise ValueError("one of its tables ends early")
        return int.from_bytes(content)
