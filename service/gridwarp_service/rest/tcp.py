"""What the kernel knows of a connection. It sees through TLS, and through the listener's queue."""

import contextlib
import socket
import struct
import sys
from typing import NamedTuple

# Of Linux's `struct tcp_info`: last_data_sent, last_data_recv, bytes_acked and notsent_bytes.
_TCP_INFO = struct.Struct("=44xI4xI64xQ16xI")


class Traffic(NamedTuple):
    quiet_seconds: float
    """Since data last went either way."""
    delivered_bytes: int
    unsent_bytes: int


def traffic(connection: socket.socket) -> Traffic | None:
    """None where the system does not tell, or the socket is closed."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            sent_ms, received_ms, delivered, unsent = _TCP_INFO.unpack(info)
            return Traffic(min(sent_ms, received_ms) / 1000, delivered, unsent)
    return None


def hang_up(connection: socket.socket) -> None:
    """End a connection whose descriptor the event loop owns. The loop then closes it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def has_unread(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except OSError:
        return False
