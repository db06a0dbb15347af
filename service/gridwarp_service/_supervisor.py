"""Keeps one worker process alive for a device, and feeds it batches."""

import asyncio
import contextlib
import logging
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from gridwarp_service._protocol import Outcome, Ready, WorkerConfig, pack, receive_async
from gridwarp_service._scheduler import Receipt, Scheduler, Ticket
from gridwarp_service._settings import StartupError

logger = logging.getLogger("gridwarp")

State = Literal["starting", "ready", "failed"]

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 1.0, 30.0


@dataclass
class _Lane:
    """A connection to the worker, which carries one batch at a time."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    batch: list[Ticket] = field(default_factory=list)

    async def ask(self, message: object) -> Any:
        self.writer.write(pack(message))
        return await receive_async(self.reader)


class Supervisor:
    """Runs a worker, and replaces it when it dies."""

    def __init__(
        self, config: WorkerConfig, scheduler: Scheduler, on_change: Callable[[], None]
    ) -> None:
        self.device = config.device
        self.state: State = "starting"
        self.report: Ready | None = None
        self._pid: int | None = None
        self.restarts = 0
        self.device_bytes = 0
        self._config = config
        self._scheduler = scheduler
        self._on_change = on_change
        self._lanes: list[_Lane] = []
        self._task: asyncio.Task[None] | None = None
        self._first_outcome = asyncio.Event()
        self._fallback_reason: str | None = None
        self._startup_error: StartupError | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._supervise())

    async def started(self) -> None:
        """Return once the first worker is ready, or raise the `StartupError` that ended it."""
        await self._first_outcome.wait()
        if self._startup_error:
            raise self._startup_error

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._task

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "state": self.state,
            **(self.report._asdict() if self.report else dict.fromkeys(Ready._fields)),
            "fallback_reason": self._fallback_reason,
            "pid": self._pid,
            "restarts": self.restarts,
            "running_jobs": sum(len(lane.batch) for lane in self._lanes),
        }

    async def _supervise(self) -> None:
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            try:
                await self._run_one_worker()
                backoff = _FIRST_BACKOFF_SECONDS
            except StartupError as error:
                if self.report is None and self._config.backend == "auto":
                    self._fall_back(error.detail)
                    continue
                self._enter("failed")
                if self.report is None:  # It never worked, so waiting will not mend it.
                    self._startup_error = error
                    return
                logger.error("%s Trying again in %g s.", error.detail, backoff)
                await asyncio.sleep(backoff)
                backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
            self.restarts += 1

    def _fall_back(self, reason: str) -> None:
        # The next try is a new process, since a bad kernel may have crashed or poisoned this one.
        logger.warning("%s Trying the reference backend.", reason)
        self._fallback_reason = reason
        self._config = self._config._replace(backend="reference")

    async def _run_one_worker(self) -> None:
        async with self._spawn() as process:
            self.report = await self._handshake(process)
            logger.info("Worker on %s runs the %s backend.", self.device, self.report.backend)
            self._enter("ready")
            await self._feed_until_exit(process, self.report.backend)
            self._enter("starting")
        logger.error(
            "Worker on %s died (status %s). Replacing it.", self.device, process.returncode
        )

    @contextlib.asynccontextmanager
    async def _spawn(self) -> AsyncIterator[asyncio.subprocess.Process]:
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.callback(self._close_lanes)
            with contextlib.ExitStack() as far_ends:
                fds = []
                # On a GPU, one lane's copies overlap the other's kernels.
                for _ in range(1 if self.device == "cpu" else 2):
                    near, far = socket.socketpair()
                    fds.append(far_ends.enter_context(far).fileno())
                    self._lanes.append(_Lane(*await asyncio.open_connection(sock=near)))
                process = await self._start_process(fds)
            # This runs before the lanes close: only a dead worker has surely stopped writing.
            cleanup.push_async_callback(_kill, process)
            self._pid = process.pid
            yield process

    async def _start_process(self, lane_fds: list[int]) -> asyncio.subprocess.Process:
        try:
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "gridwarp_service._worker", *map(str, lane_fds)),
                pass_fds=[*lane_fds, self._config.arena_fd],
                stdin=asyncio.subprocess.PIPE,  # The worker exits when this pipe closes.
                start_new_session=True,  # Ctrl-C is for the front, which drains first.
            )
        except OSError as error:
            raise StartupError(f"No process could start for {self.device}: {error}.") from None

    async def _handshake(self, process: asyncio.subprocess.Process) -> Ready:
        try:
            answer: Ready | StartupError = await self._lanes[0].ask(self._config)
        except (EOFError, ConnectionError):
            detail = f"The worker for {self.device} died starting (status {await process.wait()})."
            raise StartupError(detail) from None
        if isinstance(answer, StartupError):
            raise answer
        return answer

    async def _feed_until_exit(self, process: asyncio.subprocess.Process, backend: str) -> None:
        async with asyncio.TaskGroup() as group:
            feeders = [group.create_task(self._feed(lane, backend)) for lane in self._lanes]
            await process.wait()
            for feeder in feeders:
                feeder.cancel()

    async def _feed(self, lane: _Lane, backend: str) -> None:
        # Retried jobs keep to one lane, so that no two of them ever share a worker's fate.
        take_retries = lane is self._lanes[0]
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                lane.batch = await self._scheduler.next_batch(take_retries=take_retries)
                await _run_batch(lane, backend)
                lane.batch = []

    def _close_lanes(self) -> None:
        for lane in self._lanes:
            lane.writer.close()
            self._scheduler.retry(lane.batch)
            lane.batch = []
        self._lanes, self._pid = [], None

    def _enter(self, state: State) -> None:
        self.state = state
        self._first_outcome.set()
        self._on_change()


async def _run_batch(lane: _Lane, backend: str) -> None:
    began = time.perf_counter()
    outcomes: list[Outcome] = await lane.ask([ticket.job.tasks for ticket in lane.batch])
    seconds = time.perf_counter() - began
    for ticket, outcome in zip(lane.batch, outcomes, strict=True):
        ticket.settle(outcome.error or Receipt(backend, outcome.batch_size, seconds))


async def _kill(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
    if process.stdin:
        process.stdin.close()
