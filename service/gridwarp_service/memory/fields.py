"""Stored fields: flows, maps and grids that are uploaded once and then named by their hash.

The maps that the server works out from cameras are kept in the same way, but apart from those.
"""

import threading
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gridwarp import FieldNotStoredError, OverloadedError, TooLargeError
from gridwarp_service.memory.arena import Arena, FreeList, Span

DERIVED = "derived-"
"""Starts the id of a field that the server worked out. An upload's id is only hex digits."""


class Field(NamedTuple):
    """A stored field."""

    values: NDArray[np.uint8]
    header: Any
    """What its format's reader said of the values. The store never looks inside."""


class FieldStore(Protocol):
    """The store as the pipeline's threads see it, whichever process keeps it."""

    def find(self, id: str) -> Field | None:
        """Look a field up, which counts as using it."""

    def put(self, id: str, decoded: memoryview, header: Any) -> None:
        """Keep a copy of the values, which must lie in shared memory."""


def not_stored(id: str) -> FieldNotStoredError:
    return FieldNotStoredError(
        f"No field is stored as `field_id` {id[:80]!r}. It may have made room for others, "
        "or been sent to another server. Store it again."
    )


def check_fits(nbytes: int, arena: Arena) -> None:
    if nbytes > arena.regions.fields:
        raise TooLargeError(
            f"`field` takes {nbytes:,} bytes, and `max_field_store_bytes` is "
            f"{arena.regions.fields:,}. Send it with each request instead."
        )


class LocalFieldStore:
    """Keeps uploads and derived maps in separate caches, so that neither pushes out the other."""

    def __init__(self, arena: Arena) -> None:
        self.uploaded = _Cache(arena, arena.regions.field_span)
        self.derived = _Cache(arena, arena.regions.map_span)

    def find(self, id: str) -> Field | None:
        return self._cache_of(id).find(id)

    def put(self, id: str, decoded: memoryview, header: Any) -> None:
        self._cache_of(id).put(id, decoded, header)

    def _cache_of(self, id: str) -> "_Cache":
        return self.derived if id.startswith(DERIVED) else self.uploaded


class _Cache:
    """Keeps fields in one region of the arena, and drops the least recently used to make room.

    A field is in use for as long as any request or job holds a view of its values.
    """

    def __init__(self, arena: Arena, region: Span) -> None:
        self._arena = arena
        self._capacity = region.stop - region.start
        self._space = FreeList(region)
        self._fields: OrderedDict[str, Field] = OrderedDict()
        self._lock = threading.Lock()

    def describe(self) -> dict[str, int]:
        return {"count": len(self._fields), "bytes": self._capacity - self._space.free_bytes}

    def find(self, id: str) -> Field | None:
        with self._lock:
            if id in self._fields:
                self._fields.move_to_end(id)
            return self._fields.get(id)

    def put(self, id: str, decoded: memoryview, header: Any) -> None:
        values = self._make_room(len(decoded))
        values[:] = np.frombuffer(decoded, np.uint8)
        with self._lock:
            self._fields.setdefault(id, Field(values, header))

    def _make_room(self, nbytes: int) -> NDArray[np.uint8]:
        with self._lock:
            oldest_first = iter(list(self._fields))
            while (values := self._arena.empty_in(self._space, nbytes)) is None:
                if (id := next(oldest_first, None)) is None:
                    detail = "Fields in use fill `max_field_store_bytes`. Try again shortly."
                    raise OverloadedError(detail)
                self._drop_if_idle(id)
            return values

    def _drop_if_idle(self, id: str) -> None:
        field = self._fields.pop(id)
        values, header = weakref.ref(field.values), field.header
        del field
        if (in_use := values()) is not None:
            self._fields[id] = Field(in_use, header)
