"""The service without a transport: shared memory, a scheduler, workers and the pipeline."""

import asyncio
import contextlib
import platform
import re
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

from gridwarp_service._admission import Admission
from gridwarp_service._arena import Arena
from gridwarp_service._heap import trim_when_idle
from gridwarp_service._ops import OPS
from gridwarp_service._pipeline import Pipeline
from gridwarp_service._protocol import WorkerConfig
from gridwarp_service._scheduler import Scheduler
from gridwarp_service._settings import Settings
from gridwarp_service._supervisor import Supervisor

_LIMIT_NAME = r"^max_|^memory_|^drain_|_timeout_"


class Service:
    """Everything that the transports share."""

    def __init__(self, settings: Settings, devices: list[str]) -> None:
        self.settings = settings
        self.arena = Arena(
            settings.memory_bytes, settings.resident_bytes, settings.max_field_store_bytes
        )
        self.admission = Admission(settings, self.arena)
        self.scheduler = Scheduler(settings.max_batch_bytes)
        self._codecs = ThreadPoolExecutor(settings.threads, thread_name_prefix="codec")
        self.pipeline = Pipeline(
            settings, self.arena, self.admission, self.scheduler, self._codecs, self._host_backend
        )
        self._versions = _installed_versions()
        self.supervisors = [
            Supervisor(self._configure(device), settings, self.scheduler, self._follow_workers)
            for device in devices
        ]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the workers alive for the length of the block. Jobs may queue while they start."""
        trimming = asyncio.create_task(trim_when_idle(self.admission))
        try:
            for supervisor in self.supervisors:
                supervisor.start()
            yield
        finally:
            trimming.cancel()
            await asyncio.gather(*(supervisor.stop() for supervisor in self.supervisors))
            self.scheduler.close()
            self._codecs.shutdown(wait=False, cancel_futures=True)

    async def wait_until_started(self) -> None:
        """Return once every device has had a worker, or raise the first `StartupError`."""
        await asyncio.gather(*(supervisor.started() for supervisor in self.supervisors))

    @property
    def is_ready(self) -> bool:
        """Whether every device has passed its check, some worker serves, and none is leaving."""
        if self.admission.is_draining:
            return False
        all_checked = all(supervisor.report for supervisor in self.supervisors)
        return all_checked and any(supervisor.state == "ready" for supervisor in self.supervisors)

    def describe(self) -> dict[str, Any]:
        """Devices, backends, load, limits and versions."""
        limits = {name for name in Settings.model_fields if re.search(_LIMIT_NAME, name)}
        return {
            "ops": list(OPS),
            "workers": [supervisor.describe() for supervisor in self.supervisors],
            "requests": self.admission.count,
            "queued_jobs": self.scheduler.queued,
            "bytes_in_flight": self.arena.in_use,
            "stored_fields": {"count": len(self.pipeline.fields), "bytes": self.arena.on_shelf},
            "limits": self.settings.model_dump(include=limits),
            "versions": self._versions,
        }

    def _configure(self, device: str) -> WorkerConfig:
        return WorkerConfig(
            device,
            self.settings.backend,
            self.settings.threads,
            self.arena.fd,
            self.arena.resident,
            self.settings.max_field_device_bytes,
            self.settings.memory_bytes,
        )

    def _host_backend(self) -> str | None:
        """The backend of the worker that computes in the host's memory, if one does."""
        return next((each.backend for each in self.supervisors if each.device == "cpu"), None)

    def _follow_workers(self) -> None:
        if all(supervisor.state == "failed" for supervisor in self.supervisors):
            self.scheduler.close()
        else:
            self.scheduler.open()


def _installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("gridwarp", "torch", "triton", "numba"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
