"""uvicorn's server, accepting connections only as fast as there is room for them.

The event loop's own listener takes all that come, tells nobody of one until its TLS handshake is
done, and when descriptors run out it drops all that are waiting.
"""

import asyncio
import contextlib
import errno
import socket

import uvicorn

from gridwarp_service.front.front import Front
from gridwarp_service.rest import tcp
from gridwarp_service.rest.connection import UploadProtocol
from gridwarp_service.rest.roster import Roster

_ACCEPTS_AT_ONCE = 16
_PAUSE_SECONDS = 0.002


class RestServer(uvicorn.Server):
    """Give `serve` the listeners."""

    def __init__(self, config: uvicorn.Config, front: Front) -> None:
        super().__init__(config)
        self._front = front
        self._roster = Roster(front)
        self._listeners: list[socket.socket] = []
        self._opening: dict[asyncio.Task[None], socket.socket] = {}

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listeners = list(sockets or ())
        for listener in self._listeners:
            listener.setblocking(False)
            self._listen(listener)

    async def on_tick(self, counter: int) -> bool:
        self._roster.trim()  # The limit on descriptors may have been lowered.
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        while self._listeners:
            asyncio.get_running_loop().remove_reader(self._listeners.pop())
        for connection in self._opening.values():
            tcp.hang_up(connection)
        await super().shutdown(sockets)

    def _listen(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _pause(self, listener: socket.socket) -> None:
        """Newcomers wait in the listener's queue, where they take no descriptor."""
        loop = asyncio.get_running_loop()
        loop.remove_reader(listener)
        loop.call_later(_PAUSE_SECONDS, self._listen, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            for _ in range(_ACCEPTS_AT_ONCE):
                if not self._roster.has_room:
                    self._pause(listener)
                    break
                self._welcome(listener.accept()[0])
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:
            self._roster.trim(at_least=int(error.errno in (errno.EMFILE, errno.ENFILE)))
            self._pause(listener)
        self._roster.trim()

    def _welcome(self, connection: socket.socket) -> None:
        self._roster.add(connection)
        task = asyncio.create_task(self._open(connection))
        self._opening[task] = connection
        task.add_done_callback(self._opening.pop)

    async def _open(self, connection: socket.socket) -> None:
        arguments = self.config, self.server_state, self.lifespan.state
        protocol = UploadProtocol(self._front, self._roster, connection, *arguments)
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            await loop.connect_accepted_socket(lambda: protocol, connection, ssl=self.config.ssl)
        if not protocol.transport:  # The handshake failed, so it will not hear of the loss.
            self._roster.remove(connection)
