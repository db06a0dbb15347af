"""REST, gRPC and the Unix socket over one front, on one event loop."""

import asyncio
import contextlib
import gc
import math
import signal
import socket
from collections.abc import AsyncIterator, Coroutine
from typing import Any, cast

import uvicorn
import uvloop

from gridwarp.contract import tracing
from gridwarp_service import heap
from gridwarp_service.front.front import Front
from gridwarp_service.grpc.server import GrpcServer
from gridwarp_service.rest.app import create_app
from gridwarp_service.rest.connections import Connections
from gridwarp_service.server.listeners import Tls, address
from gridwarp_service.unix.server import UnixServer

FAREWELL_SECONDS = 2
"""Extra time after `drain_seconds`, for the last refusals to reach their clients."""


def prepare_process() -> None:
    """Set up a process that will serve ports. Call it before any thread starts."""
    heap.share_between_threads()
    heap.keep_freed_pages()
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main)


class Transports(uvicorn.Server):
    """A uvicorn server that also runs gRPC and the socket, and on a signal drains them all.

    Build it on the loop that will run it, and call `serve` within `running`.
    """

    def __init__(self, front: Front, tls: Tls | None, unix: socket.socket | None) -> None:
        self._grace_seconds = front.settings.drain_seconds + FAREWELL_SECONDS
        config = uvicorn.Config(
            create_app(front),
            http=cast(type[asyncio.Protocol], Connections(front).open),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=math.ceil(front.settings.idle_timeout_seconds),
            timeout_graceful_shutdown=math.ceil(self._grace_seconds),
        )
        config.load()
        config.ssl = tls.context if tls else None
        super().__init__(config)
        self._front = front
        self._tls = tls
        self._grpc = GrpcServer(front)
        self._unix = UnixServer(front, unix) if unix else None

    @contextlib.asynccontextmanager
    async def running(self, host: str, grpc_port: int) -> AsyncIterator[None]:
        async with self._front.running():
            # Not sooner: these would start gRPC's core before its server has configured that.
            credentials = self._tls.for_grpc() if self._tls else None
            flush_traces = tracing.export_as_configured("gridwarp")
            await self._grpc.start(address(host, grpc_port), credentials)
            if self._unix:
                self._unix.start()
            gc.freeze()  # Each full collection would stall the loop, to go over all the libraries.
            try:
                yield
            finally:
                await self._grpc.stop(FAREWELL_SECONDS)
                await asyncio.to_thread(flush_traces)  # The hub kills a front that has finished.

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        others = [each.stop(self._grace_seconds) for each in (self._grpc, self._unix) if each]
        await asyncio.gather(self._front.admission.drain(), super().shutdown(sockets), *others)
