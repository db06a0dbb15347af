"""Who is let in, how long each step may take, and draining: the same for every transport."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from gridwarp import GridwarpError, OverloadedError, RequestError, UnavailableError
from gridwarp_service.front.transfers import TICK_SECONDS, Progress, Transfer, Transfers
from gridwarp_service.memory.arena import Arena
from gridwarp_service.settings import Settings

_T = TypeVar("_T")
# Each pause is long enough for every front to have looked at its transfers. Together they outlast
# the grace of any transfer whose progress is seen.
_PAUSE_SECONDS, _MOST_PAUSES = 2 * TICK_SECONDS, 30
_STOPPING = "The server is stopping. Send the request again, to another replica if there is one."


class Admission:
    """Counts the requests in progress, and keeps their deadlines."""

    def __init__(self, settings: Settings, arena: Arena) -> None:
        self.count = 0
        """In this front. The queue's length is a limit on them all together."""
        self.total = 0
        """How many were ever admitted."""
        self.is_draining = False
        self.transfers = Transfers(arena, settings.max_requests)
        self._settings = settings
        self._arena = arena
        self._is_out_of_time = False
        self._timers: set[asyncio.Timeout] = set()
        self._admitted: set[int] = set()
        self._idle = asyncio.Event()
        self._idle.set()

    @contextlib.contextmanager
    def admit(self) -> Iterator[None]:
        """Hold a place in the queue for the length of the block, or refuse at once."""
        self._take_place()
        with self._holding_place():
            yield

    @contextlib.asynccontextmanager
    async def admit_patiently(self) -> AsyncIterator[None]:
        """As `admit`, but wait for a place as `patiently` does."""

        async def take_place() -> None:
            self._take_place()

        await self.patiently(take_place)
        with self._holding_place():
            yield

    async def patiently(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Try again after a 429, while its cause may be clients that have only just stalled."""
        for pauses in range(_MOST_PAUSES):
            try:
                return await attempt()
            except OverloadedError:
                if pauses and not self._arena.faltering.total:
                    raise
            await asyncio.sleep(_PAUSE_SECONDS)
        return await attempt()

    def uploading(self, progress: Progress | None = None) -> AbstractAsyncContextManager[None]:
        """The deadline for reading a request. It comes early if a stalled one's room is needed."""
        seconds = self._settings.upload_timeout_seconds
        return self._transferring(progress or Progress(), seconds, _slow_upload, _stalled_upload)

    def working(self) -> AbstractAsyncContextManager[object]:
        """The deadline from a whole request to its reply."""
        return self._deadline(self._settings.request_timeout_seconds, _slow_work)

    def downloading(self, held: int = 0) -> AbstractAsyncContextManager[None]:
        """Likewise for the client to take a reply, which holds so many bytes of the budget."""
        seconds = self._settings.download_timeout_seconds
        return self._transferring(Progress(held), seconds, _slow_download, _stalled_download)

    async def drain(self) -> None:
        """Admit no more. Return once the admitted have finished, or been told to go elsewhere."""
        self.is_draining = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), self._settings.drain_seconds)
        if self.count:
            self._is_out_of_time = True
            for timer in self._timers:
                _expire(timer)
            await self._idle.wait()

    def _take_place(self) -> None:
        if self.is_draining:
            raise UnavailableError(_STOPPING)
        if not self._arena.requests.add_within(1, limit := self._settings.max_requests):
            detail = f"The queue is full: `max_requests` is {limit:,}. Try again shortly."
            raise OverloadedError(detail)

    @contextlib.contextmanager
    def _holding_place(self) -> Iterator[None]:
        self.count += 1
        self.total += 1
        self._idle.clear()
        self._admitted.add(task := id(asyncio.current_task()))
        try:
            yield
        finally:
            self._admitted.discard(task)
            self._arena.requests.add(-1)
            self.count -= 1
            if not self.count:
                self._idle.set()

    @contextlib.asynccontextmanager
    async def _transferring(
        self,
        progress: Progress,
        seconds: float,
        late: Callable[[float], GridwarpError],
        stalled: Callable[[str], GridwarpError],
    ) -> AsyncIterator[None]:
        needed: list[str] = []

        def give_way(setting: str) -> None:
            needed.append(setting)
            _expire(timer)

        def why(seconds: float) -> GridwarpError:
            return stalled(needed[0]) if needed else late(seconds)

        has_place = id(asyncio.current_task()) in self._admitted  # A stream's replies have none.
        async with self._deadline(seconds, why) as timer:
            self.transfers.add(transfer := Transfer(progress, seconds, give_way, has_place))
            try:
                yield
            finally:
                self.transfers.remove(transfer)

    @contextlib.asynccontextmanager
    async def _deadline(
        self, seconds: float, late: Callable[[float], GridwarpError]
    ) -> AsyncIterator[asyncio.Timeout]:
        timer = asyncio.timeout(0 if self._is_out_of_time else seconds)
        try:
            async with timer:
                self._timers.add(timer)
                yield timer
        except TimeoutError:
            if not timer.expired():
                raise
            raise UnavailableError(_STOPPING) if self._is_out_of_time else late(seconds) from None
        finally:
            self._timers.discard(timer)


def _expire(timer: asyncio.Timeout) -> None:
    if not timer.expired():
        timer.reschedule(0)


def _stalled_upload(setting: str) -> GridwarpError:
    detail = (
        f"The upload fell behind while other requests needed its share of `{setting}`. "
        "Send it again, without pauses."
    )
    return RequestError(detail, code="upload_timeout", status=408)


def _stalled_download(setting: str) -> GridwarpError:
    detail = f"The reply lay unread while other requests needed its share of `{setting}`."
    return RequestError(detail, code="download_timeout", status=408)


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
