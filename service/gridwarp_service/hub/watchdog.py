"""Tells a hung worker from a slow one.

Compiling a kernel, computing and waiting on a GPU all use the processor. So a worker that has work
and uses none is stopped or deadlocked, which shows within seconds. One that spins for ever looks
like a slow one, and only a generous time limit can tell them apart.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

import psutil

_CHECKS_PER_TIMEOUT = 5
# Idle libraries still tick now and then.
_LEAST_SHARE_OF_A_CORE = 0.005


async def wait_for_hang(
    pid: int, busy_since: Callable[[], float | None], stall_seconds: float, limit_seconds: float
) -> str:
    """Return what is wrong, once a process has hung.

    `busy_since` gives the monotonic time at which its oldest unfinished work began.
    """
    interval = min(stall_seconds, limit_seconds) / _CHECKS_PER_TIMEOUT
    # Counted in checks and not by the clock, which also runs while the whole machine is frozen.
    stalled, work, used = 0.0, None, 0.0
    while True:
        await asyncio.sleep(interval)
        if (began := busy_since()) is None:
            continue
        if time.monotonic() - began > limit_seconds:
            return f"has been at one task for over {limit_seconds:g} s"
        now_used = await asyncio.to_thread(_processor_seconds, pid)
        is_idle = began == work and abs(now_used - used) < _LEAST_SHARE_OF_A_CORE * interval
        stalled, work, used = stalled + interval if is_idle else 0, began, now_used
        if stalled >= stall_seconds:
            return f"has done nothing for `stall_timeout_seconds`, {stall_seconds:g}"


def _processor_seconds(pid: int) -> float:
    """The time used by a process and by its children, which is where compilers run."""
    seconds = 0.0
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        for process in (worker, *worker.children(recursive=True)):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
