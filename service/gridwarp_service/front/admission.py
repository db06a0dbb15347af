"""Who is let in, how long each step may take, and draining: the same for every transport."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager

from gridwarp import GridwarpError, OverloadedError, RequestError, UnavailableError
from gridwarp_service.memory.arena import Arena
from gridwarp_service.settings import Settings

_STOPPING = "The server is stopping. Send the request again, to another replica if there is one."


class Admission:
    """Counts the requests in progress, and keeps their deadlines."""

    def __init__(self, settings: Settings, arena: Arena) -> None:
        self.count = 0
        """In this front. The queue's length is a limit on them all together."""
        self.total = 0
        """How many were ever admitted."""
        self.is_draining = False
        self._settings = settings
        self._arena = arena
        self._is_out_of_time = False
        self._timers: set[asyncio.Timeout] = set()
        self._idle = asyncio.Event()
        self._idle.set()

    @contextlib.contextmanager
    def admit(self) -> Iterator[None]:
        """Hold a place in the queue for the length of the block, or refuse at once."""
        if self.is_draining:
            raise UnavailableError(_STOPPING)
        if not self._arena.requests.add_within(1, limit := self._settings.max_requests):
            detail = f"The queue is full: `max_requests` is {limit:,}. Try again shortly."
            raise OverloadedError(detail)
        self.count += 1
        self.total += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._arena.requests.add(-1)
            self.count -= 1
            if not self.count:
                self._idle.set()

    def uploading(self) -> AbstractAsyncContextManager[None]:
        """The deadline for reading a request."""
        return self._deadline(self._settings.upload_timeout_seconds, _slow_upload)

    def working(self) -> AbstractAsyncContextManager[None]:
        """The deadline from a whole request to its reply."""
        return self._deadline(self._settings.request_timeout_seconds, _slow_work)

    def downloading(self) -> AbstractAsyncContextManager[None]:
        """The deadline for the client to take a reply."""
        return self._deadline(self._settings.download_timeout_seconds, _slow_download)

    async def drain(self) -> None:
        """Admit no more. Return once the admitted have finished, or been told to go elsewhere."""
        self.is_draining = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), self._settings.drain_seconds)
        if self.count:
            self._is_out_of_time = True
            for timer in self._timers:
                if not timer.expired():
                    timer.reschedule(0)
            await self._idle.wait()

    @contextlib.asynccontextmanager
    async def _deadline(
        self, seconds: float, late: Callable[[float], GridwarpError]
    ) -> AsyncIterator[None]:
        timer = asyncio.timeout(0 if self._is_out_of_time else seconds)
        try:
            async with timer:
                self._timers.add(timer)
                yield
        except TimeoutError:
            if not timer.expired():
                raise
            raise UnavailableError(_STOPPING) if self._is_out_of_time else late(seconds) from None
        finally:
            self._timers.discard(timer)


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
