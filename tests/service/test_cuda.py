"""A server with a GPU worker: its copies, streams and pinned memory, on a card or a stand-in."""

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
from tests.service.process import wait_for
from tests.service.test_operators import check_gradients, check_result, each_case

pytestmark = pytest.mark.lengthy

# A card needs large images for its lanes to overlap, and the interpreter needs small ones.
SIDE = 256 if torch.cuda.is_available() else 16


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
        assert set(pool.map(warp, range(5, 3 * SIDE, 1 + SIDE // 40))) == {"triton"}
    assert "pinning memory failed" not in gpu.log


def test_hot_and_cold_stored_fields_give_each_request_its_own_pixels(gpu):
    image = make_image(SIDE, SIDE + 3)
    flows = (np.full((SIDE, SIDE + 3, 2), (shift, 0), np.float32) for shift in range(6))
    ids = [store(gpu, flow) for flow in flows]

    def warp(shift):
        reply = post(gpu, "warp", image=image, field_id=ids[shift], padding="wrap")
        np.testing.assert_array_equal(load(reply.content), np.roll(image, -shift, axis=1))
        return reply.headers["x-backend"]

    shifts = np.random.default_rng(0).choice([0, 0, 0, 0, 1, 1, 2, 3, 4, 5], SIDE + 32)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(warp, shifts)) == {"triton"}


@each_case
def test_volumes_splats_and_their_gradients(gpu, route, parts, keywords):
    check_result(gpu, route, parts, keywords)
    check_gradients(gpu, route, parts, keywords)


@pytest.mark.parametrize("route", ["splat", "warp/backward"])
def test_deterministic_requests_repeat_bit_for_bit(gpu, route):
    image, flow = make_image(SIDE, SIDE + 3).astype(np.float32) / 7, make_flow(SIDE, SIDE + 3)
    form = {"image": image, "field_id": store(gpu, SIDE // 12 * flow), "deterministic": True}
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
