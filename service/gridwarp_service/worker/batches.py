"""Runs a batch so that a bad job, or a lack of memory, fails as few jobs as it can."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gridwarp import GridwarpError, InvalidInputError, ServerError, TooLargeError, UnavailableError
from gridwarp_kernels.batch import ArgumentError, observed_by
from gridwarp_kernels.geometry import GeometryError
from gridwarp_service.protocol import DEVICE_CODEC_FAILED, Outcome, Task
from gridwarp_service.worker.causes import cause_of, is_out_of_memory
from gridwarp_service.worker.executor import Executor
from gridwarp_service.worker.jpegs import CodecError
from gridwarp_service.worker.progress import (
    REPORT_SECONDS,
    MustCompileError,
    Progress,
    StoppedError,
)

logger = logging.getLogger("gridwarp")

_MOVED_ASIDE = Outcome(1, needs_side_lane=True)


class Lane(NamedTuple):
    """What a batch runs on."""

    executor: Executor
    lock: threading.Lock
    """Held while it computes."""
    rivals: Sequence[threading.Lock]
    """The locks, its own among them, of the lanes that it may stop to have their memory."""


def run_jobs(lane: Lane, jobs: list[list[Task]], progress: Progress) -> list[Outcome]:
    """An outcome for each job."""
    try:
        with observed_by(progress):
            with _holding([lane.lock], progress):
                outcomes = _bisect(lane.executor, jobs)
            return [
                _run_with_all_memory(lane, job, progress)
                if isinstance(outcome.error, TooLargeError)
                else outcome
                for job, outcome in zip(jobs, outcomes, strict=True)
            ]
    except StoppedError:
        return [Outcome(len(jobs), UnavailableError("The request was withdrawn."))] * len(jobs)


def _bisect(executor: Executor, jobs: list[list[Task]]) -> list[Outcome]:
    """Run the jobs together; if that fails, run each half, until the bad ones stand alone."""
    tasks = [task for job in jobs for task in job]
    outcome = _attempt(executor, tasks, len(jobs))
    if len(jobs) == 1 or not (outcome.error or outcome.needs_side_lane):
        return [outcome] * len(jobs)
    if isinstance(outcome.error, TooLargeError):
        logger.warning("A batch of %d jobs ran out of memory. Splitting it.", len(jobs))
    half = len(jobs) // 2
    return _bisect(executor, jobs[:half]) + _bisect(executor, jobs[half:])


def _run_with_all_memory(lane: Lane, job: list[Task], progress: Progress) -> Outcome:
    """A job is too large only if one of its images does not fit while the other lanes wait."""
    if progress.is_in_a_hurry:
        return _MOVED_ASIDE
    with _holding(lane.rivals, progress):
        lane.executor.make_room()
        outcomes = (_attempt(lane.executor, [task], 1) for task in job)
        return next((outcome for outcome in outcomes if outcome.error), Outcome(1))


@contextlib.contextmanager
def _holding(locks: Sequence[threading.Lock], progress: Progress) -> Iterator[None]:
    """Waiting for another lane is no hang, and can be stopped."""
    held = []
    try:
        for lock in locks:
            while not lock.acquire(timeout=REPORT_SECONDS):
                progress.between_steps()
            held.append(lock)
        yield
    finally:
        for lock in held:
            lock.release()


def _attempt(executor: Executor, tasks: list[Task], jobs: int) -> Outcome:
    # The exception ends here, since its traceback holds the device's memory.
    try:
        executor.run(tasks)
    except Exception as error:
        executor.wait()  # After a device fault this raises too, and the worker is replaced.
        if isinstance(error, StoppedError):
            raise
        if isinstance(error, MustCompileError):
            return _MOVED_ASIDE
        return Outcome(jobs, _as_refusal(error, is_alone=jobs == 1))
    return Outcome(jobs)


def _as_refusal(error: Exception, *, is_alone: bool) -> GridwarpError:
    if isinstance(error, ArgumentError | GeometryError):
        return InvalidInputError(str(error))
    if isinstance(error, CodecError):
        return ServerError(str(error), code=DEVICE_CODEC_FAILED)
    if is_out_of_memory(error):
        detail = "The request does not fit in the device's memory. Send less at a time."
        return TooLargeError(detail)
    if is_alone:
        logger.error("A job failed.", exc_info=error)
    else:  # Its jobs may all pass alone, and then nothing else would tell of it.
        logger.warning("A batch failed: %s Splitting it.", cause_of(error))
    return ServerError("The kernel failed on this request. The server's log has more.")
