"""Traces and headers, on every transport, against a collector on loopback."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

import gridwarp
from gridwarp.contract import tracing
from gridwarp.contract.calls import STAGES
from tests.service.process import PATIENCE_SECONDS, Server, wait_for

LENGTHY = pytest.mark.lengthy
IMAGE = np.zeros((4, 4), np.uint8)
ERROR = 2
CALLER = """
import asyncio, sys, gridwarp, numpy
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
within, image = trace.get_tracer("app").start_as_current_span, numpy.zeros((4, 4))

async def later(url):
    async with gridwarp.AsyncClient(url) as client:
        with within(f"async {url}"):
            await client.resize(image, scale=1)
            results = client.map("resize", [image], scale=1)
        [each async for each in results]

for url in sys.argv[1:]:
    with gridwarp.Client(url) as client:
        with within(f"call {url}"):
            client.resize(image, scale=1)
        with within(f"map {url}"):
            results = client.map("resize", [image] * 2, scale=1)
        list(results)
        results = client.map("resize", [image] * 2, scale=1)
        with within(f"loop {url}"):
            list(results)
        with within(f"refused {url}"):
            list(client.map("resize", [b"junk"], scale=1, return_exceptions=True))
        asyncio.run(later(url))
"""


class Collector(otlp_grpc.TraceServiceServicer):
    """Takes OTLP over HTTP and gRPC."""

    def __init__(self):
        self.spans = []

    def Export(self, request, context=None):
        for group in request.resource_spans:
            service = values_of(group.resource)["service.name"]
            for span in (span for scope in group.scope_spans for span in scope.spans):
                self.spans.append(SimpleNamespace(service=service, **values_of(span), span=span))
        return otlp.ExportTraceServiceResponse()

    def children(self, parent, count):
        def find():
            found = [each for each in self.spans if each.span.parent_span_id == parent.span.span_id]
            return len(found) >= count and sorted(found, key=lambda s: s.span.start_time_unix_nano)

        found = wait_for(find)
        assert len(found) == count
        assert {each.span.trace_id for each in found} == {parent.span.trace_id}
        return found


def values_of(holder):
    pairs = ((each.key.removeprefix("gridwarp."), each.value) for each in holder.attributes)
    return {key: getattr(value, value.WhichOneof("value")) for key, value in pairs}


@pytest.fixture(scope="module")
def collector():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.Export(otlp.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    rpc = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(collector, rpc)
    collector.grpc_url = f"http://127.0.0.1:{rpc.add_insecure_port('127.0.0.1:0')}"
    rpc.start()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        collector.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{http.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "no_proxy": "127.0.0.1",
        }
        yield collector
        http.shutdown()
    rpc.stop(0).wait()


def python(*arguments, **env):
    command, env = [sys.executable, *arguments], os.environ | {"GRIDWARP_DEVICE": "cpu"} | env
    subprocess.run(command, env=env, check=True, timeout=PATIENCE_SECONDS)


@LENGTHY
def test_one_trace_runs_from_the_caller_through_every_stage(collector, tmp_path):
    with Server(tmp_path, collector.env, log_format="json") as server:
        server.wait_until_ready()
        urls = {"rest": server.url, "grpc": server.grpc_url, "socket": server.socket_url}
        urls["local"] = "local"
        python("-c", CALLER, *urls.values(), **collector.env, OTEL_SERVICE_NAME="app")
        roots = {each.span.name: each for each in collector.spans if not each.span.parent_span_id}
        for transport, url in urls.items():
            for name, count in {"call": 1, "map": 2, "loop": 2, "async": 2}.items():
                for call in collector.children(roots[f"{name} {url}"], count):
                    [request] = collector.children(call, 1)
                    stages = [each.span for each in collector.children(request, len(STAGES))]
                    assert sorted(each.name for each in stages) == sorted(STAGES)
                    assert request.span.start_time_unix_nano <= stages[0].start_time_unix_nano
                    assert stages[-1].end_time_unix_nano <= request.span.end_time_unix_nano
                    assert (call.span.name, request.span.name) == ("gridwarp resize", "resize")
                    assert (request.transport, request.backend) == (transport, "cpu")
                    assert request.service == ("app" if url == "local" else "gridwarp")
            if url != "local":
                wait_for(lambda: request.request_id in server.log)  # noqa: B023
                [line] = (each for each in server.log.split("\n") if request.request_id in each)
                assert json.loads(line)["trace_id"] == request.span.trace_id.hex()
            [call] = collector.children(roots[f"refused {url}"], 1)
            [request] = collector.children(call, 1)
            assert vars(call)["error.type"] == vars(request)["error.type"] == "unsupported_format"
            assert (call.span.status.code, request.span.status.code) == (ERROR, 0)
        assert len(roots) == 5 * len(urls), "a probe was traced, or a span lost its parent"
        server.wait_until_idle()


@LENGTHY
def test_fronts_export_over_grpc_as_they_stop_and_the_command_line_is_traced(collector, tmp_path):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_url, "OTEL_SERVICE_NAME": "warps"}
    env |= {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    np.save(tmp_path / "a", IMAGE)
    with Server(tmp_path, collector.env | env, fronts=2) as server:
        server.wait_until_ready()
        files = tmp_path / "a.npy", "-o", tmp_path / "b.npy"
        python(
            "-m", "gridwarp", "resize", *files, "--scale=1", "--url", server.url, **collector.env
        )
        server.process.terminate()
        assert server.wait_for_exit() == 0
    [call] = (each for each in collector.spans if each.service == "gridwarp-cli")
    assert collector.children(call, 1)[0].service == "warps"
    assert f"[trace {call.span.trace_id.hex()}]" in server.log


def test_with_no_variable_set_the_sdk_loads_no_tracing(server):
    program = "import sys, gridwarp, numpy; client = gridwarp.Client(sys.argv[1]); "
    program += (
        "client.resize(numpy.ones((4, 4)), scale=1); assert 'opentelemetry' not in sys.modules"
    )
    python("-c", program, server.url)


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({}, ""),
        ({"TRACES_EXPORTER": "none", "EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, ""),
        ({"TRACES_EXPORTER": "console", "SDK_DISABLED": "true"}, ""),
        ({"TRACES_EXPORTER": "pigeon"}, "no exporter for pigeon"),
        ({"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/json"}, "OTLP by http/json"),
    ],
)
def test_tracing_stays_off(monkeypatch, caplog, variables, warning):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    tracing.export_as_configured("test")
    with tracing.span("call", "CLIENT", {}) as span:
        assert (span, tracing.outgoing_headers()) == (None, {})
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize("url", ["url", "grpc_url", "socket_url", "local"])
def test_headers_go_with_every_call(server, url, request):
    if url == "local":
        request.getfixturevalue(url)
    headers = {"X-Request-Id": "job-7", "User-Agent": "farm/1", "Host": "warp.example"}
    with gridwarp.Client(getattr(server, url, url), headers=headers) as client:
        results = client.resize(IMAGE, scale=1), *client.map("resize", [IMAGE], scale=1)
    assert [each.request_id for each in results] == ["job-7"] * 2


@pytest.mark.parametrize(
    "headers",
    [
        {"x-note": "secret\r\nx-admin: 1"},
        {"x-note": "sécret"},
        {"x-note": b"secret"},
        {"x note": "secret"},
        {"Content-Length": "secret"},
        {"grpc-timeout": "secret"},
        {"Authorization": "secret"},
        {"X-Note": "secret", "x-note": "secret"},
    ],
)
def test_a_header_that_cannot_be_sent_is_refused_without_its_value(headers):
    with pytest.raises(gridwarp.InvalidInputError, match="header") as caught:
        gridwarp.Client(api_key="sesame", headers=headers)
    assert "cret" not in caught.value.detail
