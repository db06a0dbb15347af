"""The blocking client's own connections: reuse, early refusals and proxies."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gridwarp
from tests.api.scripted import IMAGE, RESULT, Scripted, problem


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)


def test_a_connection_that_the_server_closed_costs_no_retry(serve, monkeypatch):
    closed = threading.Event()

    def handle_one_and_close(handler):
        handler.handle_one_request()
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.set()

    monkeypatch.setattr(Scripted, "handle", handle_one_and_close)
    server = serve(RESULT, RESULT)
    with gridwarp.Client(server.url, retries=0) as client:
        client.resize(IMAGE, scale=1)
        closed.wait()
        client.resize(IMAGE, scale=1)
    assert len({request.peer for request in server.seen}) == 2


def test_a_refusal_is_heard_though_the_server_hangs_up_on_the_body(serve, monkeypatch):
    def refuse_unread(handler):
        status, headers, content = problem(413, "too_large")
        handler.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(content)
        handler.close_connection = True

    monkeypatch.setattr(Scripted, "do_POST", refuse_unread)
    with gridwarp.Client(serve().url, retries=0) as client, pytest.raises(gridwarp.TooLargeError):
        client.resize(np.zeros((8192, 8192), np.uint8), scale=1)


@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_usual_variables_name_a_proxy(connect, serve, monkeypatch, is_exempt):
    server, proxy = serve(RESULT), serve(RESULT)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1" if is_exempt else "")
    connect(server.url).resize(IMAGE, scale=1)
    paths = [[request.path for request in each.seen] for each in (server, proxy)]
    assert paths == ([["/v1/resize"], []] if is_exempt else [[], [f"{server.url}/v1/resize"]])


def test_threads_never_share_a_connection(client):
    def echo(value):
        return client.resize(np.full((300, 300), value, np.uint8), scale=1).numpy().mean()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(100))) == list(range(100))
