"""Runs the server: the workers, REST and gRPC, on one event loop."""

import asyncio
import contextlib
import ipaddress
import logging
import math
import signal
import socket
import sys
from typing import Any

import uvicorn

from gridwarp_service._devices import find_devices
from gridwarp_service._gate import Gate
from gridwarp_service._grpc import GrpcServer
from gridwarp_service._logging import start_logging
from gridwarp_service._rest import UploadProtocol, create_app
from gridwarp_service._service import Service
from gridwarp_service._settings import Settings, StartupError
from gridwarp_service._tls import Tls, load_tls

logger = logging.getLogger("gridwarp")

# Once the drain's time is up, its refusals still have to reach their clients.
_FAREWELL_SECONDS = 2


def serve(**overrides: Any) -> None:
    """Serve until SIGINT or SIGTERM. Keyword arguments override the settings.

    Raises:
        SystemExit: The server cannot start; the one-line message says why.
    """
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = Settings.load(**overrides)
        start_logging(settings)
        tls = load_tls(settings)
        service = Service(settings, find_devices(settings.device))
        gate = Gate(service)
        config = _configure(service, gate, tls)
        with (
            _listen(settings.host, settings.port, "port") as listener,
            asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
        ):
            runner.run(_run(service, gate, tls, config, listener))
    except StartupError as error:
        sys.exit(f"gridwarp: {error.detail}")
    except KeyboardInterrupt:
        logger.info("Stopped.")


def _configure(service: Service, gate: Gate, tls: Tls | None) -> uvicorn.Config:
    settings = service.settings
    config = uvicorn.Config(
        create_app(service, gate),
        http=UploadProtocol.limited_by(settings),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=math.ceil(settings.drain_seconds) + _FAREWELL_SECONDS,
    )
    config.load()
    config.ssl = tls.context if tls else None
    return config


class _Server(uvicorn.Server):
    """uvicorn watches the signals, and this has the service and gRPC drain along with REST."""

    def __init__(self, config: uvicorn.Config, service: Service, grpc: GrpcServer) -> None:
        super().__init__(config)
        self._service = service
        self._grpc = grpc

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(
            self._service.admission.drain(),
            super().shutdown(sockets),
            self._grpc.stop(self._service.settings.drain_seconds + _FAREWELL_SECONDS),
        )


def _listen(host: str, port: int, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        detail = f"Cannot listen on {host} port {port}: {reason}. Check `host` and `{setting}`."
        raise StartupError(detail) from None


async def _start_grpc(grpc: GrpcServer, host: str, port: int, tls: Tls | None) -> int:
    # gRPC binds its own socket, and when it cannot, its exception does not say why.
    _listen(host, port, "grpc_port").close()
    return await grpc.start(_address(host, port), tls)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def exposure(host: str, settings: Settings) -> str | None:
    """A warning, where listening on this IP address is less safe than its operator may think."""
    if ipaddress.ip_address(host).is_loopback:
        return None
    if not (settings.api_key or settings.api_key_file or settings.tls_client_ca_file):
        return (
            f"There is no API key, so anyone who can reach {host} can use this server. "
            "Set GRIDWARP_API_KEY or `api_key_file`."
        )
    if not settings.tls_cert_file:
        return (
            "API keys cross the network unencrypted, unless a proxy in front adds TLS. "
            "Set `tls_cert_file` and `tls_key_file`."
        )
    return None


async def _run(
    service: Service, gate: Gate, tls: Tls | None, config: uvicorn.Config, listener: socket.socket
) -> None:
    grpc = GrpcServer(service, gate)
    server = _Server(config, service, grpc)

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
        grpc_port = await _start_grpc(grpc, host, service.settings.grpc_port, tls)
        logger.info("Listening on %s://%s", "https" if tls else "http", _address(host, port))
        logger.info("Listening on %s://%s", "grpcs" if tls else "grpc", _address(host, grpc_port))
        if warning := exposure(host, service.settings):
            logger.warning(warning)
        starting = asyncio.create_task(await_workers())
        try:
            await server.serve([listener])
        finally:
            await grpc.stop(_FAREWELL_SECONDS)
            starting.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await starting
