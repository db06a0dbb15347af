"""Each limit, on a small server, by both transports."""

import asyncio
import io
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import gridwarp
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import OPS
from tests.service.formats import files
from tests.service.forms import assert_problem, make_flow, make_image, post
from tests.service.process import Server, is_running, wait_for

IMAGE, STILL = make_image(), 0 * make_flow()
IDENTITY = [1, 0, 0, 0, 1, 0]
LIMITS = {
    "max_body_bytes": "1MiB",
    "max_parts": 6,
    "max_option_bytes": 200,
    "max_requests": 3,
    "max_pixels": 8_000_000,
    "max_array_bytes": "24MiB",
    "memory_bytes": "64MiB",
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small"), **LIMITS) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(params=["url", "grpc_url"], ids=["rest", "grpc"])
def url(request, small):
    yield getattr(small, request.param)
    small.wait_until_idle()


@pytest.fixture
def client(url):
    with gridwarp.Client(url, retries=0) as client:
        yield client


def hdf5_bomb(shape):
    file = io.BytesIO()
    with h5py.File(file, "w") as archive:
        archive.create_dataset("flow", data=np.zeros(shape, np.uint8), compression="gzip")
    return file.getvalue()


def zeros(*shape, dtype=np.uint8):
    return np.zeros(shape, dtype)


def npz_bomb(array):
    return files.npz_file(np.savez_compressed, image=array)


def send_unsplit(client, images):
    """The SDK's own methods would split the list."""
    op = OPS["resize"]
    client._transport.send(Call(op, {"image": images}, op.options.parse({"width": 4})))


TOO_LARGE = {
    "body": ("max_body_bytes", lambda c: c.resize(files.noise((1100, 1000)), width=4)),
    "parts": ("max_parts", lambda c: send_unsplit(c, [IMAGE] * 7)),
    "option": ("max_option_bytes", lambda c: c.resize(IMAGE, width=4, image_key="k" * 201)),
    "png bomb": ("max_pixels", lambda c: c.resize(files.png_file(zeros(3000, 3000, 1)), width=4)),
    "npz bomb": ("max_pixels", lambda c: c.resize(npz_bomb(zeros(3000, 3000)), width=4)),
    "hdf5 bomb": ("max_pixels", lambda c: c.remap(IMAGE, hdf5_bomb((3000, 3000, 2)))),
    "stored bomb": ("max_pixels", lambda c: c.store_field(npz_bomb(zeros(3000, 3000, 2)))),
    "wide values": (
        "max_array_bytes",
        lambda c: c.resize(npz_bomb(zeros(2000, 2000, dtype=np.float64)), width=4),
    ),
    "huge result": ("max_pixels", lambda c: c.resize(IMAGE, width=10**6, height=10**6)),
    "scratch": ("memory_bytes", lambda c: c.resize(IMAGE, width=1500, height=1500, format="webp")),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_refusal_names_its_limit_and_needs_no_worker(small, client, case):
    limit, call = TOO_LARGE[case]
    with small.worker_paused(), pytest.raises(gridwarp.TooLargeError, match=f"`{limit}`"):
        call(client)


def test_a_body_of_no_declared_length_is_limited_too(small):
    request = small.http.build_request("POST", "/v1/warp", files={"image": bytes(2**20)})
    headers = {"content-type": request.headers["content-type"]}
    reply = small.http.post("/v1/warp", content=iter([request.read()]), headers=headers)
    assert_problem(reply, 413, "too_large", "max_body_bytes")


def test_a_declared_length_is_refused_before_any_of_the_body(small):
    with small.begin_upload(2**40) as connection:
        assert b" 413 " in connection.recv(4096)


def test_endless_headers_are_cut_off(small):
    with socket.create_connection(("127.0.0.1", small.http.base_url.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(2**16 + 1, b"x"))
        assert b" 400 " in connection.recv(4096)
    reply = small.http.post("/v1/warp", files={"image": ("x" * 9000, b"")})
    assert_problem(reply, 400, "malformed_body")


def test_a_full_queue_gives_429_and_then_recovers(small, client):
    with ThreadPoolExecutor() as pool, small.worker_paused():
        accepted = [pool.submit(client.warp, IMAGE + n, STILL) for n in range(3)]
        wait_for(lambda: small.info()["requests"] == 3)
        with pytest.raises(gridwarp.OverloadedError, match="`max_requests`") as refusal:
            client.warp(IMAGE, STILL)
        assert refusal.value.retry_after
    for n, result in enumerate(accepted):
        np.testing.assert_array_equal(result.result().numpy(), IMAGE + n)
    np.testing.assert_array_equal(client.warp(IMAGE, STILL).numpy(), IMAGE)


def test_memory_that_is_taken_gives_429(small, client):
    large = {"image": IMAGE, "matrix": "1,0,0,0,1,0", "width": 2700, "height": 2700}
    with ThreadPoolExecutor() as pool, small.worker_paused():
        first = pool.submit(post, small, "transform", **large)
        wait_for(lambda: small.worker()["running_jobs"] == 1 or first.done())
        with pytest.raises(gridwarp.OverloadedError, match="`memory_bytes`"):
            client.transform(IMAGE, IDENTITY, width=2000, height=2000, format="npy")
    assert first.result().status_code == 200


def test_a_client_that_leaves_frees_its_place_but_not_what_a_worker_may_write(small, url):
    async def until(condition):
        await asyncio.to_thread(wait_for, condition)

    async def leave():
        async with gridwarp.AsyncClient(url, retries=0) as client:
            with small.worker_paused():
                running = asyncio.create_task(client.warp(IMAGE + 1, STILL))
                await until(lambda: small.worker()["running_jobs"] == 1)
                one_job = small.info()["bytes_in_flight"]
                queued = asyncio.create_task(client.warp(IMAGE + 2, STILL))
                await until(lambda: small.info()["queued_jobs"] == 1)
                queued.cancel()
                await until(lambda: small.info()["bytes_in_flight"] == one_job)
                assert (small.info()["queued_jobs"], small.info()["requests"]) == (0, 1)

                running.cancel()
                await until(lambda: small.info()["requests"] == 0)
                assert small.info()["bytes_in_flight"] > 0
                following = asyncio.create_task(client.warp(IMAGE + 3, STILL))
                await until(lambda: small.info()["queued_jobs"] == 1)
            return await following

    np.testing.assert_array_equal(asyncio.run(leave()).numpy(), IMAGE + 3)


def test_a_stopped_worker_dies_with_a_killed_server_and_leaves_nothing(small):
    # This ends the module's server, so it comes last.
    with small.worker_paused() as pid:
        shared = [
            line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "rw-s" in line
        ]
        small.process.kill()
        wait_for(lambda: not is_running(pid))
    # Memory that has no name goes with the last process that maps it.
    assert any("memfd:gridwarp" in line for line in shared)
    assert all(line.endswith("(deleted)") for line in shared)
