"""Writes PNG of 8 or 16 bits, trading some size for several times the speed, and reads its chunks.

A *draft* is a valid PNG whose rows are neither filtered nor compressed, so its pixels cost only a
copy to write and to read. `Draft.finish` turns it into the file that the server would have written.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import count
from typing import Any, NamedTuple, Self, cast

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import tags
from gridwarp.contract.pictures.measures import METRES_PER_INCH
from gridwarp.contract.pictures.record import Picture, Timing, Writer

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
SAMPLES = {GREY: 1, GREY_ALPHA: 2, RGB: 3, RGBA: 4, PALETTE: 1}
HEADER = struct.Struct(">IIBB2xB")
"""Width, height, depth, colour type and interlacing."""
MAX_SIDE = 1_000_000
"""libpng refuses longer sides."""
DENSITY = struct.Struct(">II?")
"""`pHYs`: dots across and down, and whether they are per metre."""
ANIMATION = struct.Struct(">II")
"""`acTL`: the number of frames, and of plays."""
FRAME = struct.Struct(">5I2H2B")
"""`fcTL`: its number, width, height, left, top, seconds as a fraction, disposal and blending."""

_CHUNK_START = struct.Struct(">I4s")
_CRC = struct.Struct(">I")
_HEADER_END = 33
_SUB_FILTER, _MOST_TICKS = 1, 2**16 - 1
# A strip stays in the cache between filtering and deflating.
_STRIP_BYTES, _MOST_THREADS = 2**19, 4
# In photographs, matches from further back cost time and save nothing.
_WINDOW_BITS = 9
_ZLIB_HEADER, _LAST_BLOCK, _ADLER_MODULUS = b"\x78\x01", b"\x03\x00", 65_521


def encode(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    if picture.timing:
        return b"".join(
            (header(pixels[0]), *_described(picture, pixels[0]), *_frames(pixels, picture.timing))
        )
    if picture.palette is None:
        head = header(pixels), *_described(picture, pixels)
        return b"".join((*head, *compressed(pixels)))
    file = _encode_indices(pixels[..., 0], picture)
    return _with_chunks(file, _described(picture, pixels))


def draft(pixels: NDArray[Any], picture: Picture, options: Options | None = None) -> bytes:
    """Write an uncompressed draft, or an ordinary PNG for a palette, 16 bits or an animation."""
    if picture.palette is not None or picture.timing or pixels.dtype != np.uint8:
        return encode(pixels, picture)
    rows = stored(_unfiltered(pixels).data)
    return b"".join((header(pixels), *_described(picture, pixels), *rows))


def orient(file: bytes, picture: Picture) -> bytes:
    return _with_chunks(file, chunk(b"eXIf", tags.exif_block(picture, with_resolution=False)))


def stored(rows: bytes | memoryview) -> list[bytes | memoryview]:
    """Write the IDAT and IEND chunks for rows left uncompressed. ISA-L has no such level."""
    import imagecodecs

    blocks = bytes(imagecodecs.deflate_encode(cast(bytes, rows), level=0))
    return [*chunk(b"IDAT", blocks), *chunk(b"IEND", b"")]


def palette_entries(picture: Picture, least: int) -> NDArray[np.uint8]:
    """Return the palette as RGBA rows, padded with black to at least `least` of them.

    The padding is for a `fill` label that the palette lacks, such as 255.
    """
    palette = picture.palette or b""
    palette += b"\0\0\0\xff" * (least - len(palette) // 4)
    return np.frombuffer(palette, np.uint8).reshape(-1, 4)


def _with_chunks(file: bytes | memoryview, pieces: Iterable[bytes | memoryview]) -> bytes:
    whole = memoryview(file)
    return b"".join((whole[:_HEADER_END], *pieces, whole[_HEADER_END:]))


def _described(picture: Picture, pixels: NDArray[Any]) -> Iterator[bytes | memoryview]:
    """Write the chunks that say what the pixels mean."""
    if picture.profile:
        yield from chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.profile))
    yield picture.png_colour
    if (dots := picture.resolution) and (whole := dots.rounded(METRES_PER_INCH, 2**31 - 1)):
        yield from chunk(b"pHYs", DENSITY.pack(*whole, dots.is_absolute))
    if exif := tags.exif_block(picture, with_resolution=False):
        yield from chunk(b"eXIf", exif)
    if xmp := tags.xmp_packet(picture, pixels.shape[:2]):
        yield from chunk(b"iTXt", tags.XMP_KEYWORD + bytes(5) + xmp)


def _frames(frames: NDArray[Any], timing: Timing) -> Iterator[bytes | memoryview]:
    """Write the chunks of an APNG in which each frame replaces all of the one before."""
    yield from chunk(b"acTL", ANIMATION.pack(len(frames), timing.plays))
    numbers, (height, width) = count(), frames.shape[1:3]
    for index, (frame, milliseconds) in enumerate(zip(frames, timing.milliseconds, strict=True)):
        finest = int(_MOST_TICKS / max(milliseconds / 1000, 1)) or 1
        seconds = Fraction(milliseconds / 1000).limit_denominator(finest)
        delay = min(seconds.numerator, _MOST_TICKS), seconds.denominator
        yield from chunk(b"fcTL", FRAME.pack(next(numbers), width, height, 0, 0, *delay, 0, 0))
        stream = b"".join(_deflated(frame))
        yield from (
            chunk(b"fdAT", next(numbers).to_bytes(4) + stream) if index else chunk(b"IDAT", stream)
        )
    yield from chunk(b"IEND", b"")


def _encode_indices(indices: NDArray[np.uint8], picture: Picture) -> memoryview:
    from PIL import Image

    entries = palette_entries(picture, int(indices.max()) + 1)
    image = Image.fromarray(indices)
    image.putpalette(entries[:, :3].tobytes())
    if opacities := entries[:, 3].tobytes().rstrip(b"\xff"):
        image.info["transparency"] = opacities
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getbuffer()


class Chunk(NamedTuple):
    kind: bytes
    content: memoryview
    start: int
    """Where its length stands in the file."""

    @property
    def end(self) -> int:
        return self.start + _CHUNK_START.size + len(self.content) + _CRC.size

    def is_sound(self, file: memoryview) -> bool:
        return file[self.end - _CRC.size : self.end] == _checksum(self.kind, self.content)


def read_chunks(file: memoryview) -> Iterator[Chunk]:
    """Yield the chunks up to IEND or the file's end. The last may be truncated."""
    start = len(SIGNATURE)
    while (body := start + _CHUNK_START.size) <= len(file):
        length, kind = _CHUNK_START.unpack_from(file, start)
        if kind == b"IEND" or not kind.isalpha():
            return
        yield Chunk(kind, file[body : body + length], start)
        start = body + length + _CRC.size


def chunk(kind: bytes, content: bytes | memoryview) -> list[bytes | memoryview]:
    """Write a chunk as separate pieces, so that its content is copied only once, by the join."""
    return [_CHUNK_START.pack(len(content), kind), content, _checksum(kind, content)]


def header(pixels: NDArray[Any]) -> bytes:
    """Write the signature and IHDR chunk for H×W×C pixels of 8 or 16 bits."""
    height, width, channels = pixels.shape
    colour = (GREY, GREY_ALPHA, RGB, RGBA)[channels - 1]
    fields = HEADER.pack(width, height, 8 * pixels.itemsize, colour, 0)
    return b"".join((SIGNATURE, *chunk(b"IHDR", fields)))


def compressed(pixels: NDArray[Any]) -> Iterator[bytes | memoryview]:
    """Yield the IDAT and IEND chunks."""
    for piece in _deflated(pixels):
        yield from chunk(b"IDAT", piece)
    yield from chunk(b"IEND", b"")


def _deflated(pixels: NDArray[Any]) -> Iterator[bytes]:
    """Yield a zlib stream's pieces. Strips of rows are deflated separately, on several cores."""
    rows_each = -(-_STRIP_BYTES // pixels[0].nbytes)
    strips = [pixels[top : top + rows_each] for top in range(0, len(pixels), rows_each)]
    checksum, start = 1, _ZLIB_HEADER
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for deflated, own, length in (pool.map if len(strips) > 1 else map)(_deflate, strips):
            yield start + deflated
            checksum, start = _joined_adler(checksum, own, length), b""
    yield _LAST_BLOCK + _CRC.pack(checksum)


def _unfiltered(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a draft's rows: the pixels, each row led by filter type 0."""
    rows = np.empty((len(pixels), 1 + pixels[0].size), np.uint8)
    rows[:, 0], rows[:, 1:] = 0, _as_rows(pixels)
    return rows


class Draft(NamedTuple):
    head: memoryview
    """All that precedes the pixels, such as a colour profile."""
    pixels: NDArray[np.uint8]
    """H×W×C, and read-only."""

    @classmethod
    def read(cls, file: bytes) -> Self | None:
        """Read a draft. Return None for any other PNG that the server writes."""
        first, *_, last = chunks = list(read_chunks(memoryview(file)))
        width, height, depth, colour, _ = HEADER.unpack(first.content)
        is_alone = last.kind == b"IDAT" != chunks[-2].kind
        is_stored = is_alone and not last.content[2] & 0b110
        if not is_stored or depth != 8 or colour == PALETTE:
            return None
        shape = height, 1 + width * SAMPLES[colour]
        inflated = isal_zlib.decompress(last.content, bufsize=shape[0] * shape[1] + 1)
        rows = np.frombuffer(inflated, np.uint8).reshape(shape)
        pixels = rows[:, 1:].reshape(height, width, -1)
        return None if rows[:, 0].any() else cls(memoryview(file)[: last.start], pixels)

    def finish(self) -> bytes:
        return b"".join((self.head, *compressed(self.pixels)))


def _deflate(strip: NDArray[Any]) -> tuple[bytes, int, int]:
    """Filter and deflate a strip. Return non-final blocks, and their rows' Adler-32 and length."""
    rows, step = _as_rows(strip), strip.shape[2] * strip.itemsize
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[:, 1 : 1 + step] = _SUB_FILTER, rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    deflater = isal_zlib.compressobj(level=1, wbits=-_WINDOW_BITS)
    deflated = deflater.compress(filtered.data) + deflater.flush(isal_zlib.Z_FULL_FLUSH)
    return deflated, isal_zlib.adler32(filtered.data), filtered.size


def _joined_adler(first: int, second: int, second_length: int) -> int:
    (high, low), (next_high, next_low) = divmod(first, 2**16), divmod(second, 2**16)
    high = (high + next_high + second_length * (low - 1)) % _ADLER_MODULUS
    return high << 16 | (low + next_low - 1) % _ADLER_MODULUS


def _as_rows(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    big_endian = pixels.astype(pixels.dtype.newbyteorder(">"), copy=False)
    rows = big_endian.reshape(len(pixels), -1)
    return rows if rows.dtype == np.uint8 else np.ascontiguousarray(rows).view(np.uint8)


def _checksum(kind: bytes, content: bytes | memoryview) -> bytes:
    return _CRC.pack(isal_zlib.crc32(content, isal_zlib.crc32(kind)))


WRITER = Writer(
    encode,
    range(1, 5),
    MAX_SIDE,
    ("uint8", "uint16"),
    holds_animation=True,
    holds_palette=True,
    holds_png_colour=True,
    draft=draft,
    orient=orient,
)
