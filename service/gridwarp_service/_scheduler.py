"""The queue between requests and workers, where batches form."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gridwarp._errors import GridwarpError, ServerError, UnavailableError
from gridwarp_service._budget import Claim
from gridwarp_service._protocol import Task

_NO_WORKER = "No worker is running. Try again shortly."


class Receipt(NamedTuple):
    """How a job was run."""

    backend: str
    batch_size: int
    compute_seconds: float


@dataclass(eq=False)
class Job:
    """All the kernel work of one request."""

    tasks: list[Task] = field(default_factory=list)
    arrays: list[NDArray[Any]] = field(default_factory=list)
    """What the tasks refer to. Holding it keeps the memory from other requests."""
    scratch: Claim | None = None
    """The memory that a worker takes beside them, which counts for as long as it might."""
    request_id: str | None = None
    crashed_a_worker: bool = False

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


class Ticket(NamedTuple):
    """A job, and the way back to the request that waits for it."""

    job: Job
    answer: "asyncio.Future[Receipt | GridwarpError]"

    def settle(self, answer: Receipt | GridwarpError) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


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
        """Return once a worker has written the job's outputs.

        Cancelling takes a waiting job out of the queue. One that is running goes on, and keeps its
        memory until the worker has finished or died.
        """
        if not self._is_open:
            raise UnavailableError(_NO_WORKER)
        ticket = Ticket(job, asyncio.get_running_loop().create_future())
        self._waiting.append(ticket)
        self._arrival.set()
        try:
            answer = await ticket.answer
        except asyncio.CancelledError:
            with contextlib.suppress(ValueError):
                (self._retries if job.crashed_a_worker else self._waiting).remove(ticket)
            raise
        if isinstance(answer, GridwarpError):
            # Raising the answer itself would tie this frame, and the job's memory, into a cycle.
            raise type(answer)(answer.detail, code=answer.code, status=answer.status)
        return answer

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
            if ticket.job.crashed_a_worker:
                detail = "Two workers died or hung on this request. The server's log has more."
                ticket.settle(ServerError(detail, code="worker_crashed"))
            elif not ticket.answer.cancelled():
                ticket.job.crashed_a_worker = True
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
        if any(ticket.job.crashed_a_worker for ticket in running):
            return []
        return self._take_waiting()

    def _take_waiting(self) -> list[Ticket]:
        batch: list[Ticket] = []
        room = self._max_batch_bytes
        while self._waiting and (not batch or self._waiting[0].job.nbytes <= room):
            ticket = self._waiting.popleft()
            if not ticket.answer.cancelled():
                batch.append(ticket)
                room -= ticket.job.nbytes
        return batch
