"""Upload a field that serves many of a command's calls once."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gridwarp._cli.chains import part_of
from gridwarp._client.inputs import LoadedPart, StoredField
from gridwarp._client.sending import CallSender, finish
from gridwarp.contract.chains import in_step
from gridwarp.contract.errors import TooLargeError
from gridwarp.contract.ops import Op
from gridwarp.contract.options import FieldOptions

_FIELDS = ("flow", "map", "grid")


def store_shared_fields(
    sender: CallSender, op: Op, shared: Mapping[str, LoadedPart], options: Mapping[str, Any]
) -> dict[str, StoredField | LoadedPart]:
    """Give a handle in place of each field among `shared`, if the server has room to keep it."""
    return {
        name: store_field(sender, part, field_options(name, options)) or part
        for name, part in shared.items()
        if is_storable(op, name)
    }


def is_storable(op: Op, name: str) -> bool:
    """Tell whether an argument is the op's field, or is a step's, as `steps[1].flow` is."""
    return name == op.field or (name.startswith("steps[") and part_of(name) in _FIELDS)


def field_options(name: str, options: Mapping[str, Any]) -> FieldOptions:
    """Give the options that say how the field of this name is read. Its step's come first."""
    steps = {in_step(n, part_of(name)): step for n, step in enumerate(options.get("steps") or ())}
    own = {**options, **steps.get(name, {})}
    return FieldOptions.parse({option: own.get(option) for option in FieldOptions.model_fields})


def store_field(sender: CallSender, field: LoadedPart, how: FieldOptions) -> StoredField | None:
    with suppress(TooLargeError):
        return finish(sender.store_field(field, how))
    return None
