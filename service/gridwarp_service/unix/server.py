"""Accepts the socket's connections, keeps them within `max_connections`, and drains them."""

import asyncio
import socket
from collections import OrderedDict
from collections.abc import Awaitable
from contextlib import closing, suppress
from typing import cast

from gridwarp import GridwarpError
from gridwarp.contract.shared_memory import GREETING, Memory
from gridwarp_service.front.admission import connection_limit
from gridwarp_service.front.front import Front
from gridwarp_service.unix.connection import Connection
from gridwarp_service.unix.exchange import MAX_LINE_BYTES

_RETRY_SECONDS = 0.1


class UnixServer:
    """Serves a front that the caller keeps running. Other fronts may share the listener."""

    def __init__(self, front: Front, listener: socket.socket) -> None:
        self._front = front
        self._listener = listener
        self._serving: set[asyncio.Task[None]] = set()
        self._idle: OrderedDict[asyncio.Task[None], None] = OrderedDict()
        """Those whose connections have no request. The longest idle comes first."""
        self._is_stopping = False

    def start(self) -> None:
        if not self._is_stopping:
            self._listener.setblocking(False)
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept)

    def stop(self, grace_seconds: float) -> Awaitable[object]:
        """Accept no more, close the idle connections, and wait for the others' replies."""
        self._is_stopping = True
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._listener.close()
        for task in self._idle:
            task.cancel()
        if not self._serving:
            return asyncio.sleep(0)
        return asyncio.wait(self._serving, timeout=grace_seconds)

    def _accept(self) -> None:
        try:
            peer, _ = self._listener.accept()
        except BlockingIOError:  # Another front has taken it.
            return
        except OSError:  # Out of descriptors. The connection waits, and would wake us at once.
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._listener.fileno())
            loop.call_later(_RETRY_SECONDS, self.start)
            return
        if len(self._serving) >= connection_limit(self._front.settings):
            if not self._idle:
                peer.close()
                return
            oldest, _ = self._idle.popitem(last=False)
            self._serving.remove(oldest)
            oldest.cancel()

        def forget(task: asyncio.Task[None]) -> None:
            self._serving.discard(task)
            self._idle.pop(task, None)
            peer.close()

        self._serving.add(task := asyncio.create_task(self._serve(peer)))
        self._idle[task] = None
        task.add_done_callback(forget)

    async def _serve(self, peer: socket.socket) -> None:
        """Serve a connection until its client leaves, is silent for too long, or is sent away."""
        with suppress(OSError, GridwarpError):
            memory = Memory.create()
            socket.send_fds(peer, [GREETING], [memory.descriptor.fd])
            streams = await asyncio.open_unix_connection(sock=peer, limit=MAX_LINE_BYTES)
            with closing(Connection(self._front, memory, *streams)) as connection:
                while not self._is_stopping and (line := await self._next_request(connection)):
                    if not await connection.answer(line):
                        break

    async def _next_request(self, connection: Connection) -> bytes:
        task = cast(asyncio.Task[None], asyncio.current_task())
        self._idle[task] = None
        try:
            async with asyncio.timeout(self._front.settings.idle_timeout_seconds):
                return await connection.receive()
        finally:
            self._idle.pop(task, None)
