"""Runs a stream's frames side by side, and answers them in order."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from gridwarp import OverloadedError, UnavailableError
from gridwarp_service.grpc.reading import Received, too_much_arriving

WINDOW = 4
"""How many frames may be read and not yet answered. Past it, HTTP/2 makes the client wait."""


async def relay(
    receive: Callable[[], Awaitable[Received | None]],
    answer: Callable[[int, Received], Coroutine[Any, Any, bytes]],
    send: Callable[[bytes], Awaitable[None]],
    closing: asyncio.Event,
) -> None:
    """Answer each frame until the client has no more.

    Raises:
        UnavailableError: `closing` is set, and each frame that was read has its reply.
        OverloadedError: A read was ended for lack of memory.
    """
    room = asyncio.Semaphore(WINDOW)
    pending: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()

    async def read() -> bool:
        """Say whether all frames were read. An exception would tie the tasks into a cycle."""
        indices = itertools.count()
        with suppress(OverloadedError):
            while await room.acquire() and (frame := await receive()):
                pending.put_nowait(asyncio.create_task(answer(next(indices), frame)))
                del frame
            return True
        return False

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
            if reader.done() and not reader.cancelled() and not reader.result():
                break  # The refused frame goes on arriving for as long as the stream lasts.
            await send(await task)
            task = None  # An idle stream must not keep its last reply.
            room.release()
        if reader.cancelled():
            detail = "The server is stopping. Send the frames that have no reply on a new stream."
            raise UnavailableError(detail)
        if not reader.result():
            raise too_much_arriving()
    finally:
        pending.put_nowait(task)
        reader.cancel()
        closed.cancel()
        while not pending.empty():
            if task := pending.get_nowait():
                task.cancel()
