"""The ways to reach a server. Each has one method, `send(call) -> reply`.

A transport makes one attempt, and raises a `GridwarpError` for anything but success. Its library is
slow to import, so only the one in use is loaded. It pickles as its settings, and connects anew in
each process.
"""

from typing import Protocol

from gridwarp._transports import forks  # noqa: F401  # Its hooks must precede the first fork.
from gridwarp._transports.endpoint import LOCAL, Endpoint
from gridwarp._transports.local import LocalTransport
from gridwarp._transports.threads import Interruptible, OnThreads
from gridwarp._transports.unix import UnixTransport
from gridwarp.contract.calls import Call, Reply


class Transport(Protocol):
    """A blocking transport. Threads may share one."""

    def send(self, call: Call) -> Reply: ...

    def close(self) -> None: ...


class AsyncTransport(Protocol):
    """A transport for asyncio. It may be built before its event loop is running."""

    async def send(self, call: Call) -> Reply: ...

    async def close(self) -> None: ...


def connect(endpoint: Endpoint) -> Transport:
    if transport := _on_this_node(endpoint):
        return transport
    if endpoint.scheme.startswith("grpc"):
        from gridwarp._transports.grpc import GrpcTransport

        return GrpcTransport(endpoint)
    from gridwarp._transports.http import HttpTransport

    return HttpTransport(endpoint)


def connect_async(endpoint: Endpoint) -> AsyncTransport:
    if transport := _on_this_node(endpoint):
        return OnThreads(transport)
    if endpoint.scheme.startswith("grpc"):
        from gridwarp._transports.grpc import AsyncGrpcTransport

        return AsyncGrpcTransport(endpoint)
    from gridwarp._transports.http import AsyncHttpTransport

    return AsyncHttpTransport(endpoint)


def _on_this_node(endpoint: Endpoint) -> Interruptible | None:
    if endpoint.url == LOCAL:
        return LocalTransport(endpoint)
    return UnixTransport(endpoint) if endpoint.scheme == "unix" else None
