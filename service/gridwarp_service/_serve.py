"""Runs the server: the workers and the REST transport, on one event loop."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from typing import Any

import uvicorn

from gridwarp_service._devices import find_devices
from gridwarp_service._logging import log_to_stderr
from gridwarp_service._rest import create_app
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
            create_app(service), lifespan="off", ws="none", log_config=None, access_log=False
        )
        with (
            _listen(settings.host, settings.port) as listener,
            asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
        ):
            runner.run(_run(service, uvicorn.Server(config), listener))
    except StartupError as error:
        sys.exit(f"gridwarp: {error.detail}")
    except KeyboardInterrupt:
        logger.info("Stopped.")


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise StartupError(f"Cannot listen on {host} port {port}: {reason}.") from None
    shown = f"[{host}]" if family == socket.AF_INET6 else host
    logger.info("Listening on http://%s:%d", shown, listener.getsockname()[1])
    return listener


async def _run(service: Service, server: uvicorn.Server, listener: socket.socket) -> None:
    async def await_workers() -> None:
        try:
            await service.wait_until_started()
        except StartupError:
            server.should_exit = True
            raise
        logger.info("Ready.")

    # The port answers from the first moment, so that probes can tell starting from dead.
    async with service.running():
        starting = asyncio.create_task(await_workers())
        try:
            await server.serve([listener])
        finally:
            starting.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await starting
