"""One client of the socket: from its request's line and memory to a call, and a reply back.

The client can rewrite its memory at any moment. So a request is first copied whole into the arena,
and only that copy is parsed.
"""

import asyncio
import socket
import struct
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from gridwarp import GridwarpError, RequestError, TooLargeError
from gridwarp.contract.calls import PREFER, Call, Reply
from gridwarp.contract.ops import ALL_OPS
from gridwarp.contract.shared_memory import (
    Memory,
    describe_error,
    describe_reply,
    lay_out,
    write_line,
)
from gridwarp_service.front.access import Caller, choose_request_id, client_left
from gridwarp_service.front.admission import DOWNLOAD_STALL_SECONDS
from gridwarp_service.front.arguments import Arguments
from gridwarp_service.front.front import Front
from gridwarp_service.front.upload import Upload

MAX_LINE_BYTES = 2**16

_OPS = {op.route: op for op in ALL_OPS}
_CREDENTIALS = struct.Struct("iII")
# Copying this much takes a few milliseconds at most. Other requests then get a turn.
_STEP_BYTES = 2**23


class _Request(BaseModel):
    op: str
    headers: dict[str, str]
    fields: list[tuple[str, Annotated[int, Field(ge=0)]]]


class Connection:
    """Serves one request at a time. A client that speaks out of turn counts as having left."""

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

    async def answer(self, line: bytes) -> None:
        """Serve the request that this line describes, and send its reply or its error."""
        request_id = ""
        try:
            request = _parse(line)
            request_id = choose_request_id(request.headers.get("x-request-id", ""))
            await self._serve(request, Caller("socket", request_id, self._address, request.headers))
            return
        except GridwarpError as error:
            # After these, the two ends no longer agree on whose turn it is.
            is_last = error.status == 408 or not request_id
            refusal = describe_error(error, request_id)
        async with asyncio.timeout(self._front.settings.download_timeout_seconds):
            await self._send(refusal)
        if is_last:
            raise ConnectionAbortedError

    async def _serve(self, request: _Request, caller: Caller) -> None:
        front = self._front
        front.authenticate(caller, request.op, request.headers.get("authorization", ""))
        with front.record(caller, request.op) as record, front.admission.admit():
            call = await self._read_call(request)
            reply = await front.pipeline.answer(call, wait_for_hangup=self._wait_for_hangup)
            del call  # The inputs need not wait for a slow reader.
            record.note(reply)
            async with front.admission.downloading() as deadline:
                places, end = lay_out(file.nbytes for file in reply.files)
                deadline.end_if_stalled(DOWNLOAD_STALL_SECONDS)
                while self._memory.nbytes < end:
                    await self._send({"needs": end})
                    if not await self.receive():
                        raise client_left()
                await self._write_files(reply, places, self._memory.view(end))
                await self._send(describe_reply(reply))

    async def _read_call(self, request: _Request) -> Call:
        front, op = self._front, _OPS[request.op]
        places, end = lay_out(length for _, length in request.fields)
        if end > (limit := front.settings.max_body_bytes):
            raise TooLargeError(
                f"The request is longer than `max_body_bytes`, {limit:,}. Send less at a time."
            )
        if end > self._memory.nbytes:
            raise _malformed("its fields are longer than the memory that it has allocated")
        async with front.admission.uploading() as deadline:
            upload = Upload(front, deadline, end)
            for start in range(0, end, _STEP_BYTES):
                if start:
                    await asyncio.sleep(0)
                await upload.expect(min(end - start, _STEP_BYTES))
                upload.write(self._memory.view(end)[start : start + _STEP_BYTES])
        arguments = Arguments(op, upload, front.settings)
        for (name, _), place in zip(request.fields, places, strict=True):
            arguments.begin(name)
            if name in op.parts:
                arguments.parts[name].append(place)
            else:
                arguments.check_length(name, upload.view(place))
                arguments.set_option(name, upload.view(place))
        return arguments.to_call().preferring(request.headers.get(PREFER, ""))

    async def _write_files(self, reply: Reply, places: list[slice], shared: memoryview) -> None:
        next_turn = _STEP_BYTES
        for file, place in zip(reply.files, places, strict=True):
            end = place.start
            for piece in file.pieces:
                for start in range(0, len(piece), _STEP_BYTES):
                    if end >= next_turn:
                        next_turn = end + _STEP_BYTES
                        await asyncio.sleep(0)
                    step = memoryview(piece)[start : start + _STEP_BYTES]
                    shared[end : (end := end + len(step))] = step

    async def _send(self, message: Mapping[str, Any]) -> None:
        if self._writer.is_closing():
            raise client_left()
        self._writer.write(write_line(message))
        try:
            await self._writer.drain()
        except ConnectionError:
            raise client_left() from None

    async def _wait_for_hangup(self) -> None:
        await asyncio.shield(self._next_line)

    async def _read_line(self) -> bytes:
        try:
            return await self._reader.readuntil()
        except asyncio.LimitOverrunError:
            return await self._reader.read(MAX_LINE_BYTES + 1)  # For `_parse` to refuse.
        except (asyncio.IncompleteReadError, OSError):
            return b""


def _parse(line: bytes) -> _Request:
    if len(line) > MAX_LINE_BYTES:
        raise TooLargeError(
            f"The request's headers and the names of its parts pass {MAX_LINE_BYTES:,} bytes. "
            "Send fewer."
        )
    try:
        request = _Request.model_validate_json(line)
    except ValidationError:
        raise _malformed("its line is not the JSON that the SDK sends") from None
    if request.op not in _OPS:
        raise _malformed(f"there is no op {request.op[:80]!r}")
    return request


def _malformed(fault: str) -> RequestError:
    return RequestError(f"The request cannot be read: {fault}.", code="malformed_body")
