"""What Prometheus scrapes: counts of the requests, and the service's state at that moment."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import psutil
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from gridwarp_service._hub import LocalHub

# From a small image's kernel on a GPU to a request that waits for a compile.
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_JOBS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Ending(NamedTuple):
    """How a request ended."""

    transport: str
    op: str
    code: str
    status: int
    seconds: float
    stages: Mapping[str, float]


@dataclass
class FrontState:
    pid: int | None
    restarts: int = 0


class Metrics:
    """One service's metrics. No label's value is a caller's to choose, so the series stay few."""

    def __init__(self, hub: "LocalHub") -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_State(hub))
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "gridwarp_requests",
            "Requests ended, by `ok` or their error's code, and by its HTTP status.",
            ("transport", "op", "code", "status"),
            registry=registry,
        )
        self._durations = Histogram(
            "gridwarp_request_duration_seconds",
            "Time from a successful request's headers to its reply.",
            ("transport", "op"),
            buckets=_SECONDS,
            registry=registry,
        )
        self._stages = Histogram(
            "gridwarp_stage_duration_seconds",
            "Time that a successful request spent in decode, queue, compute and encode.",
            ("op", "stage"),
            buckets=_SECONDS,
            registry=registry,
        )
        hub.scheduler.on_batch = Histogram(
            "gridwarp_batch_size", "Jobs in each batch.", buckets=_JOBS, registry=registry
        ).observe

    def count(self, ending: Ending) -> None:
        transport, op, code, status, seconds, stages = ending
        self._requests.labels(transport, op, code, status).inc()
        if code == "ok":  # Refusals are quick, and would make an overloaded server look fast.
            self._durations.labels(transport, op).observe(seconds)
        for stage, seconds in stages.items():
            self._stages.labels(op, stage).observe(seconds)

    def render(self, accept: str) -> tuple[bytes, str]:
        """The page and its media type, for a scraper that sent this `Accept` header."""
        encode, media_type = choose_encoder(accept)
        return encode(self._registry), media_type


class _State(Collector):
    """Asks the hub at each scrape, so that the request path keeps no gauge up to date."""

    def __init__(self, hub: "LocalHub") -> None:
        self._hub = hub

    def collect(self) -> Iterator[Metric]:
        hub = self._hub
        for name, meaning, value in (
            ("ready", "1 while /readyz answers 200.", hub.status.is_ready),
            ("requests_in_flight", "Requests admitted and not answered.", hub.arena.requests.total),
            ("queue_depth", "Jobs that wait for a worker.", hub.scheduler.queued),
            ("in_flight_bytes", "Memory that requests hold.", hub.arena.in_use),
            ("memory_budget_bytes", "Memory that they may hold.", hub.settings.memory_bytes),
            ("stored_fields", "Fields in the store.", len(hub.fields)),
            ("stored_fields_bytes", "Memory that stored fields hold.", hub.arena.on_shelf),
        ):
            yield GaugeMetricFamily(f"gridwarp_{name}", meaning, float(value))
        yield from self._fronts()
        yield from self._workers()

    def _fronts(self) -> Iterator[Metric]:
        restarts = CounterMetricFamily(
            "gridwarp_front_restarts", "Fronts that were replaced.", labels=["front"]
        )
        seconds = CounterMetricFamily(
            "gridwarp_front_cpu_seconds",
            "Processor time that the front has used.",
            labels=["front"],
        )
        for index, front in enumerate(self._hub.fronts):
            restarts.add_metric([str(index)], front.restarts)
            if front.pid:
                with contextlib.suppress(psutil.Error):
                    times = psutil.Process(front.pid).cpu_times()
                    seconds.add_metric([str(index)], times.user + times.system)
        yield from (restarts, seconds)

    def _workers(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("gridwarp_worker_up", "1 while it takes jobs.", labels=["device"])
        restarts = CounterMetricFamily(
            "gridwarp_worker_restarts", "Workers that were replaced.", labels=["device"]
        )
        memory = GaugeMetricFamily(
            "gridwarp_device_memory_bytes", "Memory that the worker holds.", labels=["device"]
        )
        for worker in self._hub.supervisors:
            up.add_metric([worker.device], float(worker.state == "ready"))
            restarts.add_metric([worker.device], worker.restarts)
            if (held := worker.device_bytes) is not None:
                memory.add_metric([worker.device], held)
        yield from (up, restarts, memory)
