"""Get a call through: try again when the server is busy, and put back a field that it forgot.

The logic is written once, as coroutines. For a blocking client nothing in them ever suspends, so
`finish` can run them without an event loop.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar, cast

import tenacity

from gridwarp._calls import PreparedCall
from gridwarp._inputs import StoredField, Upload
from gridwarp._retries import Attempts, RetryPolicy
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import FieldNotStoredError, GridwarpError, TooLargeError
from gridwarp.contract.ops import STORE_FIELD
from gridwarp.contract.options import FieldOptions

T = TypeVar("T")


class Sender(ABC):
    """Sends calls to a service. Every op is a pure function, so any of them may be sent twice."""

    def __init__(self, send: Callable[[Call], Any], policy: RetryPolicy) -> None:
        self._send_once = send
        self._policy = policy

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

    async def _send(self, call: Call) -> Reply:
        attempts = Attempts(self._policy)
        try:  # Setting tenacity up would take a tenth of a small call, so it waits for a failure.
            reply = await self._attempt(call)
        except GridwarpError as error:
            failures = [error]
        else:
            self._policy.note(None)
            return reply

        async def attempt() -> Reply:
            if failures:
                raise failures.pop()
            return await self._attempt(call)

        retrying = tenacity.AsyncRetrying(
            sleep=self._sleep,
            retry=attempts.retry,
            wait=attempts.wait,
            stop=attempts.stop,
            reraise=True,
        )
        return await retrying(attempt)

    @abstractmethod
    async def _attempt(self, call: Call) -> Reply: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...


class AsyncSender(Sender):
    """A sender for a `send` that is awaited."""

    async def _attempt(self, call: Call) -> Reply:
        return cast(Reply, await self._send_once(call))

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class BlockingSender(Sender):
    """A sender whose coroutines block the thread in place of suspending."""

    async def _attempt(self, call: Call) -> Reply:
        return cast(Reply, self._send_once(call))

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run one of a blocking sender's coroutines to its end."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking sender never suspends")
