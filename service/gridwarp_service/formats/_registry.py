"""Every format's record, and which of them a file's first bytes belong to."""

import pkgutil
import re
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import numpy as np

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Part, bytes_in
from gridwarp_service.formats import _archives, _raw
from gridwarp_service.formats._encoded import Encoded, unsupported
from gridwarp_service.formats._record import FileFormat
from gridwarp_service.protocol import name_of

FORMATS: Mapping[str, FileFormat] = {
    module.name: import_module(f"{__package__}.{module.name}").FORMAT
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith("_")
}
ARRAY_FORMAT = "safetensors"
"""The format that a bare array counts as: it too holds every dtype, and a mask."""

_SIGNATURE_BYTES = 64
_SIGNATURES = [(re.compile(f.signature, re.DOTALL), f) for f in FORMATS.values() if f.signature]
_NOT_READ = {
    rb"\Z": "empty",
    rb"\x80[\x02-\x05]": "a pickle, and nothing is unpickled here",
    rb".{4}ftyp(hei|hev|mif1)": "a HEIC picture",
    rb".{4}ftyp|RIFF.{4}AVI |\x1aE\xdf\xa3": "a video",
    rb"v/1\x01": "an OpenEXR file",
    rb"P[1-7]\s": "a Netpbm picture",
    rb"MATLAB": "a MATLAB file",
    rb"NRRD": "a NRRD file",
    rb"ObjectType": "a MetaImage file",
    rb"version https://git-lfs": "a Git LFS pointer, not the file that it points to",
    rb"data:": "a data URL, not the file's bytes",
    rb"\s*<": "HTML or XML text",
}

_OF_IMAGES = ", ".join(f.title for f in FORMATS.values() if f.holds_images)
_OF_FIELDS = ", ".join(f.title for f in FORMATS.values() if f.holds_fields)
IMAGE_CURE = f"Send an image as one of {_OF_IMAGES}"
FIELD_CURE = f"Send the vectors as one of {_OF_FIELDS}"


def probe(
    data: Part, part: str, cure: str, *, key: str | None = None, key_option: str | None = None
) -> Encoded:
    """Describe an array, or the array in a file.

    Args:
        data: The array or the file.
        part: What refusals call it.
        cure: What a refusal of the format suggests.
        key: Which array to take, if the file is an archive.
        key_option: The option that sets `key`.
    """
    if isinstance(data, np.ndarray):
        header = _raw.Header(data.dtype, data.shape, "C", 0)
        encoded = _raw.describe(bytes_in(data), header, ARRAY_FORMAT)
    elif (format := _recognise(data)) and format.probe:
        found = format.probe(memoryview(data), part)
        encoded = (
            found if isinstance(found, Encoded) else _archives.choose(found, part, key, key_option)
        )
    else:
        start = data[:_SIGNATURE_BYTES]
        known = (what for pattern, what in _NOT_READ.items() if re.match(pattern, start, re.DOTALL))
        raise unsupported(part, next(known, "in no format that gridwarp reads"), cure)
    if encoded.nbytes <= 0:
        raise InvalidInputError(
            f"`{part}` has shape {encoded.shape}. Every axis needs at least one element.",
            code="empty_input",
        )
    return encoded


def header_of(data: Part) -> bytes | memoryview | None:
    """Give all that `probe` reads of an array, or of a file of plain values. None for others."""
    if isinstance(data, np.ndarray):
        return f"{name_of(data.dtype)} {data.dtype.isnative} {data.shape}".encode()
    format = _recognise(data)
    return (
        data[: format.header_length(memoryview(data))] if format and format.header_length else None
    )


def _recognise(data: bytes | memoryview) -> FileFormat | None:
    return _recognise_start(bytes(data[:_SIGNATURE_BYTES]))


@lru_cache(maxsize=64)
def _recognise_start(start: bytes) -> FileFormat | None:
    # The longest match wins: a safetensors file starts with a length, which could be any short one.
    matches = [(found.end(), f) for pattern, f in _SIGNATURES if (found := pattern.match(start))]
    return max(matches, key=lambda match: match[0])[1] if matches else None
