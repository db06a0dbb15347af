"""Whether a TIFF's directories of tags are whole, checked before tifffile opens the file.

tifffile makes the best of a damaged file: it drops tags and pages without a word.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tifffile import TIFF, TiffFormat

_FORMS = {
    b"II*\0": TIFF.CLASSIC_LE,
    b"MM\0*": TIFF.CLASSIC_BE,
    b"II+\0": TIFF.BIG_LE,
    b"MM\0+": TIFF.BIG_BE,
}
_VALUE_BYTES = {kind: struct.calcsize(f"<{code}") for kind, code in TIFF.DATA_FORMATS.items()}
_SUB_DIRECTORIES, _FIRST_PRIVATE_TAG = 330, 32_768
# Every page of a stack may point to one palette and one description, however small the pages are.
_SHARED_BYTES, _SHARED_BYTES_PER_PAGE = 2**20, 2**12


class _Tag(NamedTuple):
    code: int
    kind: int
    values: memoryview | None
    """None if they lie beyond the end of the file."""


def check(data: memoryview) -> None:
    """Raise `ValueError` unless every page and its standard tags are there, each in its own place.

    Pages may share a profile or a palette, but tifffile reads a copy for each tag that points to
    it. So all that it would read must be in proportion to the file. That ends a looping chain too.
    """
    room = 2 * len(data) + _SHARED_BYTES
    for nbytes in _lengths_read(data, _FORMS[bytes(data[:4])]):
        if (room := room - nbytes) < 0:
            raise ValueError("its pages or their tags overlap one another")


def _lengths_read(data: memoryview, form: TiffFormat) -> Iterator[int]:
    """Give the bytes of each page's directory, of its previews' and of their tags."""
    position = _number_at(data, form.offsetsize, form.offsetformat)
    while position:
        tags, position = _read_directory(data, form, position)
        yield _length_of(tags, form)
        for code, kind, values in tags:
            if values is None and code < _FIRST_PRIVATE_TAG:
                raise ValueError(f"the values of its tag {code} are missing")
            if values and code == _SUB_DIRECTORIES:
                for (at,) in struct.iter_unpack(form.byteorder + TIFF.DATA_FORMATS[kind], values):
                    yield _length_of(_read_directory(data, form, at)[0], form)
    if position is None:
        raise ValueError("its chain of pages breaks off")


def _read_directory(data: memoryview, form: TiffFormat, at: int) -> tuple[list[_Tag], int | None]:
    """Give its tags and the next directory's offset, which is None if the file ends first."""
    start = at + form.tagnosize
    end = start + (_number_at(data, at, form.tagnoformat) or 0) * form.tagsize
    if (following := _number_at(data, end, form.offsetformat)) is None:
        return [], None
    tags = []
    for code, kind, count, inline in struct.iter_unpack(form.tagheaderformat, data[start:end]):
        length = count * _VALUE_BYTES.get(kind, 0)
        (offset,) = struct.unpack(form.offsetformat, inline)
        values = (memoryview(inline) if length <= form.offsetsize else data[offset:])[:length]
        tags.append(_Tag(code, kind, values if len(values) == length else None))
    return tags, following


def _length_of(tags: list[_Tag], form: TiffFormat) -> int:
    values = sum(len(tag.values or b"") for tag in tags)
    return form.tagsize * (1 + len(tags)) + max(values - _SHARED_BYTES_PER_PAGE, 0)


def _number_at(data: memoryview, at: int, format: str) -> int | None:
    fits = at + struct.calcsize(format) <= len(data)
    return int(struct.unpack_from(format, data, at)[0]) if fits else None
