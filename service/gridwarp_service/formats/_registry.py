"""Recognises a file's format by its first bytes, and chooses the array to read from an archive."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError, RequestError
from gridwarp.contract.calls import Part, bytes_in
from gridwarp.contract.spelling import suggest
from gridwarp_service.formats import (
    avif,
    exr,
    flows,
    gif,
    hdf5,
    heic,
    jpeg,
    nifti,
    npy,
    pillow,
    png,
    safetensors,
    tiff,
)
from gridwarp_service.formats._format import (
    WHOLE,
    Encoded,
    Entries,
    FileFormat,
    Header,
    filled_by,
    unsupported,
)
from gridwarp_service.protocol import name_of

FORMATS: Mapping[str, FileFormat] = {
    "avif": avif.FORMAT,
    "bmp": pillow.BMP,
    "exr": exr.FORMAT,
    "flo": flows.FLO,
    "gif": gif.FORMAT,
    "hdf5": hdf5.FORMAT,
    "heic": heic.FORMAT,
    "jpeg": jpeg.FORMAT,
    "kitti": flows.KITTI,
    "nifti": nifti.FORMAT,
    "npy": npy.NPY,
    "npz": npy.NPZ,
    "pfm": flows.PFM,
    "png": png.FORMAT,
    "safetensors": safetensors.FORMAT,
    "tiff": tiff.FORMAT,
    "webp": pillow.WEBP,
}
"""By the name that `Encoded.format` and the option `format` use."""
ARRAY_FORMAT = "safetensors"
"""The format that a bare array counts as: it too holds every dtype, and a mask."""

_SIGNATURE_BYTES = 64
_SIGNATURES = [(re.compile(f.signature, re.DOTALL), f) for f in FORMATS.values() if f.signature]
_NOT_READ = {
    rb"\Z": "empty",
    rb"\x80[\x02-\x05]": "a pickle, and nothing is unpickled here",
    rb".{4}ftyp(mif1|msf1)": "a HEIF file that is neither HEIC nor AVIF",
    rb".{4}ftyp|RIFF.{4}AVI |\x1aE\xdf\xa3": "a video, whose frames `gridwarp.Video` gives",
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

_COMPONENTS: dict[str, list[tuple[str, ...]]] = {
    "flow": [("u", "v", "w")],
    "map": [("map_x", "map_y", "map_z"), ("mapx", "mapy", "mapz"), ("map1", "map2")],
}
_FRACTION_STEPS = 32
# OpenCV's two maps are usually named like left_map1 and left_map2, or mapLx and mapLy.
_FIRST_OF_A_PAIR, _SECOND = re.compile(r"[1xX](?=[^1xX]*$)"), {"1": "2", "x": "y", "X": "Y"}
_ROUTES = {"flow": "warp", "map": "remap"}
_FIELD_ROLES = ("flow", "map", "grid")
_VALID = ("valid", "valid_mask", "valid_flow_mask")
_MAX_LISTED = 8


def probe(
    data: Part,
    part: str,
    cure: str,
    *,
    key: str | None = None,
    key_option: str | None = None,
    may_be_none: bool = False,
) -> Encoded:
    """Describe an array, or the array in a file.

    Args:
        data: The array or the file.
        part: What refusals call it.
        cure: What a refusal of the format suggests.
        key: Which array to take, if the file is an archive.
        key_option: The option that sets `key`.
        may_be_none: Whether it may be a stack of no arrays.
    """
    if isinstance(data, np.ndarray):
        header = Header(data.dtype, data.shape, "C", 0)
        encoded = header.describe(bytes_in(data), ARRAY_FORMAT)
    elif (format := _recognise(data)) and format.probe:
        found = format.probe(memoryview(data), part)
        encoded = found if isinstance(found, Encoded) else _choose(found, part, key, key_option)
    else:
        start = data[:_SIGNATURE_BYTES]
        known = (what for pattern, what in _NOT_READ.items() if re.match(pattern, start, re.DOTALL))
        raise unsupported(part, next(known, "in no format that gridwarp reads"), cure)
    is_no_stack = may_be_none and len(encoded.shape) > 2 and min(encoded.shape[1:]) > 0
    if encoded.nbytes <= 0 and not is_no_stack:
        raise InvalidInputError(
            f"`{part}` has shape {encoded.shape}. Every axis needs at least one element.",
            code="empty_input",
        )
    return encoded


def header_of(data: Part) -> bytes | memoryview | None:
    """Return the bytes that determine what `probe` says of an array or a file of plain values.

    Other files give None, because no fixed header determines that for them.
    """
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


def _choose(entries: Entries, part: str, key: str | None, option: str | None) -> Encoded:
    """Pick the array that `key` names, else the only one, else the one named after the part.

    A flow or a map may also be one array for each component. `option` is the option that sets
    `key`.
    """
    if not entries:
        raise unsupported(part, "an archive with no arrays", "Send one that holds an array")
    if key is None and WHOLE in entries:
        return entries[WHOLE]()
    listed = ", ".join(repr(name[:40]) for name in list(filter(None, entries))[:_MAX_LISTED])
    role = part.partition("[")[0]  # One of several parts is labelled like `image[2]`.
    valid = next((entries[name] for name in _VALID if name in entries and key is None), None)
    if role in ("map", "field") and (pair := _fixed_point(entries, key)):
        return replace(pair, valid=valid)
    if key is not None:
        if key not in entries:
            detail = f"`{option}` names no array of `{part}`, which holds {listed}."
            raise InvalidInputError(detail + suggest(key, entries), code="invalid_option")
        return entries[key]()
    if len(entries) == 1:
        return next(iter(entries.values()))()

    for name in (role, *_FIELD_ROLES) if role == "field" else (role,):
        if name in entries:
            return replace(entries[name](), valid=valid)
        if keys := _components(entries, name):
            return replace(_stack({key: entries[key]() for key in keys}, part), valid=valid)
    for other, route in _ROUTES.items():
        if role in _FIELD_ROLES and _components(entries, other):
            what = f"an archive of {listed}, which is a {other} and not a {role}"
            raise unsupported(part, what, f"Send it to {route} as `{other}`")
    cure = f"Send one array, or one named `{role}`"
    if option:
        cure += f", or set `{option}` to the one that is meant"
    raise unsupported(part, f"an archive with {len(entries)} arrays ({listed})", cure)


def unknown_unless(valid: Encoded, field: Encoded, layout: str, part: str) -> Encoded:
    """Describe `field` as floats that are NaN wherever the array `valid` is below 0.5."""
    shape = [1 if axis == "C" else side for axis, side in zip(layout, field.shape, strict=True)]
    if [side for side in valid.shape if side > 1] != [side for side in shape if side > 1]:
        raise InvalidInputError(
            f"`{part}` has vectors in shape {field.shape}, and an array that says which are valid "
            f"in shape {valid.shape}. Give one value for each vector, or set `field_key` to read "
            "the vectors alone.",
            code="invalid_field",
        )

    def fill(out: NDArray[Any]) -> None:
        out[...] = field.load()
        np.copyto(out, np.nan, where=~(valid.load() >= 0.5).reshape(shape), casting="unsafe")

    dtype = np.promote_types(field.dtype, np.float32) if field.dtype.kind in "iu" else field.dtype
    return filled_by(fill, field.format, dtype, field.shape, field.layout)


def _components(entries: Entries, role: str) -> list[str]:
    found = (keys for keys in _COMPONENTS.get(role, ()) if set(keys[:2]) <= entries.keys())
    return [key for key in next(found, ()) if key in entries]


def _fixed_point(entries: Entries, key: str | None) -> Encoded | None:
    """Describe OpenCV's CV_16SC2 pair of maps as one float map, or return None for other arrays.

    One array holds whole pixels, and the other an index into a table of their fractions.
    """
    names = list(entries)
    if len(names) != 2 or key not in (None, *names):
        first = key or "map1"
        names = [first, _FIRST_OF_A_PAIR.sub(lambda found: _SECOND[found[0]], first)]
    if not set(names) <= entries.keys():
        return None
    try:
        fraction, whole = sorted((entries[name]() for name in names), key=lambda e: len(e.shape))
    except RequestError:  # Then it is no such pair, and the other array may be all that is wanted.
        return None
    has_their_shapes = len(whole.shape) == 3 and whole.shape == (*fraction.shape, 2)
    if not (has_their_shapes and whole.dtype == np.int16 and fraction.dtype.char in "hH"):
        return None

    def fill(out: NDArray[Any]) -> None:
        y, x = np.divmod(fraction.load() % _FRACTION_STEPS**2, _FRACTION_STEPS)
        out[..., 0], out[..., 1] = x, y
        out /= _FRACTION_STEPS
        out += whole.load()

    return filled_by(fill, whole.format, np.float32, whole.shape, "HWC")


def _stack(planes: Mapping[str, Encoded], part: str) -> Encoded:
    first = next(iter(planes.values()))
    space = "DHW"[-len(planes) :]
    alike = all((p.shape, p.dtype) == (first.shape, first.dtype) for p in planes.values())
    if not alike or len(first.shape) - len(space) not in (0, 1):
        found = ", ".join(f"`{key}` {p.dtype} {p.shape}" for key, p in planes.items())
        raise InvalidInputError(
            f"`{part}` holds {found}. Send components of one dtype, each {'×'.join(space)}.",
            code="invalid_field",
        )

    def fill(out: NDArray[Any]) -> None:
        for index, plane in enumerate(planes.values()):
            out[..., index] = plane.load()

    layout = f"N{space}"[-len(first.shape) :] + "C"
    return filled_by(fill, first.format, first.dtype, (*first.shape, len(planes)), layout)
