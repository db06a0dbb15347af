"""The queue between requests and workers, where batches form."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gridwarp._errors import GridwarpError, ServerError, UnavailableError
from gridwarp_service._protocol import Task, unless_error

_NO_WORKER = "No worker is running. Try again shortly."
_WITHDRAWN = "The request was withdrawn."


class Receipt(NamedTuple):
    """How a job was run."""

    backend: str
    batch_size: int
    compute_seconds: float


Verdict = Receipt | GridwarpError


@dataclass(eq=False)
class Job:
    """All the kernel work of one request."""

    tasks: list[Task]
    nbytes: int
    memory: object = None
    """What the tasks refer to, and a claim on their scratch. Holding it keeps others from it."""
    request_id: str | None = None


@dataclass(eq=False)
class Ticket:
    """A job, and the way back to the request that waits for it."""

    job: Job
    settle: Callable[[Verdict], None]
    """Called once, when no worker can touch the job's memory any more."""
    is_withdrawn: bool = False
    crashed_a_worker: bool = False


class Scheduler:
    """Gives each free worker whatever is waiting, oldest first.

    There is no batching delay: a lone job leaves at once, and batches grow only because jobs
    arrive while the workers are busy. Any jobs may share a batch; the kernel library then gives
    those with equal options one launch.
    """

    def __init__(self, max_batch_bytes: int) -> None:
        self._max_batch_bytes = max_batch_bytes
        self._waiting: deque[Ticket] = deque()
        self._retries: deque[Ticket] = deque()
        self._arrival = asyncio.Event()
        self._is_open = True
        self.on_batch: Callable[[int], object] = lambda size: None
        """Told the number of jobs in each batch that leaves."""

    @property
    def queued(self) -> int:
        return len(self._waiting) + len(self._retries)

    async def run(self, job: Job) -> Receipt:
        """Return once a worker has written the job's outputs. Cancelling withdraws it."""
        verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        ticket = Ticket(job, lambda given: None if verdict.done() else verdict.set_result(given))
        self.submit(ticket)
        try:
            return unless_error(await verdict)
        except asyncio.CancelledError:
            self.withdraw(ticket)
            raise

    def submit(self, ticket: Ticket) -> None:
        if self._is_open:
            self._waiting.append(ticket)
            self._arrival.set()
        else:
            ticket.settle(UnavailableError(_NO_WORKER))

    def withdraw(self, ticket: Ticket) -> None:
        """Take a waiting job out of the queue. One that is running goes on, but is not retried."""
        ticket.is_withdrawn = True
        if ticket in (queue := self._retries if ticket.crashed_a_worker else self._waiting):
            queue.remove(ticket)
            ticket.settle(UnavailableError(_WITHDRAWN))

    async def next_batch(self, running: Callable[[], Sequence[Ticket]]) -> list[Ticket]:
        """Wait for work for one of a worker's lanes. `running` gives the jobs on its others."""
        self._arrival.set()  # This lane's last batch may have been holding the others back.
        while True:
            if batch := self._take(running()):
                self.on_batch(len(batch))
                return batch
            self._arrival.clear()
            await self._arrival.wait()

    def retry(self, tickets: Sequence[Ticket]) -> None:
        """Give a dead worker's jobs one more try, apart, so that the guilty one fails alone."""
        for ticket in tickets:
            if ticket.crashed_a_worker:
                detail = "Two workers died or hung on this request. The server's log has more."
                ticket.settle(ServerError(detail, code="worker_crashed"))
            elif ticket.is_withdrawn:
                ticket.settle(UnavailableError(_WITHDRAWN))
            else:
                ticket.crashed_a_worker = True
                self._retries.append(ticket)
        self._arrival.set()

    def open(self) -> None:
        """Accept jobs: a worker is there, or on its way."""
        self._is_open = True

    def close(self) -> None:
        """Refuse the queued jobs and new ones, since no worker is coming for them."""
        self._is_open = False
        for queue in (self._retries, self._waiting):
            while queue:
                queue.popleft().settle(UnavailableError(_NO_WORKER))

    def _take(self, running: Sequence[Ticket]) -> list[Ticket]:
        # A retried job has a whole worker to itself, so that no other's fault can count as its own.
        if self._retries:
            return [] if running else [self._retries.popleft()]
        if any(ticket.crashed_a_worker for ticket in running):
            return []
        return self._take_waiting()

    def _take_waiting(self) -> list[Ticket]:
        batch: list[Ticket] = []
        room = self._max_batch_bytes
        while self._waiting and (not batch or self._waiting[0].job.nbytes <= room):
            batch.append(self._waiting.popleft())
            room -= batch[-1].job.nbytes
        return batch
