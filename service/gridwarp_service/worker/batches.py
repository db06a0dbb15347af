"""Runs a batch so that a bad job, or a lack of memory, fails as few jobs as it can."""

import contextlib
import logging
import threading
from collections.abc import Sequence

from gridwarp import GridwarpError, InvalidInputError, ServerError, TooLargeError
from gridwarp_kernels.batch import ArgumentError
from gridwarp_service.protocol import Outcome, Task
from gridwarp_service.worker.causes import cause_of, is_out_of_memory
from gridwarp_service.worker.executor import Executor

logger = logging.getLogger("gridwarp")


def run_jobs(
    executor: Executor, jobs: list[list[Task]], lanes: Sequence[threading.Lock], lane: int
) -> list[Outcome]:
    """An outcome for each job. Each of a worker's lanes holds its own lock while it computes."""
    with lanes[lane]:
        outcomes = _bisect(executor, jobs)
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome.error, TooLargeError):
            outcomes[index] = Outcome(1, _run_with_all_memory(executor, jobs[index], lanes))
    return outcomes


def _bisect(executor: Executor, jobs: list[list[Task]]) -> list[Outcome]:
    """Run the jobs together; if that fails, run each half, until the bad ones stand alone."""
    error = _attempt(executor, [task for job in jobs for task in job], is_alone=len(jobs) == 1)
    if error is None or len(jobs) == 1:
        return [Outcome(len(jobs), error)] * len(jobs)
    if isinstance(error, TooLargeError):
        logger.warning("A batch of %d jobs ran out of memory. Splitting it.", len(jobs))
    half = len(jobs) // 2
    return _bisect(executor, jobs[:half]) + _bisect(executor, jobs[half:])


def _run_with_all_memory(
    executor: Executor, job: list[Task], lanes: Sequence[threading.Lock]
) -> GridwarpError | None:
    """A job is too large only if one of its images does not fit with the device to itself."""
    with contextlib.ExitStack() as held:
        for lane in lanes:
            held.enter_context(lane)
        executor.make_room()
        errors = (_attempt(executor, [task], is_alone=True) for task in job)
        return next(filter(None, errors), None)


def _attempt(executor: Executor, tasks: list[Task], *, is_alone: bool) -> GridwarpError | None:
    # The exception ends here, since its traceback holds the device's memory.
    try:
        executor.run(tasks)
    except Exception as error:
        executor.wait()  # After a device fault this raises too, and the worker is replaced.
        if isinstance(error, ArgumentError):
            return InvalidInputError(str(error))
        if is_out_of_memory(error):
            detail = "The request does not fit in the device's memory. Send less at a time."
            return TooLargeError(detail)
        if is_alone:
            logger.exception("A job failed.")
        else:  # Its jobs may all pass alone, and then nothing else would tell of it.
            logger.warning("A batch failed: %s Splitting it.", cause_of(error))
        return ServerError("The kernel failed on this request. The server's log has more.")
    return None
