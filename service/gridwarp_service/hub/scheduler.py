"""The queue between requests and workers, where batches form."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from gridwarp import GridwarpError, ServerError, UnavailableError
from gridwarp_service.protocol import LaneKind, Outcome, PackedJob, unless_error

_NO_WORKER = "No worker is running. Try again shortly."
_WITHDRAWN = "The request was withdrawn."

# Low estimates of each backend's speed. On a GPU the copies limit it, and not the kernels.
_TAPS_PER_SECOND = {"triton": 2e10, "cpu": 2e9, "reference": 2e7}
_SECONDS_PER_TASK = 2e-4
_SHORT_SECONDS, _MEDIUM_SECONDS = 0.05, 2.0


class JobReport(NamedTuple):
    """How a job was run, if it succeeded."""

    backend: str
    batch_size: int
    compute_seconds: float


JobResult = JobReport | GridwarpError


@dataclass(eq=False)
class Job:
    """All the kernel work of one request."""

    packed: PackedJob
    task_count: int
    nbytes: int
    work: float
    """An upper bound on its cost, in filter taps."""
    memory: object = None
    """The tasks' arrays and the claim on their scratch memory, held so that neither is reused."""
    request_id: str = ""
    settle: Callable[[JobResult], None] = field(init=False)
    """Called once with the result, when no worker can touch the job's memory any more."""
    lane: LaneKind = "short"
    is_withdrawn: bool = False
    was_lost: bool = False
    """Whether a worker has died while running it."""
    is_suspect: bool = False
    """Whether it must run alone on a worker, so that another job's crash is not blamed on it."""


class Scheduler:
    """Queues jobs by their estimated time, and gives each free lane the oldest of its kind.

    So a job waits only for others of about its own length. Short ones leave in batches, with no
    delay: a lone job leaves at once, and batches grow only because jobs arrive while the lanes are
    busy. Any jobs may share a batch; the kernel library then gives those with equal options one
    launch. Longer jobs would gain nothing by it, and run alone, where each can be stopped.
    """

    def __init__(self, max_batch_bytes: int) -> None:
        self._max_batch_bytes = max_batch_bytes
        self._taps_per_second = _TAPS_PER_SECOND["cpu"]
        self._waiting: dict[LaneKind, deque[Job]] = {kind: deque() for kind in get_args(LaneKind)}
        self._suspects: deque[Job] = deque()
        self._arrivals = {kind: asyncio.Event() for kind in self._waiting}
        self._any_change = asyncio.Event()
        self._is_open = True
        self.on_batch: Callable[[int], object] = lambda size: None
        """Told the number of jobs in each batch that has run."""

    @property
    def queued(self) -> int:
        return sum(map(len, self._waiting.values())) + len(self._suspects)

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
        if (seconds := self._seconds(job)) > _SHORT_SECONDS:
            job.lane = "long" if seconds > _MEDIUM_SECONDS else "medium"
        self._enqueue(job, deque.append)

    def withdraw(self, job: Job) -> None:
        """Take a waiting job out of the queue. One that is running alone stops at its next step."""
        job.is_withdrawn = True
        if job in (queue := self._queue_of(job)):
            queue.remove(job)
            job.settle(UnavailableError(_WITHDRAWN))
            self._any_change.set()

    async def next_batch(self, lane: LaneKind, running: Callable[[], Sequence[Job]]) -> list[Job]:
        """Wait for work for one of a worker's lanes. `running` lists that worker's jobs."""
        self._any_change.set()  # Other lanes may have been waiting for this one's last batch.
        while not (batch := self._take(lane, running())):
            has_suspects = self._suspects or any(job.is_suspect for job in running())
            news = self._any_change if has_suspects else self._arrivals[lane]
            news.clear()
            await news.wait()
        return batch

    def finish(
        self, batch: Sequence[Job], outcomes: list[Outcome] | None, backend: str, seconds: float
    ) -> None:
        """Settle the jobs that have run, and queue those that need the side lane.

        `outcomes` is None if all the jobs ran together and succeeded.
        """
        if outcomes is None:
            self.on_batch(len(batch))
            for job in batch:
                job.settle(JobReport(backend, len(batch), seconds))
            return
        if count := sum(not outcome.needs_side_lane for outcome in outcomes):
            self.on_batch(count)
        for job, outcome in zip(batch, outcomes, strict=True):
            if outcome.needs_side_lane:
                job.lane = "side"
                self._enqueue(job, deque.append)
            else:
                job.settle(outcome.error or JobReport(backend, outcome.batch_size, seconds))

    def retry(self, jobs: Sequence[Job]) -> None:
        """Queue a dead worker's jobs again. Fail one that was alone at its second worker's death.

        Short jobs become suspects, which run alone. A longer job first gets one more try beside
        others, since they would otherwise all wait for as long as it runs.
        """
        for job in sorted(jobs, key=self._seconds):
            if job.was_lost and len(jobs) == 1:
                detail = "Two workers died or hung on this request. The server's log has more."
                job.settle(ServerError(detail, code="worker_crashed"))
            else:
                job.is_suspect, job.was_lost = job.was_lost or job.lane in ("short", "side"), True
                self._enqueue(job, deque.append if job.is_suspect else deque.appendleft)
        for arrival in self._arrivals.values():
            arrival.set()

    def open(self, backends: Iterable[str]) -> None:
        """Accept jobs, for workers with these backends that are ready or starting."""
        self._is_open = True
        self._taps_per_second = min(_TAPS_PER_SECOND[backend] for backend in backends)

    def close(self) -> None:
        """Refuse the queued jobs and new ones, since no worker is coming for them."""
        self._is_open = False
        for queue in (self._suspects, *self._waiting.values()):
            while queue:
                queue.popleft().settle(UnavailableError(_NO_WORKER))

    def _seconds(self, job: Job) -> float:
        return job.work / self._taps_per_second + job.task_count * _SECONDS_PER_TASK

    def _queue_of(self, job: Job) -> deque[Job]:
        return self._suspects if job.is_suspect else self._waiting[job.lane]

    def _enqueue(self, job: Job, add: Callable[[deque[Job], Job], None]) -> None:
        if job.is_withdrawn or not self._is_open:
            job.settle(UnavailableError(_WITHDRAWN if job.is_withdrawn else _NO_WORKER))
        else:
            add(self._queue_of(job), job)
            self._arrivals[job.lane].set()
            self._any_change.set()

    def _take(self, lane: LaneKind, running: Sequence[Job]) -> list[Job]:
        if any(job.is_suspect for job in running):
            return []
        # A worker empties its lanes for a suspect, unless that would take long.
        if self._suspects and all(job.lane == "short" for job in running):
            return [self._suspects.popleft()] if lane == "side" and not running else []
        waiting = self._waiting[lane]
        return self._take_short(waiting) if lane == "short" or not waiting else [waiting.popleft()]

    def _take_short(self, waiting: deque[Job]) -> list[Job]:
        batch: list[Job] = []
        nbytes, seconds = 0, 0.0
        while waiting:
            nbytes, seconds = nbytes + waiting[0].nbytes, seconds + self._seconds(waiting[0])
            if batch and (nbytes > self._max_batch_bytes or seconds > 2 * _SHORT_SECONDS):
                break
            batch.append(waiting.popleft())
        return batch
