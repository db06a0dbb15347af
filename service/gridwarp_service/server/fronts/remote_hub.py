"""A front's end of its link: the hub, from another process."""

import asyncio
import contextlib
import itertools
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVarTuple

from gridwarp_service.hub.hub import HubStatus
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.hub.scheduler import Job, JobReport, JobResult
from gridwarp_service.memory.arena import Arena
from gridwarp_service.memory.fields import Field
from gridwarp_service.protocol import Link, unless_error
from gridwarp_service.server.fronts.link import FrontLink

_Ts = TypeVarTuple("_Ts")
_Method = Callable[[FrontLink, int, *_Ts], None]


class RemoteHub:
    """A `Hub`, and its `FieldStore`. Answers arrive only while `listen` runs."""

    def __init__(self, link: Link, arena: Arena, status: HubStatus) -> None:
        self.arena = arena
        self.status = status
        self.fields = self
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        # Beside each future, the memory that must stay out of reuse until the hub has answered.
        self._open: dict[int, tuple[asyncio.Future[Any], object]] = {}

    @property
    def host_backend(self) -> str | None:
        return self.status.host_backend

    async def listen(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):  # This process ends with the hub's.
            while True:
                self._take(*await self._link.receive())

    async def run(self, job: Job) -> JobReport:
        number = next(self._numbers)
        arguments = job.packed, job.task_count, job.nbytes, job.work, job.request_id
        try:
            result: JobResult = await self._ask(number, FrontLink.run, *arguments, holding=job)
        except asyncio.CancelledError:
            self._tell(number, FrontLink.withdraw)
            raise
        return unless_error(result)

    def count(self, summary: RequestSummary) -> None:
        self._tell(next(self._numbers), FrontLink.count, summary)

    async def scrape(self, accept: str) -> tuple[bytes, str]:
        answer = await self._ask(next(self._numbers), FrontLink.scrape, accept)
        page, media_type = unless_error(answer)
        return page, media_type

    async def describe(self) -> dict[str, Any]:
        return dict(unless_error(await self._ask(next(self._numbers), FrontLink.describe)))

    async def find_field(self, id: str) -> Field | None:
        # A field that is lent must be returned, even if its request has ended meanwhile.
        return await asyncio.shield(self._borrow(id))

    def find(self, id: str) -> Field | None:
        field: Field | None = self._from_thread(self._borrow(id))
        return field

    async def _borrow(self, id: str) -> Field | None:
        number = next(self._numbers)
        if (found := await self._ask(number, FrontLink.borrow_field, id)) is None:
            return None
        span, header = found
        values = self.arena.at(span)
        weakref.finalize(values, self._return_field, number).atexit = False
        return Field(values, header)

    def put(self, id: str, decoded: memoryview, header: Any) -> None:
        span = self.arena.span_of(decoded)
        self._from_thread(self._ask(next(self._numbers), FrontLink.put_field, id, span, header))

    def _return_field(self, number: int) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and the link with it.
            self._loop.call_soon_threadsafe(self._tell, number, FrontLink.return_field)

    def _tell(self, number: int, method: _Method[*_Ts], *arguments: *_Ts) -> None:
        self._link.send((number, method, arguments))

    async def _ask(
        self, number: int, method: _Method[*_Ts], *arguments: *_Ts, holding: object = None
    ) -> Any:
        answer = self._loop.create_future()
        self._open[number] = answer, holding
        self._tell(number, method, *arguments)
        return await answer

    def _from_thread(self, asking: Coroutine[Any, Any, Any]) -> Any:
        return unless_error(asyncio.run_coroutine_threadsafe(asking, self._loop).result())

    def _take(self, number: int | None, answer: Any) -> None:
        if number is None:
            self.status = answer
            self._tell(next(self._numbers), FrontLink.acknowledge)
        elif not (future := self._open.pop(number)[0]).done():
            future.set_result(answer)
