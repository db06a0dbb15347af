import threading
from contextlib import ExitStack
from http.server import ThreadingHTTPServer

import numpy as np
import pytest

import gridwarp
from gridwarp._cli.commands import app
from tests.api.clients import open_client
from tests.api.scripted import Scripted
from tests.api.strict import StrictServer


@pytest.fixture(scope="session")
def strict(tmp_path_factory):
    with StrictServer(tmp_path_factory.mktemp("strict")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture
def client(server):
    with gridwarp.Client(server.url) as client:
        yield client


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Runs a command line on the server, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: app([*line.split(), "--url", server.url], standalone_mode=False)


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Opens a `Client`, or an `AsyncClient` that can be called like one."""
    with ExitStack() as stack:
        yield lambda url, **settings: stack.enter_context(open_client(request.param, url, settings))


@pytest.fixture(params=["http", "grpc", "socket", "local"])
def any_client(request, connect, server):
    if request.param == "local":
        request.getfixturevalue("local")
    urls = {"http": server.url, "grpc": server.grpc_url, "socket": server.socket_url}
    return connect(urls.get(request.param, "local"))


@pytest.fixture
def serve():
    servers = []

    def start(*script, tls=None, host="127.0.0.1"):
        server = ThreadingHTTPServer((host, 0), Scripted)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.script, server.seen = list(script), []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)


@pytest.fixture
def flow():
    """Every pixel takes its right-hand neighbour's value."""
    return np.broadcast_to(np.float32([1, 0]), (12, 16, 2))


@pytest.fixture
def shifted(pixels):
    """`pixels` warped by `flow`."""
    return np.pad(pixels[:, 1:], [(0, 0), (0, 1), (0, 0)])
