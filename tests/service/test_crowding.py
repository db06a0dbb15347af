"""Clients that stall or idle, and the ordinary ones that need their room."""

import contextlib
import http.client
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

import gridwarp
from tests.service.forms import assert_problem, make_image, npy, post, result_of
from tests.service.process import PATIENCE_SECONDS, SERVE, Server, wait_for

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]

MIB = 2**20
FULL_HD, SMALL, LARGE = make_image(1080, 1920), make_image(), make_image(1500, 2500)
IDENTITY = "1,0,0,0,1,0"
PART = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n'
# With 72 descriptors a front would have none to spare, so it must raise this soft limit itself.
LOW_LIMIT = "sh", "-c", 'ulimit -Sn 72 && exec "$@"', "sh", *SERVE
# Past the time for which a sender may pause and still count as moving.
STALL_SECONDS = 1.5


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    limits = {"memory_bytes": "256MiB", "resident_bytes": "16MiB"}
    with Server(
        tmp_path_factory.mktemp("crowded"), command=LOW_LIMIT, socket="", **limits
    ) as server:
        server.wait_until_ready()
        server.http.headers["connection"] = "close"  # Each request has to get in anew.
        yield server


@pytest.fixture
def crowded(running):
    yield running
    running.wait_until_idle()
    assert "Traceback" not in running.log


@pytest.fixture
def keep(crowded):
    """Keeps a socket open until the test ends."""
    with contextlib.ExitStack() as stack, descriptors([0], 4096):
        yield stack.enter_context


@contextlib.contextmanager
def descriptors(pids, limit):
    before = {pid: resource.prlimit(pid, resource.RLIMIT_NOFILE) for pid in pids}
    for pid, (_, hard) in before.items():
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(limit, hard), hard))
    try:
        yield
    finally:
        for pid, limits in before.items():
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def processes(server):
    return {server.process.pid, *(front["pid"] for front in server.info()["fronts"])}


def connect(server, sent=b""):
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port))
    connection.settimeout(PATIENCE_SECONDS)
    connection.sendall(sent)
    return connection


def begin(server, declared, sent):
    connection = server.begin_upload(declared)
    connection.sendall((PART + bytes(sent))[:sent])
    return connection


def encoded(server, route, **fields):
    """A whole request as it goes over the wire."""
    files = {"image": npy(fields.pop("image"))}
    request = server.http.build_request("POST", f"/v1/{route}", files=files, data=fields)
    names = "host", "content-type", "content-length"
    head = "".join(f"{name}: {request.headers[name]}\r\n" for name in names)
    return f"POST /v1/{route} HTTP/1.1\r\n{head}\r\n".encode() + request.read()


def copying(server, image):
    return encoded(server, "resize", image=image, width=image.shape[1], mode="nearest")


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def answered(connections):
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    ready = dict(poll.poll(0))
    return [connection for connection in connections if connection.fileno() in ready]


def assert_serves(server, image=FULL_HD):
    flow = np.zeros((*image.shape[:2], 2), np.float32)
    np.testing.assert_array_equal(result_of(post(server, "warp", image=image, flow=flow)), image)


def assert_serves_in_the_end(server, url):
    """The first attempt may be what makes room."""
    with gridwarp.Client(url, retries=8) as client:
        result = client.warp(LARGE, np.zeros((*LARGE.shape[:2], 2), np.float32))
    np.testing.assert_array_equal(result.numpy(), LARGE)


def assert_gave_way(connections):
    for connection in wait_for(lambda: answered(connections)):
        assert_problem(reply_on(connection), 408, "upload_timeout", "`memory_bytes`")


@contextlib.contextmanager
def trickling(connections, nbytes):
    def trickle():
        while not done.wait(0.02):
            for connection in connections:
                with contextlib.suppress(OSError):
                    connection.send(bytes(nbytes))

    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(trickle)
        try:
            yield
        finally:
            done.set()
    sending.result()


@pytest.mark.parametrize("sent", [0, 100])
def test_bytes_that_never_come_hold_no_memory(crowded, keep, sent):
    stalled = [keep(begin(crowded, 63 * MIB, sent)) for _ in range(4)]
    wait_for(lambda: crowded.info()["requests"] == 4)
    assert_serves(crowded)
    wait_for(lambda: crowded.info()["bytes_in_flight"] <= 4 * (2 * sent + 4096))
    assert not answered(stalled)


def test_large_uploads_leave_room_for_a_small_request(crowded, keep):
    stalled = [keep(begin(crowded, mebibytes * MIB, MIB)) for mebibytes in (200, *[4] * 20)]
    assert_problem(reply_on(stalled[-1]), 429, "overloaded", "`memory_bytes`")
    assert_serves(crowded, make_image(256, 256))


def test_a_body_that_can_never_fit_is_refused_before_it_is_sent(crowded, keep):
    assert_problem(
        reply_on(keep(crowded.begin_upload(255 * MIB))), 413, "too_large", "memory_bytes"
    )


@pytest.mark.parametrize("url", ["url", "grpc_url"])
def test_senders_that_trickle_after_most_of_a_body_give_way(crowded, keep, url):
    stalled = [keep(begin(crowded, 70 * MIB, 60 * MIB)) for _ in range(3)]
    with trickling(stalled, 1):
        assert_serves_in_the_end(crowded, getattr(crowded, url))
        assert_gave_way(stalled)


def test_small_uploads_that_stall_cannot_keep_all_memory(crowded, keep):
    for _ in range(260):
        keep(begin(crowded, MIB, 70_000))
    wait_for(lambda: crowded.info()["bytes_in_flight"] > 200 * MIB)
    wait_for(lambda: crowded.info()["bytes_in_flight"] <= 240 * MIB)
    assert_serves(crowded, SMALL)


def test_stalled_uploads_take_no_place_in_the_queue(crowded, keep):
    stalled = [keep(crowded.begin_upload(10**6)) for _ in range(600)]
    wait_for(lambda: crowded.info()["requests"] == 600)
    assert_serves(crowded, SMALL)
    assert not answered(stalled)


def test_a_reply_that_lies_unread_gives_way(crowded, keep):
    request = encoded(crowded, "transform", image=SMALL, matrix=IDENTITY, width=4500, height=4500)
    for _ in range(3):
        assert keep(connect(crowded, request)).recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    assert_serves(crowded, SMALL)
    assert_serves_in_the_end(crowded, crowded.url)
    assert crowded.info()["bytes_in_flight"] < 3 * 3 * 4500**2


def test_a_sender_that_pauses_is_served_while_nobody_needs_its_room(crowded, keep):
    image = make_image(2000, 2000)
    request = copying(crowded, image)
    slow = keep(connect(crowded, request[: 2 * MIB]))
    time.sleep(STALL_SECONDS)
    assert_serves(crowded)
    slow.sendall(request[2 * MIB :])
    np.testing.assert_array_equal(result_of(reply_on(slow)), image)


def test_a_burst_that_does_not_fit_is_not_all_refused(crowded, keep):
    image = np.zeros((5000, 5000, 3), np.uint8)
    request = encoded(crowded, "transform", image=image, matrix=IDENTITY, width=4, height=4)
    senders, step = [keep(connect(crowded)) for _ in range(6)], len(request) // 20 + 1

    def send(connection):
        for start in range(0, len(request), step):
            connection.sendall(memoryview(request)[start : start + step])
            time.sleep(0.02)
        return reply_on(connection).status_code

    with ThreadPoolExecutor(len(senders)) as pool:
        statuses = list(pool.map(send, senders))
    assert set(statuses) <= {200, 429}
    assert 200 in statuses


def test_the_soft_limit_on_descriptors_is_raised(crowded):
    for pid in processes(crowded):
        soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        assert soft == hard


def test_idle_connections_leave_room_for_requests_and_for_a_new_worker(crowded, keep):
    pids, request = processes(crowded), copying(crowded, FULL_HD)
    moving = keep(connect(crowded, request[:MIB]))
    wait_for(lambda: crowded.info()["requests"] == 1)
    with descriptors(pids, 256):
        crowd = [keep(connect(crowded)) for _ in range(600)]
        wait_for(lambda: answered(crowd[:100]) == crowd[:100])
        wait_for(lambda: max(psutil.Process(pid).num_fds() for pid in pids) < 200)
        for sent in (b"", b"GET /healthz HTTP/1.1\r\nHo") * 1200:
            keep(connect(crowded, sent))
        os.kill(worker := crowded.worker()["pid"], signal.SIGKILL)
        assert crowded.http.get("/healthz").is_success
        assert_serves(crowded, SMALL)
        assert crowded.worker()["pid"] != worker
        moving.sendall(request[MIB:])
        np.testing.assert_array_equal(result_of(reply_on(moving)), FULL_HD)


def test_busy_connections_are_kept_until_they_stall(crowded, keep):
    pids, busy, go_on = processes(crowded), [], b"HTTP/1.1 100 Continue\r\n\r\n"
    head = (
        b"POST /v1/warp HTTP/1.1\r\nHost: test\r\nContent-Length: 8000000\r\n"
        b"Content-Type: multipart/form-data; boundary=b\r\nExpect: 100-continue\r\n\r\n"
    )

    def is_turned_away():
        """Add an upload that keeps moving, unless its front has no room for it."""
        with contextlib.suppress(ConnectionError):
            if (connection := keep(connect(crowded, head))).recv(len(go_on)) == go_on:
                connection.sendall(PART)
                return busy.append(connection)
        return True

    with descriptors(pids, 112):
        # Past 64 KiB each would hold all that it declared, and memory would run out first.
        with trickling(busy, 8):
            wait_for(is_turned_away)
            assert len(busy) >= (112 - 64) // 2
            assert not answered(busy)
        time.sleep(STALL_SECONDS)
        wait_for(lambda: assert_serves(crowded, SMALL) or answered(busy))


def test_unfinished_handshakes_keep_nobody_out(guarded):
    with contextlib.ExitStack() as stack, descriptors([0], 4096):
        for sent in (b"", b"\x16\x03") * 300:
            stack.enter_context(connect(guarded, sent))
        with guarded.client(headers=guarded.http.headers) as client:
            assert_serves(SimpleNamespace(http=client), SMALL)
