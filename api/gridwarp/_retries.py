"""Whether a call that failed is sent again, and when."""

import math
import random
import time
from http import HTTPStatus

import tenacity

from gridwarp.contract.errors import GridwarpError, InvalidInputError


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


class RetryPolicy:
    """A client's settings for retries, and what its calls have learnt of the server.

    A server that has answered before is taken to be restarting, and any other for a wrong address.
    """

    def __init__(self, retries: int, timeout: float | None = None) -> None:
        if retries < 0:
            raise InvalidInputError("`retries` must be 0 or more.", code="invalid_option")
        self.retries = retries
        self.timeout = timeout or math.inf
        self._has_answered = False
        self._is_given_up = False

    @property
    def awaits_restart(self) -> bool:
        is_default = isinstance(self.retries, _DefaultRetries)
        return is_default and self._has_answered and not self._is_given_up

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


class Attempts:
    """One call's course under a policy. Its methods are tenacity's hooks, in their order."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._deadline = time.monotonic() + policy.timeout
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
        is_default = isinstance(self._policy.retries, _DefaultRetries)
        longest = _RESTART_WAIT if is_default else _LONGEST_WAIT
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
