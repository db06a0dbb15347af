"""The service inside a calling program: the same pipeline, with no HTTP and no port."""

import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from anyio.from_thread import start_blocking_portal

from gridwarp.contract.calls import Call, File, Reply
from gridwarp_service.front.access import Keys
from gridwarp_service.front.front import Front
from gridwarp_service.hub.devices import Devices, find_devices
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_A_WEEK = 7 * 24 * 3600
_PATIENT = {"request_timeout_seconds": _A_WEEK, "batch_timeout_seconds": _A_WEEK, "max_work": 1e18}


@asynccontextmanager
async def running_service(
    settings: Settings, devices: Devices, keys: Keys
) -> AsyncIterator[tuple[LocalHub, Front]]:
    """Run a hub and one front in this process during the block. The workers start meanwhile."""
    hub = LocalHub(settings, devices)
    front = Front(settings, hub, keys)
    async with hub.running(), front.running():
        yield hub, front


class LocalService:
    """A context manager that runs requests on one worker.

    It starts as a server does: a backend that fails the start-up check gives way to the reference,
    or raises `StartupError` if it was asked for by name. Keyword arguments override the settings.
    Threads may share it.
    """

    def __init__(self, **overrides: Any) -> None:
        settings = Settings.load(**overrides)
        # The caller shares the worker with nobody, and can interrupt a job that takes too long.
        unset = _PATIENT.keys() - settings.model_fields_set
        self._settings = settings.model_copy(update={name: _PATIENT[name] for name in unset})

    def __enter__(self) -> Self:
        devices = find_devices(self._settings.device)
        *spares, last = devices.names[:1] if devices.needs_all else devices.names
        for device in spares:
            try:
                return self._start_on(device)
            except StartupError as error:
                logger.warning("%s Trying the next GPU.", error.detail)
        return self._start_on(last)

    def _start_on(self, device: str) -> Self:
        running = running_service(self._settings, Devices([device]), Keys())
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            hub, self._front = stack.enter_context(self._portal.wrap_async_context_manager(running))
            self._portal.call(hub.wait_until_started)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def send(self, call: Call) -> Reply:
        """Answer a call as the SDK's transports do, or raise a `GridwarpError`."""
        reply: Reply = self._portal.call(self._front.pipeline.answer, call)
        # Copy the files out of shared memory, since the caller may keep them for long.
        return replace(reply, files=[File(file.format, [file.content]) for file in reply.files])
