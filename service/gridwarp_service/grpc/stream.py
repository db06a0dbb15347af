"""Runs a stream's frames side by side, and answers them in order."""

import asyncio
import enum
import itertools
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from gridwarp import OverloadedError
from gridwarp_service.grpc.methods import Received

WINDOW = 4
"""How many frames may be read and not yet answered. Past it, HTTP/2 makes the client wait."""


class Ending(enum.Enum):
    """Why a stream ended. An exception would tie its tasks, and their memory, into a cycle."""

    FINISHED = enum.auto()
    CLOSING = enum.auto()
    OVERLOADED = enum.auto()


async def relay(
    receive: Callable[[], Awaitable[object]],
    answer: Callable[[int, Received], Coroutine[Any, Any, bytes]],
    send: Callable[[bytes], Awaitable[None]],
    closing: asyncio.Event,
) -> Ending:
    """Answer each frame until the client has no more, `closing` is set, or a read is refused."""
    room = asyncio.Semaphore(WINDOW)
    pending: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()

    async def read() -> Ending:
        indices = itertools.count()
        with suppress(OverloadedError):
            while await room.acquire() and isinstance(frame := await receive(), bytes):
                pending.put_nowait(asyncio.create_task(answer(next(indices), Received(frame))))
                del frame
            return Ending.FINISHED
        return Ending.OVERLOADED

    # Not a TaskGroup: when cancelled, that ties its tasks into a reference cycle, and their shared
    # memory would stay taken until the next garbage collection.
    reader, closed = asyncio.create_task(read()), asyncio.create_task(closing.wait())
    reader.add_done_callback(lambda _: pending.put_nowait(None))
    closed.add_done_callback(lambda _: reader.cancel())
    task = None
    try:
        while task := await pending.get():
            if not task.done():
                await asyncio.wait([task, reader], return_when=asyncio.FIRST_COMPLETED)
            if reader.done() and _ending(reader) is Ending.OVERLOADED:
                break  # The refused frame goes on arriving for as long as the stream lasts.
            await send(await task)
            task = None  # An idle stream must not keep its last reply.
            room.release()
        return _ending(reader)
    finally:
        pending.put_nowait(task)
        reader.cancel()
        closed.cancel()
        while not pending.empty():
            if task := pending.get_nowait():
                task.cancel()


def _ending(reader: asyncio.Task[Ending]) -> Ending:
    return Ending.CLOSING if reader.cancelled() else reader.result()
