"""Tell a file's format from its first bytes, and hand it to that format's reader."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from gridwarp._errors import InvalidInputError
from gridwarp_service._formats import (
    archives,
    bitmaps,
    flo,
    hdf5,
    jpeg,
    npy,
    npz,
    pfm,
    png,
    safetensors,
    tiff,
)
from gridwarp_service._formats.stored import Stored, unsupported

_T = TypeVar("_T")
_SIGNATURE_BYTES = 64

_ARCHIVES: dict[bytes, Callable[[memoryview, str], archives.Entries]] = {
    # First, since its length could begin with any of the short signatures.
    rb".{4}\0{4}\{": safetensors.entries,
    rb"PK": npz.entries,
    rb"\x89HDF\r\n\x1a\n": hdf5.entries,
}
_READERS: dict[bytes, Callable[[memoryview, str], Stored]] = {
    rb"\x89PNG\r\n\x1a\n": png.probe,
    rb"\xff\xd8\xff": jpeg.probe,
    rb"\x93NUMPY": npy.probe,
    rb"PIEH": flo.probe,
    rb"P[Ff]\s": pfm.probe,
    rb"II[*+]\0|MM\0[*+]": tiff.probe,
    rb"RIFF.{4}WEBP": partial(bitmaps.probe, "WebP"),
    rb".{4}ftyp(.{4})*avi[fs]": partial(bitmaps.probe, "AVIF"),
    rb"GIF8[79]a": partial(bitmaps.probe, "GIF"),
    rb"BM.{12}[\x0c-\x7c]\0\0\0": partial(bitmaps.probe, "BMP"),
}
_KNOWN_STRANGERS = {
    rb"\Z": "empty",
    rb"\x80[\x02-\x05]": "a pickle, and nothing is unpickled here",
    rb".{4}ftyp(hei|hev|mif1)": "a HEIC picture",
    rb".{4}ftyp|RIFF.{4}AVI |\x1aE\xdf\xa3": "a video",
    rb"v/1\x01": "an OpenEXR file",
    rb"P[1-7]\s": "a Netpbm picture",
    rb"MATLAB": "a MATLAB file",
    rb"\x1f\x8b": "compressed with gzip",
    rb"version https://git-lfs": "a Git LFS pointer, not the file that it points to",
    rb"data:": "a data URL, not the file's bytes",
    rb"\s*<": "HTML or XML text",
}


def probe(
    data: memoryview,
    part: str,
    cure: str,
    *,
    key: str | None = None,
    key_option: str | None = None,
    indices: bool = False,
) -> Stored:
    """Describe the array in a file.

    Args:
        data: The file.
        part: What refusals call it.
        cure: What a refusal of the format suggests.
        key: Which array to take, if the file is an archive.
        key_option: The option that sets `key`.
        indices: Whether a palette PNG gives its indices in place of its colours.
    """
    start = bytes(data[:_SIGNATURE_BYTES])
    if entries := _look_up(_ARCHIVES, start):
        stored = archives.choose(entries(data, part), part, key, key_option)
    elif read := _look_up(_READERS, start):
        stored = png.probe(data, part, indices=indices) if read is png.probe else read(data, part)
    else:
        what = _look_up(_KNOWN_STRANGERS, start) or "in no format that gridwarp reads"
        raise unsupported(part, what, cure)
    if stored.nbytes <= 0:
        raise InvalidInputError(
            f"`{part}` has shape {stored.shape}. Every axis needs at least one element.",
            code="empty_input",
        )
    return stored


def is_plain(data: memoryview) -> bool:
    """Whether a file is an npy or a .flo, whose reading is at most a copy."""
    return bytes(data[:6]).startswith((b"\x93NUMPY", b"PIEH"))


def _look_up(table: Mapping[bytes, _T], start: bytes) -> _T | None:
    return next((table[pattern] for pattern in table if re.match(pattern, start, re.DOTALL)), None)
