"""The copies, streams and pinned memory of a GPU worker. These need a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.service.forms import (
    assert_problem,
    load,
    make_flow,
    make_image,
    post,
    rubberwhale_error,
    store,
)
from tests.service.process import Server, wait_for
from tests.service.test_faults import sabotage
from tests.service.test_operators import check_gradients, check_result, each_case

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    # So little is pinned that concurrent requests spill into pageable memory too.
    # And so few stored fields fit on the device that they push each other out.
    limits = {"resident_bytes": "16MiB", "max_field_device_bytes": "2MiB"}
    directory = tmp_path_factory.mktemp("gpu")
    env = sabotage(directory / "no-start") | {"SABOTAGE_ONLY_JOBS": "1"}
    with Server(directory, env, device="cuda:0", **limits) as server:
        server.wait_until_ready()
        yield server


def test_rubberwhale_gives_the_known_error(gpu):
    error, backend = rubberwhale_error(gpu)
    assert (round(error, 3), backend) == (1.402, "triton")


def test_overlapping_lanes_give_each_request_its_own_pixels(gpu):
    def warp(side):
        image, flow = make_image(side, 2 * side), np.zeros((side, 2 * side, 2), np.float32)
        reply = post(gpu, "warp", image=image, flow=flow).raise_for_status()
        np.testing.assert_array_equal(load(reply.content), image)
        return reply.headers["x-backend"]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(warp, range(1, 700, 7))) == {"triton"}
    assert "pinning memory failed" not in gpu.log


def test_hot_and_cold_stored_fields_give_each_request_its_own_pixels(gpu):
    image = make_image(256, 300)
    ids = [store(gpu, np.full((256, 300, 2), (shift, 0), np.float32)) for shift in range(6)]

    def warp(shift):
        reply = post(gpu, "warp", image=image, field_id=ids[shift], padding="wrap")
        np.testing.assert_array_equal(load(reply.content), np.roll(image, -shift, axis=1))
        return reply.headers["x-backend"]

    shifts = np.random.default_rng(0).choice([0, 0, 0, 0, 1, 1, 2, 3, 4, 5], 200)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(warp, shifts)) == {"triton"}


@each_case
def test_volumes_splats_and_their_gradients(gpu, route, parts, keywords):
    check_result(gpu, route, parts, keywords)
    check_gradients(gpu, route, parts, keywords)


@pytest.mark.parametrize("route", ["splat", "warp/backward"])
def test_deterministic_requests_repeat_bit_for_bit(gpu, route):
    image = make_image(200, 300).astype(np.float32) / 7
    form = {"image": image, "field_id": store(gpu, 20 * make_flow(200, 300)), "deterministic": True}
    form |= {"grad": image} if "backward" in route else {}
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: post(gpu, route, **form).raise_for_status(), range(12))
        assert len({reply.content for reply in replies}) == 1


@pytest.mark.parametrize("precision", ["auto", "fp16", "bf16"])
def test_it_agrees_with_the_cpu(gpu, server, precision):
    form = {"image": make_image(), "flow": make_flow(), "precision": precision}
    actual, expected = (
        load(post(each, "warp", format="npz", mask=True, **form).content) for each in (gpu, server)
    )
    np.testing.assert_allclose(actual["image"].astype(float), expected["image"], atol=1, rtol=0)
    np.testing.assert_array_equal(actual["mask"], expected["mask"])


def post_together(gpu, fills):
    """Warp by nothing, in one batch, once for each fill; see sabotage/sitecustomize.py."""
    form = {"image": make_image(), "flow": 0 * make_flow()}
    with ThreadPoolExecutor(len(fills) + 2) as pool:
        with gpu.worker_paused():
            for lanes in (1, 2):
                pool.submit(post, gpu, "warp", **form)
                wait_for(lambda lanes=lanes: gpu.worker()["running_jobs"] == lanes)
            replies = [pool.submit(post, gpu, "warp", fill=fill, **form) for fill in fills]
            wait_for(lambda: gpu.info()["queued_jobs"] == len(fills))
        return [reply.result() for reply in replies]


def test_running_out_of_device_memory_splits_the_batch(gpu):
    pid = gpu.worker()["pid"]
    never_fits, *others = post_together(gpu, [-9, -8, -8, 0])
    assert_problem(never_fits, 413, "too_large", "device's memory")
    for reply in others:
        np.testing.assert_array_equal(load(reply.raise_for_status().content), make_image())
    assert "ran out of memory. Splitting it." in gpu.log
    assert gpu.worker()["pid"] == pid
    assert gpu.worker()["device_memory_bytes"] > 0


def test_a_cuda_fault_restarts_the_worker_and_fails_only_its_job(gpu):
    restarts = gpu.worker()["restarts"]
    poison, mate = post_together(gpu, [-10, 0])
    assert_problem(poison, 500, "worker_crashed")
    np.testing.assert_array_equal(load(mate.raise_for_status().content), make_image())
    gpu.wait_until_ready()
    assert (gpu.worker()["restarts"], gpu.worker()["backend"]) == (restarts + 2, "triton")
