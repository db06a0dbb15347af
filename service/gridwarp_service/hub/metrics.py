"""What Prometheus scrapes: counts of the requests, and the service's state at that moment."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import psutil
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

_Describe = Callable[[], Mapping[str, Any]]
"""Gives the contents of `/v1/info`, and `is_ready`."""

# From a small image's kernel on a GPU to a request that waits for a compile.
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_JOBS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class RequestSummary(NamedTuple):
    """How a request ended."""

    transport: str
    op: str
    code: str
    status: int
    seconds: float
    timing: Mapping[str, float]
    """Milliseconds in each stage."""


class Metrics:
    """One service's metrics. Callers choose no label's value, so the series stay few."""

    def __init__(self, describe: _Describe) -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_State(describe))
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
        self.batch_sizes = Histogram(
            "gridwarp_batch_size", "Jobs in each batch.", buckets=_JOBS, registry=registry
        )

    def count(self, summary: RequestSummary) -> None:
        transport, op, code, status, seconds, timing = summary
        _series(self._requests, transport, op, code, status).inc()
        if code == "ok":  # Refusals are quick, and would make an overloaded server look fast.
            _series(self._durations, transport, op).observe(seconds)
        for stage, milliseconds in timing.items():
            _series(self._stages, op, stage).observe(milliseconds / 1000)

    def render(self, accept: str) -> tuple[bytes, str]:
        """Return the page and its media type, for a scraper that sent this `Accept` header."""
        encode, media_type = choose_encoder(accept)
        return encode(self._registry), media_type


@lru_cache(maxsize=1024)  # Finding a series costs more than counting in it.
def _series(metric: Counter | Histogram, *labels: object) -> Any:
    return metric.labels(*labels)


class _State(Collector):
    """Reads the gauges from the hub at each scrape, so that requests need not update them."""

    def __init__(self, describe: _Describe) -> None:
        self._describe = describe

    def collect(self) -> Iterator[Metric]:
        hub = self._describe()
        fields = hub["stored_fields"]
        for name, meaning, value in (
            ("ready", "1 while /readyz answers 200.", hub["is_ready"]),
            ("requests_in_flight", "Requests admitted and not answered.", hub["requests"]),
            ("queue_depth", "Jobs that wait for a worker.", hub["queued_jobs"]),
            ("in_flight_bytes", "Memory that requests hold.", hub["bytes_in_flight"]),
            ("memory_budget_bytes", "Memory that they may hold.", hub["limits"]["memory_bytes"]),
            ("stored_fields", "Fields in the store.", fields["count"]),
            ("stored_fields_bytes", "Memory that stored fields hold.", fields["bytes"]),
        ):
            yield GaugeMetricFamily(f"gridwarp_{name}", meaning, float(value))
        yield from self._fronts(hub["fronts"])
        yield from self._workers(hub["workers"])

    def _fronts(self, fronts: list[dict[str, Any]]) -> Iterator[Metric]:
        restarts = CounterMetricFamily(
            "gridwarp_front_restarts", "Fronts that were replaced.", labels=["front"]
        )
        seconds = CounterMetricFamily(
            "gridwarp_front_cpu_seconds",
            "Processor time that the front has used.",
            labels=["front"],
        )
        for index, front in enumerate(fronts):
            restarts.add_metric([str(index)], front["restarts"])
            if front["pid"]:
                with contextlib.suppress(psutil.Error):
                    times = psutil.Process(front["pid"]).cpu_times()
                    seconds.add_metric([str(index)], times.user + times.system)
        yield from (restarts, seconds)

    def _workers(self, workers: list[dict[str, Any]]) -> Iterator[Metric]:
        up = GaugeMetricFamily("gridwarp_worker_up", "1 while it takes jobs.", labels=["device"])
        restarts = CounterMetricFamily(
            "gridwarp_worker_restarts", "Workers that were replaced.", labels=["device"]
        )
        memory = GaugeMetricFamily(
            "gridwarp_device_memory_bytes", "Memory that the worker holds.", labels=["device"]
        )
        for worker in workers:
            up.add_metric([worker["device"]], float(worker["state"] == "ready"))
            restarts.add_metric([worker["device"]], worker["restarts"])
            if (held := worker["device_memory_bytes"]) is not None:
                memory.add_metric([worker["device"]], held)
        yield from (up, restarts, memory)
