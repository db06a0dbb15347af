"""A check of TIFF's LZW codes, which imagecodecs needs before it decodes them.

After a Clear code, the table is empty, so the next code must stand for a single byte. Version
2026.3.6, the last for Python 3.11, takes that on trust. Any other code makes it follow a pointer
that an earlier file left in the table's memory, and return what lies there.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CLEAR, _END = 256, 257
# A table is full after 3,838 codes. Like libtiff, this allows a writer to overrun it a little.
_MOST_CODES = 4862
# At least so many codes after a Clear have 9 bits, whether or not more Clears are among them.
_NARROW_CODES = 254


def check_codes(stream: bytes) -> None:
    """Raise `ValueError` unless every Clear code is followed by a byte, a Clear or the end."""
    if any(code > _END for code in _codes_after_clears(stream)):
        raise ValueError("an LZW code refers to a table that is still empty")


def _codes_after_clears(stream: bytes) -> Iterator[int]:
    """Read a table's worth of codes at a time, to find the next Clear among them."""
    is_old_style = stream[:1] == b"\0"  # Such files pack their codes from the lowest bit up.
    # The four bytes that start at each byte.
    words = np.ndarray(len(stream), "<u4" if is_old_style else ">u4", stream + bytes(3), 0, (1,))
    position = 0
    while (bits_left := 8 * len(stream) - position) >= 9:
        places, shifts, masks, ends = _layout(position % 8, is_old_style)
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
def _layout(first_bit: int, is_old_style: bool) -> tuple[NDArray[Any], ...]:
    """For each code after a Clear: its first byte, its shift and mask, and the bits read so far."""
    # Each code but the first adds an entry. New-style files widen their codes one entry early.
    entries = _END + np.arange(_MOST_CODES) + (not is_old_style)
    widths = 9 + np.searchsorted([512, 1024, 2048], entries, "right")
    places, bits = np.divmod(first_bit + widths.cumsum() - widths, 8)
    shifts = bits if is_old_style else 32 - widths - bits
    return places, shifts.astype(np.uint32), (2**widths - 1).astype(np.uint32), widths.cumsum()
