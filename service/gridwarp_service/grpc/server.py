"""The gRPC listener, with the standard health and reflection services."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection

from gridwarp.contract.messages import MAX_MESSAGE_BYTES, SERVICE_NAME
from gridwarp_service.front.admission import connection_limit
from gridwarp_service.front.front import Front
from gridwarp_service.grpc.handlers import Handlers
from gridwarp_service.grpc.reading import MessageReader
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

_LEAST_WINDOW_BYTES, _MOST_WINDOW_BYTES, _WINDOW_SHARE = 2**18, 2**23, 512
_NO_LIMIT = 2**31 - 1
_HANDSHAKE_SECONDS = 5
_PING_SECONDS, _PING_TIMEOUT_SECONDS = 300, 60
_POLL_SECONDS, _WATCH_SECONDS = 0.05, 0.2
_LONGEST_REFUSAL_SECONDS = 0.5
# A reply that gRPC has written may still be on its way, and closing could lose its end.
_LINGER_SECONDS = 1.0


class GrpcServer:
    """Serves a front that the caller keeps running. Build it on the loop that will run it."""

    def __init__(self, front: Front) -> None:
        # Workers start by fork and exec. gRPC would pause its threads around each fork, and revive
        # them in a child that has no use for them.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        # Its core would write to stderr, past our log, for each client that fails a handshake.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        settings, fronts = front.settings, front.arena.regions.fronts
        self._closing = asyncio.Event()
        self._reader = MessageReader(front.arena.budget)
        self._handlers = Handlers(front, self._reader, self._closing)
        self._limiting: asyncio.Task[None] | None = None
        options = _call_options(settings, front.arena.budget.total) | _connection_options(
            settings, fronts
        )
        self._server = grpc.aio.server(
            handlers=[self._handlers.for_server()], options=list(options.items())
        )
        health_pb2_grpc.add_HealthServicer_to_server(_Health(front, self._closing), self._server)
        names = (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)

    async def start(self, address: str, credentials: grpc.ServerCredentials | None) -> None:
        """Listen on `HOST:PORT`."""
        try:
            if credentials:
                self._server.add_secure_port(address, credentials)
            else:
                self._server.add_insecure_port(address)
        except RuntimeError:
            raise StartupError(f"Cannot listen for gRPC on {address}.") from None
        await self._server.start()
        self._limiting = asyncio.create_task(self._reader.limit_memory())

    def stop(self, grace_seconds: float) -> Awaitable[None]:
        """Finish the calls and frames that were accepted. Call it before admission drains."""
        self._closing.set()
        return self._finish(time.monotonic() + grace_seconds)

    async def _finish(self, deadline: float) -> None:
        handlers = self._handlers
        # Stopping cancels each call that no handler has yet, and few clients retry `CANCELLED`.
        # So handlers first refuse calls as `UNAVAILABLE`, until their callers have backed off.
        seen, until = 0, min(time.monotonic() + _LONGEST_REFUSAL_SECONDS, deadline)
        while seen != handlers.begun and time.monotonic() < until:
            seen = handlers.begun
            await asyncio.sleep(_POLL_SECONDS)
        stopping = asyncio.create_task(self._server.stop(max(deadline - time.monotonic(), 0)))
        while handlers.ended < handlers.begun and not stopping.done():
            await asyncio.wait([stopping], timeout=_POLL_SECONDS)
        # gRPC would also wait for each idle client to acknowledge the stop, which a dead one never
        # does. A second, shorter grace overrides the first.
        await asyncio.gather(stopping, self._server.stop(_LINGER_SECONDS))
        if self._limiting:
            self._limiting.cancel()


class _Health:
    """The standard health service, which says what `/readyz` says.

    Unlike the library's servicer, it asks the front each time, and ends its watches on exit.
    """

    _NAMES = ("", SERVICE_NAME)

    def __init__(self, front: Front, closing: asyncio.Event) -> None:
        self._front = front
        self._closing = closing

    async def Check(
        self, request: HealthCheckRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> HealthCheckResponse:
        if request.service not in self._NAMES:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"The service is {SERVICE_NAME}.")
        return self._status(request.service)

    async def List(self, request: object, context: object) -> "health_pb2.HealthListResponse":
        statuses = {name: self._status(name) for name in self._NAMES}
        return health_pb2.HealthListResponse(statuses=statuses)

    async def Watch(
        self, request: HealthCheckRequest, context: object
    ) -> AsyncIterator[HealthCheckResponse]:
        last = None
        while True:
            is_final = self._closing.is_set()
            if (status := self._status(request.service)) != last:
                yield (last := status)
            if is_final:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _WATCH_SECONDS)

    def _status(self, name: str) -> HealthCheckResponse:
        if name not in self._NAMES:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        is_serving = self._front.is_ready and not self._closing.is_set()
        return HealthCheckResponse(status="SERVING" if is_serving else "NOT_SERVING")


def _call_options(settings: Settings, budget: int) -> dict[str, int]:
    window = min(max(budget // _WINDOW_SHARE, _LEAST_WINDOW_BYTES), _MOST_WINDOW_BYTES)
    return {
        "grpc.max_receive_message_length": min(int(settings.max_body_bytes), MAX_MESSAGE_BYTES),
        # A call may send this much before its handler reads, and so in each round trip. With
        # probing, windows would grow to hold whole messages that nobody has asked for yet.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": window,
        "grpc.http2.max_frame_size": window,
        # Past 1,000 calls that wait for a handler, or after 30 s of waiting, gRPC would cancel
        # them. A handler's refusal says why, and that a retry may succeed.
        "grpc.server.max_pending_requests": _NO_LIMIT,
        "grpc.server.max_pending_requests_hard_limit": _NO_LIMIT,
        "grpc.server_max_unrequested_time_in_server": _NO_LIMIT,
    }


def _connection_options(settings: Settings, fronts: int) -> dict[str, int]:
    handshake_seconds = min(_HANDSHAKE_SECONDS, settings.upload_timeout_seconds)
    return {
        # Only for fronts: a second server on the port would take half of the calls.
        "grpc.so_reuseport": int(fronts > 1),
        # Clients then resolve the name again and find new replicas. Open calls go on.
        "grpc.max_connection_age_ms": _milliseconds(settings.grpc_connection_seconds),
        "grpc.max_allowed_incoming_connections": min(connection_limit(settings), _NO_LIMIT - 1),
        "grpc.server_handshake_timeout_ms": _milliseconds(handshake_seconds),
        # Nothing else ends the idle stream of a client whose machine has gone.
        "grpc.keepalive_time_ms": _milliseconds(_PING_SECONDS),
        "grpc.keepalive_timeout_ms": _milliseconds(_PING_TIMEOUT_SECONDS),
    }


def _milliseconds(seconds: float) -> int:
    return int(min(max(1000 * seconds, 1), _NO_LIMIT))
