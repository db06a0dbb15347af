"""Choose among the named arrays of an npz, safetensors or HDF5 file."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.spelling import suggest
from gridwarp_service.formats._encoded import Encoded, filled_by, unsupported
from gridwarp_service.formats._record import Entries

_COMPONENTS = {"flow": ("u", "v", "w"), "map": ("map_x", "map_y", "map_z")}
_ROUTES = {"flow": "warp", "map": "remap"}
_FIELD_ROLES = ("flow", "map", "grid")
_MAX_LISTED = 8


def choose(entries: Entries, part: str, key: str | None, option: str | None) -> Encoded:
    """The array that `key` names, else the only one, else the one named after the part.

    A flow or a map may also be one array for each component. `option` is what sets `key`.
    """
    if not entries:
        raise unsupported(part, "an archive with no arrays", "Send one that holds an array")
    listed = ", ".join(repr(name[:40]) for name in list(entries)[:_MAX_LISTED])
    if key is not None:
        if key not in entries:
            detail = f"`{option}` names no array of `{part}`, which holds {listed}."
            raise InvalidInputError(detail + suggest(key, entries), code="invalid_option")
        return entries[key]()
    if len(entries) == 1:
        return next(iter(entries.values()))()

    role = part.partition("[")[0]  # One of several parts is labelled like `image[2]`.
    for name in (role, *_FIELD_ROLES) if role == "field" else (role,):
        if name in entries:
            return entries[name]()
        if keys := _components(entries, name):
            return _stack({key: entries[key]() for key in keys}, part)
    for other, route in _ROUTES.items():
        if role in _FIELD_ROLES and _components(entries, other):
            what = f"an archive of {listed}, which is a {other} and not a {role}"
            raise unsupported(part, what, f"Send it to {route} as `{other}`")
    cure = f"Send one array, or one named `{role}`"
    if option:
        cure += f", or set `{option}` to the one that is meant"
    raise unsupported(part, f"an archive with {len(entries)} arrays ({listed})", cure)


def _components(entries: Entries, role: str) -> list[str]:
    keys = _COMPONENTS.get(role, ())
    return [key for key in keys if key in entries] if set(keys[:2]) <= entries.keys() else []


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
