"""Lets a front use the hub from another process, through a link that carries no pixels.

`RemoteHub` is the front's end of the link, and `FrontSession` is the hub's.

hub → front   FrontConfig, once
front → hub   None once it listens, or the StartupError that it then exits with
front → hub   (number, a method of FrontSession, its arguments), at any time
hub → front   (number, answer) in any order, and (None, HubStatus) when that changes

The status is also sent at intervals. The front answers each with `acknowledge`, which shows that
its event loop is not blocked.
"""

import asyncio
import contextlib
import itertools
import logging
import weakref
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, TypeVarTuple

from gridwarp import GridwarpError, ServerError
from gridwarp_service.front.access import Keys
from gridwarp_service.hub.hub import HubStatus, LocalHub
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.hub.scheduler import Job, JobReport, JobResult
from gridwarp_service.memory.arena import Arena, Regions, Span
from gridwarp_service.memory.fields import Field
from gridwarp_service.protocol import Link, PackedJob, unless_error
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

NO_ANSWER = "does not answer"
_CHECKS_PER_TIMEOUT = 10


class FrontConfig(NamedTuple):
    front: int
    settings: Settings
    keys: Keys
    regions: Regions
    arena_fd: int
    listener_fd: int
    unix_fds: list[int]
    """That of the Unix socket's listener, if there is one."""
    grpc_port: int
    status: HubStatus


class FrontSession:
    """Answers one front's messages, and tracks its jobs and the stored fields that it uses."""

    def __init__(self, hub: LocalHub, link: Link) -> None:
        self._hub = hub
        self._link = link
        self._jobs: dict[int, Job] = {}
        self._borrowed: dict[int, Field] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()
        self._unacknowledged = 0

    async def serve(self) -> None:
        """Answer the front until it is gone, and then wait until no work uses its memory."""
        self._hub.watchers.append(self._send_status)
        try:
            self._send_status()
            while True:
                number, method, arguments = await self._link.receive()
                method(self, number, *arguments)
        except (EOFError, ConnectionError):
            pass
        except Exception:
            logger.exception("A front's link failed.")
        finally:
            self._hub.watchers.remove(self._send_status)
            for job in list(self._jobs.values()):
                self._hub.scheduler.withdraw(job)
        await asyncio.gather(*self._answering)
        while self._jobs:
            self._settled.clear()
            await self._settled.wait()
        self._borrowed.clear()

    async def wait_for_hang(self) -> str:
        """Wait until the front has been silent for `stall_timeout_seconds`, and say so."""
        # Counted in checks and not by the clock, which also runs while the whole machine is frozen.
        while self._unacknowledged < _CHECKS_PER_TIMEOUT:
            self._unacknowledged += 1
            self._send_status()
            await asyncio.sleep(self._hub.settings.stall_timeout_seconds / _CHECKS_PER_TIMEOUT)
        return NO_ANSWER

    def acknowledge(self, number: int) -> None:
        self._unacknowledged = 0

    def run(
        self, number: int, packed: PackedJob, tasks: int, nbytes: int, work: float, request_id: str
    ) -> None:
        """Queue a job. Its `JobResult` is sent once no worker can touch its memory any more."""
        self._jobs[number] = job = Job(packed, tasks, nbytes, work, request_id=request_id)
        self._hub.scheduler.submit(job, partial(self._settle, number))

    def withdraw(self, number: int) -> None:
        if number in self._jobs:
            self._hub.scheduler.withdraw(self._jobs[number])

    def borrow_field(self, number: int, id: str) -> None:
        """Answer with a field's span and header, or None, and keep it until `return_field`."""
        if field := self._hub.fields.find(id):
            self._borrowed[number] = field
        self._link.send(
            (number, field and (self._hub.arena.span_of(field.values.data), field.header))
        )

    def return_field(self, number: int) -> None:
        del self._borrowed[number]

    def put_field(self, number: int, id: str, span: Span, header: Any) -> None:
        values = self._hub.arena.at(span).data
        self._answer_later(number, asyncio.to_thread(self._hub.fields.put, id, values, header))

    def count(self, number: int, summary: RequestSummary) -> None:
        self._hub.count(summary)

    def scrape(self, number: int, accept: str) -> None:
        self._answer_later(number, self._hub.scrape(accept))

    def describe(self, number: int) -> None:
        self._answer_later(number, self._hub.describe())

    def _answer_later(self, number: int, work: Coroutine[Any, Any, object]) -> None:
        async def answer() -> None:
            try:
                self._link.send((number, await work))
            except GridwarpError as refusal:
                self._link.send((number, refusal))
            except Exception:
                logger.exception("The hub could not answer a front.")
                self._link.send((number, ServerError("The server failed. Its log has the cause.")))

        self._answering.add(task := asyncio.create_task(answer()))
        task.add_done_callback(self._answering.remove)

    def _settle(self, number: int, result: JobResult) -> None:
        del self._jobs[number]
        self._link.send((number, result))
        self._settled.set()

    def _send_status(self) -> None:
        self._link.send((None, self._hub.status))


_Ts = TypeVarTuple("_Ts")
_Method = Callable[[FrontSession, int, *_Ts], None]


class RemoteHub:
    """Implements `Hub` and `FieldStore` over the link. Answers arrive only while `listen` runs."""

    def __init__(self, link: Link, arena: Arena, status: HubStatus) -> None:
        self.arena = arena
        self.status = status
        self.fields = self
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        # Each open question's future, and the memory that must not be reused until its answer.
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
            result: JobResult = await self._ask(number, FrontSession.run, *arguments, holding=job)
        except asyncio.CancelledError:
            self._tell(number, FrontSession.withdraw)
            raise
        return unless_error(result)

    def count(self, summary: RequestSummary) -> None:
        self._tell(next(self._numbers), FrontSession.count, summary)

    async def scrape(self, accept: str) -> tuple[bytes, str]:
        answer = await self._ask(next(self._numbers), FrontSession.scrape, accept)
        page, media_type = unless_error(answer)
        return page, media_type

    async def describe(self) -> dict[str, Any]:
        return dict(unless_error(await self._ask(next(self._numbers), FrontSession.describe)))

    async def find_field(self, id: str) -> Field | None:
        # A borrowed field must be returned, even if its request is cancelled meanwhile.
        return await asyncio.shield(self._borrow(id))

    def find(self, id: str) -> Field | None:
        field: Field | None = self._from_thread(self._borrow(id))
        return field

    async def _borrow(self, id: str) -> Field | None:
        number = next(self._numbers)
        if (found := await self._ask(number, FrontSession.borrow_field, id)) is None:
            return None
        span, header = found
        values = self.arena.at(span)
        weakref.finalize(values, self._return_field, number).atexit = False
        return Field(values, header)

    def put(self, id: str, decoded: memoryview, header: Any) -> None:
        span = self.arena.span_of(decoded)
        self._from_thread(self._ask(next(self._numbers), FrontSession.put_field, id, span, header))

    def _return_field(self, number: int) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and the link with it.
            self._loop.call_soon_threadsafe(self._tell, number, FrontSession.return_field)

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
            self._tell(next(self._numbers), FrontSession.acknowledge)
        elif not (future := self._open.pop(number)[0]).done():
            future.set_result(answer)
