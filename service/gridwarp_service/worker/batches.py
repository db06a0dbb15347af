"""A lane of the worker: it receives batches from the hub, runs them and answers."""

import contextlib
import logging
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gridwarp import GridwarpError, InvalidInputError, ServerError, TooLargeError, UnavailableError
from gridwarp_kernels.batch import ArgumentError, observed_by
from gridwarp_kernels.geometry import GeometryError
from gridwarp_service import heap
from gridwarp_service.protocol import (
    CLIENT_MEMORY_FAILED,
    DEVICE_CODEC_FAILED,
    LaneKind,
    Outcome,
    Task,
    pack,
    receive,
    unpack_job,
)
from gridwarp_service.worker.causes import cause_of, is_out_of_memory
from gridwarp_service.worker.clients import ClientMemoryError
from gridwarp_service.worker.cpu import Executor
from gridwarp_service.worker.jpegs import CodecError

logger = logging.getLogger("gridwarp")

REPORT_SECONDS = 0.1
_NEEDS_SIDE_LANE = Outcome(1, needs_side_lane=True)


class _WithdrawnError(Exception):
    """Every request of the batch has been withdrawn."""


class _MustCompileError(Exception):
    """The batch needs a kernel that is not compiled yet, and a short lane has no time for that."""


class Lane:
    """Runs batches so that a bad job, or a lack of memory, fails as few jobs as possible.

    It is also the kernel library's `Observer`: between the steps of a long batch it reports
    progress to the hub, and stops the batch if that has been withdrawn.

    Args:
        kind: Which jobs the hub gives it.
        executor: Runs tasks on the device.
        lock: Held while this lane computes.
        rivals: The locks of the lanes that it may pause to get their memory, its own included.
    """

    def __init__(
        self,
        kind: LaneKind,
        executor: Executor,
        lock: threading.Lock,
        rivals: Sequence[threading.Lock],
    ) -> None:
        self.is_in_a_hurry = kind == "short"
        self.report: Callable[[], bool] = lambda: True
        """Tells the hub that the batch is progressing, and returns whether it is still wanted."""
        self._executor = executor
        self._lock = lock
        self._rivals = rivals
        self._reporting = threading.Lock()
        self._is_wanted, self._next_report = True, 0.0

    def serve(self, connection: socket.socket) -> NoReturn:
        """Answer the hub's batches. Raises `EOFError` or `ConnectionError` once the hub is gone."""

        def report() -> Any:
            connection.sendall(pack(None))
            return receive(reader)

        self.report, reader, arrivals = report, connection.makefile("rb"), select.poll()
        arrivals.register(connection, select.POLLIN)
        with observed_by(self):
            while True:
                outcomes = self.run([unpack_job(*job) for job in receive(reader)])
                ran_together = outcomes.count(Outcome(len(outcomes))) == len(outcomes)
                answer = None if ran_together else outcomes, self._executor.held_bytes()
                connection.sendall(pack(answer))
                # Trimming locks the heap against the other lanes, for about 0.06 ms a MiB that it
                # frees. So do it once after a spell of work, and not after each batch.
                if not arrivals.poll(1000 * heap.IDLE_SECONDS):
                    self._executor.clients.clear()
                    heap.trim()

    def run(self, jobs: list[list[Task]]) -> list[Outcome]:
        """Run a batch, and return an outcome for each job. Call it under `observed_by(self)`."""
        self._is_wanted, self._next_report = True, time.monotonic() + REPORT_SECONDS
        try:
            self._acquire(self._lock)
            try:
                outcomes = self._bisect(jobs)
            finally:
                self._lock.release()
            return [
                self._run_with_all_memory(job) if isinstance(each.error, TooLargeError) else each
                for job, each in zip(jobs, outcomes, strict=True)
            ]
        except _WithdrawnError:
            return [Outcome(len(jobs), UnavailableError("The request was withdrawn."))] * len(jobs)

    def between_steps(self) -> None:
        # Unless a long job waits here, a short job's kernels queue behind all of its steps.
        if not self.is_in_a_hurry:
            self._executor.catch_up()
        with self._reporting:
            if self._is_wanted and time.monotonic() > self._next_report:
                self._is_wanted = self.report()
                self._next_report = time.monotonic() + REPORT_SECONDS
        if not self._is_wanted:
            raise _WithdrawnError

    def before_compiling(self) -> None:
        if self.is_in_a_hurry:
            raise _MustCompileError
        self.between_steps()

    def _acquire(self, lock: threading.Lock) -> None:
        """Take a lane's lock. Report meanwhile, so that the wait can end and is not a hang."""
        while not lock.acquire(timeout=REPORT_SECONDS):
            self.between_steps()

    def _bisect(self, jobs: list[list[Task]]) -> list[Outcome]:
        """Run the jobs together; if that fails, run each half, until the bad ones stand alone."""
        outcome = self._attempt([task for job in jobs for task in job], len(jobs))
        if len(jobs) == 1 or not (outcome.error or outcome.needs_side_lane):
            return [outcome] * len(jobs)
        if isinstance(outcome.error, TooLargeError):
            logger.warning("A batch of %d jobs ran out of memory. Splitting it.", len(jobs))
        half = len(jobs) // 2
        return self._bisect(jobs[:half]) + self._bisect(jobs[half:])

    def _run_with_all_memory(self, job: list[Task]) -> Outcome:
        """Retry a job that ran out of memory, one task at a time and with other lanes paused."""
        if self.is_in_a_hurry:
            return _NEEDS_SIDE_LANE
        with contextlib.ExitStack() as held:
            for lock in self._rivals:
                self._acquire(lock)
                held.callback(lock.release)
            self._executor.make_room()
            outcomes = (self._attempt([task], 1) for task in job)
            return next((outcome for outcome in outcomes if outcome.error), Outcome(1))

    def _attempt(self, tasks: list[Task], jobs: int) -> Outcome:
        # The exception must not outlive this call, since its traceback holds the device's memory.
        try:
            self._executor.run(tasks)
        except Exception as error:
            # After a device fault this raises too, and the worker is replaced.
            self._executor.wait()
            if isinstance(error, _WithdrawnError):
                raise
            if isinstance(error, _MustCompileError):
                return _NEEDS_SIDE_LANE
            return Outcome(jobs, _as_refusal(error, is_alone=jobs == 1))
        return Outcome(jobs)


def _as_refusal(error: Exception, *, is_alone: bool) -> GridwarpError:
    """Choose the error that the caller gets, and log a cause that it will not be told."""
    if isinstance(error, ArgumentError | GeometryError):
        return InvalidInputError(str(error))
    if isinstance(error, CodecError):
        return ServerError(str(error), code=DEVICE_CODEC_FAILED)
    if isinstance(error, ClientMemoryError):
        return ServerError(str(error), code=CLIENT_MEMORY_FAILED)
    if is_out_of_memory(error):
        detail = "The request does not fit in the device's memory. Send less at a time."
        return TooLargeError(detail)
    if is_alone:
        logger.error("A job failed.", exc_info=error)
    else:  # Its jobs may all pass alone, and then this is the only trace of the failure.
        logger.warning("A batch failed: %s Splitting it.", cause_of(error))
    return ServerError("The kernel failed on this request. The server's log has more.")
