"""The service inside a calling program: the same pipeline, with no HTTP and no port."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager
from typing import Any, Self

import numpy as np
from anyio.from_thread import start_blocking_portal

from gridwarp import GridwarpError
from gridwarp.contract.calls import Call, Part, Reply
from gridwarp_service.front.access import Caller, Keys, choose_request_id
from gridwarp_service.front.front import Front
from gridwarp_service.hub.devices import Devices, find_devices
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_A_WEEK = 7 * 24 * 3600
_PATIENT = {"request_timeout_seconds": _A_WEEK, "batch_timeout_seconds": _A_WEEK, "max_work": 1e18}
_MAX_SPARED_BYTES = 2**27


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
        self._answers: set[Future[Reply]] = set()
        self._stopping = threading.Lock()
        self._is_stopped = False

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
            portal = stack.enter_context(start_blocking_portal())
            hub, self._front = stack.enter_context(portal.wrap_async_context_manager(running))
            self._loop = portal.call(asyncio.get_running_loop)
            portal.call(hub.wait_until_started)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stopping:
            self._is_stopped = True
        for answer in list(self._answers):
            answer.cancel()
        self._cleanup.close()

    @property
    def has_memory_to_spare(self) -> bool:
        """Whether the largest request would fit beside all that is in use, replies included."""
        arena = self._front.arena
        return arena.in_use <= min(arena.regions.resident, _MAX_SPARED_BYTES)

    def submit(self, call: Call, headers: Mapping[str, str]) -> Future[Reply]:
        """Start to answer a call. The reply's files lie in shared memory, and keep it in use.

        Cancelling the future withdraws the job. Stopping the service cancels the future.
        """
        # Here, and not in the pipeline, copying takes no trip to another thread.
        parts = {name: list(map(self._shared, given)) for name, given in call.parts.items()}
        call = call._replace(parts=parts)
        with self._stopping:
            if self._is_stopped:
                (answer := Future[Reply]()).cancel()
                return answer
            answer = asyncio.run_coroutine_threadsafe(self._answer(call, headers), self._loop)
            self._answers.add(answer)
        answer.add_done_callback(self._answers.discard)
        return answer

    def _shared(self, part: Part) -> Part:
        return self._front.arena.copy_of(part) if isinstance(part, np.ndarray) else part

    async def _answer(self, call: Call, headers: Mapping[str, str]) -> Reply:
        front, request_id = self._front, choose_request_id(headers.get("x-request-id", ""))
        caller = Caller("local", request_id, None, headers)
        try:
            with front.record(caller, call.op.route) as record, front.admission.admit():
                call.check_parts()
                record.note(reply := await front.pipeline.answer(call))
                return reply
        except GridwarpError as error:
            refusal = GridwarpError.from_problem(error.to_problem())
        del call  # The caller may keep the error, whose frames must hold no shared memory.
        refusal.request_id = request_id
        raise refusal
