"""Keeps pixels out of protobuf, which copies a field to set it, to read it and to serialise it.

In a message, each long `bytes` field holds a short ticket. On the wire it holds the bytes, so the
other side may be any protobuf.
"""

import secrets
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

_M = TypeVar("_M", bound=Message)
Pieces = list[bytes | memoryview]

_LONG_BYTES, _TICKET_BYTES = 2**16, 16
# Far more than a call has. Protobuf gets through any further ones more quickly than Python.
_MOST_FIELDS = 2**13
_VARINT, _LENGTH_DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10


class Payloads:
    """The long fields of one message."""

    def __init__(self) -> None:
        self._by_ticket: dict[bytes, Pieces] = {}

    def put(self, *pieces: bytes | memoryview) -> bytes:
        """Give the value for a field of these pieces, which must not change until it is sent."""
        if sum(map(len, pieces)) < _LONG_BYTES:
            return b"".join(pieces)
        self._by_ticket[ticket := secrets.token_bytes(_TICKET_BYTES)] = list(pieces)
        return ticket

    def get(self, field: bytes) -> bytes | memoryview:
        """Give the content of a parsed message's field. A long one is a view of what was parsed."""
        [content] = self._redeem(field)
        return content

    def parse(self, kind: type[_M], wire: bytes | memoryview) -> _M:
        """Parse a message, with tickets in its long fields. `get` gives their contents."""
        if len(wire) >= _LONG_BYTES:
            allowance = iter(range(_MOST_FIELDS))
            swapper = _Swapper(lambda field: [self.put(field)], _LONG_BYTES, allowance)
            wire = b"".join(swapper.swap(memoryview(wire), kind.DESCRIPTOR))
        return kind.FromString(bytes(wire))

    def serialise(self, message: Message) -> Pieces:
        """Serialise a message, with each ticket's pieces in its place. They are not copied."""
        wire = message.SerializeToString()
        if not self._by_ticket:
            return [wire]
        swapper = _Swapper(self._redeem, _TICKET_BYTES, iter(range(len(wire))))
        return swapper.swap(memoryview(wire), message.DESCRIPTOR)

    def _redeem(self, field: bytes | memoryview) -> Pieces:
        return self._by_ticket.get(bytes(field[: _TICKET_BYTES + 1]), [field])


class _Swapper(NamedTuple):
    """Replaces the contents of `bytes` fields in a serialised message, at any depth."""

    replace: Callable[[memoryview], Pieces]
    shortest: int
    allowance: Iterator[int]
    """It looks at one field for each item, and leaves the rest as they are."""

    def swap(self, wire: memoryview, descriptor: Any) -> Pieces:
        pieces: Pieces = []
        copied = 0
        for (number, length_at, start, end), _ in zip(_fields(wire), self.allowance, strict=False):
            if length_at == start or end - start < self.shortest:
                continue
            if (field := descriptor.fields_by_number.get(number)) is None:
                continue
            if field.type == FieldDescriptor.TYPE_MESSAGE:
                content = self.swap(wire[start:end], field.message_type)
            elif field.type == FieldDescriptor.TYPE_BYTES:
                content = self.replace(wire[start:end])
            else:
                continue
            pieces += wire[copied:length_at], _as_varint(sum(map(len, content))), *content
            copied = end
        return [*pieces, wire[copied:]]


def _fields(wire: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Yield each field's number, and three offsets: of its length, its content and its end.

    For a field without a length, the first two are equal. The fields stop at anything malformed,
    which protobuf will then refuse.
    """
    end = 0
    while tag := _read_varint(wire, end):
        (number, kind), start = divmod(tag[0], 8), tag[1]
        if kind in _FIXED_BYTES:
            end = start + _FIXED_BYTES[kind]
        elif kind not in (_VARINT, _LENGTH_DELIMITED) or not (value := _read_varint(wire, start)):
            return
        elif kind == _VARINT:
            end = value[1]
        else:
            start, end = value[1], value[1] + value[0]
        if end <= len(wire):
            yield number, tag[1], start, end


def _read_varint(wire: memoryview, start: int) -> tuple[int, int] | None:
    """Give the value of the varint at `start` and the offset of its end, or None if it is cut."""
    if start < len(wire) and wire[start] < 0x80:  # As most are.
        return wire[start], start + 1
    value = 0
    for index, byte in enumerate(wire[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return None


def _as_varint(value: int) -> bytes:
    septets = bytearray()
    while value >= 0x80:
        septets.append(value & 0x7F | 0x80)
        value >>= 7
    septets.append(value)
    return bytes(septets)
