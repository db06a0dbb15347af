"""Stored fields: flows, maps and grids that are uploaded once and then named by their hash."""

import hashlib
import threading
import weakref
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gridwarp._errors import FieldNotStoredError, OverloadedError, TooLargeError
from gridwarp._schemas import FieldOptions
from gridwarp_service._arena import Arena
from gridwarp_service._formats import Input


class Field(NamedTuple):
    """A field's decoded values. Its axes are provisional until an image comes."""

    values: NDArray[np.uint8]
    input: Input


def identify(file: memoryview, options: FieldOptions) -> str:
    """The SHA-256 of a file, mixed with any options that say how it is read."""
    digest = hashlib.sha256(file).hexdigest()
    if how := options.to_form():
        return hashlib.sha256(f"{digest}{sorted(how.items())}".encode()).hexdigest()
    return digest


class Fields(Protocol):
    """The store as the pipeline's threads see it, whichever process keeps it."""

    def find(self, id: str) -> Field | None:
        """Look a field up, which counts as using it."""

    def put(self, id: str, decoded: memoryview, input: Input) -> None:
        """Keep a copy of the values in shared memory that a `detached` input describes."""


def detached(input: Input) -> Input:
    """The input without its decoder, which would keep the upload's memory from being reused."""
    return replace(input, stored=replace(input.stored, decode=_already_decoded, offset=0))


def not_stored(id: str) -> FieldNotStoredError:
    return FieldNotStoredError(
        f"No field is stored as `field_id` {id[:80]!r}. It may have made room for others, "
        "or been sent to another server. Store it again."
    )


def check_fits(nbytes: int, arena: Arena) -> None:
    if nbytes > arena.layout.shelf:
        raise TooLargeError(
            f"`field` takes {nbytes:,} bytes, and `max_field_store_bytes` is "
            f"{arena.layout.shelf:,}. Send it with each request instead."
        )


class FieldStore:
    """Keeps fields on the arena's shelf, and drops the least recently used to make room.

    A field is in use for as long as any request or job holds a view of its values.
    """

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._fields: OrderedDict[str, Field] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._fields)

    def find(self, id: str) -> Field | None:
        with self._lock:
            if id in self._fields:
                self._fields.move_to_end(id)
            return self._fields.get(id)

    def put(self, id: str, decoded: memoryview, input: Input) -> None:
        values = self._make_room(input.nbytes)
        values[:] = np.frombuffer(decoded, np.uint8)
        with self._lock:
            self._fields.setdefault(id, Field(values, input))

    def _make_room(self, nbytes: int) -> NDArray[np.uint8]:
        with self._lock:
            oldest_first = iter(list(self._fields))
            while (values := self._arena.empty_on_shelf(nbytes)) is None:
                if (id := next(oldest_first, None)) is None:
                    detail = "Fields in use fill `max_field_store_bytes`. Try again shortly."
                    raise OverloadedError(detail)
                self._drop_if_idle(id)
            return values

    def _drop_if_idle(self, id: str) -> None:
        field = self._fields.pop(id)
        values, input = weakref.ref(field.values), field.input
        del field
        if (in_use := values()) is not None:
            self._fields[id] = Field(in_use, input)


def _already_decoded(buffer: memoryview) -> None:
    raise AssertionError("a stored field is read where it lies")
