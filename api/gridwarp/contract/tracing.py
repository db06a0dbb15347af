"""OpenTelemetry traces, for the SDK, the command line and the server alike.

A process is traced once it has a tracer provider: the calling program's own, or the one that
`export_as_configured` sets up. Until then nothing here imports OpenTelemetry or makes a span.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

from gridwarp.contract.errors import GridwarpError

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer, TracerProvider

logger = logging.getLogger("gridwarp")

Kind = Literal["CLIENT", "SERVER"]

_UNTRACED = nullcontext()
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def span(
    name: str, kind: Kind, attributes: Mapping[str, Any], headers: Mapping[str, Any] | None = None
) -> AbstractContextManager["Span | None"]:
    """Give a block that is a span, if this process is traced. `headers` may name its parent."""
    if (tracer := _tracer()) is None:
        return _UNTRACED
    return _span(tracer, name, kind, attributes, headers)


def add_stages(timing: Mapping[str, float]) -> None:
    """Give the current span a child for each stage, in milliseconds. The last has just ended."""
    if tracer := _tracer():
        durations = {stage: round(1e6 * milliseconds) for stage, milliseconds in timing.items()}
        start = time.time_ns() - sum(durations.values())
        for stage, nanoseconds in durations.items():
            tracer.start_span(stage, start_time=start).end(start := start + nanoseconds)


def outgoing_headers() -> dict[str, str]:
    """Give the headers, such as `traceparent`, that let a server continue the current trace."""
    headers: dict[str, str] = {}
    if _is_loaded():
        from opentelemetry import context, propagate

        if context.get_current():
            propagate.inject(headers)
    return headers


def remember_parent() -> Callable[[], AbstractContextManager[None]]:
    """Give a maker of blocks within which spans have the parent that they would have now."""
    if _is_loaded():
        from opentelemetry import context

        if parent := context.get_current():
            return partial(_within, parent)
    return nullcontext


def export_as_configured(service_name: str) -> Callable[[], object]:
    """Export spans as the `OTEL_*` variables say, if they name an exporter or an endpoint.

    As OpenTelemetry specifies, a faulty configuration is logged, and does not stop the program.

    Returns:
        A function that exports the spans that are still waiting.
    """
    names = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not (is_disabled or names.strip() == "none" or _tracer()):
        try:
            return _export(list(map(_exporter_named, names.split(","))), service_name)
        except Exception as error:
            logger.warning("No traces are exported: %s", error)
    return lambda: None


def _otlp(setting: str) -> str | None:
    variables = (f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
    return next(filter(None, map(os.environ.get, variables)), None)


def _exporter_named(name: str) -> Any:
    if (name := name.strip()) == "otlp":
        protocol = _otlp("PROTOCOL") or "http/protobuf"
        name = _OTLP_EXPORTERS.get(protocol, f"OTLP by {protocol}")
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        return entry.load()()
    raise LookupError(f"no exporter for {name} is installed. `gridwarp[traces]` has OTLP's.")


def _export(exporters: list[Any], service_name: str) -> Callable[[], object]:
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # The variables go last, so that `OTEL_SERVICE_NAME` wins.
    resource = Resource.create({"service.name": service_name})
    provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()))
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider.force_flush


def _is_loaded() -> bool:
    return "opentelemetry.trace" in sys.modules


def _tracer() -> "Tracer | None":
    if not _is_loaded():
        return None
    from opentelemetry import trace

    return _tracer_of(trace.get_tracer_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: "TracerProvider") -> "Tracer | None":
    from opentelemetry import trace

    is_unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_unset else provider.get_tracer("gridwarp")


@contextmanager
def _span(
    tracer: "Tracer",
    name: str,
    kind: Kind,
    attributes: Mapping[str, Any],
    headers: Mapping[str, Any] | None,
) -> Iterator["Span"]:
    from opentelemetry import propagate
    from opentelemetry.trace import SpanKind, StatusCode

    with tracer.start_as_current_span(
        name,
        None if headers is None else propagate.extract(headers),
        SpanKind[kind],
        attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            known = error if isinstance(error, GridwarpError) else None
            current.set_attribute("error.type", known.code if known else type(error).__name__)
            # By OpenTelemetry's conventions, a server that refuses a bad request has not failed.
            if not (kind == "SERVER" and known and known.status < 500):
                current.set_status(StatusCode.ERROR, known.detail if known else None)
            del known  # It would tie this frame, and the request's memory, into a cycle.
            raise


@contextmanager
def _within(parent: Any) -> Iterator[None]:
    from opentelemetry import context

    token = context.attach(parent)
    try:
        yield
    finally:
        context.detach(token)
