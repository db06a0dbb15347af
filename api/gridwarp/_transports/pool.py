"""The connections that a blocking transport keeps open between calls."""

import time
from collections import deque
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

# Shorter than the keep-alive of servers and proxies, so that none closes a connection at its reuse.
_IDLE_SECONDS = 5


class _Reusable(Protocol):
    def is_open(self) -> bool: ...

    def close(self) -> None: ...


C = TypeVar("C", bound=_Reusable)


class Pool(Generic[C]):
    """Holds idle connections. Threads may share it."""

    def __init__(self) -> None:
        self._idle: deque[tuple[float, C]] = deque()
        self._is_closed = False

    def take(self) -> C | None:
        """Give the most recently used connection that is still open, and close stale ones."""
        with suppress(IndexError):
            while time.monotonic() - self._idle[0][0] >= _IDLE_SECONDS:
                self._idle.popleft()[1].close()
            while not (connection := self._idle.pop()[1]).is_open():
                connection.close()
            return connection
        return None

    def put(self, connection: C) -> None:
        self._idle.append((time.monotonic(), connection))
        if self._is_closed:  # Such as by the end of a `with` block, while `map` had calls running.
            self.close()

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].close()
