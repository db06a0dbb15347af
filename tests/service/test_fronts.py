"""A server with two front processes, which share its worker, stored fields, limits and metrics."""

import contextlib
import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import gridwarp
from tests.service.forms import assert_problem, make_flow, make_image, post, result_of, store
from tests.service.process import PATIENCE_SECONDS, Server, is_running, wait_for

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]

IMAGE = make_image(256, 300)
WARP = {"image": make_image(), "flow": 0 * make_flow()}
MIB = 2**20


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    limits = {"memory_bytes": "64MiB", "max_requests": 4, "max_field_store_bytes": "1MiB"}
    with Server(tmp_path_factory.mktemp("fronts"), fronts=2, **limits) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture
def connect(shared):
    """Gives a client whose one connection leads to the front with a given pid."""
    with contextlib.ExitStack() as clients:

        def attempt(pid):
            http = clients.enter_context(client_of(shared))
            stream = http.get("/healthz").extensions["network_stream"]
            peers = [each.raddr for each in psutil.Process(pid).net_connections()]
            return stream.get_extra_info("client_addr") in peers and http

        yield lambda pid: SimpleNamespace(pid=pid, http=wait_for(lambda: attempt(pid)))
    if shared.process.poll() is None:
        shared.wait_until_idle()


@pytest.fixture
def fronts(shared, connect):
    return list(map(connect, pids(shared)))


def client_of(server, timeout=PATIENCE_SECONDS):
    return httpx.Client(base_url=server.url, timeout=timeout, trust_env=False)


def pids(server):
    return [front["pid"] for front in server.info()["fronts"]]


def shift(pixels):
    return np.full((*IMAGE.shape[:2], 2), (pixels, 0), np.float32)


def assert_shifts(front, id, pixels):
    result = result_of(post(front, "warp", image=IMAGE, field_id=id, padding="wrap"))
    np.testing.assert_array_equal(result, np.roll(IMAGE, -pixels, axis=1))


def requests_counted(front):
    families = text_string_to_metric_families(front.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == "gridwarp_requests_total")


def test_each_request_gets_its_own_pixels_on_either_transport(shared):
    def warp(side):
        with gridwarp.Client(shared.grpc_url if side % 2 else shared.url) as client:
            image = make_image(side, 2 * side)
            result = client.warp(image, np.zeros((side, 2 * side, 2), np.float32))
        np.testing.assert_array_equal(result.numpy(), image)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(warp, range(5, 300, 11)))


def test_jobs_from_both_fronts_share_a_batch(shared, fronts):
    with ThreadPoolExecutor() as pool, shared.worker_paused():
        pool.submit(post, shared, "warp", **WARP)
        wait_for(lambda: shared.worker()["running_jobs"] == 1)
        replies = [pool.submit(post, front, "warp", **WARP) for front in fronts]
        wait_for(lambda: shared.info()["queued_jobs"] == 2)
    assert [reply.result().headers["x-batch-size"] for reply in replies] == ["2", "2"]


def test_a_field_stored_at_one_front_serves_the_other_and_is_kept_while_in_use(shared, fronts):
    first, second = fronts
    id = store(first, shift(1))
    with ThreadPoolExecutor() as pool, shared.worker_paused():
        using = pool.submit(assert_shifts, second, id, 1)
        wait_for(lambda: shared.worker()["running_jobs"] == 1)
        assert_problem(post(first, "fields", field=shift(2)), 429, "overloaded", "in use")
    using.result()
    wait_for(lambda: post(first, "fields", field=shift(2)).is_success)
    assert_shifts(first, store(second, shift(2)), 2)
    assert_problem(post(second, "warp", image=IMAGE, field_id=id), 404, "field_not_stored")


@pytest.mark.parametrize(
    ("sides", "limit"), [([2300, 2300], "memory_bytes"), ([4] * 4, "max_requests")]
)
def test_a_limit_holds_for_both_fronts_together(shared, fronts, sides, limit):
    def enlarge(front, side):
        size = {"width": side, "height": side}
        return post(front, "transform", image=make_image(), matrix="1,0,0,0,1,0", **size)

    with ThreadPoolExecutor(len(sides)) as pool, shared.worker_paused():
        for side, front in zip(sides, itertools.cycle(fronts)):
            pool.submit(enlarge, front, side)
        wait_for(lambda: shared.jobs() == len(sides))
        for front in fronts:
            assert_problem(enlarge(front, 2300), 429, "overloaded", limit)


def test_either_front_reports_the_requests_of_both(fronts):
    before = requests_counted(fronts[0])
    for front in fronts:
        post(front, "warp", **WARP).raise_for_status()
    for front in fronts:
        wait_for(lambda front=front: requests_counted(front) == before + 2)


def test_a_client_that_leaves_frees_its_place_but_a_running_job_keeps_its_memory(shared):
    with shared.worker_paused(), client_of(shared, timeout=1) as impatient:
        for _ in ("running", "queued"):
            with pytest.raises(httpx.TimeoutException):
                post(SimpleNamespace(http=impatient), "warp", **WARP)
        wait_for(lambda: (info := shared.info())["requests"] == info["queued_jobs"] == 0)
        assert shared.worker()["running_jobs"] == 1
        assert shared.info()["bytes_in_flight"] > 0
    shared.wait_until_idle()


def test_a_killed_front_is_replaced_and_takes_only_its_own_requests_along(shared, connect):
    first, second = pids(shared)
    doomed, spared, observer = map(connect, [first, second, second])
    id = store(doomed, shift(3))
    with ThreadPoolExecutor() as pool, shared.worker_paused():
        lost = pool.submit(assert_shifts, doomed, id, 3)
        wait_for(lambda: shared.worker()["running_jobs"] == 1)
        kept = pool.submit(assert_shifts, spared, id, 3)
        wait_for(lambda: shared.info()["queued_jobs"] == 1)
        os.kill(doomed.pid, signal.SIGKILL)
        assert isinstance(lost.exception(), httpx.TransportError)
        # The worker may yet write to the dead front's memory, so no new front may have it.
        assert observer.http.get("/v1/info").json()["requests"] == 2
    kept.result()
    wait_for(lambda: "Replacing it" in shared.log)
    shared.http.close()
    shared.http = client_of(shared)
    wait_for(lambda: all(pids(shared)))
    shared.wait_until_idle()
    assert sum(front["restarts"] for front in shared.info()["fronts"]) == 1
    wait_for(lambda: post(shared, "fields", field=shift(4)).is_success)  # Its loan has ended.


def test_a_front_that_hangs_is_replaced_and_the_next_takes_its_connections(tmp_path):
    def ask(_):
        with client_of(server) as http:
            return result_of(post(SimpleNamespace(http=http), "warp", **WARP))

    with Server(tmp_path, fronts=2, stall_timeout_seconds=4) as server:
        server.wait_until_ready()
        hung, sound = pids(server)
        os.kill(hung, signal.SIGSTOP)
        with ThreadPoolExecutor(16) as pool:
            for result in pool.map(ask, range(16)):
                np.testing.assert_array_equal(result, WARP["image"])
        wait_for(lambda: not is_running(hung))
        assert server.log.count("does not answer. Killing it.") == 1
        assert is_running(sound)


@pytest.mark.parametrize("setting", ["port", "grpc_port"])
def test_a_second_server_cannot_join_the_ports(shared, tmp_path, setting):
    port = httpx.URL(shared.url if setting == "port" else shared.grpc_url).port
    with Server(tmp_path, fronts=2, **{setting: port}) as rival:
        assert rival.wait_for_exit() == 1
        assert f"`{setting}`" in rival.log.splitlines()[-1]


def test_fronts_end_with_a_killed_parent(tmp_path):
    with Server(tmp_path, fronts=2) as server:
        server.wait_until_listening()
        children = pids(server)
    wait_for(lambda: not any(map(is_running, children)))


def test_sigterm_finishes_the_work_of_both_fronts_and_exits_cleanly(shared, fronts):
    # This ends the module's server, so it comes last.
    with ThreadPoolExecutor() as pool:
        with shared.worker_paused():
            accepted = [pool.submit(post, front, "warp", **WARP) for front in fronts]
            wait_for(lambda: shared.jobs() == 2)
            shared.process.terminate()
            wait_for(lambda: not shared.is_listening())
        for reply in accepted:
            np.testing.assert_array_equal(result_of(reply.result()), WARP["image"])
    assert shared.wait_for_exit() == 0
    assert not any(is_running(front.pid) for front in fronts)
    assert "Traceback" not in shared.log
