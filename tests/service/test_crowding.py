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
FULL_HD, SMALL = make_image(1080, 1920), make_image()
IDENTITY = "1,0,0,0,1,0"
PART = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n'
# With 72 descriptors a front would have none to spare, so it must raise this soft limit itself.
LOW_LIMIT = "sh", "-c", 'ulimit -Sn 72 && exec "$@"', "sh", *SERVE
# Past the time for which a sender may pause and still count as moving.
STALL_SECONDS = 1.5


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    limits = {"memory_bytes": "256MiB", "resident_bytes": "16MiB"}
    with Server(tmp_path_factory.mktemp("crowded"), command=LOW_LIMIT, **limits) as server:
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


def assert_gave_way(connections, setting):
    for connection in wait_for(lambda: answered(connections)):
        assert_problem(reply_on(connection), 408, "upload_timeout", f"`{setting}`")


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


@pytest.mark.parametrize("sent", [0, 100, MIB])
def test_bytes_that_never_come_hold_no_memory(crowded, keep, sent):
    stalled = [keep(begin(crowded, 63 * MIB, sent)) for _ in range(4)]
    wait_for(lambda: crowded.info()["requests"] == 4)
    assert_serves(crowded)
    wait_for(lambda: crowded.info()["bytes_in_flight"] <= 4 * (2 * sent + 4096))
    assert len(answered(stalled)) <= 1  # One may have been asked for its room as it stalled.


def test_a_body_that_can_never_fit_is_refused_before_it_is_sent(crowded, keep):
    assert_problem(
        reply_on(keep(crowded.begin_upload(255 * MIB))), 413, "too_large", "memory_bytes"
    )


def test_senders_that_trickle_after_most_of_a_body_give_way(crowded, keep):
    stalled = [keep(begin(crowded, 63 * MIB, 60 * MIB)) for _ in range(4)]
    with trickling(stalled, 1):
        assert_serves(crowded)
        assert_gave_way(stalled, "memory_bytes")
    assert len(answered(stalled)) < len(stalled)


def test_stalled_senders_give_way_to_grpc_too(crowded, keep):
    stalled = [keep(begin(crowded, 63 * MIB, 60 * MIB)) for _ in range(4)]
    with gridwarp.Client(crowded.grpc_url, retries=5) as client:
        result = client.resize(FULL_HD, width=1920, mode="nearest")
    np.testing.assert_array_equal(result.numpy(), FULL_HD)
    assert_gave_way(stalled, "memory_bytes")


def test_stalled_uploads_give_up_their_places(crowded, keep):
    stalled = [keep(crowded.begin_upload(10**6)) for _ in range(600)]
    wait_for(lambda: crowded.info()["requests"] >= 512)
    assert_serves(crowded, SMALL)
    assert_gave_way(stalled, "max_requests")


def test_a_reply_that_lies_unread_gives_way(crowded, keep):
    request = encoded(crowded, "transform", image=SMALL, matrix=IDENTITY, width=4500, height=4500)
    for _ in range(5):  # Not even the results alone would fit.
        assert keep(connect(crowded, request)).recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    assert_serves(crowded)


def test_a_sender_that_pauses_is_served_while_nobody_needs_its_room(crowded, keep):
    image = make_image(2000, 2000)
    request = copying(crowded, image)
    slow = keep(connect(crowded, request[: 2 * MIB]))
    wait_for(lambda: 2 * MIB < crowded.info()["bytes_in_flight"] <= 4 * MIB)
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
    crowd = [keep(connect(crowded)) for _ in range(600)]
    moving = keep(connect(crowded, request[:MIB]))
    wait_for(lambda: crowded.info()["requests"] == 1)
    with descriptors(pids, 256):
        wait_for(lambda: max(psutil.Process(pid).num_fds() for pid in pids) < 200)
        assert answered(crowd[:100]) == crowd[:100]
        for sent in (b"", b"GET /healthz HTTP/1.1\r\nHo") * 1200:
            keep(connect(crowded, sent))
        os.kill(worker := crowded.worker()["pid"], signal.SIGKILL)
        assert crowded.http.get("/healthz").is_success
        assert_serves(crowded, SMALL)
        assert crowded.worker()["pid"] != worker
        moving.sendall(request[MIB:])
        np.testing.assert_array_equal(result_of(reply_on(moving)), FULL_HD)


def test_busy_connections_are_kept_until_they_stall(crowded, keep):
    pids, busy = processes(crowded), []

    def refusal():
        """Add uploads that keep moving until a front has no room for one."""
        connection = keep(begin(crowded, 8 * MIB, 100))
        wait_for(lambda: answered([connection]) or crowded.info()["requests"] > len(busy))
        return reply_on(connection) if answered([connection]) else busy.append(connection)

    with descriptors(pids, 80):
        with trickling(busy, 8192):
            assert_problem(wait_for(refusal), 429, "overloaded", "`max_connections`")
            assert len(busy) >= (80 - 64) // 2
            assert crowded.http.get("/healthz").is_success
            assert not answered(busy)
        time.sleep(STALL_SECONDS)
        wait_for(lambda: assert_serves(crowded, SMALL) or answered(busy))
        assert_gave_way(busy, "max_connections")


def test_unfinished_handshakes_count_as_idle(guarded):
    pids = processes(guarded)
    with contextlib.ExitStack() as stack, descriptors([0], 4096), descriptors(pids, 256):
        crowd = [stack.enter_context(connect(guarded, sent)) for sent in (b"", b"\x16\x03") * 300]
        with guarded.client(headers=guarded.http.headers) as client:
            assert_serves(SimpleNamespace(http=client), SMALL)
        wait_for(lambda: answered(crowd[:100]) == crowd[:100])
    guarded.http.close()  # Its connection was idle too.
    guarded.http = guarded.client(headers=guarded.http.headers)
