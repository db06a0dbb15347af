"""Measures a TIFF's strips, and rewrites a file whose last strips hold more than their rows.

Some writers fill the last strip up to `RowsPerStrip`, or leave bytes behind its codes. libtiff
stops once it has the rows, where most of tifffile's decompressors refuse the strip.
"""

import io
import lzma
import struct
import zlib
from collections.abc import Iterable
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, DATATYPE, FILLORDER, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

# The formats with a checksum, which is verified by decompressing the spare rows too.
_STREAMS: dict[int, Any] = {
    COMPRESSION.ADOBE_DEFLATE: zlib.decompressobj,
    COMPRESSION.DEFLATE: zlib.decompressobj,
    COMPRESSION.LZMA: lzma.LZMADecompressor,
}
_TRIMMED = {*_STREAMS, COMPRESSION.NONE, COMPRESSION.PACKBITS, COMPRESSION.ZSTD}
_SPARE_BYTES = 2**22


def in_bit_order(segment: bytes | memoryview, page: TiffPage) -> bytes | memoryview:
    """Return a strip's or tile's bytes in the bit order that its decompressor takes."""
    is_reversed = page.fillorder == FILLORDER.LSB2MSB
    return bytes(imagecodecs.bitorder_decode(bytes(segment))) if is_reversed else segment


def bytes_needed(page: TiffPage, index: int) -> int:
    """Give the bytes that one strip or tile must decompress to."""
    rows, width = page.tilelength, page.tilewidth
    if not page.is_tiled:
        above = index % _strips_per_plane(page) * page.rowsperstrip
        rows, width = min(page.rowsperstrip, page.imagelength - above), page.imagewidth
    samples = page.samplesperpixel if page.planarconfig == PLANARCONFIG.CONTIG else 1
    if page.photometric == PHOTOMETRIC.YCBCR and samples == 3:
        # Each block of luma samples is followed by its two of chroma.
        across, down = page.subsampling or (2, 2)
        if not {across, down} <= {1, 2, 4}:
            raise ValueError(f"its YCbCrSubSampling must be 1, 2 or 4, and is {across} and {down}")
        rows, width, samples = -(-rows // down), -(-width // across), across * down + 2
    bits = page.bitspersample
    return int(rows * -(-width * (samples * bits if isinstance(bits, int) else sum(bits)) // 8))


def is_last(page: TiffPage, index: int) -> bool:
    """Tell whether a strip is the last of its plane. A tile never is."""
    return not page.is_tiled and (index + 1) % _strips_per_plane(page) == 0


def _strips_per_plane(page: TiffPage) -> int:
    return -(-page.imagelength // page.rowsperstrip)


def can_be_trimmed(page: TiffPage) -> bool:
    """Tell whether `trim` takes a page. The other compressions' decoders stop by themselves."""
    return not page.is_tiled and page.compression in _TRIMMED and "Compression" in page.tags


def trim(file: io.BytesIO, data: memoryview, pages: Iterable[TiffPage], nbytes: int) -> None:
    """Give each page new strips that hold exactly its rows, as Deflate's stored blocks.

    Args:
        file: A copy of `data`, which is changed.
        data: The file as it was sent.
        pages: Those to change, opened from `file`.
        nbytes: The size of all their samples. The spare rows may take about as much again.
    """
    room = nbytes + _SPARE_BYTES
    for page in pages:
        spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        for index, (at, length) in enumerate(spans):
            if not length:  # A sparse file leaves it out.
                continue
            needed, segment = bytes_needed(page, index), in_bit_order(data[at : at + length], page)
            if is_last(page, index):
                rows, spare = _decompress_last(segment, page.compression, needed, room)
                room -= spare
            else:
                rows = TIFF.DECOMPRESSORS[page.compression](segment, out=needed)
            if len(rows) < needed:
                raise ValueError("some of its pixels are missing")
            stored = in_bit_order(zlib.compress(memoryview(rows)[:needed], 0), page)
            spans[index] = file.seek(0, io.SEEK_END), file.write(stored)
        offsets, lengths = zip(*spans, strict=True)
        changes = {"StripOffsets": offsets, "StripByteCounts": lengths}
        for name, value in {**changes, "Compression": COMPRESSION.ADOBE_DEFLATE}.items():
            page.tags[name].overwrite(value, dtype=DATATYPE.LONG, erase=False)


def _decompress_last(
    segment: bytes | memoryview, compression: int, needed: int, room: int
) -> tuple[bytes | memoryview, int]:
    """Decompress the `needed` bytes of a strip. Also say how many more, up to `room`, that took."""
    if compression == COMPRESSION.NONE:
        return segment, 0
    if compression in _STREAMS:
        rows = (stream := _STREAMS[compression]()).decompress(segment, needed)
        rest = getattr(stream, "unconsumed_tail", b"")  # LZMA keeps it inside.
        if (spare := 0 if stream.eof else len(stream.decompress(rest, room + 1))) > room:
            raise ValueError("its last strip is far larger than its rows")
        if not stream.eof:
            raise ValueError("its last strip is cut short")
        return rows, spare
    # libtiff gets the strip as a picture of one row of bytes, whatever the page's samples are.
    tags = {256: needed, 257: 1, 258: 8, 259: compression, 262: 1, 273: 8, 279: len(segment)}
    entries = b"".join(struct.pack("<HHII", tag, DATATYPE.LONG, 1, n) for tag, n in tags.items())
    head, count = struct.pack("<4sI", b"II*\0", 8 + len(segment)), struct.pack("<H", len(tags))
    row = np.zeros((1, needed), np.uint8)
    imagecodecs.tiff_decode(b"".join((head, segment, count, entries, bytes(4))), out=row)
    return row[0].data, 0
