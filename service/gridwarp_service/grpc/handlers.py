"""The methods as gRPC calls them: metadata in, and errors out as statuses."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import TypeAlias
from urllib.parse import unquote

import grpc

from gridwarp import GridwarpError, RequestError, UnavailableError
from gridwarp.contract import statuses
from gridwarp.contract.ops import ALL_OPS
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service.front.front import Front
from gridwarp_service.front.records import Caller, choose_request_id, client_left
from gridwarp_service.grpc.methods import Received, answer_frame, answer_request
from gridwarp_service.grpc.pacing import ReadPacer
from gridwarp_service.grpc.stream import relay

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["Gridwarp"].full_name

_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
# What the log and the metrics call each method, until its message names an op.
_ROUTES = {op.method: op.route for op in ALL_OPS} | {"Backward": "backward", "Stream": "stream"}


class Handlers:
    """Serves each method of `gridwarp.v1.Gridwarp`. Streams end once `closing` is set."""

    def __init__(self, front: Front, closing: asyncio.Event) -> None:
        self._front = front
        self._closing = closing
        arena = front.arena
        self._pacer = ReadPacer(arena.budget, front.settings.max_body_bytes, arena.regions.fronts)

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
        caller = Caller("grpc", request_id, _host(context.peer()))
        try:
            self._front.authenticate(
                caller, _ROUTES[method], str(metadata.get("authorization", ""))
            )
            if method == "Stream":
                await self._stream(context, caller)
            else:
                await self._unary(method, context, caller)
            return
        except GridwarpError as error:
            code, details, trailers = statuses.to_status(error)
        # Aborting raises, and in the block above that would keep the request's memory alive.
        with suppress(grpc.aio.InternalError):  # No status can follow a first reply that is stuck.
            await context.abort(code, details, (*trailers, ("x-request-id", request_id)))

    async def _unary(self, method: str, context: _Context, caller: Caller) -> None:
        front = self._front
        with front.record(caller, _ROUTES[method]) as record, front.admission.admit():
            async with front.admission.uploading():
                data = _as_message(await self._pacer.read_message(context.read))
            await self._write(context, await answer_request(front, method, data, record))

    async def _stream(self, context: _Context, caller: Caller) -> None:
        read, write = self._pacer.paced(context.read), partial(self._write, context)
        if not await relay(read, partial(answer_frame, self._front, caller), write, self._closing):
            detail = "The server is stopping. Send the frames that have no reply on a new stream."
            raise UnavailableError(detail)

    async def _write(self, context: _Context, message: bytes) -> None:
        """A reply, and the library's copy of it, count against the budget until it is taken."""
        try:
            with self._front.arena.budget.overdraw(2 * len(message)):
                async with self._front.admission.downloading():
                    await context.write(message)
        except grpc.aio.InternalError:  # A write can fail before gRPC gets to cancel the handler.
            raise client_left() from None


def _host(peer: str) -> str:
    """gRPC spells a peer as `ipv4:127.0.0.1:80` or `ipv6:%5B::1%5D:80`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


def _as_message(read: object) -> Received:
    if not isinstance(read, bytes):
        detail = "The call has no message, or one longer than `max_body_bytes`."
        raise RequestError(detail, code="malformed_body")
    return Received(read)
