"""The queue between requests and workers, where batches form."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridwarp import GridwarpError, ServerError, UnavailableError
from gridwarp_service.protocol import Task, unless_error

_NO_WORKER = "No worker is running. Try again shortly."
_WITHDRAWN = "The request was withdrawn."


class JobReport(NamedTuple):
    """How a job was run, if it succeeded."""

    backend: str
    batch_size: int
    compute_seconds: float


JobResult = JobReport | GridwarpError


@dataclass(eq=False)
class Job:
    """All the kernel work of one request."""

    tasks: list[Task]
    nbytes: int
    memory: object = None
    """What the tasks refer to, and a claim on their scratch. Holding it keeps others from it."""
    request_id: str = ""
    settle: Callable[[JobResult], None] = field(init=False)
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
        self._waiting: deque[Job] = deque()
        self._retries: deque[Job] = deque()
        self._arrival = asyncio.Event()
        self._is_open = True
        self.on_batch: Callable[[int], object] = lambda size: None
        """Told the number of jobs in each batch that leaves."""

    @property
    def queued(self) -> int:
        return len(self._waiting) + len(self._retries)

    async def run(self, job: Job) -> JobReport:
        """Return once a worker has written the job's outputs. Cancelling withdraws it."""
        result: asyncio.Future[JobResult] = asyncio.get_running_loop().create_future()
        self.submit(job, lambda given: None if result.done() else result.set_result(given))
        try:
            return unless_error(await result)
        except asyncio.CancelledError:
            self.withdraw(job)
            raise

    def submit(self, job: Job, settle: Callable[[JobResult], None]) -> None:
        job.settle = settle
        if self._is_open:
            self._waiting.append(job)
            self._arrival.set()
        else:
            job.settle(UnavailableError(_NO_WORKER))

    def withdraw(self, job: Job) -> None:
        """Take a waiting job out of the queue. One that is running goes on, but is not retried."""
        job.is_withdrawn = True
        if job in (queue := self._retries if job.crashed_a_worker else self._waiting):
            queue.remove(job)
            job.settle(UnavailableError(_WITHDRAWN))

    async def next_batch(self, running: Callable[[], Sequence[Job]]) -> list[Job]:
        """Wait for work for one of a worker's lanes. `running` gives the jobs on its others."""
        self._arrival.set()  # This lane's last batch may have been holding the others back.
        while True:
            if batch := self._take(running()):
                self.on_batch(len(batch))
                return batch
            self._arrival.clear()
            await self._arrival.wait()

    def retry(self, jobs: Sequence[Job]) -> None:
        """Give a dead worker's jobs one more try, apart, so that the guilty one fails alone."""
        for job in jobs:
            if job.crashed_a_worker:
                detail = "Two workers died or hung on this request. The server's log has more."
                job.settle(ServerError(detail, code="worker_crashed"))
            elif job.is_withdrawn:
                job.settle(UnavailableError(_WITHDRAWN))
            else:
                job.crashed_a_worker = True
                self._retries.append(job)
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

    def _take(self, running: Sequence[Job]) -> list[Job]:
        # A retried job has a whole worker to itself, so that no other's fault can count as its own.
        if self._retries:
            return [] if running else [self._retries.popleft()]
        if any(job.crashed_a_worker for job in running):
            return []
        return self._take_waiting()

    def _take_waiting(self) -> list[Job]:
        batch: list[Job] = []
        room = self._max_batch_bytes
        while self._waiting and (not batch or self._waiting[0].nbytes <= room):
            batch.append(self._waiting.popleft())
            room -= batch[-1].nbytes
        return batch
