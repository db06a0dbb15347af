"""Decodes with libtiff what tifffile misreads or refuses: fax codes, YCbCr and old-style JPEG.

libtiff only warns of rows that are garbled or missing, and leaves the missing ones unwritten.
"""

import logging
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, cast

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from gridwarp_service.formats.tiff import _old_jpeg, _strips

_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_WRONG_LENGTH = re.compile(r"Premature EOL|Line length mismatch|Bad code word")
# In a tile, a line of the wrong length can end the decoding, and leave the other rows with whatever
# the tile's memory held before.
_RUNS_OUT = re.compile(r"Premature EOF|\(got 0,|without EOL at line [1-9]|line \d+ of tile")
_BAD_LINES, _CLEANNESS, _UNCLEAN = 326, 327, 2
# The axes that libtiff reverses for each orientation as it gives RGBA. It never transposes.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}

_losses: ContextVar[set[re.Pattern[str]] | None] = ContextVar("losses", default=None)


def _note_losses(record: logging.LogRecord) -> bool:
    """Record libtiff's warnings of lost rows, and keep all codec messages out of the log."""
    if (losses := _losses.get()) is not None:
        losses.update(
            each for each in (_RUNS_OUT, _WRONG_LENGTH) if each.search(record.getMessage())
        )
    return False


_logger = logging.getLogger("imagecodecs")
_logger.setLevel(logging.WARNING)
_logger.addFilter(_note_losses)


def must_decode(page: tifffile.TiffPage) -> bool:
    return page.compression in _FAX or is_ycbcr(page) or _old_jpeg.is_used(page)


def is_ycbcr(page: tifffile.TiffPage) -> bool:
    """Tell whether libtiff must convert a page from YCbCr. libjpeg converts interleaved JPEG."""
    is_jpeg = (page.compression, page.planarconfig) == (COMPRESSION.JPEG, PLANARCONFIG.CONTIG)
    return page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg


def decode(data: memoryview, stacks: Sequence[tifffile.TiffPageSeries], out: NDArray[Any]) -> None:
    pages = [page for stack in stacks for page in stack if page]
    key = stacks[0].keyframe
    places = out.reshape(len(pages), key.imagelength, key.imagewidth, -1)
    if is_ycbcr(key) or _old_jpeg.is_used(key):
        _decode_colours(data, pages, places)
        return
    token = _losses.set(losses := set[re.Pattern[str]]())
    try:
        indices = [page.index for page in pages]
        imagecodecs.tiff_decode(cast(bytes, data), indices, verbose=1, out=places)
    except imagecodecs.TiffError:
        raise ValueError("its fax codes are broken, or end before its last row") from None
    finally:
        _losses.reset(token)
    if _RUNS_OUT in losses:
        raise ValueError("its fax codes end before its last row")
    if losses and not any(map(_admits_noise, pages)):
        raise ValueError("its fax codes are garbled, so that some rows have the wrong length")


def _admits_noise(page: tifffile.TiffPage | tifffile.TiffFrame) -> bool:
    """Tell whether a fax was saved as it was received, with lines that were known to be bad."""
    tag = page.aspage().tags.valueof
    return bool(np.any(tag(_BAD_LINES, 0)) or np.any(tag(_CLEANNESS) == _UNCLEAN))


def _decode_colours(
    data: memoryview, pages: Sequence[tifffile.TiffPage | tifffile.TiffFrame], places: NDArray[Any]
) -> None:
    """Decode pages through libtiff's RGBA interface, which passes over a strip that fails."""
    for frame in pages:
        _check_lengths(data, frame)
    rgba = np.zeros((*places.shape[:3], 4), np.uint8)
    imagecodecs.tiff_decode(cast(bytes, data), [each.index for each in pages], asrgb=True, out=rgba)
    for frame, decoded, place in zip(pages, rgba, places, strict=True):
        if _old_jpeg.is_used(page := frame.aspage()):
            _old_jpeg.check_codes(page, data)
        flips = _FLIPS.get(page.tags.valueof("Orientation", 1), ())
        place[...] = np.flip(decoded[..., : place.shape[-1]], flips)
        if page.photometric == PHOTOMETRIC.MINISWHITE:  # The caller expects it as it is stored.
            np.invert(place, out=place)


def _check_lengths(data: memoryview, page: tifffile.TiffPage | tifffile.TiffFrame) -> None:
    """Raise if a strip or tile decompresses short, or to more than its decompressor has room for.

    libtiff's Deflate can leave the end of a strip unwritten if that strip has spare rows.
    """
    key = page.keyframe
    assert key
    if key.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        return
    inflate = tifffile.TIFF.DECOMPRESSORS[key.compression]
    for index, (at, length) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
        segment = _strips.in_bit_order(data[at : at + length], key)
        needed = _strips.bytes_needed(key, index)
        if len(segment) < length or len(inflate(segment, out=needed)) < needed:
            raise ValueError("some of its pixels are missing")
