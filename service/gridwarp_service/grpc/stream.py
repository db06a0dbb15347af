"""Runs a stream's frames side by side, and answers them in order."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from gridwarp_service.grpc.methods import Received

WINDOW = 4
"""How many frames may be read and not yet answered. Past it, HTTP/2 makes the client wait."""


async def relay(
    receive: Callable[[], Awaitable[object]],
    answer: Callable[[int, Received], Coroutine[Any, Any, bytes]],
    send: Callable[[bytes], Awaitable[None]],
    closing: asyncio.Event,
) -> bool:
    """Answer each frame until the client has no more, which returns True, or `closing` is set."""
    room = asyncio.Semaphore(WINDOW)
    pending: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()

    async def read() -> None:
        for index in itertools.count():
            await room.acquire()
            if not isinstance(frame := await receive(), bytes):
                return
            pending.put_nowait(asyncio.create_task(answer(index, Received(frame))))
            del frame

    # Not a TaskGroup: when cancelled, that ties its tasks into a reference cycle, and their shared
    # memory would stay taken until the next garbage collection.
    reader, closed = asyncio.create_task(read()), asyncio.create_task(closing.wait())
    reader.add_done_callback(lambda _: pending.put_nowait(None))
    closed.add_done_callback(lambda _: reader.cancel())
    try:
        while task := await pending.get():
            await send(await task)
            room.release()
        if reader.cancelled():
            return False
        await reader
        return True
    finally:
        reader.cancel()
        closed.cancel()
        while not pending.empty():
            if task := pending.get_nowait():
                task.cancel()
