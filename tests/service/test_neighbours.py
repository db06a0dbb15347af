"""Costly jobs hold up no small one, stop when their caller leaves, and are not taken for hung."""

import asyncio
import contextlib
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import numpy as np
import pytest

import gridwarp
from gridwarp_service.front.codecs import SMALL_BYTES, Codecs, while_wanted
from tests.service.forms import make_flow, make_image, npy, picture, post, result_of
from tests.service.process import Server, wait_for

pytestmark = pytest.mark.lengthy

IMAGE = make_image(64, 64)
SMALL = {"image": IMAGE, "flow": 0 * make_flow(64, 64)}
PATIENCE_OF_THE_WATCHDOG = 6


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("numba")


@pytest.fixture(scope="module")
def cold(tmp_path_factory, cache):
    """A server that has compiled nothing but what its start-up check needs."""
    limits = {"batch_timeout_seconds": PATIENCE_OF_THE_WATCHDOG, "threads": 1, "backend": "cpu"}
    with Server(tmp_path_factory.mktemp("cold"), {"NUMBA_CACHE_DIR": str(cache)}, **limits) as each:
        each.wait_until_ready()
        yield each


def endless_gradient():
    """Some minutes' work."""
    image = npy(make_image(3000, 3000, 1).astype(np.float32))
    files = {"image": image, "grad": image, "flow": npy(12 * make_flow(3000, 3000))}
    return {"files": files, "data": {"antialias": "true", "mode": "lanczos", "layout": "HWC"}}


@contextlib.contextmanager
def sending(server, route, **form):
    """A caller who leaves at the end of the block."""
    request = httpx.Request("POST", f"{server.url}/v1/{route}", **form)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((request.url.host, request.url.port)) as connection:
        connection.sendall(f"POST /v1/{route} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        yield
        with pytest.raises(BlockingIOError):  # It has had no reply.
            connection.recv(1, socket.MSG_DONTWAIT)


def batches_run(server):
    return float(re.search(r"batch_size_count (\S+)", server.http.get("/metrics").text)[1])


def assert_serves_small_requests(server):
    for url in (server.url, server.grpc_url):
        with gridwarp.Client(url, retries=0) as client:
            for image in (IMAGE, picture(IMAGE)):
                np.testing.assert_array_equal(client.warp(image, SMALL["flow"]).numpy(), IMAGE)


def test_a_long_job_lets_others_by_is_not_killed_and_ends_when_its_caller_leaves(cold):
    with sending(cold, "warp/backward", **endless_gradient()):
        wait_for(lambda: cold.worker()["running_jobs"])
        assert_serves_small_requests(cold)
        medium = post(cold, "resize", image=IMAGE, width=3000, mode="nearest")
        assert result_of(medium).shape == (3000, 3000, 3)
        time.sleep(1.5 * PATIENCE_OF_THE_WATCHDOG)
    cold.wait_until_idle()
    assert (cold.worker()["running_jobs"], cold.worker()["restarts"]) == (0, 0)
    assert "Traceback" not in cold.log


def test_a_longer_job_fits_a_small_server_and_leaves_nothing_in_its_worker(tmp_path):
    image, flow = make_image(64, 64, 1).astype(np.float32), 12 * make_flow(64, 64)
    form = {"image": image, "grad": image, "antialias": "true", "mode": "lanczos"}
    with Server(tmp_path, memory_bytes="128MiB") as server:
        server.wait_until_ready()
        assert post(server, "warp/backward", flow=flow / 100, **form).is_success
        before = server.worker()["device_memory_bytes"]
        assert post(server, "warp/backward", flow=flow, **form).is_success
        wait_for(lambda: server.worker()["device_memory_bytes"] - before < 48 * 2**20)


def test_a_job_that_must_compile_holds_up_neither_its_batch_nor_the_next(cold):
    new = {"image": IMAGE.astype(np.int16), "flow": SMALL["flow"].astype(float), "mode": "lanczos"}
    with ThreadPoolExecutor() as pool:
        with cold.worker_paused():
            calls = []
            for form in (SMALL, new, SMALL):
                calls.append(pool.submit(post, cold, "warp", **form))
                wait_for(lambda: cold.jobs() == len(calls))
        calls.append(pool.submit(assert_serves_small_requests, cold))
        assert list(as_completed(calls))[-1] is calls[1]
    calls[-1].result()
    for call in calls[:-1]:
        np.testing.assert_array_equal(result_of(call.result()), IMAGE)


def test_large_files_hold_up_no_small_one(cold):
    # Many seconds of lossless WebP, for the server's only codec thread.
    files = [("image", picture(make_image(300, 300)))] * 16
    before = batches_run(cold)
    with sending(cold, "resize", files=files, data={"width": "1000", "format": "webp"}):
        wait_for(lambda: batches_run(cold) > before)
        assert_serves_small_requests(cold)
    cold.wait_until_idle()


def test_a_codec_thread_goes_no_further_than_its_request():
    begun, may_go_on, coded = threading.Event(), threading.Event(), []

    def encode():
        for image in while_wanted(range(5)):
            coded.append(image)
            begun.set()
            may_go_on.wait()

    async def leave():
        codecs = Codecs(1)
        request = asyncio.create_task(codecs.run(SMALL_BYTES + 1, encode))
        await asyncio.to_thread(begun.wait)
        request.cancel()
        await asyncio.wait([request])
        may_go_on.set()
        await codecs.run(SMALL_BYTES + 1, encode)

    asyncio.run(leave())
    assert coded == [0, *range(5)]


def test_a_damaged_cache_is_rebuilt(cold, cache, tmp_path):
    files = sorted(cache.rglob("*.nb?"))
    for number, file in enumerate(files):
        # Empty, cut short and never written, for indexes and for the code that whole ones name.
        content = file.read_bytes()
        damaged = b"", content[: len(content) // 2], content, bytes(len(content)), content
        file.write_bytes(damaged[number % len(damaged)])
    with Server(tmp_path, {"NUMBA_CACHE_DIR": str(cache)}, backend="auto") as server:
        server.wait_until_ready()
        assert (server.worker()["backend"], server.worker()["fallback_reason"]) == ("cpu", None)
        assert_serves_small_requests(server)
