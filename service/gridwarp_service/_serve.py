"""Runs the server: the workers, REST and gRPC, on one event loop."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from typing import Any

import uvicorn

from gridwarp_service._devices import find_devices
from gridwarp_service._grpc import GrpcServer
from gridwarp_service._logging import log_to_stderr
from gridwarp_service._rest import UploadProtocol, create_app
from gridwarp_service._service import Service
from gridwarp_service._settings import Settings, StartupError

logger = logging.getLogger("gridwarp")


def serve(**overrides: Any) -> None:
    """Serve until SIGINT or SIGTERM. Keyword arguments override the settings.

    Raises:
        SystemExit: The server cannot start; the one-line message says why.
    """
    log_to_stderr()
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = Settings.load(**overrides)
        service = Service(settings, find_devices(settings.device))
        config = uvicorn.Config(
            create_app(service),
            http=UploadProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
        )
        with (
            _listen(settings.host, settings.port, "port") as listener,
            asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
        ):
            runner.run(_run(service, config, listener))
    except StartupError as error:
        sys.exit(f"gridwarp: {error.detail}")
    except KeyboardInterrupt:
        logger.info("Stopped.")


class _Server(uvicorn.Server):
    """uvicorn watches the signals, and this has gRPC drain at the same time as REST."""

    def __init__(self, config: uvicorn.Config, grpc: GrpcServer) -> None:
        super().__init__(config)
        self._grpc = grpc

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), self._grpc.stop())


def _listen(host: str, port: int, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        detail = f"Cannot listen on {host} port {port}: {reason}. Check `host` and `{setting}`."
        raise StartupError(detail) from None


async def _start_grpc(grpc: GrpcServer, host: str, port: int) -> int:
    # gRPC binds its own socket, and when it cannot, its exception does not say why.
    _listen(host, port, "grpc_port").close()
    return await grpc.start(_address(host, port))


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _run(service: Service, config: uvicorn.Config, listener: socket.socket) -> None:
    grpc = GrpcServer(service)
    server = _Server(config, grpc)

    async def await_workers() -> None:
        try:
            await service.wait_until_started()
        except StartupError:
            server.should_exit = True
            raise
        logger.info("Ready.")

    # The ports answer from the first moment, so that probes can tell starting from dead.
    host, port = listener.getsockname()[:2]
    async with service.running():
        grpc_port = await _start_grpc(grpc, host, service.settings.grpc_port)
        logger.info("Listening on http://%s", _address(host, port))
        logger.info("Listening on grpc://%s", _address(host, grpc_port))
        starting = asyncio.create_task(await_workers())
        try:
            await server.serve([listener])
        finally:
            await grpc.stop()
            starting.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await starting
