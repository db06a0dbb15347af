"""The sizes of an AV1 stream's frames, from its headers (sections 5.3, 5.5 and 5.9 of AV1).

A decoder paints a whole frame from a few bytes, and no binding of libavif lets us limit its size.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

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


def count_pixels(streams: Iterable[memoryview]) -> int:
    """Return the most pixels that decoding these streams, one after another, can paint."""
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
    """Give each unit's type and content. One that states no length runs to the end."""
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
    """Return whether it models the decoder's buffer, and the width of a frame's time."""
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
    if sequence.size_bits is None or bits.take():  # The second only shows an earlier frame.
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
