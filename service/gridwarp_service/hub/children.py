"""The hub's child processes, workers and fronts: how they start, and how they surely end."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from typing import Any

from gridwarp_service.protocol import Link, StartupError, unless_error


@contextlib.asynccontextmanager
async def running(
    module: str, inherited: list[int], links: int = 1
) -> AsyncIterator[tuple[Process, list[Link]]]:
    """Run a module for the length of the block. Its arguments are its ends of the links."""
    async with contextlib.AsyncExitStack() as cleanup:
        near_ends, fds = [], []
        try:
            with contextlib.ExitStack() as far_ends:
                for near, far in (socket.socketpair() for _ in range(links)):
                    fds.append(far_ends.enter_context(far).fileno())
                    near_ends.append(await Link.over(near))
                    cleanup.callback(near_ends[-1].close)
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", module, *map(str, fds)),
                    pass_fds=[*fds, *inherited],
                    stdin=PIPE,  # For `follow_parent`.
                    start_new_session=True,  # Ctrl-C is for the parent, which stops it in turn.
                )
        except OSError as error:
            raise StartupError(f"No process could start for {module}: {error}.") from None
        cleanup.push_async_callback(kill, process)
        yield process, near_ends


async def configure(name: str, process: Process, link: Link, config: object) -> Any:
    """Send a child its first message. Return its answer, or raise why it cannot start."""
    link.send(config)
    try:
        return unless_error(await link.receive())
    except (EOFError, ConnectionError):
        raise StartupError(f"{name} died starting (status {await process.wait()}).") from None


async def kill(process: Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # Its compilers too.
    await process.wait()
    if process.stdin:
        process.stdin.close()
