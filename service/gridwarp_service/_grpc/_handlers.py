"""The methods as gRPC calls them: metadata in, and errors out as statuses."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import Message

from gridwarp._errors import GridwarpError, ServerError, UnavailableError
from gridwarp._grpc import errors, requests
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service._grpc._methods import Methods
from gridwarp_service._grpc._stream import relay
from gridwarp_service._ops import OPS
from gridwarp_service._request_id import choose_request_id
from gridwarp_service._service import Service

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["Gridwarp"].full_name

_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
_Method: TypeAlias = Callable[[bytes, str], Awaitable[Message]]
"""Takes a request's bytes and its id."""

logger = logging.getLogger("gridwarp")


def create_handler(service: Service, closing: asyncio.Event) -> grpc.GenericRpcHandler:
    """Route each method of `gridwarp.v1.Gridwarp`. Streams end once `closing` is set."""
    methods = Methods(service)
    unary: dict[str, _Method] = {
        name: functools.partial(_run, methods, getattr(pb, f"{name}Request"))
        for name in (*map(requests.method_of, OPS), "Backward")
    }
    unary["StoreField"] = lambda data, _: methods.store_field(data)
    unary["FlowView"] = lambda data, _: methods.flow_view(data)
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        name: grpc.unary_unary_rpc_method_handler(functools.partial(_unary, method))
        for name, method in unary.items()
    }
    handlers["Stream"] = grpc.stream_stream_rpc_method_handler(
        functools.partial(_stream, methods, closing)
    )
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)


async def _unary(method: _Method, data: bytes, context: _Context) -> bytes:
    request_id = _request_id(context)
    try:
        return await asyncio.to_thread((await method(data, request_id)).SerializeToString)
    except Exception as error:
        code, details, trailers = errors.to_status(_public(error, request_id))
    # Aborting raises, and in the block above that would keep the request's memory alive.
    return await context.abort(code, details, (*trailers, ("x-request-id", request_id)))


async def _run(methods: Methods, kind: type[Message], data: bytes, request_id: str) -> Message:
    reply = pb.Reply()
    await methods.run(kind, data, request_id, reply)
    return reply


async def _stream(methods: Methods, closing: asyncio.Event, _: object, context: _Context) -> None:
    request_id = _request_id(context)

    async def answer(index: int, frame: bytes) -> bytes:
        outcome = pb.FrameReply(index=index)
        try:
            await methods.run(pb.Frame, frame, request_id, outcome.reply)
        except Exception as error:
            outcome.error.CopyFrom(errors.to_message(_public(error, request_id)))
        return await asyncio.to_thread(outcome.SerializeToString)

    if not await relay(context, answer, closing):
        detail = "The server is stopping. Send the frames that have no reply on a new stream."
        await context.abort(*errors.to_status(UnavailableError(detail)))


def _request_id(context: _Context) -> str:
    metadata = dict(iter(context.invocation_metadata() or ()))
    return choose_request_id(str(metadata.get("x-request-id", "")))


def _public(error: Exception, request_id: str) -> GridwarpError:
    if isinstance(error, GridwarpError):
        return error
    logger.error("Request %s failed.", request_id, exc_info=error)
    return ServerError("The server failed. Its log has the cause.")
