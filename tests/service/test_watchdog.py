"""What counts as a hang, on plain processes."""

import asyncio
import os
import signal
import subprocess
import time

import pytest

from gridwarp_service.hub.children import wait_for_hang

SPIN = "while :; do :; done"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("sleep 60", "has done nothing"),
        (SPIN, "no progress"),
        (f"({SPIN}) & wait", "no progress"),
    ],
    ids=["asleep", "computing", "waiting for a compiler"],
)
def test_only_an_idle_process_stalls_and_a_busy_one_gets_its_whole_time(script, verdict):
    began, limit = time.monotonic(), 50 if "nothing" in verdict else 1.2
    with subprocess.Popen(["sh", "-c", script], start_new_session=True) as process:
        try:
            assert verdict in asyncio.run(wait_for_hang(process.pid, lambda: began, 0.6, limit))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
