"""The copies, streams and pinned memory of a GPU worker. These need a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.service.forms import load, make_flow, make_image, post, rubberwhale_error
from tests.service.process import Server

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    # So little is pinned that concurrent requests spill into pageable memory too.
    with Server(tmp_path_factory.mktemp("gpu"), device="cuda:0", resident_bytes="16MiB") as server:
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


@pytest.mark.parametrize("precision", ["auto", "fp16", "bf16"])
def test_it_agrees_with_the_cpu(gpu, server, precision):
    form = {"image": make_image(), "flow": make_flow(), "precision": precision}
    actual, expected = (
        load(post(each, "warp", format="npz", mask=True, **form).content) for each in (gpu, server)
    )
    np.testing.assert_allclose(actual["image"].astype(float), expected["image"], atol=1, rtol=0)
    np.testing.assert_array_equal(actual["mask"], expected["mask"])
