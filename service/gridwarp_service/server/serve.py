"""Runs the server: the hub, its workers and its fronts."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from gridwarp_service.front.access import Keys
from gridwarp_service.front.admission import raise_descriptor_limit
from gridwarp_service.front.front import Front
from gridwarp_service.hub.devices import find_devices
from gridwarp_service.hub.hub import NO_RECOVERY, LocalHub
from gridwarp_service.logs import start_logging
from gridwarp_service.protocol import StartupError, follow_parent
from gridwarp_service.server import listeners
from gridwarp_service.server.fronts import FrontSupervisor
from gridwarp_service.server.transports import Transports, prepare_process, run_loop
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")


def serve(**overrides: Any) -> None:
    """Serve until SIGINT or SIGTERM. Keyword arguments override the settings.

    Raises:
        SystemExit: The server or its workers cannot start; the one-line message says why.
    """
    prepare_process()
    raise_descriptor_limit()
    try:
        settings = Settings.load(**overrides)
        start_logging(settings.log_format, settings.log_level)
        tls, keys = listeners.load_tls(settings), Keys.load(settings)
        hub = LocalHub(settings, find_devices(settings.device), settings.fronts)
        with listeners.unix_listener(settings) as unix:
            is_alone = settings.fronts == 1
            run_loop(_as_front(hub, keys, tls, unix) if is_alone else _as_parent(hub, keys, unix))
    except StartupError as error:
        sys.exit(f"gridwarp: {error.detail}")
    except KeyboardInterrupt:
        pass
    logger.info("Stopped.")


async def _as_front(
    hub: LocalHub, keys: Keys, tls: listeners.Tls | None, unix: socket.socket | None
) -> None:
    """Run the only front in the hub's process, which saves each job two trips between processes."""
    settings = hub.settings
    transports = Transports(Front(settings, hub, keys), tls, unix)

    def stop() -> None:
        transports.should_exit = True

    # The ports answer from the first moment, so that probes can tell starting from dead.
    with listeners.listen(settings.host, settings.port, "port") as listener:
        host, port = listener.getsockname()[:2]
        async with hub.running():
            # gRPC binds its own socket, and when it cannot, its exception does not say why.
            _, grpc_port = listeners.find_free(host, settings.grpc_port, "grpc_port")
            async with transports.running(host, grpc_port), _awaiting_workers(hub, stop):
                listeners.announce(host, port, grpc_port, settings)
                await transports.serve([listener])


async def _as_parent(hub: LocalHub, keys: Keys, unix: socket.socket | None) -> None:
    """Run each front in a child process, and pass the stopping signals on to them."""
    with contextlib.closing(FrontSupervisor(hub, keys, unix)) as fronts:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, fronts.stop, number)
        async with hub.running(), fronts.running(), _awaiting_workers(hub, fronts.stop):
            listeners.announce(fronts.host, fronts.port, fronts.grpc_port, hub.settings)
            await fronts.wait_until_stopped()


@contextlib.asynccontextmanager
async def _awaiting_workers(hub: LocalHub, stop: Callable[[], None]) -> AsyncIterator[None]:
    """Log when the workers are ready. If they cannot start, call `stop` and raise the cause."""

    async def watch() -> None:
        try:
            await hub.wait_until_started()
            logger.info("Ready.")
            while hub.settings.exit_on_recovery_timeout:
                if not hub.status.is_alive:
                    raise StartupError(NO_RECOVERY)
                await asyncio.sleep(1)
        except StartupError:
            stop()
            raise

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await watcher


if __name__ == "__main__":  # How the doctor runs its servers, which must end when it does.
    follow_parent()
    serve()
