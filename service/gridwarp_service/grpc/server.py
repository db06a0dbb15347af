"""The gRPC listener, with the standard health and reflection services."""

import asyncio
import os
import time
from collections.abc import Awaitable

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gridwarp.contract.messages import MAX_MESSAGE_BYTES, SERVICE_NAME
from gridwarp_service.front.admission import connection_limit
from gridwarp_service.front.front import Front
from gridwarp_service.grpc.draining import Drain
from gridwarp_service.grpc.handlers import Handlers
from gridwarp_service.grpc.health import Health
from gridwarp_service.grpc.reading import MessageReader
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

_LOOKAHEAD_BYTES = 2**18
_NO_LIMIT = 2**31 - 1
_HANDSHAKE_SECONDS = 5
_PING_SECONDS, _PING_TIMEOUT_SECONDS = 300, 60


class GrpcServer:
    """Serves a front that the caller keeps running. Build it on the loop that will run it."""

    def __init__(self, front: Front) -> None:
        # Workers start by fork and exec. gRPC would pause its threads around each fork, and revive
        # them in a child that has no use for them.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        # Its core would write to stderr, past our log, for each client that fails a handshake.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        settings, fronts = front.settings, front.arena.regions.fronts
        self._port = 0
        self._watching: asyncio.Task[None] | None = None
        self._drain = Drain()
        self._reader = MessageReader(settings, front.arena.budget, fronts)
        self._handlers = Handlers(front, self._reader, self._drain)
        options = _call_options(settings) | _connection_options(settings, fronts)
        self._server = grpc.aio.server(
            handlers=[self._handlers.for_server()], options=list(options.items())
        )
        health_pb2_grpc.add_HealthServicer_to_server(
            Health(front, SERVICE_NAME, self._drain), self._server
        )
        names = (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)

    async def start(self, address: str, credentials: grpc.ServerCredentials | None) -> None:
        """Listen on `HOST:PORT`."""
        try:
            if credentials:
                self._port = self._server.add_secure_port(address, credentials)
            else:
                self._port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise StartupError(f"Cannot listen for gRPC on {address}.") from None
        await self._server.start()
        self._watching = asyncio.create_task(self._reader.watch(self._port))

    def stop(self, grace_seconds: float) -> Awaitable[None]:
        """Finish the calls and frames that were accepted. Call it before admission drains."""
        self._drain.closing.set()
        return self._finish(time.monotonic() + grace_seconds)

    async def _finish(self, deadline: float) -> None:
        if port := self._port:
            await self._drain.close_connections(port, deadline)
            self._port = 0  # Anybody may take it now.
        await self._server.stop(max(deadline - time.monotonic(), 0))
        if self._watching:
            self._watching.cancel()


def _call_options(settings: Settings) -> dict[str, int]:
    return {
        "grpc.max_receive_message_length": min(int(settings.max_body_bytes), MAX_MESSAGE_BYTES),
        # Windows would otherwise grow to hold whole messages that nobody has asked for yet.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": _LOOKAHEAD_BYTES,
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
