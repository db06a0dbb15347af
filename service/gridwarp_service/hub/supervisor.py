"""Keeps one worker process alive for a device, and feeds it batches."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

import psutil

from gridwarp_service.hub import children
from gridwarp_service.hub.scheduler import Job, Scheduler
from gridwarp_service.protocol import (
    Answer,
    LaneKind,
    Link,
    Ready,
    StartupError,
    UnusableDeviceError,
    WorkerConfig,
)
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

State = Literal["starting", "ready", "failed"]

_WORKER = "gridwarp_service.worker"
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 1.0, 30.0
# A device that has never worked may never do so, and each try costs the others a core for seconds.
_LONGEST_UNPROVEN_BACKOFF_SECONDS = 300.0
_LONGEST_START_SECONDS = 900


@dataclass
class _LaneState:
    """The hub's end of one of the worker's lanes, which carries one batch at a time."""

    kind: LaneKind
    link: Link
    batch: list[Job] = field(default_factory=list)
    heard_at: float | None = None
    """When it was given its batch or last reported progress. None while it is idle."""


class WorkerSupervisor:
    """Runs a worker, and replaces it when it dies or hangs."""

    def __init__(
        self,
        config: WorkerConfig,
        settings: Settings,
        scheduler: Scheduler,
        on_change: Callable[[], None],
    ) -> None:
        self.device = config.device
        self.state: State = "starting"
        self.report: Ready | None = None
        """The last worker's answer to its start-up check. None until one has passed it."""
        self._pid: int | None = None
        self.restarts = 0
        self._gpu_bytes: int | None = None
        self._has_served = False
        self._settings = settings
        self._config = config
        self._scheduler = scheduler
        self._on_change = on_change
        self._lanes: list[_LaneState] = []
        self._task: asyncio.Task[None] | None = None
        self._is_stopping = False
        self._first_outcome = asyncio.Event()
        self._fallback_reason: str | None = None
        self._failure: StartupError | None = None
        self._down_since: float | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._supervise())

    async def started(self) -> None:
        """Return once the first worker is ready, or raise the `StartupError` that ended it."""
        await self._first_outcome.wait()
        if self._failure and not self.report:
            raise self._failure

    async def stop(self) -> None:
        if self._task:
            self._is_stopping = True  # A failure at the same moment would hide the cancellation.
            self._task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._task

    @property
    def is_lost(self) -> bool:
        """Whether no worker has started within `recovery_timeout_seconds` of a death or failure."""
        since, patience = self._down_since, self._settings.recovery_timeout_seconds
        return since is not None and time.monotonic() - since > patience

    @property
    def backend(self) -> str:
        """The backend that the worker has, or is expected to get."""
        if self.report:
            return self.report.backend
        suited = "cpu" if self.device == "cpu" else "triton"
        return suited if self._config.backend == "auto" else self._config.backend

    @property
    def _device_bytes(self) -> int | None:
        """The worker's memory: on a GPU as of its last batch, and on the CPU its resident size."""
        if self.device == "cpu" and self._pid:
            with contextlib.suppress(psutil.Error, OSError):
                return psutil.Process(self._pid).memory_info().rss
        return self._gpu_bytes

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "state": self.state,
            **(self.report._asdict() if self.report else dict.fromkeys(Ready._fields)),
            "fallback_reason": self._fallback_reason,
            "failure_reason": self._failure and self._failure.detail,
            "pid": self._pid,
            "restarts": self.restarts,
            "running_jobs": len(self._running()),
            "device_memory_bytes": self._device_bytes,
        }

    async def _supervise(self) -> None:
        backoff, asked_for = 0.0, self._config
        while not self._is_stopping:
            self._has_served = False
            try:
                await self._run_one_worker()
            except StartupError as error:
                may_fall_back = self.report is None and self._config.backend == "auto"
                if may_fall_back and not isinstance(error, UnusableDeviceError):
                    self._fall_back(error.detail)
                    continue
                self._fail(error)
            except Exception as error:
                logger.exception("Supervising the worker on %s failed.", self.device)
                self._fail(StartupError(f"No worker can run on {self.device}: {error!r}."))
            if not self.report:  # If the reference failed too, the backend was not to blame.
                self._config, self._fallback_reason = asked_for, None
            # Replace a worker at once if it ran a batch, and otherwise with a growing delay.
            backoff = 0 if self._has_served or self._is_stopping else await self._back_off(backoff)
            self.restarts += 1

    async def _back_off(self, last_seconds: float) -> float:
        """Wait twice as long as last time, within limits, and return how long that was."""
        longest = _LONGEST_BACKOFF_SECONDS if self.report else _LONGEST_UNPROVEN_BACKOFF_SECONDS
        seconds = min(max(2 * last_seconds, _FIRST_BACKOFF_SECONDS), longest)
        if self._is_past_first_start:
            logger.warning("The next worker on %s starts in %g s.", self.device, seconds)
        await asyncio.sleep(seconds)
        return seconds

    @property
    def _is_past_first_start(self) -> bool:
        """Whether to log failures. That of the first start is raised by `started` instead."""
        return bool(self.report or self.restarts)

    def _fail(self, error: StartupError) -> None:
        self._failure, self._has_served = error, False
        self._enter("failed")
        if self._is_past_first_start:
            logger.error("%s", error.detail)

    def _fall_back(self, reason: str) -> None:
        # The next try is a new process, since a bad kernel may have crashed or poisoned this one.
        logger.warning("%s Trying the reference backend.", reason)
        self._fallback_reason = reason
        self._config = self._config._replace(backend="reference")
        self._on_change()

    async def _run_one_worker(self) -> None:
        kinds = self._config.lanes
        worker = children.running(_WORKER, [self._config.arena_fd], len(kinds))
        try:
            async with worker as (process, links):
                self._pid, self._lanes = process.pid, list(map(_LaneState, kinds, links))
                await self._start_worker(process)
                async with self._watched(process, self._batch_seconds):
                    await self._feed_until_exit(process)
                self._enter("starting")
            lost = ", ".join(job.request_id for job in self._running()) or "none"
        finally:
            # Retry only once the worker is dead, since until then it may write to its jobs' memory.
            self._scheduler.retry(self._running())
            for lane in self._lanes:
                lane.batch = []  # A traceback may keep the lane alive, but must not keep its jobs.
            self._lanes, self._pid, self._gpu_bytes = [], None, None
        message = "Worker on %s died (status %s). Replacing it. Its requests: %s."
        logger.error(message, self.device, process.returncode, lost)

    async def _start_worker(self, process: asyncio.subprocess.Process) -> None:
        lane, name = self._lanes[0], f"The worker for {self.device}"
        lane.heard_at = time.monotonic()
        async with self._watched(process, _LONGEST_START_SECONDS):
            self.report = await children.configure(name, process, lane.link, self._config)
        lane.heard_at = self._failure = None
        logger.info("Worker on %s runs the %s backend.", self.device, self.backend)
        self._enter("ready")

    @property
    def _batch_seconds(self) -> float:
        # The reference backend is slow by design, so it gets as long as anyone would wait.
        patience = self._settings.request_timeout_seconds if self.backend == "reference" else 0
        return max(self._settings.batch_timeout_seconds, patience)

    def _watched(
        self, process: asyncio.subprocess.Process, seconds: float
    ) -> AbstractAsyncContextManager[None]:
        """Kill the worker if it hangs during the block."""

        def heard_at() -> float | None:
            return min((lane.heard_at for lane in self._lanes if lane.heard_at), default=None)

        async def wait_for_fault() -> str:
            stall = self._settings.stall_timeout_seconds
            fault = await children.wait_for_hang(process.pid, heard_at, stall, seconds)
            if self.state == "ready":  # A process that is stuck in a driver may be slow to die.
                self._enter("starting")
            return fault

        return children.killed_if_hung(f"Worker on {self.device}", process, wait_for_fault)

    async def _feed_until_exit(self, process: asyncio.subprocess.Process) -> None:
        async with asyncio.TaskGroup() as group:
            feeders = [group.create_task(self._feed(lane)) for lane in self._lanes]
            await process.wait()
            for feeder in feeders:
                feeder.cancel()

    async def _feed(self, lane: _LaneState) -> None:
        """Send a lane one batch after another, and answer its progress reports in between."""
        answer: Answer | None
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                lane.batch = await self._scheduler.next_batch(lane.kind, self._running)
                lane.heard_at = began = time.monotonic()
                lane.link.send([job.packed for job in lane.batch])
                while (answer := await lane.link.receive()) is None:
                    lane.heard_at = time.monotonic()
                    lane.link.send(not all(job.is_withdrawn for job in lane.batch))
                seconds = time.monotonic() - began
                self._has_served, (outcomes, self._gpu_bytes) = True, answer
                self._scheduler.finish(lane.batch, outcomes, self.backend, seconds)
                lane.batch, lane.heard_at = [], None

    def _running(self) -> list[Job]:
        return [job for lane in self._lanes for job in lane.batch]

    def _enter(self, state: State) -> None:
        self.state = state
        self._down_since = None if state == "ready" else self._down_since or time.monotonic()
        self._first_outcome.set()
        self._on_change()
