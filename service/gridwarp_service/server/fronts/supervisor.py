"""Keeps a process alive for each front, and stops them all together."""

import asyncio
import contextlib
import logging
import signal
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from gridwarp_service.front.access import Keys
from gridwarp_service.hub import children
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.hub.tasks import alongside
from gridwarp_service.protocol import StartupError, unless_error
from gridwarp_service.server import listeners
from gridwarp_service.server.fronts.link import FrontConfig, FrontLink
from gridwarp_service.server.transports import FAREWELL_SECONDS

logger = logging.getLogger("gridwarp")

_Start = asyncio.Future[StartupError | None]
_RETRY_SECONDS = 5
_LONGEST_START_SECONDS = 120


class FrontSupervisor:
    """The fronts of a hub, and the ports that they share.

    Their REST listeners stay open here, so connections that come while one is being replaced wait
    for the next. gRPC opens its own, and meanwhile its connections go to the others.
    """

    def __init__(self, hub: LocalHub, keys: Keys) -> None:
        self._hub = hub
        self._keys = keys
        settings = hub.settings
        self.host, self.port = listeners.find_free(settings.host, settings.port, "port")
        self._listeners = [
            listeners.listen(self.host, self.port, "port", shared=True) for _ in hub.fronts
        ]
        _, self.grpc_port = listeners.find_free(self.host, settings.grpc_port, "grpc_port")
        self._reservation = listeners.reserve(self.host, self.grpc_port)
        self._processes: dict[int, Process] = {}
        self._supervising: list[asyncio.Task[None]] = []
        self._stopping = asyncio.Event()

    def close(self) -> None:
        for each in (*self._listeners, self._reservation):
            each.close()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enter once every front listens, or raise a `StartupError`. Leaving kills any left."""
        starts = [asyncio.get_running_loop().create_future() for _ in self._listeners]
        self._supervising = [
            asyncio.create_task(self._supervise(*each)) for each in enumerate(starts)
        ]
        try:
            for start in starts:
                unless_error(await start)
            yield
        finally:
            for task in self._supervising:
                task.cancel()
            await asyncio.wait(self._supervising)

    def stop(self, number: int = signal.SIGTERM) -> None:
        """Have each front drain and exit."""
        self._stopping.set()
        self._hub.leave()
        self.close()
        for process in self._processes.values():
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(number)

    async def wait_until_stopped(self) -> None:
        await self._stopping.wait()
        patience = self._hub.settings.drain_seconds + 2 * FAREWELL_SECONDS
        await asyncio.wait(self._supervising, timeout=patience)

    async def _supervise(self, front: int, start: _Start) -> None:
        while not self._stopping.is_set():
            if (error := await self._try_one(front, start)) and not self._stopping.is_set():
                if not start.done():  # It never worked, so waiting will not mend it.
                    start.set_result(error)
                    return
                logger.error("%s The next try is in %d s.", error.detail, _RETRY_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), _RETRY_SECONDS)
            self._hub.fronts[front].restarts += 1
        if not start.done():
            start.set_result(None)

    async def _try_one(self, front: int, start: _Start) -> StartupError | None:
        """Run a front until it ends. Gives why it could not run, if it could not."""
        try:
            await self._run_one(front, start)
        except StartupError as error:
            return error
        except Exception as error:
            logger.exception("Supervising front %d failed.", front)
            return StartupError(f"Front {front} cannot run: {error!r}.")
        return None

    async def _run_one(self, front: int, start: _Start) -> None:
        hub, listener_fd = self._hub, self._listeners[front].fileno()
        config = FrontConfig(
            front,
            hub.settings,
            self._keys,
            hub.arena.regions,
            hub.arena.fd,
            listener_fd,
            self.grpc_port,
            hub.status,
        )
        inherited = [config.arena_fd, config.listener_fd]
        async with children.running(f"{__package__}", inherited) as (process, [link]):
            self._processes[front], hub.fronts[front].pid = process, process.pid
            try:
                if self._stopping.is_set():  # The others were told while this one was starting.
                    process.terminate()
                async with alongside(
                    _kill_after(partial(asyncio.sleep, _LONGEST_START_SECONDS), front, process)
                ):
                    await children.configure(f"Front {front}", process, link, config)
                if not start.done():
                    start.set_result(None)
                served = FrontLink(hub, link)
                async with alongside(_kill_after(served.wait_for_hang, front, process)):
                    await served.serve()
            finally:
                del self._processes[front]
                hub.fronts[front].pid = None
        hub.arena.clear(front)
        if not self._stopping.is_set():
            logger.error("Front %d died (status %s). Replacing it.", front, process.returncode)


async def _kill_after(hang: Callable[[], Awaitable[None]], front: int, process: Process) -> None:
    """From there on it is like any death."""
    await hang()
    if process.returncode is None:
        logger.error("Front %d does not answer. Killing it.", front)
        await children.kill(process)
