"""Runs the server: the hub, its workers and its fronts."""

import asyncio
import contextlib
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from gridwarp_service import heap
from gridwarp_service.front.access import Keys
from gridwarp_service.front.admission import raise_descriptor_limit
from gridwarp_service.front.front import Front
from gridwarp_service.hub.devices import find_devices
from gridwarp_service.hub.hub import NO_RECOVERY, LocalHub
from gridwarp_service.logs import start_logging
from gridwarp_service.protocol import StartupError
from gridwarp_service.server import listeners
from gridwarp_service.server.fronts.supervisor import FrontSupervisor
from gridwarp_service.server.tls import Tls, load_tls
from gridwarp_service.server.transports import Transports, run_loop
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")


def serve(**overrides: Any) -> None:
    """Serve until SIGINT or SIGTERM. Keyword arguments override the settings.

    Raises:
        SystemExit: The server or its workers cannot start; the one-line message says why.
    """
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    heap.share_between_threads()
    heap.keep_freed_pages()
    raise_descriptor_limit()
    try:
        settings = Settings.load(**overrides)
        start_logging(settings.log_format, settings.log_level)
        tls, keys = load_tls(settings), Keys.load(settings)
        hub = LocalHub(settings, find_devices(settings.device), settings.fronts)
        run_loop(_as_front(hub, keys, tls) if settings.fronts == 1 else _as_parent(hub, keys))
    except StartupError as error:
        sys.exit(f"gridwarp: {error.detail}")
    except KeyboardInterrupt:
        pass
    logger.info("Stopped.")


async def _as_front(hub: LocalHub, keys: Keys, tls: Tls | None) -> None:
    """A lone front shares the hub's process, which spares each job two trips between processes."""
    settings = hub.settings
    transports = Transports(Front(settings, hub, keys), tls)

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


async def _as_parent(hub: LocalHub, keys: Keys) -> None:
    with contextlib.closing(FrontSupervisor(hub, keys)) as fronts:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, fronts.stop, number)
        async with hub.running(), fronts.running(), _awaiting_workers(hub, fronts.stop):
            listeners.announce(fronts.host, fronts.port, fronts.grpc_port, hub.settings)
            await fronts.wait_until_stopped()


@contextlib.asynccontextmanager
async def _awaiting_workers(hub: LocalHub, stop: Callable[[], None]) -> AsyncIterator[None]:
    """Say when the workers are ready. If they cannot start, `stop` the block and raise why."""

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
