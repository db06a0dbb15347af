"""The hub's end of a front's link."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

from gridwarp._errors import GridwarpError, ServerError
from gridwarp_service._fields import Field
from gridwarp_service._fronts import _messages as messages
from gridwarp_service._hub import LocalHub
from gridwarp_service._metrics import Ending
from gridwarp_service._protocol import pack, receive_async
from gridwarp_service._scheduler import Job, Ticket, Verdict

logger = logging.getLogger("gridwarp")


class Desk:
    """Answers one front, and keeps track of what it has asked for and borrowed."""

    def __init__(self, hub: LocalHub, writer: asyncio.StreamWriter) -> None:
        self._hub = hub
        self._writer = writer
        self._tickets: dict[int, Ticket] = {}
        self._loans: dict[int, Field] = {}
        self._errands: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Return once the front has gone, and nothing that it asked for touches its memory."""
        self._hub.watchers.append(self._send_status)
        try:
            self._send_status()
            while True:
                self._take(*await receive_async(reader))
        except (EOFError, ConnectionError):
            pass
        except Exception:
            logger.exception("A front's link failed.")
        finally:
            self._hub.watchers.remove(self._send_status)
            for ticket in list(self._tickets.values()):
                self._hub.scheduler.withdraw(ticket)
        await asyncio.gather(*self._errands)
        while self._tickets:
            self._settled.clear()
            await self._settled.wait()
        self._loans.clear()

    def _take(self, number: int, message: messages.Message) -> None:
        hub = self._hub
        match message:
            case messages.Run(tasks, nbytes, request_id):
                job = Job(tasks, nbytes, request_id=request_id)
                self._tickets[number] = Ticket(job, partial(self._settle, number))
                hub.scheduler.submit(self._tickets[number])
            case Ending():
                hub.count(message)
            case messages.Withdraw():
                if number in self._tickets:
                    hub.scheduler.withdraw(self._tickets[number])
            case messages.BorrowField(id):
                if field := hub.fields.find(id):
                    self._loans[number] = field
                self._send(number, field and (hub.arena.span_of(field.values), field.input))
            case messages.ReturnField():
                del self._loans[number]
            case messages.PutField(id, span, input):
                values = hub.arena.at(span).data
                self._answer_later(number, asyncio.to_thread(hub.fields.put, id, values, input))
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

        self._errands.add(errand := asyncio.create_task(answer()))
        errand.add_done_callback(self._errands.remove)

    def _settle(self, number: int, verdict: Verdict) -> None:
        del self._tickets[number]
        self._send(number, verdict)
        self._settled.set()

    def _send_status(self) -> None:
        self._send(None, self._hub.status)

    def _send(self, number: int | None, answer: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(pack((number, answer)))
