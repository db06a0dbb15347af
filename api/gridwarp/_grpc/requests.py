"""A request as a form spells it and as a message holds it, each from the other.

A part or an option is the field of the same name, however deep in the message that lies. So a new
option needs a line in the `.proto` and none here.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from pydantic.alias_generators import to_pascal

from gridwarp._errors import InvalidInputError, TooLargeError
from gridwarp._schemas import spell
from gridwarp.v1 import gridwarp_pb2 as pb

MAX_MESSAGE_BYTES = 2**31 - 2**20
"""Protobuf's limit of 2 GiB, less some room for what goes with the payload."""
_MAX_LIST_LENGTH = 8_192


class Contents(NamedTuple):
    """What a request message holds."""

    parts: dict[str, Sequence[pb.Input]]
    options: dict[str, str]
    """Those that were given, as form fields."""


def method_of(op: str) -> str:
    """The name of an op's RPC."""
    return to_pascal(op.replace("-", "_"))


def write(message: Message, parts: Sequence[tuple[str, bytes]], options: Mapping[str, str]) -> None:
    """Put files and validated options into a message, and into the `op` that it has chosen."""
    check_length(sum(len(content) for _, content in parts), "The request")
    places = {field.name: (holder, field) for holder, field in _places(message)}
    if unknown := ({name for name, _ in parts} | options.keys()) - places.keys():
        detail = f"A {message.DESCRIPTOR.name} has no field {min(unknown)!r}. Leave it out."
        raise InvalidInputError(detail, code="unknown_field")
    for name, content in parts:
        part = getattr(places[name][0], name)
        (part.add() if _is_list(part) else part).file = content
    for name, text in options.items():
        holder, field = places[name]
        if _is_list(values := getattr(holder, name)):
            values.extend(_from_text(field, item) for item in text.split(","))
        else:
            setattr(holder, name, _from_text(field, text))


def read(message: Message) -> Contents:
    """Take a message apart, refusing whatever only another version of the `.proto` has."""
    contents = Contents({}, {})
    for field, value in _given(message):
        values = value if _is_list(value) else [value]
        if len(values) > _MAX_LIST_LENGTH:
            raise TooLargeError(f"`{field.name}` has over {_MAX_LIST_LENGTH:,} items. Shorten it.")
        if _is_part(field):
            contents.parts[field.name] = values
        else:
            contents.options[field.name] = ",".join(_to_text(field, item) for item in values)
    return contents


def check_length(payload: int, what: str) -> None:
    if payload > MAX_MESSAGE_BYTES:
        raise TooLargeError(
            f"{what} takes {payload:,} bytes, and a gRPC message holds {MAX_MESSAGE_BYTES:,}. "
            "Work on less at a time, or use REST."
        )


def refuse_unknown_fields(message: Message) -> None:
    """Protobuf skips them, but a result computed without an option is a wrong result."""
    if unknown := UnknownFieldSet(message):
        raise InvalidInputError(
            f"This server's {message.DESCRIPTOR.name} has no field number "
            f"{unknown[0].field_number} of that type. Leave it out, or upgrade the server.",
            code="unknown_field",
        )


def word_of(enum: EnumDescriptor, number: int, field: str) -> str:
    """An enum's value as the options spell it: MODE_BICUBIC is `bicubic`."""
    if number == 0 or number not in enum.values_by_number:
        choices = ", ".join(value.name for value in enum.values if value.number)
        detail = f"`{field}` is {number}, which is no {enum.name}. The choices are {choices}."
        raise InvalidInputError(detail, code="invalid_option")
    return enum.values_by_number[number].name.removeprefix(_prefix(enum)).lower()


def number_of(enum: EnumDescriptor, word: str) -> int:
    """The inverse of `word_of`."""
    return enum.values_by_name[_prefix(enum) + word.upper()].number


def _places(message: Message) -> Iterator[tuple[Message, FieldDescriptor]]:
    for field in cast(Sequence[FieldDescriptor], message.DESCRIPTOR.fields):
        if field.message_type is None or _is_part(field):
            yield message, field
        elif field.containing_oneof is None or message.HasField(field.name):
            yield from _places(getattr(message, field.name))


def _given(message: Message) -> Iterator[tuple[FieldDescriptor, Any]]:
    refuse_unknown_fields(message)
    for field, value in message.ListFields():
        if field.message_type is None or _is_part(field):
            yield field, value
        else:
            yield from _given(value)


def _is_part(field: FieldDescriptor) -> bool:
    return field.message_type is pb.Input.DESCRIPTOR


def _is_list(value: object) -> bool:
    # Old runtimes lack a descriptor's `is_repeated`, and new ones its `label`.
    return hasattr(value, "extend")


def _prefix(enum: EnumDescriptor) -> str:
    return enum.values_by_number[0].name.removesuffix("UNSPECIFIED")


def _to_text(field: FieldDescriptor, value: Any) -> str:
    return word_of(field.enum_type, value, field.name) if field.enum_type else spell(value)


def _from_text(field: FieldDescriptor, text: str) -> object:
    if field.enum_type:
        return number_of(field.enum_type, text)
    match field.type:
        case FieldDescriptor.TYPE_BOOL:
            return text == spell(True)
        case FieldDescriptor.TYPE_DOUBLE:
            return float(text)
        case FieldDescriptor.TYPE_UINT32:
            return int(text)
    return text
