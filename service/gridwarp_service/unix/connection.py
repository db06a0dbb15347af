"""One client of the socket: its lines, and each of its requests from admission to the reply."""

import asyncio
import logging
import socket
import struct
from collections.abc import Mapping
from typing import Any

from gridwarp import GridwarpError, ServerError
from gridwarp.contract import shared_memory
from gridwarp.contract.calls import Reply
from gridwarp.contract.shared_memory import Memory
from gridwarp_service.front.access import Caller, choose_request_id, client_left
from gridwarp_service.front.admission import DOWNLOAD_STALL_SECONDS
from gridwarp_service.front.front import Front
from gridwarp_service.front.plans import Copies
from gridwarp_service.protocol import CLIENT_MEMORY_FAILED
from gridwarp_service.unix.exchange import MAX_LINE_BYTES, Exchange

logger = logging.getLogger("gridwarp")

_CREDENTIALS = struct.Struct("iII")


class Connection:
    """Serves one request at a time. A client that speaks out of turn counts as having left."""

    _can_workers_map_it = True
    """Whether a worker may open this process's descriptors, which some sandboxes forbid."""

    def __init__(
        self,
        front: Front,
        memory: Memory,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._front = front
        self._memory = memory
        self._reader = reader
        self._writer = writer
        # So that `drain` returns only once all is written, and closing loses nothing.
        writer.transport.set_write_buffer_limits(0)
        credentials = writer.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        self._address = "uid {1}".format(*_CREDENTIALS.unpack(credentials))
        self._next_line = asyncio.create_task(self._read_line())

    def close(self) -> None:
        self._writer.transport.abort()

    async def receive(self) -> bytes:
        """Give the client's next line, or nothing once it has left."""
        if line := await asyncio.shield(self._next_line):
            self._next_line = asyncio.create_task(self._read_line())
        return line

    async def answer(self, line: bytes) -> bool:
        """Send the reply to this line's request, or its error. Tell whether another may follow."""
        request_id = ""
        try:
            exchange = Exchange(self._front, self._memory, line)
            request_id = choose_request_id(exchange.headers.get("x-request-id", ""))
            await self._serve(
                exchange, Caller("socket", request_id, self._address, exchange.headers)
            )
            return True
        except GridwarpError as error:
            refusal, status = shared_memory.describe_error(error, request_id), error.status
        async with asyncio.timeout(self._front.settings.download_timeout_seconds):
            await self._send(refusal)
        return len(line) <= MAX_LINE_BYTES and not shared_memory.ends_connection(status)

    async def _serve(self, exchange: Exchange, caller: Caller) -> None:
        front, route = self._front, exchange.op.route
        front.authenticate(caller, route, exchange.headers.get("authorization", ""))
        with front.record(caller, route) as record, front.admission.admit():
            record.note(reply := await self._run(exchange))
            async with front.admission.downloading() as deadline:
                while self._memory.nbytes < (needed := exchange.end_of(reply)):
                    deadline.end_if_stalled(DOWNLOAD_STALL_SECONDS)
                    await self._send({"needs": needed})
                    if not await self.receive():
                        raise client_left()
                await exchange.write(reply)
                deadline.end_if_stalled(DOWNLOAD_STALL_SECONDS)
                await self._send(shared_memory.describe_reply(reply))

    async def _run(self, exchange: Exchange) -> Reply:
        front, hangup = self._front, lambda: asyncio.wait([self._next_line])
        # A GPU copies faster from the arena, which is pinned.
        if front.hub.host_backend and Connection._can_workers_map_it:
            try:
                call = await exchange.read(in_place=True)
                return await front.pipeline.answer(call, Copies(), hangup, exchange.room_for)
            except ServerError as error:
                if error.code != CLIENT_MEMORY_FAILED:
                    raise
                logger.warning("Pixels from the socket will be copied: %s", error.detail)
                Connection._can_workers_map_it = False
        return await front.pipeline.answer(await exchange.read(in_place=False), Copies(), hangup)

    async def _send(self, message: Mapping[str, Any]) -> None:
        if self._writer.is_closing():
            raise client_left()
        self._writer.write(shared_memory.write_line(message))
        try:
            await self._writer.drain()
        except ConnectionError:
            raise client_left() from None

    async def _read_line(self) -> bytes:
        try:
            return await self._reader.readuntil()
        except asyncio.LimitOverrunError:
            return await self._reader.read(MAX_LINE_BYTES + 1)  # For `Exchange` to refuse.
        except (asyncio.IncompleteReadError, OSError):
            return b""
