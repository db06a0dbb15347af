"""The gRPC transports: they send calls as messages, and turn statuses into errors."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError

from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.forks import PerProcess, grpc_state
from gridwarp.contract import chunks, messages, statuses
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import (
    AuthenticationError,
    GridwarpError,
    InvalidInputError,
    ServerError,
    TooLargeError,
)
from gridwarp.contract.ops import ALL_OPS
from gridwarp.contract.payloads import Pieces

_PORT, _TLS_PORT = 50051, 443
_LONG_BYTES = 4 * 2**20

_Pems: TypeAlias = list[bytes | None]
"""The authorities to trust, the client's key and its certificate."""


class _Transport:
    """Makes calls over one blocking channel.

    It opens no channel before the first call, so until then a fork is always safe.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        target_of(endpoint)  # A bad URL is refused at once.
        self._endpoint = endpoint
        self._pems: _Pems | None = _read_pems(endpoint)
        self._channel: PerProcess[_Channel] = PerProcess()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pems": None}  # A private key stays in its file.

    def _open(self, api: ModuleType = grpc) -> "_Channel":
        self._pems = self._pems or _read_pems(self._endpoint)
        return _Channel(api, self._endpoint, self._pems)

    @contextmanager
    def _in_chunks(self, call: Call, request: Pieces) -> Iterator[Iterator[bytes]]:
        """Start to send a long request, and give its reply's chunks. Waiting for one blocks."""
        replies = self._channel.get_or_open(self._open).start_chunked(call, request)
        try:
            yield replies
        finally:
            replies.cancel()  # After an interrupt, gRPC's thread would go on sending.

    def _close_channel(self) -> None:
        if channel := self._channel.get():
            with grpc_state.in_use():
                channel.close()


class GrpcTransport(_Transport):
    """Sends `Client`'s calls."""

    def send(self, call: Call) -> Reply:
        request = messages.write_call(call)
        with grpc_state.in_use(), _translated_errors(self._endpoint):
            if _is_long(request):
                with self._in_chunks(call, request) as replies:
                    reply = chunks.join(replies)
            else:
                reply = self._channel.get_or_open(self._open).start(call, request)
            return messages.read_reply(call.op, reply)

    def close(self) -> None:
        self._close_channel()


class AsyncGrpcTransport(_Transport):
    """Sends `AsyncClient`'s calls. Cancelling one cancels it on the server too.

    Short requests go by `grpc.aio`, and long ones by the blocking channel. If a call ends while
    `grpc.aio` is writing a chunk, that reports `INTERNAL` in place of the call's real status.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._aio_channel: PerProcess[_Channel] = PerProcess()

    async def send(self, call: Call) -> Reply:
        request = await asyncio.to_thread(messages.write_call, call)
        loop = asyncio.get_running_loop()
        with grpc_state.in_use(), _translated_errors(self._endpoint):
            if _is_long(request):
                # On a thread of its own, since slow calls would fill the loop's few.
                with ThreadPoolExecutor(1) as thread, self._in_chunks(call, request) as replies:
                    reply = await loop.run_in_executor(thread, chunks.join, replies)
            else:
                channel = self._aio_channel.get()
                if channel is None or channel.loop is not loop:  # It serves only its own loop.
                    channel = self._aio_channel.replace(self._open(grpc.aio))
                reply = await channel.start(call, request)
            return await asyncio.to_thread(messages.read_reply, call.op, reply)

    async def close(self) -> None:
        if channel := self._aio_channel.take():
            await channel.close()
        self._close_channel()
        self._channel.take()  # A later call opens another.


class _Channel:
    """A channel of `grpc`, or of `grpc.aio`, whose results are awaited. It connects when used."""

    def __init__(self, api: ModuleType, endpoint: Endpoint, pems: _Pems) -> None:
        options: list[tuple[str, object]] = [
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
        # gRPC writes these two headers itself, and drops them from a call's metadata.
        for header, option in (("host", "default_authority"), ("user-agent", "primary_user_agent")):
            if value := endpoint.standing_headers.get(header):
                options.append((f"grpc.{option}", value))
        if endpoint.is_secure:
            credentials = grpc.ssl_channel_credentials(*pems)
            channel = api.secure_channel(target_of(endpoint), credentials, options)
        else:
            channel = api.insecure_channel(target_of(endpoint), options)
        self.close = channel.close
        self.loop = asyncio.get_running_loop() if api is grpc.aio else None
        paths = {op.method: f"/{messages.SERVICE_NAME}/{op.method}" for op in ALL_OPS}
        self._methods = {method: channel.unary_unary(path) for method, path in paths.items()}
        self._chunked = channel.stream_stream(f"/{messages.SERVICE_NAME}/{chunks.METHOD}")
        self._endpoint = endpoint

    def start(self, call: Call, request: Pieces) -> Any:
        """Send a request as one message. Give its reply's bytes, or with `grpc.aio` their call."""
        return self._methods[call.op.method](b"".join(request), **self._settings(call))

    def start_chunked(self, call: Call, request: Pieces) -> Any:
        """Start to send a request in chunks. Give the call, which yields its reply's."""
        return self._chunked(chunks.cut(request, call.op.method), **self._settings(call))

    def _settings(self, call: Call) -> dict[str, Any]:
        headers = self._endpoint.standing_headers | call.headers()
        return {"timeout": self._endpoint.timeout, "metadata": list(headers.items())}


def target_of(endpoint: Endpoint) -> str:
    """Give the URL's host and port, as gRPC names them."""
    url = urlsplit(endpoint.url)
    if url.path.strip("/") or url.query or "@" in url.netloc:
        detail = f"A gRPC URL has a host and a port and no more, as in grpc://localhost:{_PORT}."
        raise InvalidInputError(detail, code="invalid_url")
    if url.port is None:
        return f"dns:///{url.netloc.rstrip(':')}:{_TLS_PORT if endpoint.is_secure else _PORT}"
    return f"dns:///{url.netloc}"


def _is_long(request: Pieces) -> bool:
    return sum(map(len, request)) > _LONG_BYTES


def _read_pems(endpoint: Endpoint) -> _Pems:
    paths = (endpoint.ca_file, endpoint.key_file or endpoint.cert_file, endpoint.cert_file)
    return [path.read_bytes() if path else None for path in paths]


@contextmanager
def _translated_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except DecodeError as failure:
        raise _foreign_error(grpc.StatusCode.OK, str(failure), endpoint) from None
    except grpc.RpcError as failure:
        error = _error_for(failure, endpoint)
        try:
            raise error from None
        finally:
            error.__context__ = None  # Dask pickles an error's chain, and gRPC's holds a lock.


def _error_for(failure: grpc.RpcError, endpoint: Endpoint) -> GridwarpError:
    trailers = list[Any](failure.trailing_metadata() or ())
    if error := statuses.from_trailers(trailers):
        error.request_id = dict(trailers).get("x-request-id", "")
        return error
    return _foreign_error(failure.code(), failure.details() or "", endpoint)


def _foreign_error(code: grpc.StatusCode, details: str, endpoint: Endpoint) -> GridwarpError:
    """Give the error for a call that gRPC itself or a proxy ended."""
    match code:
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return endpoint.timed_out()
        case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED:
            # A stopping server cancels the calls that no handler has yet. They can be sent again.
            return endpoint.unreachable(details)
        case grpc.StatusCode.UNAUTHENTICATED:
            return AuthenticationError(f"{endpoint.shown_url} wants a valid `api_key` ({details}).")
        case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
            return TooLargeError(
                f"The request is longer than the server's `max_body_bytes` ({details}). "
                "Send less at a time."
            )
    detail = (
        f"{endpoint.shown_url} answered {code.name} ({details}), and not as gridwarp does. "
        "Check the URL and any proxy in between."
    )
    return ServerError(detail, code="unexpected_reply", status=502)
