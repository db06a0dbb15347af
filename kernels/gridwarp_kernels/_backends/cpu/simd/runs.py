"""Moves a short run of numbers at a different address in each lane.

Gather instructions fetch one number per lane, and on many CPUs no faster than plain loads do.
Here a plain load fetches up to 16 bytes for a lane, and shuffles that stay within 128-bit
blocks, the cheap kind everywhere, turn the runs into one vector for each index in the run.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch

from .jit import LANES
from .memory import Array, load, store
from .values import Value, concatenate, constant, shuffle, vector, where

RUN_BYTES = 16
_WORD = torch.int32


def bytes_read(dtype: torch.dtype, count: int) -> int:
    """Count the bytes that `read_runs` reads, which may be a few past the run."""
    return sum(_load_sizes(count * dtype.itemsize))


def pixels_read(dtype: torch.dtype, pixels: int, channels: int) -> int:
    """Count the pixels that `read_runs` reads for so many, the last perhaps only in part."""
    return -(-bytes_read(dtype, pixels * channels) // (channels * dtype.itemsize))


def read_each(addresses: Sequence[Value], dtype: torch.dtype) -> Value:
    """Load one number for each lane, and not a byte more."""
    return vector([load(address, dtype) for address in addresses])


def lane_addresses(start: Value, offsets: Value) -> list[Value]:
    lanes = Array.on_stack(offsets.dtype, 1).holding(offsets)
    return [start + lanes.scalar(k).to(torch.int64) for k in range(LANES)]


def read_runs(addresses: Sequence[Value], dtype: torch.dtype, count: int) -> list[Value]:
    """Load `count` vectors. Each lane of vector k holds the k-th number at that lane's address."""
    words: list[Value] = []
    for size in _load_sizes(count * dtype.itemsize):
        words += _read_words([address + 4 * len(words) for address in addresses], size)
    return _split(words, dtype)[:count]


def read_pixels(start: Value, offsets: Value, dtype: torch.dtype, count: int) -> list[Value]:
    """Do `read_runs` for the pixels of an image, and read nothing beyond the image's two ends.

    An image of three channels must have a second pixel after its first.
    """
    if count == 3:  # The load takes a fourth number: the one before, or else the one after.
        is_early = offsets != 0
        places = lane_addresses(start, offsets - is_early.to(offsets.dtype) * dtype.itemsize)
        run = read_runs(places, dtype, 4)
        return [where(is_early, later, own) for own, later in pairwise(run)]
    places = lane_addresses(start, offsets)
    if count > 1 and bytes_read(dtype, count) == count * dtype.itemsize:
        return read_runs(places, dtype, count)
    return [read_each([at + c * dtype.itemsize for at in places], dtype) for c in range(count)]


def write_runs(addresses: Sequence[Value], values: Sequence[Value]) -> None:
    """Store vectors as `read_runs` loads them, in runs of exactly `RUN_BYTES`."""
    quads = _transpose(_join(values))
    for lane, address in enumerate(addresses):
        block = lane - lane % 4
        store(address, shuffle(quads[lane % 4], range(block, block + 4)))


def _load_sizes(size: int) -> list[int]:
    whole, rest = divmod(size, RUN_BYTES)
    return [RUN_BYTES] * whole + ([min(s for s in (4, 8, 16) if s >= rest)] if rest else [])


def _read_words(addresses: Sequence[Value], size: int) -> list[Value]:
    if size == 4:
        return [read_each(addresses, _WORD)]
    if size == 8:
        low, high = (
            read_each([a for lane, a in enumerate(addresses) if lane % 4 // 2 == half], torch.int64)
            for half in (0, 1)
        )
        pair = low.view(_WORD), high.view(_WORD)
        return [_in_blocks(pair, 0, 2, 4, 6), _in_blocks(pair, 1, 3, 5, 7)]
    return _transpose([concatenate([load(a, _WORD, 4) for a in addresses[k::4]]) for k in range(4)])


def _transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose four vectors of words as one 4×4 matrix in each 128-bit block."""
    a, b, c, d = rows
    columns = []
    for zipped in ((0, 4, 1, 5), (2, 6, 3, 7)):
        pair = _in_blocks((a, b), *zipped), _in_blocks((c, d), *zipped)
        columns += [_in_blocks(pair, 0, 1, 4, 5), _in_blocks(pair, 2, 3, 6, 7)]
    return columns


def _in_blocks(pair: tuple[Value, Value], *picks: int) -> Value:
    """Fill each block of four words from the first vector's (0-3) and the second's (4-7)."""
    lanes = (block + k % 4 + k // 4 * LANES for block in range(0, LANES, 4) for k in picks)
    return shuffle(pair, lanes)


def _split(words: Sequence[Value], dtype: torch.dtype) -> list[Value]:
    """Split words into the numbers that they hold, lowest bits first."""
    if dtype.itemsize == 8:
        halves = [word.view(torch.uint32).to(torch.int64) for word in words]
        pairs = zip(halves[::2], halves[1::2], strict=True)
        return [(low | high << 32).view(dtype) for low, high in pairs]
    shifts = range(0, 32, 8 * dtype.itemsize)
    return [(word >> shift).to(bits_of(dtype)).view(dtype) for word in words for shift in shifts]


def _join(values: Sequence[Value]) -> list[Value]:
    dtype = values[0].dtype
    numbers = [value.view(bits_of(dtype)) for value in values]
    if dtype.itemsize == 8:
        return [(number >> shift).to(_WORD) for number in numbers for shift in (0, 32)]
    words = [constant(0, _WORD)] * 4
    for index, number in enumerate(numbers):
        word, byte = divmod(index * dtype.itemsize, 4)
        words[word] |= number.to(_WORD) << 8 * byte
    return words


def bits_of(dtype: torch.dtype) -> torch.dtype:
    """Return the integer dtype in which numbers of `dtype` are copied bit for bit."""
    return {1: torch.uint8, 2: torch.uint16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
