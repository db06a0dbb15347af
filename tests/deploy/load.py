"""SDK calls from several threads, each with a picture of its own and a known right answer."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import gridwarp
from tests.service.process import PATIENCE_SECONDS, wait_for

_SHAPE = (96, 128)
_MOST_CALLS = 20_000  # From each thread, so that a load stops even if its test hangs.


class Caller:
    """Shifts pictures by a whole number of pixels, which a warp does exactly."""

    def __init__(self, client, shift, *, stored):
        self.calls = 0
        self._client = client
        self._shift = shift
        self._random = np.random.default_rng(shift)
        flow = np.full((*_SHAPE, 2), (shift, 0), np.float32)
        self._flow = client.store_field(flow) if stored else flow

    def call(self):
        image = self._random.integers(0, 256, (*_SHAPE, 3), np.uint8)
        result = self._client.warp(image, self._flow, padding="wrap").numpy()
        np.testing.assert_array_equal(result, np.roll(image, -self._shift, axis=1))
        self.calls += 1


class Load:
    """Keeps callers busy. The first call that fails or is wrong fails the test."""

    def __init__(self, callers, pool):
        self._callers = callers
        self._stopping = threading.Event()
        self._runs = [pool.submit(self._run, caller) for caller in callers]

    def wait_for_calls(self, count):
        """Return once every caller has had this many more answers."""
        goals = {caller: caller.calls + count for caller in self._callers}
        self.wait_for(lambda: all(caller.calls >= goal for caller, goal in goals.items()))

    def wait_for(self, condition):
        def check():
            for run in self._runs:
                assert not run.done() or run.result(), "the load ran out"
            return condition()

        return wait_for(check)

    def stop(self):
        self._stopping.set()
        for run in self._runs:
            run.result()

    def _run(self, caller):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while caller.calls < _MOST_CALLS and time.monotonic() < deadline:
            if self._stopping.is_set():
                return
            caller.call()


@contextlib.contextmanager
def under_load(*urls, threads_each=4, **keywords):
    """One client for each URL, with default retries. Half of its threads use a stored field."""
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(gridwarp.Client(url, **keywords)) for url in urls]
        threads = [client for client in clients for _ in range(threads_each)]
        callers = [Caller(client, n, stored=n % 2 == 0) for n, client in enumerate(threads, 1)]
        load = Load(callers, stack.enter_context(ThreadPoolExecutor(len(callers))))
        stack.callback(load.stop)
        yield load


def count(replica, **labels):
    """How many of a replica's replies had these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(replica.http.get("/metrics").text)
        for sample in family.samples
        if sample.name == "gridwarp_requests_total" and labels.items() <= sample.labels.items()
    )
