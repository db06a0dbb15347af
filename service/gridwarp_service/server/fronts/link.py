"""The hub's end of a front's link."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

from gridwarp import GridwarpError, ServerError
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.hub.scheduler import Job, JobResult
from gridwarp_service.memory.fields import Field
from gridwarp_service.protocol import Link
from gridwarp_service.server.fronts import messages

logger = logging.getLogger("gridwarp")


class FrontLink:
    """Answers one front, and keeps track of what it has asked for and borrowed."""

    def __init__(self, hub: LocalHub, link: Link) -> None:
        self._hub = hub
        self._link = link
        self._jobs: dict[int, Job] = {}
        self._borrowed: dict[int, Field] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()

    async def serve(self) -> None:
        """Return once the front has gone, and nothing that it asked for touches its memory."""
        self._hub.watchers.append(self._send_status)
        try:
            self._send_status()
            while True:
                self._take(*await self._link.receive())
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

    def _take(self, number: int, message: messages.Message) -> None:
        hub = self._hub
        match message:
            case messages.Run(tasks, nbytes, request_id):
                self._jobs[number] = job = Job(tasks, nbytes, request_id=request_id)
                hub.scheduler.submit(job, partial(self._settle, number))
            case RequestSummary():
                hub.count(message)
            case messages.Withdraw():
                if number in self._jobs:
                    hub.scheduler.withdraw(self._jobs[number])
            case messages.BorrowField(id):
                if field := hub.fields.find(id):
                    self._borrowed[number] = field
                self._send(number, field and (hub.arena.span_of(field.values), field.header))
            case messages.ReturnField():
                del self._borrowed[number]
            case messages.PutField(id, span, header):
                values = hub.arena.at(span).data
                self._answer_later(number, asyncio.to_thread(hub.fields.put, id, values, header))
            case messages.Scrape(accept):
                self._answer_later(number, hub.scrape(accept))
            case messages.Describe():
                self._answer_later(number, hub.describe())

    def _answer_later(self, number: int, work: Coroutine[Any, Any, object]) -> None:
        async def answer() -> None:
            try:
                self._send(number, await work)
            except GridwarpError as refusal:
                self._send(number, refusal)
            except Exception:
                logger.exception("The hub could not answer a front.")
                self._send(number, ServerError("The server failed. Its log has the cause."))

        self._answering.add(task := asyncio.create_task(answer()))
        task.add_done_callback(self._answering.remove)

    def _settle(self, number: int, result: JobResult) -> None:
        del self._jobs[number]
        self._send(number, result)
        self._settled.set()

    def _send_status(self) -> None:
        self._send(None, self._hub.status)

    def _send(self, number: int | None, answer: object) -> None:
        self._link.send((number, answer))
