"""The hub, which joins the queue, the workers and the metrics, and its interface for fronts."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gridwarp.contract.ops import CHAIN, FLOW_OPS, OPS
from gridwarp_service.hub.devices import Devices, installed_versions
from gridwarp_service.hub.metrics import Metrics, RequestSummary
from gridwarp_service.hub.scheduler import Job, JobReport, Scheduler
from gridwarp_service.hub.supervisor import WorkerSupervisor
from gridwarp_service.memory.arena import Arena, Regions
from gridwarp_service.memory.fields import Field, FieldStore, LocalFieldStore
from gridwarp_service.protocol import StartupError, WorkerConfig
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

NO_RECOVERY = "No worker has been able to start for `recovery_timeout_seconds`."

_LIMIT_NAME = r"^max_|^memory_|^resident_|^drain_|_timeout_seconds$"


class HubStatus(NamedTuple):
    """What a front needs to know of the workers."""

    is_ready: bool
    """Whether the devices have been checked, a worker is ready, and the hub is not stopping."""
    is_alive: bool
    """False while every device has been without a worker for over `recovery_timeout_seconds`."""
    host_backend: str | None
    """The backend of the worker that computes in the host's memory, if one does."""


class Hub(Protocol):
    """The hub as a front sees it, whether it is in the same process or in the parent."""

    @property
    def arena(self) -> Arena: ...

    @property
    def fields(self) -> FieldStore: ...

    @property
    def status(self) -> HubStatus: ...

    @property
    def host_backend(self) -> str | None:
        """The same as `status.host_backend`, but cheap enough to read for every request."""

    async def run(self, job: Job) -> JobReport:
        """Return once a worker has written the job's outputs. Cancelling withdraws the job."""

    async def find_field(self, id: str) -> Field | None:
        """Find a stored field from the event loop. Other threads call `fields.find`."""

    def count(self, summary: RequestSummary) -> None:
        """Add a request to the metrics."""

    async def scrape(self, accept: str) -> tuple[bytes, str]:
        """Return the metrics and their media type, for a scraper with this `Accept` header."""

    async def describe(self) -> dict[str, Any]:
        """Return the contents of `/v1/info`: devices, backends, load, limits and versions."""


@dataclass
class FrontState:
    pid: int | None
    restarts: int = 0


class LocalHub:
    """The hub itself. With several `fronts`, each is a child process; see `server.fronts`."""

    def __init__(self, settings: Settings, devices: Devices, fronts: int = 1) -> None:
        self.settings = settings
        self._devices = devices
        in_flight = settings.memory_bytes, settings.resident_bytes
        kept = settings.max_field_store_bytes, settings.max_map_cache_bytes
        self.arena = Arena(Regions.within(*in_flight, *kept, fronts))
        self.fields = LocalFieldStore(self.arena)
        self.scheduler = Scheduler(settings.max_batch_bytes)
        self.supervisors = [
            WorkerSupervisor(
                self._configure(device), settings, self.scheduler, self._follow_workers
            )
            for device in devices.names
        ]
        self.fronts = [FrontState(os.getpid() if fronts == 1 else None) for _ in range(fronts)]
        self.watchers: list[Callable[[], None]] = []
        """Called when the status may have changed."""
        self.host_backend: str | None = None
        self._is_leaving = False
        self._metrics = Metrics(lambda: self._describe() | {"is_ready": self.status.is_ready})
        self.scheduler.on_batch = self._metrics.batch_sizes.observe
        self.run, self.count = self.scheduler.run, self._metrics.count
        self._versions = installed_versions()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the workers alive during the block. Jobs may queue while they start."""
        self._follow_workers()
        try:
            for supervisor in self.supervisors:
                supervisor.start()
            yield
        finally:
            await asyncio.gather(*(supervisor.stop() for supervisor in self.supervisors))
            self.scheduler.close()

    async def wait_until_started(self) -> None:
        """Return once every device has had a worker, or has failed and can be spared.

        Raises:
            StartupError: A device that is needed failed, or all of them did.
        """
        starts = (supervisor.started() for supervisor in self.supervisors)
        outcomes = await asyncio.gather(*starts, return_exceptions=not self._devices.needs_all)
        failures = [outcome for outcome in outcomes if isinstance(outcome, StartupError)]
        if failures and not any(supervisor.report for supervisor in self.supervisors):
            # When every card fails, they most likely share a cause, so report only the first.
            raise failures[0]
        for failure in failures:
            logger.error("%s Serving without it until it starts.", failure.detail)

    def leave(self) -> None:
        """Report that the server is not ready. The workers go on serving accepted requests."""
        self._is_leaving = True
        self._announce()

    @property
    def status(self) -> HubStatus:
        workers = self.supervisors
        may_spare = not self._devices.needs_all
        are_checked = all(w.report or (may_spare and w.state == "failed") for w in workers)
        serves = are_checked and any(w.state == "ready" for w in workers)
        is_alive = not all(w.is_lost for w in workers)
        return HubStatus(serves and not self._is_leaving, is_alive, self.host_backend)

    async def find_field(self, id: str) -> Field | None:
        return self.fields.find(id)

    async def scrape(self, accept: str) -> tuple[bytes, str]:
        return self._metrics.render(accept)

    async def describe(self) -> dict[str, Any]:
        return self._describe()

    def _describe(self) -> dict[str, Any]:
        limits = {name for name in Settings.model_fields if re.search(_LIMIT_NAME, name)}
        return {
            "ops": [*OPS, CHAIN.name, *FLOW_OPS],
            "fronts": [vars(front).copy() for front in self.fronts],
            "workers": [supervisor.describe() for supervisor in self.supervisors],
            "codecs": self.settings.codecs,
            "no_gpu_reason": self._devices.no_gpu_reason,
            "requests": self.arena.requests.total,
            "queued_jobs": self.scheduler.queued,
            "bytes_in_flight": self.arena.in_use,
            "stored_fields": self.fields.uploaded.describe(),
            "cached_maps": self.fields.derived.describe(),
            "limits": self.settings.model_dump(include=limits),
            "versions": self._versions,
        }

    def _configure(self, device: str) -> WorkerConfig:
        return WorkerConfig(
            device,
            self.settings.backend,
            self.settings.codecs,
            self.settings.threads,
            # On a GPU, one short lane's copies overlap the other's kernels.
            ("long", "medium", "side", "short") + (() if device == "cpu" else ("short",)),
            self.arena.fd,
            self.arena.regions.resident,
            self.settings.max_field_device_bytes,
            self.settings.memory_bytes,
        )

    def _follow_workers(self) -> None:
        self.host_backend = next((w.backend for w in self.supervisors if w.device == "cpu"), None)
        if backends := [each.backend for each in self.supervisors if each.state != "failed"]:
            self.scheduler.open(backends)
        else:
            self.scheduler.close()
        self._announce()

    def _announce(self) -> None:
        for watcher in self.watchers:
            watcher()
