"""Choose among the named arrays of an npz, safetensors or HDF5 file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError, RequestError
from gridwarp.contract.spelling import suggest
from gridwarp_service.formats._encoded import Encoded, filled_by, unsupported
from gridwarp_service.formats._record import Entries

_COMPONENTS: dict[str, list[tuple[str, ...]]] = {
    "flow": [("u", "v", "w")],
    "map": [("map_x", "map_y", "map_z"), ("mapx", "mapy", "mapz"), ("map1", "map2")],
}
_FRACTION_STEPS = 32
# As people name the two maps that OpenCV gives: left_map1 and left_map2, or mapLx and mapLy.
_FIRST_OF_A_PAIR, _SECOND = re.compile(r"[1xX](?=[^1xX]*$)"), {"1": "2", "x": "y", "X": "Y"}
_ROUTES = {"flow": "warp", "map": "remap"}
_FIELD_ROLES = ("flow", "map", "grid")
_VALID = ("valid", "valid_mask", "valid_flow_mask")
_MAX_LISTED = 8


def choose(entries: Entries, part: str, key: str | None, option: str | None) -> Encoded:
    """The array that `key` names, else the only one, else the one named after the part.

    A flow or a map may also be one array for each component. `option` is what sets `key`.
    """
    if not entries:
        raise unsupported(part, "an archive with no arrays", "Send one that holds an array")
    listed = ", ".join(repr(name[:40]) for name in list(entries)[:_MAX_LISTED])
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
    """Describe a field in this layout as floats that are NaN wherever `valid` is below a half."""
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
    """OpenCV's CV_16SC2 pair: whole pixels, and an index into a table of their fractions."""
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
