"""Send a call, retry it while the server is busy or down, and upload again a field that it lost.

The logic is written once, as coroutines. For a blocking client nothing in them ever suspends, so
`finish` can run them without an event loop.
"""

import asyncio
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar, cast

import tenacity

from gridwarp._client.inputs import LoadedPart, StoredField
from gridwarp._client.preparing import PreparedCall
from gridwarp.contract import tracing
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


class RetryPolicy:
    """A client's retry settings, and whether its server has answered so far.

    If a server that has answered before is down, it is assumed to be restarting, and calls wait
    for it. If it has never answered, the address is probably wrong, and calls fail early.
    """

    def __init__(self, retries: int, timeout: float | None = None) -> None:
        if retries < 0:
            raise InvalidInputError("`retries` must be 0 or more.", code="invalid_option")
        self.retries = retries
        self.is_default = isinstance(retries, _DefaultRetries)
        self.timeout = timeout or math.inf
        self._has_answered = False
        self._is_given_up = False

    @property
    def awaits_restart(self) -> bool:
        return self.is_default and self._has_answered and not self._is_given_up

    def note(self, error: BaseException | None) -> None:
        """Record the outcome of an attempt. `error` is None if it succeeded."""
        if error is None:
            self._has_answered, self._is_given_up = True, False
        elif isinstance(error, GridwarpError) and error.code not in _NOT_FROM_GRIDWARP:
            self._has_answered = True
            self._is_given_up &= _is_down(error)

    def give_up(self) -> None:
        """Stop waiting for a restart until the server is back, so that later calls fail early."""
        self._is_given_up = True


class CallSender(ABC):
    """Sends calls to a service. Every op is a pure function, so any of them may be sent twice."""

    def __init__(self, send: Callable[[Call], Any], policy: RetryPolicy) -> None:
        self._send_once = send
        self._policy = policy

    async def send(self, prepared: PreparedCall) -> Reply:
        """Send a call. A stored field goes by its id, and is uploaded if the server lacks it."""
        if ids := {field: field.id for field in prepared.stored_fields}:
            with suppress(FieldNotStoredError):
                return await self._send(prepared.to_call(ids))
            with suppress(FieldNotStoredError, TooLargeError):
                for field in ids:
                    ids[field] = (await self.store_field(field._file, field._options)).id
                return await self._send(prepared.to_call(ids))
        # Behind a load balancer the upload and the call may reach different replicas. The field
        # then travels with the call, until every replica has had its turn at an upload.
        return await self._send(prepared.to_call())

    async def store_field(self, file: LoadedPart, options: FieldOptions) -> StoredField:
        """Upload a field. It must be a file, so that its id is the same over every transport."""
        reply = await self._send(Call(STORE_FIELD, {"field": [file.content]}, options))
        return StoredField(reply.field_id, file, options)

    async def _send(self, call: Call) -> Reply:
        started = time.monotonic()
        # Setting tenacity up would take a tenth of a small call, so the first attempt goes without.
        try:
            reply = await self._traced_attempt(call)
        except GridwarpError as error:
            failures = [error]
        else:
            self._policy.note(None)
            return reply

        async def attempt() -> Reply:
            if failures:
                raise failures.pop()
            return await self._traced_attempt(call)

        attempts = _Attempts(self._policy, started)
        retrying = tenacity.AsyncRetrying(
            sleep=self._sleep,
            retry=attempts.retry,
            wait=attempts.wait,
            stop=attempts.stop,
            reraise=True,
        )
        return await retrying(attempt)

    async def _traced_attempt(self, call: Call) -> Reply:
        with tracing.span(f"gridwarp {call.op.route}", "CLIENT", {"gridwarp.op": call.op.route}):
            return await self._attempt(call)

    @abstractmethod
    async def _attempt(self, call: Call) -> Reply: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...


class AsyncSender(CallSender):
    """A sender for a `send` that is awaited."""

    async def _attempt(self, call: Call) -> Reply:
        return cast(Reply, await self._send_once(call))

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class BlockingSender(CallSender):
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


class _DefaultRetries(int):
    """Marks `retries` as left out. The same number, if the caller gives it, is a hard limit."""


DEFAULT_RETRIES: int = _DefaultRetries(3)

# A server may take 30 s to drain and about 10 s to start.
_RESTART_SECONDS = 60.0
_FIRST_WAIT, _RESTART_WAIT, _LONGEST_WAIT = 0.25, 1.0, 30.0
# 504 is not retried, since the job would time out again. Nor is gridwarp's own 500, since that job
# may have crashed two workers already.
_DOWN = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_NOT_FROM_GRIDWARP = ("unreachable", "timeout", "unexpected_reply", "forked")


class _Attempts:
    """The retry state of one call. tenacity calls `retry`, `wait` and `stop`, in that order."""

    def __init__(self, policy: RetryPolicy, started: float) -> None:
        self._policy = policy
        self._deadline = started + policy.timeout
        self._is_restarting = False
        self._counted = 0

    def retry(self, state: tenacity.RetryCallState) -> bool:
        self._policy.note(error := _error_of(state))
        if not isinstance(error, GridwarpError):
            return False
        self._is_restarting = _is_down(error) and self._policy.awaits_restart
        may_pass = _is_down(error) or error.status == HTTPStatus.TOO_MANY_REQUESTS
        # An early retry would be refused, so a long `Retry-After` is left to the caller.
        return may_pass and (error.retry_after or 0) <= _LONGEST_WAIT

    def wait(self, state: tenacity.RetryCallState) -> float:
        """Give the seconds to sleep: `Retry-After` or an exponential backoff, plus jitter."""
        longest = _RESTART_WAIT if self._policy.is_default else _LONGEST_WAIT
        doubling = tenacity.wait_exponential(_FIRST_WAIT, longest)(state)
        asked = getattr(_error_of(state), "retry_after", None) or 0
        return max(asked, doubling) * random.uniform(1, 1.5)

    def stop(self, state: tenacity.RetryCallState) -> bool:
        if self._is_restarting:
            # These attempts are not counted, which keeps the retries for a full, new server.
            now = time.monotonic()
            self._deadline = min(self._deadline, now + _RESTART_SECONDS)
            if now + state.upcoming_sleep < self._deadline:
                return False
            self._policy.give_up()
        self._counted += 1
        failures = state.attempt_number if _is_down(_error_of(state)) else self._counted
        return failures > self._policy.retries


def _error_of(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _is_down(error: BaseException | None) -> bool:
    """Tell whether a restart of the server could have caused this error."""
    if not isinstance(error, GridwarpError):
        return False
    # Some proxies, Ray's among them, answer 500 for a replica that died.
    return error.status in _DOWN or (error.status, error.code) == (500, "unexpected_reply")
