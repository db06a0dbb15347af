"""A front without a transport: admission and the pipeline, before a hub."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from gridwarp_service._admission import Admission
from gridwarp_service._heap import trim_when_idle
from gridwarp_service._hub import Hub
from gridwarp_service._pipeline import Pipeline
from gridwarp_service._settings import Settings


class Service:
    """Everything that one process's transports share."""

    def __init__(self, settings: Settings, hub: Hub) -> None:
        self.settings = settings
        self.hub = hub
        self.arena = hub.arena
        self.admission = Admission(settings, hub.arena)
        self._codecs = ThreadPoolExecutor(settings.threads, thread_name_prefix="codec")
        self.pipeline = Pipeline(settings, hub, self.admission, self._codecs)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve requests only within this block, and keep the hub running around it."""
        trimming = asyncio.create_task(trim_when_idle(self.admission))
        try:
            yield
        finally:
            trimming.cancel()
            self._codecs.shutdown(wait=False, cancel_futures=True)

    @property
    def is_ready(self) -> bool:
        return self.hub.status.is_ready and not self.admission.is_draining
