"""The soak's server: two fronts, little room, and a kernel cache of its own."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from tests.service.process import Server

PLACES = 16
SETTINGS = {
    "fronts": 2,
    "max_requests": PLACES,
    "memory_bytes": "128MiB",
    "max_field_store_bytes": "16MiB",
    "stall_timeout_seconds": 5,
}
# The SDK's gRPC channels try a closed port twice a second, and the users are busy.
RECONNECT_SECONDS = 3


class Look(NamedTuple):
    """An idle server."""

    hub_bytes: int
    front_bytes: int
    worker_bytes: int
    shared_bytes: int
    hub_descriptors: int
    front_descriptors: int
    worker_descriptors: int


class SoakedServer(Server):
    """`replacements` counts the workers and fronts that were killed or stopped since its start."""

    def __init__(self, directory, cache=None):
        self.cache, self.ports, self.replacements = cache, {}, 0
        self._directory, self._outage_ends = directory, 0.0
        self.start()

    def start(self):
        """After a stop, on the same ports."""
        env = {"NUMBA_CACHE_DIR": str(self.cache)} if self.cache else {}
        super().__init__(self._directory, env, **SETTINGS, **self.ports)
        self.http.headers["connection"] = "close"  # The front that had it may be gone.
        self.replacements = 0
        self.wait_until_ready()
        self.ports = {"port": urlsplit(self.url).port, "grpc_port": urlsplit(self.grpc_url).port}

    def stop(self):
        info = self.info()
        restarts = sum(each["restarts"] for each in info["workers"] + info["fronts"])
        self.process.terminate()
        status = self.wait_for_exit()
        self.http.close()
        assert (status, "Traceback" in self.log) == (0, False), self.log[-4000:]
        assert restarts == self.replacements, f"{self.replacements} faults, {restarts} restarts"

    def front_pids(self):
        return [front["pid"] for front in self.info()["fronts"]]

    @contextlib.contextmanager
    def outage(self):
        """Only during one may a user's connection break."""
        self._outage_ends = float("inf")
        try:
            yield
        finally:
            self._outage_ends = time.monotonic() + RECONNECT_SECONDS

    @property
    def has_an_outage(self):
        return time.monotonic() < self._outage_ends

    def look(self):
        self.wait_until_idle()
        pids = [self.process.pid], self.front_pids(), [self.worker()["pid"]]
        groups = [list(map(psutil.Process, each)) for each in pids]
        own = (sum(map(_own_bytes, group)) for group in groups)
        descriptors = (sum(each.num_fds() for each in group) for group in groups)
        return Look(*own, _arena_bytes(self.process.pid), *descriptors)


def _own_bytes(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def _arena_bytes(pid):
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:gridwarp" in str(descriptor.readlink()):
                return 512 * descriptor.stat().st_blocks
    raise AssertionError("the server has no shared memory")
