"""Each request, on either transport, gets an id, a count in the metrics and a line in the log."""

import asyncio
import logging
import re
import time
import uuid
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

from gridwarp import GridwarpError, RequestError, ServerError
from gridwarp.contract.calls import Reply
from gridwarp_service.hub.hub import Hub
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.logs import current_request_id

logger = logging.getLogger("gridwarp.requests")

# HTTP has no status for a client that left. This is the one that proxies log.
_CLIENT_LEFT = "client_left", 499
_HARMLESS = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def choose_request_id(given: str) -> str:
    """The caller's own where it can do no harm in a header or a log, or else a new one."""
    return given if _HARMLESS.fullmatch(given) else uuid.uuid4().hex


def client_left() -> RequestError:
    """Nobody reads this reply, but the log and the metrics do."""
    return RequestError("The client left before its reply.", code="client_left")


class Caller(NamedTuple):
    """What a request's headers say of it."""

    transport: Literal["rest", "grpc"]
    request_id: str
    address: str | None


class RequestRecord:
    """A block that serves one request. However it ends, it is counted and logged once.

    A bug's exception goes to the log, and leaves the block as a `ServerError`.
    """

    def __init__(self, caller: Caller, route: str, hub: Hub) -> None:
        self.caller = caller
        self.route = route
        """Where only the message tells which op it is, set this once that is read."""
        self._hub = hub
        self._timing: Mapping[str, float] = {}
        self._job: Mapping[str, Any] = {}

    def note(self, reply: Reply) -> None:
        """Record how the request's job was run, if it had one."""
        if reply.timing:
            self._timing = reply.timing
            stages = {f"{stage}_ms": round(each, 2) for stage, each in reply.timing.items()}
            self._job = {**stages, "batch_size": reply.batch_size, "backend": reply.backend}

    def __enter__(self) -> Self:
        self._began = time.perf_counter()
        self._outer_id = current_request_id.set(self.caller.request_id)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        try:
            match error:
                case None:
                    self._record("ok", 200)
                case asyncio.CancelledError() | GridwarpError(code="client_left"):
                    self._record(*_CLIENT_LEFT)
                case GridwarpError():
                    self._record(error.code, error.status, error.detail)
                case Exception():
                    self._record(ServerError.code, ServerError.status, bug=error)
                    raise ServerError("The server failed. Its log has the cause.") from None
        finally:
            current_request_id.reset(self._outer_id)

    def _record(
        self, code: str, status: int, detail: str = "", bug: Exception | None = None
    ) -> None:
        seconds = time.perf_counter() - self._began
        transport, _, address = self.caller
        self._hub.count(RequestSummary(transport, self.route, code, status, seconds, self._timing))
        level = (
            logging.INFO if status < 500 else logging.ERROR if status == 500 else logging.WARNING
        )
        if logger.isEnabledFor(level):
            facts = {
                "transport": transport,
                "op": self.route,
                "status": status,
                "code": code,
                "client": address,
                "duration_ms": round(1000 * seconds, 2),
                **self._job,
            }
            summary = (
                f"{transport} {self.route} {status} {code} in {1000 * seconds:.1f} ms. {detail}"
            )
            logger.log(level, summary.rstrip(), extra=facts, exc_info=bug)
