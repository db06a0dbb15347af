"""Keeps a front's REST connections within their bound."""

import math
import socket
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from gridwarp_service.front.connections import connection_limit
from gridwarp_service.front.front import Front
from gridwarp_service.rest import tcp

# Out of the descriptors in reserve. A newcomer must be accepted even to be refused.
_EXTRA_CONNECTIONS = 16
# A connection that is younger, or was used more lately, probably has a request on its way.
_IDLE_SECONDS = 0.25
_STUCK_SECONDS = 2


class Roster:
    """Knows which connections are busy with a request, and closes the others to make room.

    One that has not finished its TLS handshake or its headers is idle, however it trickles.
    """

    def __init__(self, front: Front) -> None:
        self._front = front
        self.limit = connection_limit(front.settings)
        self._closers: dict[socket.socket, Callable[[], None]] = {}
        self._busy: set[socket.socket] = set()
        self._idle_since: OrderedDict[socket.socket, float] = OrderedDict()

    @property
    def has_room(self) -> bool:
        """Whether one more may be accepted. Those that are being closed still have a descriptor."""
        return len(self._closers) < self.limit + _EXTRA_CONNECTIONS

    @property
    def excess(self) -> int:
        return len(self._busy) + len(self._idle_since) - self.limit

    def add(self, connection: socket.socket) -> None:
        self._closers[connection] = partial(tcp.hang_up, connection)
        self._idle_since[connection] = time.monotonic()

    def close_by(self, connection: socket.socket, close: Callable[[], None]) -> None:
        """Say how to close it, once it has a transport."""
        self._closers[connection] = close

    def remove(self, connection: socket.socket) -> None:
        self._closers.pop(connection, None)
        self._idle_since.pop(connection, None)
        self._busy.discard(connection)

    def begin_request(self, connection: socket.socket) -> bool:
        """Count it as busy, and say whether that is within the bound."""
        if self._idle_since.pop(connection, None) is None:
            return True
        self._busy.add(connection)
        return len(self._busy) <= self.limit or self._front.admission.transfers.free_a_connection()

    def end_request(self, connection: socket.socket, *, was_refused: bool) -> None:
        if connection in self._busy:
            self._busy.remove(connection)
            self._idle_since[connection] = -math.inf if was_refused else time.monotonic()
            self._idle_since.move_to_end(connection, last=not was_refused)

    def trim(self, at_least: int = 0) -> None:
        """Close those that have been idle longest, down to the bound as it is now."""
        self.limit = connection_limit(self._front.settings)
        wanted, chosen = max(self.excess, at_least), list[socket.socket]()
        for connection, since in self._idle_since.items():
            if len(chosen) >= wanted:
                break
            seconds, traffic = time.monotonic() - since, tcp.traffic(connection)
            if _is_moving(connection, seconds, traffic):
                continue
            # Silence in the listener's queue counts, or a long queue would take long to clear.
            if max(seconds, traffic.quiet_seconds if traffic else 0) < _IDLE_SECONDS:
                break
            chosen.append(connection)
        for connection in chosen:
            del self._idle_since[connection]
            self._closers[connection]()


def _is_moving(connection: socket.socket, idle_seconds: float, traffic: tcp.Traffic | None) -> bool:
    """Whether a request has come that is not yet read, or the end of a reply is still going out."""
    if traffic and min(idle_seconds, traffic.quiet_seconds) > _STUCK_SECONDS:
        return False
    return bool(traffic and traffic.unsent_bytes) or tcp.has_unread(connection)
