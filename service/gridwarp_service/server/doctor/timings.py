"""How long a few common calls take, one at a time."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from gridwarp import Client, Result
from gridwarp_service.server.doctor.report import Timing

_SECONDS_EACH = 0.5


def run_timings(clients: Mapping[str, Client]) -> Iterator[Timing]:
    """`clients` has one for each transport."""
    frame = np.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    y, x = np.indices(frame.shape[:2], np.float32)
    flow = 8 * np.stack([np.sin(y / 90), np.cos(x / 120)], axis=-1)
    for transport, client in clients.items():
        calls = {
            "1080p warp by a stored flow": partial(client.warp, frame, client.store_field(flow)),
            "1080p resize to 360p": partial(client.resize, frame, width=640),
            "256×256 warp": partial(client.warp, frame[:256, :256], flow[:256, :256]),
        }
        for name, call in calls.items():
            call_ms, compute_ms = _medians(call)
            yield Timing(name=name, transport=transport, call_ms=call_ms, compute_ms=compute_ms)


def _medians(call: Callable[[], Result]) -> tuple[float, float]:
    call()  # This one may compile.
    calls, computes, end = [], [], time.perf_counter() + _SECONDS_EACH
    while (began := time.perf_counter()) < end:
        result = call()
        result.numpy()
        calls.append(1000 * (time.perf_counter() - began))
        computes.append(result.timing["compute"])
    return round(statistics.median(calls), 2), round(statistics.median(computes), 2)
