"""Decodes the pages that tifffile misreads or refuses, with libtiff: fax codes and YCbCr.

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

from gridwarp_service.formats.tiff._checks import in_bit_order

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
    return page.compression in _FAX or is_ycbcr(page)


def is_ycbcr(page: tifffile.TiffPage) -> bool:
    """Tell whether libtiff must convert a page from YCbCr. libjpeg converts interleaved JPEG."""
    is_jpeg = (page.compression, page.planarconfig) == (COMPRESSION.JPEG, PLANARCONFIG.CONTIG)
    return page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg


def decode(data: memoryview, stacks: Sequence[tifffile.TiffPageSeries], out: NDArray[Any]) -> None:
    pages = [page for stack in stacks for page in stack if page]
    key = stacks[0].keyframe
    places = out.reshape(len(pages), key.imagelength, key.imagewidth, -1)
    if is_ycbcr(key):
        for page, place in zip(pages, places, strict=True):
            _check_length(data, page)
            rgba = np.zeros((*place.shape[:2], 4), np.uint8)
            imagecodecs.tiff_decode(cast(bytes, data), page.index, asrgb=True, out=rgba)
            flips = _FLIPS.get(page.aspage().tags.valueof("Orientation", 1), ())
            place[...] = np.flip(rgba[..., :3], flips)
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


def _check_length(data: memoryview, page: tifffile.TiffPage | tifffile.TiffFrame) -> None:
    """Raise if a page's strips decompress short, which libtiff ignores when it gives RGBA."""
    key = page.keyframe
    assert key
    if key.compression == COMPRESSION.JPEG:
        return
    inflate, room = tifffile.TIFF.DECOMPRESSORS[key.compression], 4 * int(np.prod(key.chunks))
    spans = zip(page.dataoffsets, page.databytecounts, strict=True)
    segments = (in_bit_order(data[at : at + length], key) for at, length in spans)
    found = sum(len(inflate(segment, out=room)) for segment in segments)
    across, down = key.subsampling or (2, 2)
    if found < key.imagelength * key.imagewidth * (1 + 2 / (across * down)):
        raise ValueError("some of its pixels are missing")
