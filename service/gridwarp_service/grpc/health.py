"""The standard health service, which says what `/readyz` says."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from gridwarp_service.front.front import Front
from gridwarp_service.grpc.draining import Drain
from gridwarp_service.grpc.sockets import Peer

_WATCH_SECONDS = 0.2


class Health:
    """Unlike the library's servicer, it asks the front each time and lets watchers go on exit."""

    def __init__(self, front: Front, name: str, drain: Drain) -> None:
        self._front = front
        self._names = ("", name)
        self._drain = drain
        self._closing = drain.closing

    async def Check(
        self, request: HealthCheckRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> HealthCheckResponse:
        if request.service not in self._names:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"The service is {self._names[1]}.")
        return self._status(request.service)

    async def List(self, request: object, context: object) -> "health_pb2.HealthListResponse":
        statuses = {name: self._status(name) for name in self._names}
        return health_pb2.HealthListResponse(statuses=statuses)

    async def Watch(
        self, request: HealthCheckRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> AsyncIterator[HealthCheckResponse]:
        self._drain.wait_for_this_call(Peer.named(context.peer()))
        last = None
        while True:
            is_final = self._closing.is_set()
            if (status := self._status(request.service)) != last:
                yield (last := status)
            if is_final:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _WATCH_SECONDS)

    def _status(self, name: str) -> HealthCheckResponse:
        if name not in self._names:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        is_serving = self._front.is_ready and not self._closing.is_set()
        return HealthCheckResponse(status="SERVING" if is_serving else "NOT_SERVING")
