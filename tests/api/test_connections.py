"""The blocking client's own connections: reuse, early refusals and proxies."""

import logging
import math
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer

import numpy as np
import pytest

import gridwarp
from tests.api.scripted import IMAGE, RESULT, Scripted, problem
from tests.service.process import PATIENCE_SECONDS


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


NPY = b"Content-Type: application/x-npy\r\n"
WHOLE = b"HTTP/1.1 200 OK\r\n%sContent-Length: %d\r\n\r\n%s" % (NPY, len(RESULT[2]), RESULT[2])
CHUNKED = b"HTTP/1.1 200 OK\r\n%sTransfer-Encoding: chunked\r\n\r\n%s0\r\n\r\n" % (
    NPY,
    b"".join(b"%x\r\n%s\r\n" % (len(each), each) for each in (RESULT[2][:50], RESULT[2][50:])),
)


def answer_with(monkeypatch, wire):
    def answer(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        handler.wfile.write(wire)
        handler.close_connection = True

    monkeypatch.setattr(Scripted, "do_POST", answer)


@pytest.mark.parametrize(
    "wire",
    [
        CHUNKED,
        b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE,
        b"HTTP/1.0 200 OK\r\n%s\r\n" % NPY + RESULT[2],
    ],
    ids=["chunked", "after 100", "until the end"],
)
def test_a_reply_is_read_however_a_proxy_frames_it(serve, monkeypatch, wire):
    answer_with(monkeypatch, wire)
    with gridwarp.Client(serve().url, retries=0) as client:
        assert client.resize(IMAGE, scale=1).content == RESULT[2]


@pytest.mark.parametrize(
    "wire",
    [WHOLE[:-1], CHUNKED[:-5], WHOLE[:30], b"SSH-2.0\r\n", WHOLE[:17] + b"A: b\r\n" * 50_000],
    ids=["body", "chunks", "headers", "not HTTP", "endless headers"],
)
def test_a_reply_that_is_cut_short_is_never_taken_for_a_result(serve, monkeypatch, wire):
    answer_with(monkeypatch, wire)
    refused = pytest.raises(gridwarp.UnavailableError, match="Cannot reach")
    with gridwarp.Client(serve().url, retries=0) as client, refused:
        client.resize(IMAGE, scale=1)


def test_a_url_may_have_a_prefix_and_a_proxys_password(connect, serve):
    server = serve(RESULT)
    connect(server.url.replace("//", "//me:p%40ss@") + "/a b/").resize(IMAGE, scale=1)
    [request] = server.seen
    assert request.path == "/a%20b/v1/resize"
    assert request.headers["Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize(
    "wire", [b"", b"HTTP/1.0 200 OK\r\n\r\n"], ids=["unreachable", "unexpected reply"]
)
def test_no_error_or_log_shows_the_urls_password(connect, serve, monkeypatch, caplog, wire):
    answer_with(monkeypatch, wire)
    client = connect(serve().url.replace("//", "//me:sesame@"), retries=0)
    shown = pytest.raises(gridwarp.GridwarpError, match=r"http://\*\*\*@127.0.0.1")
    with caplog.at_level(logging.INFO), shown as caught:
        client.resize(IMAGE, scale=1)
    assert "sesame" not in str(caught.value) + caplog.text


@pytest.mark.parametrize(
    "url", ["me:sesame@localhost", "http://me:sesame/1@localhost", "http://me:sesame@local..host"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(gridwarp.InvalidInputError, match="The URL") as caught:
        gridwarp.Client(url)
    assert "sesame" not in str(caught.value)


def test_a_server_may_have_an_ipv6_address(serve, monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "address_family", socket.AF_INET6)
    try:
        server = serve(RESULT, host="::1")
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    with gridwarp.Client(f"http://[::1]:{server.server_port}") as client:
        client.resize(IMAGE, scale=1)
    assert [each.headers["Host"] for each in server.seen] == [f"[::1]:{server.server_port}"]


def test_an_infinite_timeout_is_no_limit(connect, serve):
    client = connect(serve(RESULT).url, timeout=math.inf)
    assert client.resize(IMAGE, scale=1).content == RESULT[2]


def test_a_problem_that_is_no_object_is_an_unexpected_reply(connect, serve):
    server = serve((400, {"Content-Type": "application/problem+json"}, b"[1]"))
    with pytest.raises(gridwarp.RequestError, match="not as gridwarp"):
        connect(server.url).resize(IMAGE, scale=1)


def test_a_call_that_outlasts_close_leaves_no_connection_open(serve, monkeypatch):
    ended, answer = threading.Event(), Scripted.do_POST

    def close_and_answer(handler):
        client.close()
        answer(handler)

    monkeypatch.setattr(Scripted, "do_POST", close_and_answer)
    monkeypatch.setattr(Scripted, "finish", lambda handler: ended.set())
    client = gridwarp.Client(serve(RESULT).url)
    assert client.resize(IMAGE, scale=1).content == RESULT[2]
    assert ended.wait(PATIENCE_SECONDS)


def test_threads_never_share_a_connection(client):
    def echo(value):
        return client.resize(np.full((300, 300), value, np.uint8), scale=1).numpy().mean()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(100))) == list(range(100))
