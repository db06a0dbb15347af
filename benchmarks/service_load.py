"""Servers on loopback, connections that send one request over and over, and what that costs.

Requests are built once and replies are not parsed, since the load shares its cores with the server.
"""

import http.client
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import httpx
import psutil

HOST = "127.0.0.1"
PATIENCE_SECONDS = 300
SAMPLING_SECONDS = 0.02
KEEP_ALIVE_SECONDS = 2  # The peers' endpoints close a connection that is idle for five.
_WORKER = "gridwarp_service.worker"

Send = Callable[[], bytes | None]
"""Sends the request and gives its reply, or None if the server was too full to take it."""


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def memory_bytes(pids: Sequence[int]) -> int:
    """The processes' own resident memory, and the most that one shares. Code is left out."""
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    own, shared = (
        [int(re.findall(rf"{name}:\s+(\d+)", status)[0]) for status in statuses]
        for name in ("RssAnon", "RssShmem")
    )
    return 1024 * (sum(own) + max(shared))


class Server:
    """A Python module that serves on `port`, from now until `close`."""

    def __init__(self, arguments: Sequence[object], port: int, threads: int) -> None:
        self.port = port
        self._cleanup = ExitStack()
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        env = {name: value for name, value in os.environ.items() if "GRIDWARP_" not in name}
        command = [sys.executable, "-m", *map(str, arguments), "--host", HOST, "--port", str(port)]
        self._process = self._cleanup.enter_context(
            psutil.Popen(
                command,
                env=env | {"THREADS": str(threads)},
                stdout=self._log,
                stderr=subprocess.STDOUT,
            )
        )
        self._cleanup.callback(self._stop)
        self._pids: list[int] = []
        self._fronts: list[psutil.Process] = []

    def wait_until_ready(self, path: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(f"http://{HOST}:{self.port}{path}", trust_env=False).is_success:
                    family = [self._process, *self._process.children()]
                    self._pids = [each.pid for each in family]
                    self._fronts = [each for each in family if _WORKER not in each.cmdline()]
                    return
            time.sleep(0.2)
        self._log.seek(0)
        sys.exit(f"A server did not start:\n{self._log.read()}")

    def memory_bytes(self) -> int:
        return memory_bytes(self._pids)

    def front_cpu_seconds(self) -> float:
        """Of every process but the workers."""
        return sum(sum(process.cpu_times()[:2]) for process in self._fronts)

    def close(self) -> None:
        self._cleanup.close()

    def _stop(self) -> None:
        if self._process.poll() is None:
            self._process.terminate()


@contextmanager
def over_rest(port: int, path: str, body: bytes, content_type: str) -> Iterator[Send]:
    def send() -> bytes | None:
        nonlocal last_used
        if time.monotonic() - last_used > KEEP_ALIVE_SECONDS:
            connection.close()  # It opens again by itself.
        connection.request("POST", path, body, {"Content-Type": content_type})
        response = connection.getresponse()
        content, last_used = response.read(), time.monotonic()
        if response.status not in (200, 429):
            raise RuntimeError(f"{path} answered {response.status}: {content[:500]!r}")
        return content if response.status == 200 else None

    with closing(http.client.HTTPConnection(HOST, port, PATIENCE_SECONDS)) as connection:
        connection.connect()
        last_used = time.monotonic()
        yield send


@contextmanager
def over_grpc(port: int, method: str, message: bytes) -> Iterator[Send]:
    def send() -> bytes | None:
        try:
            return call(message, timeout=PATIENCE_SECONDS)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return None

    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),  # Or all channels would share one connection.
    ]
    with grpc.insecure_channel(f"{HOST}:{port}", options) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE_SECONDS)
        call = channel.unary_unary(method)
        yield send


@dataclass
class Tally:
    """One contender's bursts of one request."""

    rates: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    refused: int = 0
    seconds: float = 0
    front_cpu_seconds: float = 0
    peak_bytes: int = 0

    def add_burst(self, server: Server, senders: Sequence[Send], seconds: float) -> None:
        """Keep each connection busy for this long, and wait for the replies that are then due."""
        cpu, began = server.front_cpu_seconds(), time.perf_counter()
        with ThreadPoolExecutor(len(senders)) as pool:
            loops = [pool.submit(_repeat, send, began + seconds) for send in senders]
            while wait(loops, SAMPLING_SECONDS).not_done:
                self.peak_bytes = max(self.peak_bytes, server.memory_bytes())
        elapsed = time.perf_counter() - began
        outcomes = [outcome for loop in loops for outcome in loop.result()]
        latencies = [outcome for outcome in outcomes if outcome is not None]
        self.rates.append(len(latencies) / elapsed)
        self.latencies += latencies
        self.refused += len(outcomes) - len(latencies)
        self.seconds += elapsed
        self.front_cpu_seconds += server.front_cpu_seconds() - cpu


def _repeat(send: Send, until: float) -> list[float | None]:
    outcomes: list[float | None] = []
    while (began := time.perf_counter()) < until or not outcomes:
        outcomes.append(None if send() is None else time.perf_counter() - began)
    return outcomes
