"""AVIF, decoded by libavif. Its AV1 headers are read here, and its container in `_heif.py`.

No binding of libavif reports a picture's bit depth, colour tags or crop. Nor can one limit the size
of a frame, and a few bytes of AV1 can make the decoder fill a huge one.
"""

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

from gridwarp.contract.pictures import WRITERS
from gridwarp_service.formats import _heif, pillow
from gridwarp_service.formats._format import (
    Encoded,
    FileFormat,
    animated,
    blaming_the_file,
    filled_by,
    picture_axes,
)

# As Pillow opens an AVIF it parses the EXIF, and would log a warning for each broken tag.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


def probe(data: memoryview, part: str) -> Encoded:
    if _heif.is_sequence(data):
        raise animated(part, "AVIF")
    with blaming_the_file(part, "AVIF"):
        main, items = _heif.read_items(data)
        encoded = pillow.probe("AVIF", AvifImageFile, data, part)
        assert encoded.picture
        coded = [item for item in items if item.kind == b"av01"]
        _heif.check_cost(coded, math.prod(encoded.shape[:2]), count_av1_pixels)
        # A grid's coding is given for its tiles.
        bits = _bit_depth(main if main.kind == b"av01" else coded[0])
        properties = main.properties
        window = _window(properties, *encoded.shape[:2])
        is_grey = b"pixi" in properties and properties[b"pixi"][_heif.VERSION_AND_FLAGS] == 1
        codes = struct.unpack_from(">4xHH", properties.get(b"nclx", bytes(8)))
        colour = b"" if encoded.picture.profile else _heif.colour_chunks(codes, properties)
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


def _bit_depth(item: _heif.Item) -> int:
    flags = item.properties[b"av1C"][2]
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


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


FORMAT = FileFormat("AVIF", rb".{4}ftyp(.{4})*avi[fs]", probe, WRITERS["avif"], heap_per_pixel=20)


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
