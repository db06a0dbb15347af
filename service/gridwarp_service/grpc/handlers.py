"""The methods as gRPC calls them: metadata in, and errors out as statuses."""

from contextlib import suppress
from functools import partial
from typing import TypeAlias

import grpc

from gridwarp import GridwarpError, RequestError, UnavailableError
from gridwarp.contract import chunks, statuses
from gridwarp.contract.calls import PREFER
from gridwarp.contract.messages import SERVICE_NAME
from gridwarp.contract.ops import ALL_OPS
from gridwarp.contract.payloads import Pieces
from gridwarp_service.front.access import Caller, choose_request_id, client_left
from gridwarp_service.front.admission import DOWNLOAD_STALL_SECONDS
from gridwarp_service.front.front import Front
from gridwarp_service.grpc.chunked import read_request
from gridwarp_service.grpc.draining import Drain
from gridwarp_service.grpc.methods import Received, answer_chunked, answer_frame, answer_request
from gridwarp_service.grpc.reading import MessageReader, too_much_arriving
from gridwarp_service.grpc.sockets import Peer
from gridwarp_service.grpc.stream import Ending, relay

_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
# What the log and the metrics call each method, until its message names an op.
_ROUTES = {op.method: op.route for op in ALL_OPS} | {
    "Backward": "backward",
    "Stream": "stream",
    chunks.METHOD: "chunked",
}


class Handlers:
    """Serves each method of `gridwarp.v1.Gridwarp`. Streams end once the drain begins."""

    def __init__(self, front: Front, reader: MessageReader, drain: Drain) -> None:
        self._front = front
        self._reader = reader
        self._drain = drain

    def for_server(self) -> grpc.GenericRpcHandler:
        # gRPC reads all of a unary call's message before its handler can refuse it. On the wire a
        # stream of one message is the same thing, and that is read only when the handler asks.
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            method: grpc.stream_stream_rpc_method_handler(partial(self._handle, method))
            for method in _ROUTES
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    async def _handle(self, method: str, _: object, context: _Context) -> None:
        metadata = dict(iter(context.invocation_metadata() or ()))
        request_id = choose_request_id(str(metadata.get("x-request-id", "")))
        peer = Peer.named(context.peer())
        caller = Caller("grpc", request_id, peer.host)
        self._drain.wait_for_this_call(peer)
        try:
            self._front.authenticate(
                caller, _ROUTES[method], str(metadata.get("authorization", ""))
            )
            if method == "Stream":
                await self._stream(context, caller, peer)
            else:
                await self._unary(method, context, caller, peer, str(metadata.get(PREFER, "")))
            return
        except GridwarpError as error:
            code, details, trailers = statuses.to_status(error)
        # Aborting raises, and in the block above that would keep the request's memory alive.
        with suppress(grpc.aio.InternalError):  # No status can follow a first reply that is stuck.
            await context.abort(code, details, (*trailers, ("x-request-id", request_id)))

    async def _unary(
        self, method: str, context: _Context, caller: Caller, peer: Peer, prefer: str
    ) -> None:
        front = self._front
        with front.record(caller, _ROUTES[method]) as record, front.admission.admit():
            async with front.admission.uploading():
                data = _as_message(await self._reader.message(peer, context.read))
            if method != chunks.METHOD:
                return await self._write(
                    context, await answer_request(front, method, data, record, prefer)
                )
            read = self._reader.frames(peer, context.read)
            method, data = await read_request(front, data, read)
            return await self._write_chunks(
                context, await answer_chunked(front, method, data, record, prefer)
            )

    async def _stream(self, context: _Context, caller: Caller, peer: Peer) -> None:
        read, write = self._reader.frames(peer, context.read), partial(self._write, context)
        answer = partial(answer_frame, self._front, caller)
        ending = await relay(read, answer, write, self._drain.closing)
        if ending is Ending.OVERLOADED:
            raise too_much_arriving()
        if ending is Ending.CLOSING:
            detail = "The server is stopping. Send the frames that have no reply on a new stream."
            raise UnavailableError(detail)

    async def _write(self, context: _Context, message: bytes) -> None:
        """A reply, and the library's copy of it, count against the budget until it is taken."""
        try:
            with self._front.arena.budget.overdraw(2 * len(message)):
                async with self._front.admission.downloading() as deadline:
                    deadline.end_if_stalled(DOWNLOAD_STALL_SECONDS)
                    await context.write(message)
        except grpc.aio.InternalError:  # A write can fail before gRPC gets to cancel the handler.
            raise client_left() from None

    async def _write_chunks(self, context: _Context, pieces: Pieces) -> None:
        try:
            async with self._front.admission.downloading() as deadline:
                for chunk in chunks.cut(pieces):
                    deadline.end_if_stalled(DOWNLOAD_STALL_SECONDS)
                    await context.write(chunk)
        except grpc.aio.InternalError:
            raise client_left() from None


def _as_message(read: object) -> Received:
    if not isinstance(read, bytes):
        detail = "The call has no message, or one longer than `max_body_bytes`."
        raise RequestError(detail, code="malformed_body")
    return Received(read)
