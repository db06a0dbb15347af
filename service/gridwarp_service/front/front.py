"""A front is a process that serves ports. This is the part of it that its transports share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from gridwarp import AuthenticationError
from gridwarp_service import heap
from gridwarp_service.front.access import Caller, Keys, Records, RequestRecord
from gridwarp_service.front.admission import Admission
from gridwarp_service.front.pipeline import Pipeline
from gridwarp_service.hub.hub import Hub
from gridwarp_service.settings import Settings


class Front:
    """A transport has each request authenticated, recorded, admitted and then answered."""

    def __init__(self, settings: Settings, hub: Hub, keys: Keys) -> None:
        self.settings = settings
        self.hub = hub
        self.keys = keys
        self.arena = hub.arena
        self.records = Records(hub)
        self.admission = Admission(settings, hub.arena)
        self.pipeline = Pipeline(settings, hub, self.admission)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve requests only within this block, and keep the hub running around it."""
        chores = self._trim_when_idle(), self.admission.end_stalled_transfers()
        tasks = list(map(asyncio.create_task, chores))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.records.flush()
            self.pipeline.close()

    @property
    def is_ready(self) -> bool:
        return self.hub.status.is_ready and not self.admission.is_draining

    def authenticate(self, caller: Caller, route: str, authorization: str) -> None:
        """Record and raise an `AuthenticationError`, unless the caller may come in."""
        try:
            self.keys.check(authorization)
        except AuthenticationError:
            with self.record(caller, route):
                raise

    def record(self, caller: Caller, route: str) -> RequestRecord:
        return RequestRecord(caller, route, self.records)

    async def _trim_when_idle(self) -> None:
        """Trim the heap after each spell of work, and never during one, which reuses its pages."""
        admission = self.admission
        seen = trimmed = admission.total
        while True:
            await asyncio.sleep(heap.IDLE_SECONDS)
            if admission.total == seen != trimmed and not admission.count:
                await asyncio.to_thread(heap.trim)
                trimmed = seen
            seen = admission.total
