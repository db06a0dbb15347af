"""Runs each front in a child process, for hosts where one Python process would limit the server.

`FrontSupervisor` runs in the hub's process. Each child runs this module, from `_run_front`.
"""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator

from gridwarp_service.front.access import Keys
from gridwarp_service.front.front import Front
from gridwarp_service.hub import children
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.logs import log_to_stderr
from gridwarp_service.memory.arena import Arena
from gridwarp_service.protocol import Link, StartupError, follow_parent, unless_error
from gridwarp_service.server import listeners
from gridwarp_service.server.remote_hub import NO_ANSWER, FrontConfig, FrontSession, RemoteHub
from gridwarp_service.server.transports import (
    FAREWELL_SECONDS,
    Transports,
    prepare_process,
    run_loop,
)

logger = logging.getLogger("gridwarp")

_Start = asyncio.Future[StartupError | None]
_RETRY_SECONDS = 5
_LONGEST_START_SECONDS = 120


class FrontSupervisor:
    """Keeps a process alive for each front, on ports that they share, and stops them together.

    Their REST listeners stay open here, so connections that arrive while a front is being replaced
    wait for its successor. gRPC opens its own, so its connections go to the other fronts meanwhile.
    So do those of the Unix socket, on whose one listener they all accept.
    """

    def __init__(self, hub: LocalHub, keys: Keys, unix: socket.socket | None) -> None:
        self._unix = [unix] if unix else []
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
        for each in (*self._listeners, self._reservation, *self._unix):
            each.close()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the fronts and wait until all listen. Any still running at the end are killed."""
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
        """Send each front this signal, on which it drains and exits."""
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
                if not start.done():  # A front that has never started fails the whole server.
                    start.set_result(error)
                    return
                logger.error("%s The next try is in %d s.", error.detail, _RETRY_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), _RETRY_SECONDS)
            self._hub.fronts[front].restarts += 1
        if not start.done():
            start.set_result(None)

    async def _try_one(self, front: int, start: _Start) -> StartupError | None:
        """Run one front process until it ends. Return the error if it could not start."""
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
            [each.fileno() for each in self._unix],
            self.grpc_port,
            hub.status,
        )
        name, inherited = f"Front {front}", [config.arena_fd, listener_fd, *config.unix_fds]
        async with children.running(__name__, inherited) as (process, [link]):
            self._processes[front], hub.fronts[front].pid = process, process.pid
            try:
                if self._stopping.is_set():  # `stop` ran while this process was being created.
                    process.terminate()
                async with children.killed_if_hung(name, process, _wait_for_start_timeout):
                    await children.configure(name, process, link, config)
                if not start.done():
                    start.set_result(None)
                session = FrontSession(hub, link)
                async with children.killed_if_hung(name, process, session.wait_for_hang):
                    await session.serve()
            finally:
                del self._processes[front]
                hub.fronts[front].pid = None
        hub.arena.clear(front)
        if not self._stopping.is_set():
            logger.error("Front %d died (status %s). Replacing it.", front, process.returncode)


async def _wait_for_start_timeout() -> str:
    await asyncio.sleep(_LONGEST_START_SECONDS)
    return NO_ANSWER


async def _run_front(end: socket.socket) -> None:
    """Serve as one front, in a child process. `end` is its end of the link to the hub."""
    link = await Link.over(end)
    config: FrontConfig = await link.receive()
    hub = RemoteHub(link, Arena(config.regions, config.arena_fd, config.front), config.status)
    listener = socket.socket(fileno=config.listener_fd)
    unix = socket.socket(fileno=config.unix_fds[0]) if config.unix_fds else None
    try:
        tls = listeners.load_tls(config.settings)
        transports = Transports(Front(config.settings, hub, config.keys), tls, unix)
        host = listener.getsockname()[0]
        async with children.alongside(hub.listen()), transports.running(host, config.grpc_port):
            link.send(None)
            await transports.serve([listener])
    except StartupError as error:
        link.send(error)


if __name__ == "__main__":
    prepare_process()
    follow_parent()
    log_to_stderr()
    with contextlib.suppress(KeyboardInterrupt):
        run_loop(_run_front(socket.socket(fileno=int(sys.argv[1]))))
