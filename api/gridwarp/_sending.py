"""Get a call through: try again when the server is busy, and put back a field that it forgot.

The logic is written once, as coroutines. For a blocking client nothing in them ever suspends, so
`finish` can run them without an event loop.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self, TypeVar, cast

import tenacity

from gridwarp._calls import PreparedCall
from gridwarp._inputs import StoredField, Upload
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import (
    FieldNotStoredError,
    GridwarpError,
    InvalidInputError,
    TooLargeError,
)
from gridwarp.contract.ops import STORE_FIELD
from gridwarp.contract.options import FieldOptions

T = TypeVar("T")

DEFAULT_RETRIES = 3

# Not 504: a job that ran out of time once would cost that time again. Not our own 500: it may
# have killed two workers already.
_PASSING = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0


class Sender:
    """Sends calls to a service. Every op is a pure function, so any of them may be sent twice."""

    def __init__(
        self,
        send: Callable[[Call], Awaitable[Reply]],
        retries: int,
        sleep: Callable[[float], Awaitable[None]] | None = None,
    ) -> None:
        if retries < 0:
            raise InvalidInputError("`retries` must be 0 or more.", code="invalid_option")
        self._send = tenacity.AsyncRetrying(
            sleep=sleep or asyncio.sleep,
            retry=tenacity.retry_if_exception(_may_pass),
            wait=_wait,
            stop=tenacity.stop_after_attempt(1 + retries),
            reraise=True,
        ).wraps(send)

    @classmethod
    def blocking(cls, send: Callable[[Call], Reply], retries: int) -> Self:
        """A sender whose coroutines block the thread in place of suspending."""

        async def send_now(call: Call) -> Reply:
            return send(call)

        async def sleep(seconds: float) -> None:
            time.sleep(seconds)  # noqa: ASYNC251

        return cls(send_now, retries, sleep)

    async def send(self, prepared: PreparedCall) -> Reply:
        if field := prepared.stored:
            with suppress(FieldNotStoredError):
                return await self._send(prepared.to_call(field.id))
            with suppress(FieldNotStoredError, TooLargeError):
                field = await self.store_field(field._upload, field._options)
                return await self._send(prepared.to_call(field.id))
        # Behind a load balancer the upload and the call may reach different replicas. The field
        # then travels with the call, until every replica has had its turn at an upload.
        return await self._send(prepared.to_call())

    async def store_field(self, file: Upload, options: FieldOptions) -> StoredField:
        """It takes a file and no array, so that the id is the same over every transport."""
        reply = await self._send(Call(STORE_FIELD, {"field": [file.content]}, options))
        return StoredField(reply.field_id, file, options)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run one of a blocking sender's coroutines to its end."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking sender never suspends")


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
