"""Stops working for a client that has left."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import Request

from gridwarp_service.front.records import client_left

_T = TypeVar("_T")


async def while_connected(http: Request, work: Awaitable[_T]) -> _T:
    """Await the work, cancelling it if the client leaves. Call it once the body has been read."""
    try:
        async with asyncio.timeout(None) as patience:
            watcher = asyncio.create_task(_expire_on_disconnect(http, patience))
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError:
        if not patience.expired():
            raise
        raise client_left() from None


async def _expire_on_disconnect(http: Request, patience: asyncio.Timeout) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    patience.reschedule(0)
