"""The methods of `gridwarp.v1.Gridwarp`: from a request's bytes to its reply's, or to a status.

gRPC would parse and serialise on the event loop, and report a malformed message as a fault of the
server's. So it hands over bytes, and that work is done here.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeVar
from urllib.parse import unquote

import grpc
import numpy as np
from google.protobuf.message import DecodeError, Message

from gridwarp import GridwarpError, RequestError, TooLargeError
from gridwarp.contract import chunks, messages, statuses
from gridwarp.contract.calls import PREFER, Call, Part, bytes_in
from gridwarp.contract.ops import ALL_OPS
from gridwarp.contract.payloads import Payloads
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service.front.access import Caller, RequestRecord, choose_request_id, client_left
from gridwarp_service.front.admission import DOWNLOAD_STALL_SECONDS
from gridwarp_service.front.front import Front
from gridwarp_service.front.plans import Copies
from gridwarp_service.front.upload import Upload
from gridwarp_service.grpc.reading import MESSAGE_COPIES, MessageReader, Received
from gridwarp_service.grpc.stream import relay

_T = TypeVar("_T")
_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_UNARY_METHODS = sorted({op.method for op in ALL_OPS})
# What the log and the metrics call each method, until its message names an op.
_ROUTES = {op.method: op.route for op in ALL_OPS} | {
    "Backward": "backward",
    "Stream": "stream",
    chunks.METHOD: "chunked",
}
# Copying this much is quicker than the trip to a thread.
_SMALL_BYTES = 2**20
# A result is on the heap in the reply's bytes, and in gRPC's copy of them.
_COPIES = Copies(request=MESSAGE_COPIES, reply=2)


class Handlers:
    """Serves each method. Streams end once `closing` is set."""

    def __init__(self, front: Front, reader: MessageReader, closing: asyncio.Event) -> None:
        self.begun = self.ended = 0
        """How many calls have ever reached a handler, and how many have left it."""
        self._front = front
        self._reader = reader
        self._closing = closing

    def for_server(self) -> grpc.GenericRpcHandler:
        """Give the methods in the form that a server takes."""
        # gRPC reads all of a unary call's message before its handler can refuse it. On the wire a
        # stream of one message is the same thing, and that is read only when the handler asks.
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            method: grpc.stream_stream_rpc_method_handler(partial(self._handle, method))
            for method in _ROUTES
        }
        return grpc.method_handlers_generic_handler(messages.SERVICE_NAME, handlers)

    async def _handle(self, method: str, _: object, context: _Context) -> None:
        metadata = dict(iter(context.invocation_metadata() or ()))
        request_id = choose_request_id(str(metadata.get("x-request-id", "")))
        caller = Caller("grpc", request_id, _host_of(context.peer()), metadata)
        self.begun += 1
        try:
            await self._serve(method, context, caller, metadata)
            return
        except GridwarpError as error:
            code, details, trailers = statuses.to_status(error)
        finally:
            self.ended += 1
        # Aborting raises, and in the block above that would keep the request's memory alive.
        with suppress(grpc.aio.InternalError):  # No status can follow a first reply that is stuck.
            await context.abort(code, details, (*trailers, ("x-request-id", request_id)))

    async def _serve(
        self, method: str, context: _Context, caller: Caller, metadata: dict[str, str | bytes]
    ) -> None:
        front, route, prefer = self._front, _ROUTES[method], str(metadata.get(PREFER, ""))
        front.authenticate(caller, route, str(metadata.get("authorization", "")))
        if method == "Stream":
            return await self._serve_stream(context, caller)
        with front.record(caller, route) as record, front.admission.admit():
            if method == chunks.METHOD:
                return await self._serve_chunked(context, record, prefer)
            return await self._serve_unary(method, context, record, prefer)

    async def _serve_unary(
        self, method: str, context: _Context, record: RequestRecord, prefer: str
    ) -> None:
        async with self._front.admission.uploading():
            request = await self._reader.message(context.read)
        if request is None:
            detail = "The call has no message, or one longer than `max_body_bytes`."
            raise RequestError(detail, code="malformed_body")
        kind = messages.request_type(method)
        await self._write(context, await self._answer(kind, request, record, prefer))

    async def _serve_chunked(self, context: _Context, record: RequestRecord, prefer: str) -> None:
        """Serve a request whose chunks go straight into shared memory, and its reply's from it."""
        kind, request = await self._read_chunks(context)
        call = await _copying(request.nbytes, self._parse, kind, request, record)
        copies = Copies(reply=call.wants_arrays)
        reply = await self._front.pipeline.answer(call.preferring(prefer), copies)
        record.note(reply)
        pieces = await _copying(reply.nbytes * copies.reply, messages.write_reply, call.op, reply)
        del call, reply  # The inputs need not wait for a slow reader.
        await self._write_each(context, chunks.cut(pieces))

    async def _serve_stream(self, context: _Context, caller: Caller) -> None:
        async def answer(index: int, frame: Received) -> bytes:
            """Serve a frame as a request of its own, whose error does not end the stream."""
            try:
                with self._front.record(caller, "stream") as record, self._front.admission.admit():
                    return await self._answer(pb.Frame, frame, record, frame=index)
            except GridwarpError as error:
                reply = pb.FrameReply(index=index, error=statuses.to_message(error))
                return reply.SerializeToString()

        read = self._reader.frames(context.read)
        await relay(read, answer, partial(self._write, context), self._closing)

    async def _read_chunks(self, context: _Context) -> tuple[type[Message], Received]:
        """Give the type of request that the first chunk names, and all the chunks' data."""
        async with self._front.admission.uploading() as deadline:
            head, data = _parse_chunk(await self._reader.chunk(context.read))
            if head.method not in _UNARY_METHODS or not head.length:
                choices = ", ".join(_UNARY_METHODS)
                raise _bad_chunks(f"The first needs a `length` and a `method`: {choices}")
            if head.length > (limit := self._front.settings.max_body_bytes):
                raise TooLargeError(
                    f"The request is longer than `max_body_bytes`, {limit:,}. Send less at a time."
                )
            upload = Upload(self._front, deadline, head.length)
            while upload.received + len(data) <= head.length:
                await upload.expect(len(data))
                upload.write(data)
                if upload.received == head.length:
                    whole = Received(upload.view(upload.finish()))
                    return messages.request_type(head.method), whole
                _, data = _parse_chunk(await self._reader.chunk(context.read))
            raise _bad_chunks("They hold more than their `length`")

    async def _answer(
        self,
        kind: type[Message],
        request: Received,
        record: RequestRecord,
        prefer: str = "",
        frame: int | None = None,
    ) -> bytes:
        """Give the serialised reply to a whole message, or to the stream's frame of this index."""
        with self._front.arena.budget.claim(MESSAGE_COPIES * request.nbytes):
            call = await _copying(request.nbytes, self._parse, kind, request, record)
            reply = await self._front.pipeline.answer(call.preferring(prefer), _COPIES)
            message = await _copying(
                reply.nbytes, lambda: b"".join(messages.write_reply(call.op, reply, frame))
            )
        record.note(reply)
        return message

    def _parse(self, kind: type[Message], request: Received, record: RequestRecord) -> Call:
        """Validate a request, and copy its parts into shared memory unless they lie there."""
        arena, limits, payloads = self._front.arena, self._front.settings, Payloads()

        def to_shared_memory(part: Part) -> Part:
            if arena.offset_of(bytes_in(part)) is not None:
                return part
            if isinstance(part, np.ndarray):
                return arena.copy_of(part)
            return arena.copy_of(np.frombuffer(part, np.uint8)).data

        try:
            message = payloads.parse(kind, request.take())
        except DecodeError:
            detail = f"The message is not a {kind.DESCRIPTOR.name}. Build it from gridwarp.proto."
            raise RequestError(detail, code="malformed_body") from None
        record.route = messages.op_of(message).route
        return messages.read_call(
            message, payloads, to_shared_memory, limits.max_parts, limits.max_option_bytes
        )

    async def _write(self, context: _Context, message: bytes) -> None:
        """Send a whole reply. It and gRPC's copy count against the budget until it is taken."""
        with self._front.arena.budget.overdraw(_COPIES.reply * len(message)):
            await self._write_each(context, [message])

    async def _write_each(self, context: _Context, replies: Iterable[bytes]) -> None:
        try:
            async with self._front.admission.downloading() as deadline:
                for message in replies:
                    deadline.end_if_stalled(DOWNLOAD_STALL_SECONDS)
                    await context.write(message)
        except grpc.aio.InternalError:  # A write can fail before gRPC gets to cancel the handler.
            raise client_left() from None


async def _copying(nbytes: int, work: Callable[..., _T], *arguments: object) -> _T:
    """Run work that copies this many bytes: on a thread, unless they are few."""
    if nbytes <= _SMALL_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)


def _host_of(peer: str) -> str:
    """Take the host from gRPC's `ipv4:127.0.0.1:80` or `ipv6:%5B::1%5D:80`."""
    host = unquote(peer).partition(":")[2].rpartition(":")[0]
    return host.strip("[]").partition("%")[0]


def _parse_chunk(message: Received | None) -> tuple[pb.Chunk, memoryview]:
    if message is None:
        raise _bad_chunks("They end before their `length`")
    try:
        return chunks.read(message.take())
    except DecodeError:
        raise _bad_chunks("One is not a Chunk") from None


def _bad_chunks(fault: str) -> RequestError:
    return RequestError(f"The chunks are no request. {fault}.", code="malformed_body")
