"""REST and gRPC over one service, on one event loop."""

import asyncio
import contextlib
import math
import socket
from collections.abc import AsyncIterator, Coroutine
from typing import Any

import uvicorn
import uvloop

from gridwarp_service._gate import Gate
from gridwarp_service._grpc import GrpcServer
from gridwarp_service._keys import Keys
from gridwarp_service._listeners import address
from gridwarp_service._rest import UploadProtocol, create_app
from gridwarp_service._service import Service
from gridwarp_service._tls import Tls

FAREWELL_SECONDS = 2
"""Once the drain's time is up, its refusals still have to reach their clients."""


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main)


class Transports(uvicorn.Server):
    """uvicorn watches the signals, and this has the service and gRPC drain along with REST.

    Build it on the loop that will run it, and call `serve` within `running`.
    """

    def __init__(self, service: Service, keys: Keys, tls: Tls | None) -> None:
        gate = Gate(keys, service.hub)
        self._grace_seconds = service.settings.drain_seconds + FAREWELL_SECONDS
        config = uvicorn.Config(
            create_app(service, gate),
            http=UploadProtocol.limited_by(service.settings),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=math.ceil(service.settings.idle_timeout_seconds),
            timeout_graceful_shutdown=math.ceil(self._grace_seconds),
        )
        config.load()
        config.ssl = tls.context if tls else None
        super().__init__(config)
        self._service = service
        self._tls = tls
        self._grpc = GrpcServer(service, gate)

    @contextlib.asynccontextmanager
    async def running(self, host: str, grpc_port: int) -> AsyncIterator[None]:
        async with self._service.running():
            await self._grpc.start(address(host, grpc_port), self._tls)
            try:
                yield
            finally:
                await self._grpc.stop(FAREWELL_SECONDS)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(
            self._service.admission.drain(),
            super().shutdown(sockets),
            self._grpc.stop(self._grace_seconds),
        )
