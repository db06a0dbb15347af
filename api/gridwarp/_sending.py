"""Get a call through: try again when the server is busy, and put back a field that it forgot."""

import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar

import tenacity

from gridwarp._calls import Call
from gridwarp._errors import FieldNotStoredError, GridwarpError, InvalidInputError, TooLargeError
from gridwarp._schemas import Schema, VectorAxis
from gridwarp._transport import AsyncConnection, Connection, Endpoint, Reply, Transport
from gridwarp._uploads import StoredField, Upload

T = TypeVar("T")

DEFAULT_RETRIES = 3

# Not 504: a job that ran out of time once would cost that time again. Not our own 500: it may
# have killed two workers already.
_PASSING = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0


class Sender:
    """Sends calls to a service. Every op is a pure function, so any of them may be sent twice."""

    def __init__(self, transport: Transport, retries: int) -> None:
        self._transport = transport
        self._policy = _policy(retries)

    def send(self, call: Call) -> Reply:
        run = self._transport.backward if call.is_backward else self._transport.run
        if field := call.stored:
            with suppress(FieldNotStoredError):
                return self._retrying(run, *call.request(field.id))
            with suppress(FieldNotStoredError, TooLargeError):
                field = self.store_field(field._upload, field._options)
                return self._retrying(run, *call.request(field.id))
        # Behind a load balancer the upload and the call may reach different replicas. The field
        # then travels with the call, until every replica has had its turn at an upload.
        return self._retrying(run, *call.request())

    def store_field(self, upload: Upload, keywords: Mapping[str, Any]) -> StoredField:
        form = _FieldOptions.parse(keywords).to_form()
        field_id = self._retrying(self._transport.store_field, upload.content, form)
        return StoredField(field_id, upload, form)

    def _retrying(self, attempt: Callable[..., T], *arguments: Any) -> T:
        return tenacity.Retrying(**self._policy)(attempt, *arguments)


class AsyncSender:
    """`Sender` for asyncio."""

    def __init__(self, transport: AsyncConnection, retries: int) -> None:
        self._transport = transport
        self._policy = _policy(retries)

    async def send(self, call: Call) -> Reply:
        run = self._transport.backward if call.is_backward else self._transport.run
        if field := call.stored:
            with suppress(FieldNotStoredError):
                return await self._retrying(run, *call.request(field.id))
            with suppress(FieldNotStoredError, TooLargeError):
                field = await self.store_field(field._upload, field._options)
                return await self._retrying(run, *call.request(field.id))
        return await self._retrying(run, *call.request())

    async def store_field(self, upload: Upload, keywords: Mapping[str, Any]) -> StoredField:
        form = _FieldOptions.parse(keywords).to_form()
        field_id = await self._retrying(self._transport.store_field, upload.content, form)
        return StoredField(field_id, upload, form)

    async def _retrying(self, attempt: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        return await tenacity.AsyncRetrying(**self._policy)(attempt, *arguments)


class _FieldOptions(Schema):
    field_key: str | None = None
    vector_axis: VectorAxis | None = None


def _policy(retries: int) -> dict[str, Any]:
    if retries < 0:
        raise InvalidInputError("`retries` must be 0 or more.", code="invalid_option")
    return {
        "retry": tenacity.retry_if_exception(_may_pass),
        "wait": _wait,
        "stop": tenacity.stop_after_attempt(1 + retries),
        "reraise": True,
    }


def _may_pass(error: BaseException) -> bool:
    if not isinstance(error, GridwarpError):
        return False
    # Some proxies, Ray's among them, answer 500 for a replica that died.
    is_proxys_500 = (error.status, error.code) == (500, "unexpected_reply")
    # Coming back early would be no use, so a longer wait than ours is the caller's to decide on.
    return (error.status in _PASSING or is_proxys_500) and (error.retry_after or 0) <= _LONGEST_WAIT


def _wait(state: tenacity.RetryCallState) -> float:
    """What the server asked for or a doubling wait, stretched so that clients drift apart."""
    error = state.outcome and state.outcome.exception()
    doubling = tenacity.wait_exponential(_FIRST_WAIT, _LONGEST_WAIT)(state)
    return max(getattr(error, "retry_after", None) or 0, doubling) * random.uniform(1, 1.5)


# A transport's library is slow to import, so only the one in use is loaded.


def connect(endpoint: Endpoint) -> Connection:
    if endpoint.scheme.startswith("grpc"):
        from gridwarp._grpc import GrpcTransport

        return GrpcTransport(endpoint)
    from gridwarp._http import HttpTransport

    return HttpTransport(endpoint)


def connect_async(endpoint: Endpoint) -> AsyncConnection:
    if endpoint.scheme.startswith("grpc"):
        from gridwarp._grpc import AsyncGrpcTransport

        return AsyncGrpcTransport(endpoint)
    from gridwarp._http import AsyncHttpTransport

    return AsyncHttpTransport(endpoint)
