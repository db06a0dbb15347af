"""Starts, watches and kills the hub's child processes: workers, and fronts if there are several."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

import psutil

from gridwarp_service.protocol import Link, StartupError, unless_error

logger = logging.getLogger("gridwarp")

_CHECKS_PER_TIMEOUT = 5
# Idle libraries still use a little processor time.
_LEAST_SHARE_OF_A_CORE = 0.005


@contextlib.asynccontextmanager
async def running(
    module: str, inherited: list[int], links: int = 1
) -> AsyncIterator[tuple[Process, list[Link]]]:
    """Run a module as a child during the block. Its arguments are its ends of the links."""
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
        cleanup.push_async_callback(_kill, process)
        yield process, near_ends


async def configure(name: str, process: Process, link: Link, config: object) -> Any:
    """Send a child its first message. Return its answer, or raise why it cannot start."""
    link.send(config)
    try:
        return unless_error(await link.receive())
    except (EOFError, ConnectionError):
        raise StartupError(f"{name} died starting (status {await process.wait()}).") from None


def killed_if_hung(
    name: str, process: Process, wait_for_fault: Callable[[], Awaitable[str]]
) -> contextlib.AbstractAsyncContextManager[None]:
    """Kill a child if `wait_for_fault` returns during the block, and log the fault that it names.

    The block then sees the child die, and handles that as it would any other death.
    """

    async def watch() -> None:
        fault = await wait_for_fault()
        if process.returncode is None:
            logger.error("%s %s. Killing it.", name, fault)
            await _kill(process)

    return alongside(watch())


@contextlib.asynccontextmanager
async def alongside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` during the block. If it raises, the block ends with its exception."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            yield
            task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def wait_for_hang(
    pid: int, heard_at: Callable[[], float | None], stall_seconds: float, limit_seconds: float
) -> str:
    """Wait until a worker has hung, and return how.

    Compiling, computing and waiting on a GPU all use the processor. So a worker that has work and
    uses none for `stall_seconds` is stopped or deadlocked. An endless loop looks like a compiler,
    which reports no progress either, so both get the generous `limit_seconds`.

    `heard_at` returns the monotonic time at which the longest-silent busy lane was last heard from,
    or None if all lanes are idle.
    """
    interval = min(stall_seconds, limit_seconds) / _CHECKS_PER_TIMEOUT
    # Counted in checks and not by the clock, which also runs while the whole machine is frozen.
    stalled, last_heard, used = 0.0, None, 0.0
    while True:
        await asyncio.sleep(interval)
        if (heard := heard_at()) is None:
            continue
        if time.monotonic() - heard > limit_seconds:
            return f"has made no progress for over {limit_seconds:g} s"
        try:
            now_used = await asyncio.to_thread(_processor_seconds, pid)
        except OSError:  # Out of descriptors, which says nothing of the worker.
            continue
        is_idle = heard == last_heard and abs(now_used - used) < _LEAST_SHARE_OF_A_CORE * interval
        stalled, last_heard, used = stalled + interval if is_idle else 0, heard, now_used
        if stalled >= stall_seconds:
            return f"has done nothing for `stall_timeout_seconds`, {stall_seconds:g}"


def _processor_seconds(pid: int) -> float:
    """Add up the processor time of a process and its children, which is where compilers run."""
    seconds = 0.0
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        for process in (worker, *worker.children(recursive=True)):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


async def _kill(process: Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # The group includes its compilers.
    await process.wait()
    if process.stdin:
        process.stdin.close()
