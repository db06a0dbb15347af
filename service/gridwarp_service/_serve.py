"""Runs the server: the hub, its workers and its fronts."""

import asyncio
import contextlib
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from gridwarp_service import _listeners
from gridwarp_service._devices import find_devices
from gridwarp_service._fronts import Fronts
from gridwarp_service._heap import reuse_pages
from gridwarp_service._hub import LocalHub
from gridwarp_service._keys import Keys
from gridwarp_service._logging import start_logging
from gridwarp_service._service import Service
from gridwarp_service._settings import Settings, StartupError
from gridwarp_service._tls import Tls, load_tls
from gridwarp_service._transports import Transports, run_loop

logger = logging.getLogger("gridwarp")


def serve(**overrides: Any) -> None:
    """Serve until SIGINT or SIGTERM. Keyword arguments override the settings.

    Raises:
        SystemExit: The server cannot start; the one-line message says why.
    """
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reuse_pages()
    try:
        settings = Settings.load(**overrides)
        start_logging(settings)
        tls, keys = load_tls(settings), Keys(settings)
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
    transports = Transports(Service(settings, hub), keys, tls)

    def stop() -> None:
        transports.should_exit = True

    # The ports answer from the first moment, so that probes can tell starting from dead.
    with _listeners.listen(settings.host, settings.port, "port") as listener:
        host, port = listener.getsockname()[:2]
        async with hub.running():
            # gRPC binds its own socket, and when it cannot, its exception does not say why.
            _, grpc_port = _listeners.find_free(host, settings.grpc_port, "grpc_port")
            async with transports.running(host, grpc_port), _awaiting_workers(hub, stop):
                _listeners.announce(host, port, grpc_port, settings)
                await transports.serve([listener])


async def _as_parent(hub: LocalHub, keys: Keys) -> None:
    with contextlib.closing(Fronts(hub, keys)) as fronts:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, fronts.stop, number)
        async with hub.running(), fronts.running(), _awaiting_workers(hub, fronts.stop):
            _listeners.announce(fronts.host, fronts.port, fronts.grpc_port, hub.settings)
            await fronts.wait_until_stopped()


@contextlib.asynccontextmanager
async def _awaiting_workers(hub: LocalHub, stop: Callable[[], None]) -> AsyncIterator[None]:
    """Say when the workers are ready. If they never will be, `stop` the block and raise why."""

    async def watch() -> None:
        try:
            await hub.wait_until_started()
        except StartupError:
            stop()
            raise
        logger.info("Ready.")

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await watcher
