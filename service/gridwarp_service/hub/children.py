"""The hub's child processes, workers and fronts: how they start, and how they surely end."""

import asyncio
import contextlib
import os
import signal
import sys

from gridwarp_service.protocol import StartupError


async def start(module: str, links: list[int], inherited: list[int]) -> asyncio.subprocess.Process:
    """Run a module with these file descriptors. The `links` are its arguments too."""
    try:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module, *map(str, links)),
            pass_fds=[*links, *inherited],
            stdin=asyncio.subprocess.PIPE,  # For `follow_parent`.
            start_new_session=True,  # Ctrl-C is for the parent, which stops things in order.
        )
    except OSError as error:
        raise StartupError(f"No process could start for {module}: {error}.") from None


async def kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # Its compilers too.
    await process.wait()
    if process.stdin:
        process.stdin.close()
