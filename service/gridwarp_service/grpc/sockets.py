"""gRPC's own sockets, found among the process's descriptors.

The library cannot say how much a connection has received, nor close one, nor stop listening without
cancelling calls. Linux can. On other systems no sockets are found.
"""

import asyncio
import contextlib
import os
import socket
import stat
import struct
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

# Of `struct tcp_info`: state, unacked, last_data_recv, bytes_received and notsent_bytes.
_TCP_INFO = struct.Struct("=B 23x I 24x I 72x Q 8x I")
_LISTENING = 10
_DESCRIPTORS_AT_ONCE = 64


class Peer(NamedTuple):
    """The far end of a connection."""

    host: str
    port: int

    @classmethod
    def named(cls, name: str) -> "Peer":
        """gRPC spells one as `ipv4:127.0.0.1:80` or `ipv6:%5B::1%5D:80`, or else `unknown`."""
        host, _, port = unquote(name).partition(":")[2].rpartition(":")
        return cls(host.strip("[]").partition("%")[0], int(port or 0))


class Traffic(NamedTuple):
    """What the system has seen of a connection."""

    received_bytes: int
    quiet_seconds: float
    is_sending: bool


async def traffic(port: int) -> dict[Peer, Traffic]:
    """Of each connection to the port."""
    found = {}

    def note(_: int, each: socket.socket) -> None:
        found[_peer(each)] = _traffic(each)

    await _visit(port, note)
    return found


async def hang_up(port: int, is_spared: Callable[[Peer, Traffic], bool]) -> int:
    """End the connections to the port that are not spared. Return how many were."""
    spared = 0

    def end(_: int, each: socket.socket) -> None:
        nonlocal spared
        if is_spared(_peer(each), _traffic(each)):
            spared += 1
        else:
            each.shutdown(socket.SHUT_RDWR)

    await _visit(port, end)
    return spared


async def stop_listening(port: int) -> None:
    """Close the port's listeners, and leave in their place one that nobody calls.

    gRPC still owns the descriptor, and would write to stderr if accepting from it failed.
    """

    def replace(descriptor: int, each: socket.socket) -> None:
        if _tcp_info(each)[0] == _LISTENING:
            with socket.socket(socket.AF_UNIX) as stand_in:
                stand_in.setblocking(False)
                stand_in.bind("")
                stand_in.listen(0)
                os.dup2(stand_in.fileno(), descriptor, inheritable=False)

    await _visit(port, replace)


async def _visit(port: int, visit: Callable[[int, socket.socket], None]) -> None:
    for count, descriptor in enumerate(_descriptors(), 1):
        # Any may have closed since, and a listener has no peer.
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with _duplicate(descriptor) as each:
                    if _is_tcp(each) and each.getsockname()[1] == port:
                        visit(descriptor, each)
        if not count % _DESCRIPTORS_AT_ONCE:
            await asyncio.sleep(0)


def _descriptors() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc/self/fd")]  # noqa: PTH208 (for speed)
    except OSError:
        return []


def _duplicate(descriptor: int) -> socket.socket:
    """gRPC's threads may close the original at any time, and its number then goes to another."""
    own = os.dup(descriptor)
    try:
        return socket.socket(fileno=own)
    except OSError:
        os.close(own)
        raise


def _is_tcp(each: socket.socket) -> bool:
    return each.family in (socket.AF_INET, socket.AF_INET6) and each.type == socket.SOCK_STREAM


def _peer(each: socket.socket) -> Peer:
    host, port = each.getpeername()[:2]
    return Peer(host.removeprefix("::ffff:").partition("%")[0], port)


def _traffic(each: socket.socket) -> Traffic:
    _, unacknowledged, quiet_ms, received, unsent = _tcp_info(each)
    return Traffic(received, quiet_ms / 1000, bool(unacknowledged or unsent))


def _tcp_info(each: socket.socket) -> tuple[int, ...]:
    info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    return _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
