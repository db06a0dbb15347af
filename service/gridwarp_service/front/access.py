"""Who may call, and the record of each call: its id, its count in the metrics and its log line."""

import asyncio
import hashlib
import hmac
import json
import logging
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

from gridwarp import AuthenticationError, GridwarpError, RequestError, ServerError
from gridwarp.contract import tracing
from gridwarp.contract.calls import Reply
from gridwarp_service.hub.hub import Hub
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.logs import current_request_id
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp.requests")

# HTTP has no status for a client that left. This is the one that proxies log.
_CLIENT_LEFT = "client_left", 499
_RECORD_DELAY_SECONDS = 0.02
_HARMLESS = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_SENDABLE = re.compile(r"[!-~]+")


class Keys:
    """The keys that callers may send. With none, everyone is let in."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._digests = list(map(_digest, keys))

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """Read the keys of the settings `api_key` and `api_key_file`."""
        return cls(_read(settings))

    @property
    def are_required(self) -> bool:
        return bool(self._digests)

    def check(self, authorization: str) -> None:
        """Raise `AuthenticationError` unless this `Authorization` header holds one of the keys."""
        if not self.are_required:
            return
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise AuthenticationError(
                "This server needs an API key. Send it as `Authorization: Bearer KEY`, "
                "or give the SDK `api_key`."
            )
        # Digests are of one length and all are compared, so the time taken tells nothing of a key.
        given = _digest(key.strip())
        if not sum(hmac.compare_digest(given, digest) for digest in self._digests):
            raise AuthenticationError("The API key is not one of this server's. Check `api_key`.")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="backslashreplace")).digest()


def _read(settings: Settings) -> Iterator[str]:
    if settings.api_key is not None:
        yield from _checked("api_key", settings.api_key.get_secret_value().split(","))
    if (file := settings.api_key_file) is not None:
        try:
            content = file.read_bytes()
        except OSError as error:
            detail = f"Setting `api_key_file`: cannot read {file}: {error.strerror}."
            raise StartupError(detail) from None
        lines = content.decode(json.detect_encoding(content), errors="replace").splitlines()
        uncommented = [line for line in lines if not line.lstrip().startswith("#")]
        yield from _checked("api_key_file", uncommented)


def _checked(setting: str, entries: list[str]) -> list[str]:
    keys = [key for entry in entries if (key := entry.strip())]
    if not keys:  # Whoever set it meant to shut the door, so it must not be left open.
        raise StartupError(f"Setting `{setting}`: it holds no key.")
    if not all(map(_SENDABLE.fullmatch, keys)):
        raise StartupError(f"Setting `{setting}`: a key holds a space or a character beyond ASCII.")
    return keys


def choose_request_id(given: str) -> str:
    """Keep the caller's id if it can do no harm in a header or a log. Otherwise make one."""
    return given if _HARMLESS.fullmatch(given) else os.urandom(16).hex()


def client_left() -> RequestError:
    """Make the error for a client that has left. Only the log and the metrics see it."""
    return RequestError("The client left before its reply.", code="client_left")


class Caller(NamedTuple):
    """What a request's headers say of it."""

    transport: Literal["rest", "grpc", "socket", "local"]
    request_id: str
    address: str | None
    headers: Mapping[str, Any] | None = None
    """All of them, by lower-case name. Some may name the trace that the request belongs to."""


class RequestRecord:
    """A block that serves one request. However it ends, it is counted, logged and traced once.

    A bug's exception goes to the log, and leaves the block as a `ServerError`.
    """

    def __init__(self, caller: Caller, route: str, records: "Records") -> None:
        self.caller = caller
        self.route = route
        """Where only the message tells which op it is, set this once that is read."""
        self._records = records
        self._timing: Mapping[str, float] = {}
        self._job: dict[str, Any] = {}
        self._trace: dict[str, str] = {}

    def note(self, reply: Reply) -> None:
        """Record how the request's job was run, if it had one."""
        if reply.timing:
            self._timing = reply.timing
            self._job = {"batch_size": reply.batch_size, "backend": reply.backend}

    def __enter__(self) -> Self:
        self._began = time.perf_counter()
        self._outer_id = current_request_id.set(self.caller.request_id)
        self._tracing: AbstractContextManager[Any] = tracing.span(
            self.route, "SERVER", {"gridwarp.op": self.route}, self.caller.headers
        )
        self._span = self._tracing.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._seconds = time.perf_counter() - self._began
        if self._span:
            self._describe(self._span)
        self._tracing.__exit__(kind, error, _)
        current_request_id.reset(self._outer_id)
        if error:
            self._records.flush()  # So that the log stays in order.
        match error:
            case None:
                self._records.add(self)
            case asyncio.CancelledError() | GridwarpError(code="client_left"):
                self.write(*_CLIENT_LEFT)
            case GridwarpError():
                self.write(error.code, error.status, error.detail)
            case Exception():
                self.write(ServerError.code, ServerError.status, bug=error)
                raise ServerError("The server failed. Its log has the cause.") from None

    def _describe(self, span: Any) -> None:
        transport, request_id, *_ = self.caller
        facts = {"op": self.route, "transport": transport, "request_id": request_id, **self._job}
        span.update_name(self.route)
        span.set_attributes({f"gridwarp.{name}": value for name, value in facts.items()})
        ids = span.get_span_context()
        self._trace = {"trace_id": f"{ids.trace_id:032x}", "span_id": f"{ids.span_id:016x}"}

    def write(
        self, code: str = "ok", status: int = 200, detail: str = "", bug: Exception | None = None
    ) -> None:
        """Count the request in the metrics, and log it."""
        (transport, request_id, address, _), seconds = self.caller, self._seconds
        summary = RequestSummary(transport, self.route, code, status, seconds, self._timing)
        self._records.hub.count(summary)
        level = (
            logging.INFO if status < 500 else logging.ERROR if status == 500 else logging.WARNING
        )
        # A local caller gets each error itself, so its log has only a bug's traceback.
        if transport == "local" and not bug:
            level = logging.DEBUG
        if logger.isEnabledFor(level):
            facts = {
                "transport": transport,
                "op": self.route,
                "status": status,
                "code": code,
                "client": address,
                "duration_ms": round(1000 * seconds, 2),
                **{f"{stage}_ms": round(each, 2) for stage, each in self._timing.items()},
                **self._job,
                **self._trace,
            }
            line = f"{transport} {self.route} {status} {code} in {1000 * seconds:.1f} ms. {detail}"
            outer_id = current_request_id.set(request_id)
            logger.log(level, line.rstrip(), extra={"facts": facts}, exc_info=bug)
            current_request_id.reset(outer_id)


class Records:
    """Writes the records of successful requests a moment later, several at a time.

    No reply then waits for the log, and the code that writes it is in the processor's cache.
    """

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self._waiting: list[RequestRecord] = []

    def add(self, record: RequestRecord) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_later(_RECORD_DELAY_SECONDS, self.flush)
        self._waiting.append(record)

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        for record in waiting:
            record.write()
