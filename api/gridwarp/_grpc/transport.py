"""The blocking and the asyncio transport. They differ only in how they wait."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import Message

from gridwarp._errors import AuthenticationError, GridwarpError, ServerError, TooLargeError
from gridwarp._grpc import errors, replies, requests
from gridwarp._grpc.channels import open_channel, target_of
from gridwarp._transport import Endpoint, Form, Parts
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub


class GrpcTransport:
    """Makes calls over one channel, which threads may share."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel: grpc.Channel = open_channel(grpc, endpoint)
        self._stub = _stub(self._channel)

    def run(self, op: str, parts: Parts, options: Form) -> replies.Reply:
        return replies.read(self._call(_forward(op, parts, options)))

    def backward(self, op: str, parts: Parts, options: Form) -> replies.Reply:
        return replies.read(self._call(_backward(op, parts, options)))

    def store_field(self, content: bytes, options: Form) -> str:
        return str(self._call(_store_field(content, options)).id)

    def close(self) -> None:
        self._channel.close()

    def _call(self, request: Message) -> Any:
        with _translated_errors(self._endpoint):
            return _start(self._stub, request, self._endpoint)


class AsyncGrpcTransport:
    """Makes calls over one channel. Cancelling a call cancels it on the server too."""

    def __init__(self, endpoint: Endpoint) -> None:
        target_of(endpoint)  # A bad URL is refused now, though the channel must wait for a loop.
        self._endpoint = endpoint
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, op: str, parts: Parts, options: Form) -> replies.Reply:
        return await asyncio.to_thread(replies.read, await self._call(_forward, op, parts, options))

    async def backward(self, op: str, parts: Parts, options: Form) -> replies.Reply:
        return await asyncio.to_thread(
            replies.read, await self._call(_backward, op, parts, options)
        )

    async def store_field(self, content: bytes, options: Form) -> str:
        return str((await self._call(_store_field, content, options)).id)

    async def close(self) -> None:
        if self._loop is not None:
            self._loop = None
            await self._channel.close()

    async def _call(self, build: Callable[..., Message], *arguments: object) -> Any:
        request = await asyncio.to_thread(build, *arguments)
        # A channel serves only the loop that opened it.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._channel: grpc.aio.Channel = open_channel(grpc.aio, self._endpoint)
            self._loop, self._stub = loop, _stub(self._channel)
        with _translated_errors(self._endpoint):
            return await _start(self._stub, request, self._endpoint)


def _stub(channel: grpc.Channel | grpc.aio.Channel) -> GridwarpStub:
    return GridwarpStub(channel)  # type: ignore[no-untyped-call]


def _start(stub: GridwarpStub, request: Message, endpoint: Endpoint) -> Any:
    method = getattr(stub, request.DESCRIPTOR.name.removesuffix("Request"))
    metadata = [("authorization", f"Bearer {endpoint.api_key}")] if endpoint.api_key else []
    return method(request, timeout=endpoint.timeout, metadata=metadata)


def _forward(op: str, parts: Parts, options: Form) -> Message:
    request: Message = getattr(pb, f"{requests.method_of(op)}Request")()
    requests.write(request, parts, options)
    return request


def _backward(op: str, parts: Parts, options: Form) -> Message:
    request = pb.BackwardRequest()
    getattr(request, op.replace("-", "_")).SetInParent()
    requests.write(request, parts, options)
    return request


def _store_field(content: bytes, options: Form) -> Message:
    request = pb.StoreFieldRequest()
    requests.write(request, [("field", content)], options)
    return request


@contextmanager
def _translated_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        if error := errors.from_trailers(failure.trailing_metadata() or ()):
            raise error from None
        raise _foreign_error(failure.code(), failure.details() or "", endpoint) from failure


def _foreign_error(code: grpc.StatusCode, details: str, endpoint: Endpoint) -> GridwarpError:
    """The error for a call that gRPC itself or a proxy ended."""
    match code:
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return endpoint.timed_out()
        case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED:
            return endpoint.unreachable(details)
        case grpc.StatusCode.UNAUTHENTICATED:
            return AuthenticationError(f"{endpoint.url} wants a valid `api_key` ({details}).")
        case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
            return TooLargeError(
                f"The request is longer than the server's `max_body_bytes` ({details}). "
                "Send less at a time."
            )
    detail = (
        f"{endpoint.url} answered {code.name} ({details}), and not as gridwarp does. "
        "Check the URL and any proxy in between."
    )
    return ServerError(detail, code="unexpected_reply", status=502)
