"""Follows a lane's batch through the kernel library: reports its progress, and stops it."""

import threading
import time
from collections.abc import Callable

from gridwarp_service.protocol import LaneKind

REPORT_SECONDS = 0.1


class StoppedError(Exception):
    """Nobody waits for the batch any more."""


class MustCompileError(Exception):
    """The batch needs a kernel that is not ready, and its lane has no time for that."""


class Progress:
    """The kernel library's `Observer`, for one batch.

    Args:
        lane: The kind of lane that runs it.
        report: Tells the hub that it is alive, and gives whether it is still wanted.
        catch_up: Returns once the device has done the work that it was given so far.
    """

    def __init__(
        self, lane: LaneKind, report: Callable[[], bool], catch_up: Callable[[], None]
    ) -> None:
        self.is_in_a_hurry = lane == "short"
        self._report = report
        self._catch_up = catch_up
        self._next_report = time.monotonic() + REPORT_SECONDS
        self._is_wanted = True
        self._reporting = threading.Lock()

    def between_steps(self) -> None:
        if not self.is_in_a_hurry:  # A short job's kernels would queue behind all its steps.
            self._catch_up()
        with self._reporting:
            if self._is_wanted and time.monotonic() > self._next_report:
                self._is_wanted = self._report()
                self._next_report = time.monotonic() + REPORT_SECONDS
        if not self._is_wanted:
            raise StoppedError

    def before_compiling(self) -> None:
        if self.is_in_a_hurry:
            raise MustCompileError
        self.between_steps()
