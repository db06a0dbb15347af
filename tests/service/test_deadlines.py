"""Slow senders, slow readers, slow workers and the end of a drain, on an impatient server."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import numpy as np
import pytest

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from gridwarp_service.settings import Settings
from tests.service.forms import make_flow, make_image, npy
from tests.service.grpc_api.messages import channel_to, refusal, tensor
from tests.service.process import Server, wait_for

pytestmark = pytest.mark.lengthy

IMAGE, STILL = make_image(), 0 * make_flow()
LIMITS = {
    "upload_timeout_seconds": 1,
    "download_timeout_seconds": 1,
    "request_timeout_seconds": 4,
    "idle_timeout_seconds": 7,
    "stall_timeout_seconds": 600,
    "drain_seconds": 0.2,
}


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("hasty"), **LIMITS) as server:
        server.wait_until_ready()
        yield server


def warp_by_both(server, pool):
    """Futures of the error that each transport gives."""

    def warp(url):
        with gridwarp.Client(url, retries=0) as client:
            client.warp(IMAGE, STILL)

    return [pool.submit(warp, url) for url in (server.url, server.grpc_url)]


def test_a_stalled_upload_gets_408_and_an_idle_connection_is_closed(hasty):
    silent = socket.create_connection(("127.0.0.1", hasty.http.base_url.port))
    with silent, hasty.begin_upload(10**6) as stalled:
        reply = stalled.makefile("rb").read()
        assert silent.recv(1) == b""
    assert b" 408 " in reply
    assert b"`upload_timeout_seconds`" in reply
    hasty.wait_until_idle()


def test_a_used_connection_stays_open_for_the_idle_timeout(hasty):
    def wait_for_close(method, length):
        started = time.monotonic()
        with socket.create_connection(("127.0.0.1", hasty.http.base_url.port)) as connection:
            head = f"{method} /healthz HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n"
            connection.sendall(head.encode())
            reply = connection.makefile("rb")
            status = int(reply.readline().split()[1])
            connection.sendall(bytes(length))
            reply.read()
        return status, time.monotonic() - started

    with ThreadPoolExecutor() as pool:
        answered, refused_early = pool.map(wait_for_close, ("GET", "POST"), (0, 10))
    assert (answered[0], refused_early[0]) == (200, 405)
    assert min(answered[1], refused_early[1]) > 6.9


def test_by_default_clients_give_up_an_idle_connection_before_the_server_does():
    # If both did so at once, a request could meet the closing connection and be lost.
    usual_for_proxies = 60
    assert Settings().idle_timeout_seconds > max(httpx.Limits().keepalive_expiry, usual_for_proxies)


def test_a_grpc_message_that_never_comes(hasty):
    ended = threading.Event()
    with channel_to(hasty) as channel:
        warp = channel.stream_unary("/gridwarp.v1.Gridwarp/Warp")
        code, error = refusal(warp, iter(ended.wait, True))
    ended.set()
    assert (code, error.code) == (grpc.StatusCode.DEADLINE_EXCEEDED, "upload_timeout")


@pytest.mark.parametrize("format", ["npy", "tiff"])  # From shared memory, and from the heap.
def test_a_reply_that_is_not_read_counts_until_it_is_dropped(hasty, format):
    form = {"matrix": "1,0,0,0,1,0", "width": 3000, "height": 3000, "format": format}
    with hasty.http.stream(
        "POST", "/v1/transform", data=form, files={"image": npy(IMAGE)}
    ) as reply:
        assert reply.status_code == 200
        assert hasty.info()["bytes_in_flight"] >= int(reply.headers["content-length"]) - 4096
        hasty.wait_until_idle()
        with pytest.raises(httpx.TransportError):
            reply.read()


def test_a_grpc_reply_that_is_not_read_is_dropped(hasty):
    request = pb.TransformRequest(
        image=[tensor(IMAGE)], matrix=[1, 0, 0, 0, 1, 0], width=3000, height=3000
    )
    with channel_to(hasty) as channel:
        unread = GridwarpStub(channel).Stream(iter([pb.Frame(transform=request)] * 2))
        wait_for(lambda: hasty.info()["bytes_in_flight"])
        hasty.wait_until_idle()
        with pytest.raises(grpc.RpcError):
            list(unread)


def test_a_request_past_its_deadline_gets_504_and_leaves_the_queue(hasty):
    with ThreadPoolExecutor() as pool, hasty.worker_paused():
        for call in warp_by_both(hasty, pool):
            assert (call.exception().status, call.exception().code) == (504, "deadline_exceeded")
            assert "`request_timeout_seconds`" in call.exception().detail
        assert (hasty.info()["queued_jobs"], hasty.info()["requests"]) == (0, 0)
    hasty.wait_until_idle()
    with gridwarp.Client(hasty.url) as client:
        np.testing.assert_array_equal(client.warp(IMAGE, STILL).numpy(), IMAGE)


def test_what_outlasts_a_drain_gets_503_and_the_exit_is_clean(hasty):
    # This ends the module's server, so it comes last.
    with ThreadPoolExecutor() as pool, hasty.worker_paused():
        calls = warp_by_both(hasty, pool)
        wait_for(lambda: hasty.jobs() == 2)
        hasty.process.terminate()
        for call in calls:
            assert call.exception().status == 503
            assert "The server is stopping" in call.exception().detail
        assert hasty.wait_for_exit() == 0
    assert "Traceback" not in hasty.log
