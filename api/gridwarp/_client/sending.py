"""Get a call through: try again when the server is busy, and put back a field that it forgot.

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
    """A client's settings for retries, and what its calls have learnt of the server.

    A server that has answered before is taken to be restarting, and any other for a wrong address.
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
        """Learn from an attempt, which succeeded if it has no error."""
        if error is None:
            self._has_answered, self._is_given_up = True, False
        elif isinstance(error, GridwarpError) and error.code not in _NOT_FROM_GRIDWARP:
            self._has_answered = True
            self._is_given_up &= _is_down(error)

    def give_up(self) -> None:
        """Until the server is back, so that a thousand images do not each wait for it."""
        self._is_given_up = True


class CallSender(ABC):
    """Sends calls to a service. Every op is a pure function, so any of them may be sent twice."""

    def __init__(self, send: Callable[[Call], Any], policy: RetryPolicy) -> None:
        self._send_once = send
        self._policy = policy

    async def send(self, prepared: PreparedCall) -> Reply:
        if field := prepared.stored:
            with suppress(FieldNotStoredError):
                return await self._send(prepared.to_call(field.id))
            with suppress(FieldNotStoredError, TooLargeError):
                field = await self.store_field(field._file, field._options)
                return await self._send(prepared.to_call(field.id))
        # Behind a load balancer the upload and the call may reach different replicas. The field
        # then travels with the call, until every replica has had its turn at an upload.
        return await self._send(prepared.to_call())

    async def store_field(self, file: LoadedPart, options: FieldOptions) -> StoredField:
        """It takes a file and no array, so that the id is the same over every transport."""
        reply = await self._send(Call(STORE_FIELD, {"field": [file.content]}, options))
        return StoredField(reply.field_id, file, options)

    async def _send(self, call: Call) -> Reply:
        started = time.monotonic()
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

        attempts = _Attempts(self._policy, started)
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
    """Tells `retries` that was left out from the same number given, which is a hard limit."""


DEFAULT_RETRIES: int = _DefaultRetries(3)

# A drain may take 30 s, and a start about 10.
_RESTART_SECONDS = 60.0
_FIRST_WAIT, _RESTART_WAIT, _LONGEST_WAIT = 0.25, 1.0, 30.0
# Not 504: a job that ran out of time once would cost that time again. Not our own 500: it may
# have killed two workers already.
_DOWN = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_NOT_FROM_GRIDWARP = ("unreachable", "timeout", "unexpected_reply", "forked")


class _Attempts:
    """One call's course under a policy. Its methods are tenacity's hooks, in their order."""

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
        # Coming back early would be no use, so a longer wait than ours is the caller's to decide.
        return may_pass and (error.retry_after or 0) <= _LONGEST_WAIT

    def wait(self, state: tenacity.RetryCallState) -> float:
        """What the server asked for or a doubling wait, stretched so that clients drift apart."""
        longest = _RESTART_WAIT if self._policy.is_default else _LONGEST_WAIT
        doubling = tenacity.wait_exponential(_FIRST_WAIT, longest)(state)
        asked = getattr(_error_of(state), "retry_after", None) or 0
        return max(asked, doubling) * random.uniform(1, 1.5)

    def stop(self, state: tenacity.RetryCallState) -> bool:
        if self._is_restarting:
            # These attempts use no retries: a server that is just back is often full.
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
    """Whether a restart may be the cause."""
    if not isinstance(error, GridwarpError):
        return False
    # Some proxies, Ray's among them, answer 500 for a replica that died.
    return error.status in _DOWN or (error.status, error.code) == (500, "unexpected_reply")
