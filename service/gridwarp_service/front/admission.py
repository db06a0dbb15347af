"""Who is let in, how long each step may take, and draining: the same for every transport."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Awaitable, Callable, Iterator
from types import TracebackType
from typing import Self

from gridwarp import GridwarpError, OverloadedError, RequestError, UnavailableError
from gridwarp_service.front.access import client_left
from gridwarp_service.memory.arena import Arena
from gridwarp_service.settings import Settings

WaitForHangup = Callable[[], Awaitable[object]]
"""Returns once a request's client has left."""

UPLOAD_STALL_SECONDS, DOWNLOAD_STALL_SECONDS = 1.0, 5.0
"""A transfer that makes no progress for this long is stalled."""

_CHECK_SECONDS = 0.1
# Most requests end sooner, and so never need the task that waits for a hang-up.
_HANGUP_SECONDS = 0.05
# For listeners, event loops, files that are read, and the pipes of workers and their replacements.
_RESERVED_DESCRIPTORS = 64
# A connection takes one on each port. On the socket, its memory and that mapping take two more.
_DESCRIPTORS_ON_PORTS, _DESCRIPTORS_ON_SOCKET = 2, 3
_STOPPING = "The server is stopping. Send the request again, to another replica if there is one."


class Admission:
    """Counts the requests in progress, keeps their deadlines, and ends stalled transfers."""

    def __init__(self, settings: Settings, arena: Arena) -> None:
        self.count = 0
        """How many requests this front has in progress."""
        self.total = 0
        """How many it has ever admitted."""
        self.is_draining = False
        self.is_out_of_time = False
        """Whether the drain has lasted for `drain_seconds`."""
        self.deadlines: set[Deadline] = set()
        self.stalls_at: dict[Callable[[], None], float] = {}
        """For each transfer that holds memory: how to end it, and when it counts as stalled."""
        self._settings = settings
        self._arena = arena
        self._drained = asyncio.Event()

    @contextlib.contextmanager
    def admit(self) -> Iterator[None]:
        """Count a request for the length of the block, or refuse it before it is read.

        It takes no place in the queue yet, so uploads that never end keep nobody out.
        """
        if self.is_draining:
            raise UnavailableError(_STOPPING)
        if self._arena.places.total >= self._settings.max_requests:
            raise self._queue_is_full()
        self.count += 1
        self.total += 1
        self._arena.requests.add(1)
        try:
            yield
        finally:
            self._arena.requests.add(-1)
            self.count -= 1
            if self.is_draining and not self.count:
                self._drained.set()

    @contextlib.contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Hold one of the `max_requests` places for the length of the block, or refuse."""
        if not self._arena.places.add_within(1, self._settings.max_requests):
            raise self._queue_is_full()
        try:
            yield
        finally:
            self._arena.places.add(-1)

    def uploading(self) -> "Deadline":
        """Give the deadline for reading a request."""
        return Deadline(self, self._settings.upload_timeout_seconds, _slow_upload)

    def working(self) -> "Deadline":
        """Give the deadline from a whole request to its reply."""
        return Deadline(self, self._settings.request_timeout_seconds, _slow_work)

    def downloading(self) -> "Deadline":
        """Give the deadline for the client to take a reply."""
        return Deadline(self, self._settings.download_timeout_seconds, _slow_download)

    async def end_stalled_transfers(self) -> None:
        """For ever, end this front's stalled transfers whenever any front is short of memory."""
        budget = self._arena.budget
        refusals = budget.refusals.total
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            before, refusals = refusals, budget.refusals.total
            if refusals > before or budget.in_use > self._arena.largest:
                now = time.monotonic()
                for end in [end for end, due in self.stalls_at.items() if due < now]:
                    del self.stalls_at[end]
                    end()

    async def drain(self) -> None:
        """Admit no more. Return once the admitted have finished, or been told to go elsewhere."""
        self.is_draining = True
        if self.count:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), self._settings.drain_seconds)
        if self.count:
            self.is_out_of_time = True
            for deadline in self.deadlines:
                deadline.end(UnavailableError(_STOPPING))
            await self._drained.wait()

    def _queue_is_full(self) -> OverloadedError:
        limit = f"`max_requests` is {self._settings.max_requests:,}"
        return OverloadedError(f"The queue is full: {limit}. Try again shortly.")


class Deadline:
    """An `async with` block that raises a `GridwarpError` if it is late, or is ended early."""

    def __init__(
        self, admission: Admission, seconds: float, late: Callable[[float], GridwarpError]
    ) -> None:
        self._admission = admission
        self._seconds = seconds
        self._late = late
        self._timeout = asyncio.timeout(seconds)
        self._error: GridwarpError | None = None
        self._watcher: asyncio.Handle | asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._admission.is_out_of_time:
            raise UnavailableError(_STOPPING)
        await self._timeout.__aenter__()
        self._admission.deadlines.add(self)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._admission.deadlines.remove(self)
        self._admission.stalls_at.pop(self._end_as_stalled, None)
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
        try:
            await self._timeout.__aexit__(kind, error, None)
        except TimeoutError:
            raise self._error or self._late(self._seconds) from None
        finally:  # Either would tie the block's frame, and so its memory, into a cycle.
            del self._timeout, self._error

    def end(self, error: GridwarpError) -> None:
        """Interrupt the block now, and have it raise this error."""
        if not (self._error or self._timeout.expired()):
            self._error = error
            self._timeout.reschedule(0)

    def end_if_stalled(self, seconds: float) -> None:
        """Let a lack of memory end this transfer, unless this is called again within `seconds`."""
        self._admission.stalls_at[self._end_as_stalled] = time.monotonic() + seconds

    def end_on_hangup(self, wait_for_hangup: WaitForHangup) -> None:
        """End the block if the client leaves."""

        async def watch() -> None:
            await wait_for_hangup()
            self.end(client_left())

        def begin_watching() -> None:
            self._watcher = asyncio.create_task(watch())

        self._watcher = asyncio.get_running_loop().call_later(_HANGUP_SECONDS, begin_watching)

    def _end_as_stalled(self) -> None:
        detail = "The transfer stalled while other requests needed its share of `memory_bytes`."
        code = self._late(self._seconds).code
        self.end(RequestError(f"{detail} Try again, without pauses.", code=code, status=408))


def raise_descriptor_limit() -> None:
    """Take all the descriptors that the system allows. Child processes inherit the limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses its own unlimited hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def connection_limit(settings: Settings) -> int:
    """Give how many connections one transport may hold without running out of descriptors."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return settings.max_connections
    each = _DESCRIPTORS_ON_PORTS + _DESCRIPTORS_ON_SOCKET * bool(settings.socket)
    share = (soft - _RESERVED_DESCRIPTORS) // each
    return max(min(settings.max_connections, share), 1)


def _slow_upload(seconds: float) -> GridwarpError:
    detail = f"The upload took longer than `upload_timeout_seconds`, {seconds:g}. Send it faster."
    return RequestError(detail, code="upload_timeout", status=408)


def _slow_download(seconds: float) -> GridwarpError:
    detail = f"The reply was not read within `download_timeout_seconds`, {seconds:g}."
    return RequestError(detail, code="download_timeout", status=408)


def _slow_work(seconds: float) -> GridwarpError:
    return UnavailableError(
        f"The request took longer than `request_timeout_seconds`, {seconds:g}. Try again when the "
        "server is less busy, or send less at a time.",
        code="deadline_exceeded",
        status=504,
    )
