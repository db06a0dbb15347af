"""Tells a hung worker from a slow one.

Compiling a kernel, computing and waiting on a GPU all use the processor. So a worker that has work
and uses none is stopped or deadlocked, which shows within seconds. One that spins for ever reports
no progress, and neither does a compiler, so that gets a generous time limit.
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
    pid: int, heard_at: Callable[[], float | None], stall_seconds: float, limit_seconds: float
) -> str:
    """Return what is wrong, once a process has hung.

    `heard_at` gives the monotonic time of the last news of its quietest unfinished work.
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
    """The time used by a process and by its children, which is where compilers run."""
    seconds = 0.0
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        for process in (worker, *worker.children(recursive=True)):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
