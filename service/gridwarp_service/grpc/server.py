"""The gRPC listener, with the standard health and reflection services."""

import asyncio
import os

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gridwarp.contract.messages import MAX_MESSAGE_BYTES
from gridwarp_service.front.front import Front
from gridwarp_service.grpc.handlers import SERVICE_NAME, Handlers
from gridwarp_service.grpc.health import Health
from gridwarp_service.protocol import StartupError

_LOOKAHEAD_BYTES = 2**18


class GrpcServer:
    """Serves a front that the caller keeps running. Build it on the loop that will run it."""

    def __init__(self, front: Front) -> None:
        # Workers start by fork and exec. gRPC would pause its threads around each fork, and revive
        # them in a child that has no use for them.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        # Its core would write to stderr, past our log, for each client that fails a handshake.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        self._closing = asyncio.Event()
        max_request_bytes = min(int(front.settings.max_body_bytes), MAX_MESSAGE_BYTES)
        self._server = grpc.aio.server(
            handlers=[Handlers(front, self._closing).for_server()],
            options=[
                ("grpc.max_receive_message_length", max_request_bytes),
                # Windows would otherwise grow to hold whole messages that nobody has asked for yet.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", _LOOKAHEAD_BYTES),
                # Only for fronts: a second server on the port would take half of the calls.
                ("grpc.so_reuseport", int(front.arena.regions.fronts > 1)),
                # Clients then resolve the name again and find new replicas. Open calls go on.
                ("grpc.max_connection_age_ms", int(1000 * front.settings.grpc_connection_seconds)),
            ],
        )
        health_pb2_grpc.add_HealthServicer_to_server(
            Health(front, SERVICE_NAME, self._closing), self._server
        )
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

    async def stop(self, grace_seconds: float) -> None:
        """Refuse new calls and frames, and finish those that were accepted."""
        self._closing.set()
        await self._server.stop(grace_seconds)
