"""The SDK over gRPC: against a real server, and against stand-ins for TLS and proxies."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import trustme

import gridwarp
from gridwarp.contract import statuses
from gridwarp.v1 import gridwarp_pb2 as pb

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (12, 16, 3), np.uint8)
FLOW = RANDOM.normal(0, 2, (12, 16, 2)).astype(np.float32)


class Blocking:
    """An `AsyncClient` behind `Client`'s face, so that one test serves both."""

    def __init__(self, *arguments, **keywords):
        self._client, self._runner = gridwarp.AsyncClient(*arguments, **keywords), asyncio.Runner()

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **keywords: self._runner.run(method(*arguments, **keywords))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._runner:
            self.close()


@pytest.fixture(params=[gridwarp.Client, Blocking], ids=["sync", "async"])
def connect(request):
    with contextlib.ExitStack() as stack:
        yield lambda url, **keywords: stack.enter_context(request.param(url, retries=0, **keywords))


@contextlib.contextmanager
def stand_in(store_field, credentials=None):
    """A gRPC server on a loopback port that has only `StoreField`, whole or in chunks."""
    handler = grpc.unary_unary_rpc_method_handler(
        store_field, None, pb.StoreFieldReply.SerializeToString
    )
    methods = {"StoreField": handler, "Chunked": grpc.stream_stream_rpc_method_handler(store_field)}
    service = grpc.method_handlers_generic_handler("gridwarp.v1.Gridwarp", methods)
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [service])
        if credentials:
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


def test_results_are_those_of_http(server, connect):
    def work(client):
        options = {"mode": "bicubic", "padding": ("wrap", "constant"), "fill": 7, "mask": True}
        stored = client.store_field(FLOW, vector_axis="last")
        return [
            client.warp(IMAGE, FLOW, precision="bf16", **options),
            client.remap(IMAGE, stored, format="png"),
            *client.resize([IMAGE, IMAGE[:5]], scale=1.5, antialias=False),
        ]

    over_grpc, over_http = work(connect(server.grpc_url)), work(connect(server.url))
    assert [result.content for result in over_grpc] == [result.content for result in over_http]
    assert over_grpc[0].timing.keys() == over_http[0].timing.keys()
    assert over_grpc[0].backend == over_http[0].backend
    assert over_grpc[0].request_id


def test_errors_are_those_of_http(server, connect):
    problems = []
    for url in (server.grpc_url, server.url):
        with pytest.raises(gridwarp.InvalidInputError) as caught:
            connect(url).warp(IMAGE, FLOW[:5])
        problems.append(caught.value.to_problem())
    assert problems[0] == problems[1]


def test_a_4k_frame_and_its_flow_fit_the_defaults(server):
    image = RANDOM.integers(0, 256, (2160, 3840, 3), np.uint8)
    with gridwarp.Client(server.grpc_url) as client:
        result = client.warp(image, np.ones((2160, 3840, 2), np.float32)).numpy()
    assert np.array_equal(result[:-1, :-1], image[1:, 1:])


def test_a_silent_server_is_a_timeout(server, connect):
    with server.worker_paused(), pytest.raises(gridwarp.UnavailableError) as caught:
        connect(server.grpc_url, timeout=0.2).warp(IMAGE, FLOW)
    assert (caught.value.status, caught.value.code) == (504, "timeout")
    connect(server.grpc_url).warp(IMAGE, FLOW)  # Leaves the shared worker idle.


def test_a_closed_port_is_unreachable(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(gridwarp.UnavailableError, match="Cannot reach"):
            connect(f"grpc://127.0.0.1:{closed.getsockname()[1]}").warp(IMAGE, FLOW)


def test_tls_with_a_private_authority_a_client_certificate_and_a_key(connect, tmp_path):
    authority, seen = trustme.CA(), []
    own = authority.issue_cert("127.0.0.1")
    pair = (own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes())
    credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
    files = {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "client.pem"}
    authority.cert_pem.write_to_path(files["ca_file"])
    client = authority.issue_cert("client.test")
    client.private_key_and_cert_chain_pem.write_to_path(files["cert_file"])

    def store_field(request, context):
        seen.append(dict(context.invocation_metadata())["authorization"])
        return pb.StoreFieldReply(id="stored")

    with stand_in(store_field, credentials) as address:
        url = f"grpcs://{address}"
        assert connect(url, api_key="key", **files).store_field(FLOW).id == "stored"
        with pytest.raises(gridwarp.UnavailableError, match=r"(?i)certificate"):
            connect(url, api_key="key", cert_file=files["cert_file"]).store_field(FLOW)
    assert seen == ["Bearer key"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (grpc.StatusCode.UNAUTHENTICATED, gridwarp.AuthenticationError),
        (grpc.StatusCode.UNAVAILABLE, gridwarp.UnavailableError),
        (grpc.StatusCode.CANCELLED, gridwarp.UnavailableError),
        (grpc.StatusCode.UNIMPLEMENTED, gridwarp.ServerError),
    ],
)
def test_a_proxy_s_refusal_is_a_gridwarp_error(connect, code, kind):
    with (
        stand_in(lambda request, context: context.abort(code, "says the proxy")) as address,
        pytest.raises(kind, match="says the proxy"),
    ):
        connect(f"grpc://{address}").store_field(FLOW)


def test_a_refusal_that_comes_while_chunks_are_sent_reaches_the_caller(connect):
    def refuse(requests, context):
        next(requests)
        code, details, trailers = statuses.to_status(gridwarp.OverloadedError("No room."))
        context.set_trailing_metadata(trailers)
        context.abort(code, details)

    field = np.zeros((3000, 3000, 2), np.float32)
    with stand_in(refuse) as address:
        client = connect(f"grpc://{address}")
        for _ in range(20):  # Whether a write is under way at that moment is up to chance.
            with pytest.raises(gridwarp.OverloadedError, match="No room"):
                client.store_field(field)


def test_grpc_is_imported_only_when_it_is_used():
    script = "import sys, gridwarp; gridwarp.Client('http://127.0.0.1:1'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "gridwarp" in modules
    assert not {"grpc", "google.protobuf"} & set(modules)
