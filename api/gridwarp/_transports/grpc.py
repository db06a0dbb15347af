"""Calls as gRPC messages."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import Message

from gridwarp._transports.endpoint import Endpoint
from gridwarp.contract import messages, statuses
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import (
    AuthenticationError,
    GridwarpError,
    InvalidInputError,
    ServerError,
    TooLargeError,
)
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub

_PORT, _TLS_PORT = 50051, 443


class GrpcTransport:
    """Makes calls over one channel."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel = _Channel(grpc, endpoint)

    def send(self, call: Call) -> Reply:
        with _translated_errors(self._endpoint):
            reply = self._channel.start(call, messages.write_call(call))
        return messages.read_reply(reply)

    def close(self) -> None:
        self._channel.close()


class AsyncGrpcTransport:
    """The same for asyncio. Cancelling a call cancels it on the server too."""

    def __init__(self, endpoint: Endpoint) -> None:
        target_of(endpoint)  # A bad URL is refused now, though the channel must wait for a loop.
        self._endpoint = endpoint
        self._loop: asyncio.AbstractEventLoop | None = None

    async def send(self, call: Call) -> Reply:
        request = await asyncio.to_thread(messages.write_call, call)
        # A channel serves only the loop that opened it.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._channel = loop, _Channel(grpc.aio, self._endpoint)
        with _translated_errors(self._endpoint):
            reply = await self._channel.start(call, request)
        return await asyncio.to_thread(messages.read_reply, reply)

    async def close(self) -> None:
        if self._loop is not None:
            self._loop = None
            await self._channel.close()


class _Channel:
    """A channel of `grpc`, or of `grpc.aio`, whose results are awaited. It connects when used."""

    def __init__(self, api: ModuleType, endpoint: Endpoint) -> None:
        options = [
            ("grpc.max_receive_message_length", -1),
            # Between attempts to reconnect, calls fail without trying. gRPC's own pause would grow
            # to two minutes, long after a restarted server is back.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            # Despite its name, this is how long one attempt to connect may take.
            ("grpc.min_reconnect_backoff_ms", max(100, round(1000 * endpoint.connect_timeout))),
            # Where the name has several addresses, as a headless Service does, use them all.
            ("grpc.lb_policy_name", "round_robin"),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if endpoint.is_secure:
            channel = api.secure_channel(target_of(endpoint), _credentials(endpoint), options)
        else:
            channel = api.insecure_channel(target_of(endpoint), options)
        self.close = channel.close
        self._stub = GridwarpStub(channel)  # type: ignore[no-untyped-call]
        self._endpoint = endpoint

    def start(self, call: Call, request: Message) -> Any:
        key, timeout = self._endpoint.api_key, self._endpoint.timeout
        metadata = [("authorization", f"Bearer {key}")] if key else []
        return getattr(self._stub, call.op.method)(request, timeout=timeout, metadata=metadata)


def target_of(endpoint: Endpoint) -> str:
    """The URL's host and port, as gRPC names them."""
    url = urlsplit(endpoint.url)
    if url.path.strip("/") or url.query or url.username:
        detail = f"A gRPC URL has a host and a port and no more, as in grpc://localhost:{_PORT}."
        raise InvalidInputError(detail, code="invalid_url")
    if url.port is None:
        return f"dns:///{url.netloc.rstrip(':')}:{_TLS_PORT if endpoint.is_secure else _PORT}"
    return f"dns:///{url.netloc}"


def _credentials(endpoint: Endpoint) -> grpc.ChannelCredentials:
    paths = (endpoint.ca_file, endpoint.key_file or endpoint.cert_file, endpoint.cert_file)
    return grpc.ssl_channel_credentials(*(path.read_bytes() if path else None for path in paths))


@contextmanager
def _translated_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        if error := statuses.from_trailers(failure.trailing_metadata() or ()):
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
