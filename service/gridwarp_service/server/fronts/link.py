"""The hub's end of a front's link. Pixels do not cross it.

hub → front   FrontConfig, once
front → hub   None once it listens, or the StartupError that it then exits with
front → hub   (number, a method of FrontLink, its arguments), at any time
hub → front   (number, answer) in any order, and (None, HubStatus) when that changes

The status is also sent at intervals. The front answers each with `acknowledge`, which shows that
its event loop is turning.
"""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any, NamedTuple

from gridwarp import GridwarpError, ServerError
from gridwarp_service.front.access import Keys
from gridwarp_service.hub.hub import HubStatus, LocalHub
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.hub.scheduler import Job, JobResult
from gridwarp_service.memory.arena import Regions, Span
from gridwarp_service.memory.fields import Field
from gridwarp_service.protocol import Link, PackedJob
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_CHECKS_PER_TIMEOUT = 10


class FrontConfig(NamedTuple):
    front: int
    settings: Settings
    keys: Keys
    regions: Regions
    arena_fd: int
    listener_fd: int
    grpc_port: int
    status: HubStatus


class FrontLink:
    """Answers one front, and keeps track of what it has asked for and borrowed."""

    def __init__(self, hub: LocalHub, link: Link) -> None:
        self._hub = hub
        self._link = link
        self._jobs: dict[int, Job] = {}
        self._borrowed: dict[int, Field] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()
        self._unacknowledged = 0

    async def serve(self) -> None:
        """Return once the front has gone, and nothing that it asked for touches its memory."""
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

    async def wait_for_hang(self) -> None:
        """Return once the front has been silent for `stall_timeout_seconds`."""
        # Counted in checks and not by the clock, which also runs while the whole machine is frozen.
        while self._unacknowledged < _CHECKS_PER_TIMEOUT:
            self._unacknowledged += 1
            self._send_status()
            await asyncio.sleep(self._hub.settings.stall_timeout_seconds / _CHECKS_PER_TIMEOUT)

    def acknowledge(self, number: int) -> None:
        self._unacknowledged = 0

    def run(
        self, number: int, packed: PackedJob, tasks: int, nbytes: int, work: float, request_id: str
    ) -> None:
        """Answers with a `JobResult`, once no worker can touch the job's memory any more."""
        self._jobs[number] = job = Job(packed, tasks, nbytes, work, request_id=request_id)
        self._hub.scheduler.submit(job, partial(self._settle, number))

    def withdraw(self, number: int) -> None:
        if number in self._jobs:
            self._hub.scheduler.withdraw(self._jobs[number])

    def borrow_field(self, number: int, id: str) -> None:
        """Answers with the field's span and header, or None. It stays stored until returned."""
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
