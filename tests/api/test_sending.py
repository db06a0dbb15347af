"""Retries, lost fields, keys and TLS, against a server that answers from a script."""

import asyncio
import ssl
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest
import trustme

import gridwarp
from gridwarp._client import sending
from gridwarp._transports.direct import DirectClient, Response
from tests.api.scripted import IMAGE, RESULT, STORED, problem


@pytest.fixture
def waits(monkeypatch):
    """Record the pauses that a client asks for, and skip them."""
    asked, sleep = [], asyncio.sleep

    async def pause(seconds):
        if threading.current_thread() is not threading.main_thread():  # A local client's service.
            return await sleep(seconds)
        asked.extend([seconds] if seconds else [])
        return await sleep(0)

    monkeypatch.setattr(time, "sleep", asked.append)
    monkeypatch.setattr(asyncio, "sleep", pause)
    return asked


def test_busy_server_is_left_alone_for_as_long_as_it_asks(connect, serve, waits):
    date = formatdate(time.time() + 28, usegmt=True)
    script = problem(429, retry_after="7"), problem(503), problem(503, retry_after=date), RESULT
    server = serve(*script)
    assert connect(server.url).resize(IMAGE, scale=1).numpy().shape == (2, 2)
    assert 7 <= waits[0] <= 10.5
    assert 0.5 <= waits[1] <= 0.75
    assert waits[2] > 1.5
    assert len({request.peer for request in server.seen}) == 1, "the connection was not reused"


def test_a_proxy_that_lost_its_replica_is_tried_again(connect, serve, waits):
    server = serve((500, {"Content-Type": "text/plain"}, b"Internal Server Error"), RESULT)
    assert connect(server.url).resize(IMAGE, scale=1).numpy().shape == (2, 2)
    assert len(server.seen) == 2


def test_retries_are_bounded(connect, serve, waits):
    server = serve(*[problem(429, retry_after="1")] * 4)
    with pytest.raises(gridwarp.OverloadedError) as caught:
        connect(server.url, retries=2).resize(IMAGE, scale=1)
    assert (len(server.seen), len(waits), caught.value.retry_after) == (3, 2, 1)


DOWN, PROXY_DOWN = problem(503), (503, {}, b"")


@pytest.fixture
def clock(monkeypatch, waits):
    """Time passes for retries only as they wait."""
    clock = SimpleNamespace(monotonic=lambda: sum(waits), sleep=waits.append)
    monkeypatch.setattr(sending, "time", clock)
    return clock.monotonic


@pytest.mark.parametrize("first", [RESULT, problem(422), DOWN], ids=["result", "refusal", "drain"])
def test_a_server_that_has_answered_gets_time_to_restart(connect, serve, clock, first):
    server = serve(first, *[PROXY_DOWN] * 9, *[problem(429)] * 3, RESULT, RESULT)
    outcomes = connect(server.url).map(
        "resize", [IMAGE] * 2, scale=1, concurrency=1, return_exceptions=True
    )
    assert isinstance(list(outcomes)[1], gridwarp.Result)
    assert clock() > 10


@pytest.mark.parametrize(
    ("settings", "script"),
    [
        ({}, [PROXY_DOWN] * 4),
        ({}, [RESULT, *[problem(429)] * 4]),
        ({"retries": 3}, [RESULT, *[DOWN] * 4]),
        ({"retries": 3}, [RESULT, DOWN, DOWN, problem(429), problem(429)]),
        ({"timeout": 1.5}, [RESULT, *[DOWN] * 4]),
    ],
    ids=["never answered", "full", "retries given", "mixed failures", "short timeout"],
)
def test_other_failures_get_three_retries(serve, clock, settings, script):
    server = serve(*script, RESULT)
    with gridwarp.Client(server.url, **settings) as client:
        if script[0] is RESULT:
            client.resize(IMAGE, scale=1)
        with pytest.raises(gridwarp.UnavailableError):
            client.resize(IMAGE, scale=1)
    assert server.script == [RESULT]


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 60), (120, 60), (20, 20)])
def test_a_restart_that_never_ends_is_waited_for_once(serve, clock, timeout, seconds):
    server = serve(*[DOWN] * 70)
    with gridwarp.Client(server.url, timeout=timeout) as client:
        with pytest.raises(gridwarp.UnavailableError):
            client.resize(IMAGE, scale=1)
        assert seconds - 1.5 <= clock() <= seconds

        server.script[:] = [*[DOWN] * 4, RESULT, *[DOWN] * 9, RESULT]
        with pytest.raises(gridwarp.UnavailableError):
            client.resize(IMAGE, scale=1)
        client.resize(IMAGE, scale=1)
        client.resize(IMAGE, scale=1)
    assert server.script == []


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (problem(401), gridwarp.AuthenticationError),
        (problem(404, "not_found"), gridwarp.RequestError),
        (problem(422), gridwarp.InvalidInputError),
        (problem(500, "worker_crashed"), gridwarp.ServerError),
        (problem(503, retry_after="3600"), gridwarp.UnavailableError),
        (problem(504), gridwarp.UnavailableError),
    ],
)
def test_what_will_not_pass_is_sent_once(connect, serve, reply, error):
    server = serve(reply, RESULT)
    with pytest.raises(gridwarp.GridwarpError) as caught:
        connect(server.url).resize(IMAGE, scale=1)
    assert (type(caught.value), len(server.seen)) == (error, 1)


@pytest.mark.parametrize("status", [200, 502])
def test_reply_from_something_else_is_explained(connect, serve, status):
    server = serve((status, {"Content-Type": "text/html"}, b"<h1>Hello</h1>"))
    with pytest.raises(gridwarp.GridwarpError, match=f"answered {status} .* not as gridwarp"):
        connect(server.url, retries=0).resize(IMAGE, scale=1)


LOST = problem(404, "field_not_stored")
UPLOAD = ("/v1/fields", ["field"])
BY_ID = ("/v1/warp", ["field_id", "format", "image"])
INLINE = ("/v1/warp", ["flow", "format", "image"])


@pytest.mark.parametrize(
    ("script", "requests"),
    [
        ([RESULT], [BY_ID]),
        ([LOST, STORED, RESULT], [BY_ID, UPLOAD, BY_ID]),
        ([LOST, STORED, LOST, RESULT], [BY_ID, UPLOAD, BY_ID, INLINE]),
        ([LOST, problem(413), RESULT], [BY_ID, UPLOAD, INLINE]),
    ],
    ids=["held", "evicted", "alternating replicas", "smaller replica"],
)
def test_stored_field_travels_only_when_it_must(connect, serve, script, requests):
    server = serve(STORED, *script)
    client = connect(server.url)
    client.warp(IMAGE, client.store_field(np.zeros((2, 2, 2))))
    assert [(request.path, request.parts) for request in server.seen] == [UPLOAD, *requests]


def test_key_goes_over_mutual_tls_and_only_to_a_trusted_server(connect, serve, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    own, files = authority.issue_cert("client"), {}
    pems = {"ca": authority.cert_pem, "cert": own.cert_chain_pems[0], "key": own.private_key_pem}
    for name, pem in pems.items():
        pem.write_to_path(files.setdefault(f"{name}_file", tmp_path / f"{name}.pem"))
    server = serve(RESULT, tls=tls)

    with pytest.raises(gridwarp.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(server.url, api_key="sesame", retries=0).resize(IMAGE, scale=1)
    connect(server.url, api_key="sesame", **files).resize(IMAGE, scale=1)
    assert [request.headers["Authorization"] for request in server.seen] == ["Bearer sesame"]


def test_a_large_file_is_written_in_pieces_so_that_its_time_is_linear(monkeypatch):
    lengths = []

    def post(client, path, headers, body):
        lengths.extend(map(len, body))
        return Response(200, {"content-type": "application/x-npy"}, RESULT[2])

    monkeypatch.setattr(DirectClient, "post", post)
    with gridwarp.Client("http://127.0.0.1:1") as client:
        client.resize(np.zeros((2048, 2048), np.uint8), width=2)
    assert max(lengths) <= 2**20 < 2**22 < sum(lengths)
