"""Ops that are built on the kernels, served by Triton and compared with OpenCV and geometry."""

import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.calibrations import FISHEYE, LENS, opencvs
from tests.service.forms import make_flow, make_image, post, result_of

pytestmark = pytest.mark.lengthy

HEIGHT, WIDTH = 18, 26
PIXELS = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)
MATRIX = np.array([[22.0, 0, 12.25], [0, 21, 8.75], [0, 0, 1]])


def on_triton(gpu, route, **form):
    reply = post(gpu, route, **form)
    assert reply.headers.get("x-backend") == "triton", reply.text
    return result_of(reply)


@pytest.mark.parametrize(
    ("model", "lens", "module"),
    [("pinhole", LENS, cv2), ("fisheye", FISHEYE, cv2.fisheye)],
    ids=["pinhole", "fisheye"],
)
def test_undistorting_samples_where_opencv_does(gpu, model, lens, module):
    camera = {"model": model, "matrix": MATRIX.tolist(), "distortion": lens.tolist()}
    ideal = {"model": "pinhole", "matrix": MATRIX.tolist()}
    cameras = {"camera": json.dumps(camera), "to_camera": json.dumps(ideal)}
    # An image of its own coordinates shows where each pixel of the result was taken from.
    sampled = on_triton(gpu, "reproject", image=PIXELS, layout="HWC", **cameras)
    expected = opencvs(MATRIX, lens, size=(WIDTH, HEIGHT), module=module)
    assert np.abs(expected - PIXELS).max() > 0.5
    assert_allclose(sampled, expected, atol=1e-5)


def test_composing_follows_one_flow_and_then_the_other(gpu):
    def turn(points):  # It is linear, so bilinear sampling is exact.
        return points @ np.float32([[0.02, 0.1], [-0.1, 0.03]]) + np.float32([0.5, -1])

    first = make_flow(HEIGHT, WIDTH)
    composed = on_triton(gpu, "flow-compose", flow=first, then=turn(PIXELS))
    landed = PIXELS + first
    beyond = np.maximum(-landed, landed - PIXELS[-1, -1]).max(axis=-1)
    assert_allclose(composed[beyond <= 0], (first + turn(landed))[beyond <= 0], atol=1e-5)
    assert (beyond > 0.5).any()
    assert np.isnan(composed[beyond > 0.5]).all()


def test_resizing_a_flow_is_opencvs_with_the_vectors_scaled(gpu):
    flow = make_flow(HEIGHT, WIDTH)
    resized = on_triton(gpu, "flow-resize", flow=flow, width=4 * WIDTH, height=2 * HEIGHT)
    assert_allclose(resized, cv2.resize(flow, None, fx=4, fy=2) * (4, 2), atol=1e-5)


def test_the_background_that_a_moving_square_covers_is_occluded(gpu):
    forward, backward = np.zeros((2, HEIGHT, WIDTH, 2), np.float32)
    forward[4:10, 5:11, 0], backward[4:10, 8:14, 0] = 3, -3
    image = make_image(HEIGHT, WIDTH)
    form = {"image": image, "flow": forward, "backward_flow": backward, "fill": 7}
    result = on_triton(gpu, "warp", format="npz", mask=True, **form)
    expected, is_visible = image.copy(), np.ones((HEIGHT, WIDTH), bool)
    expected[4:10, 5:11] = image[4:10, 8:14]
    expected[4:10, 11:14], is_visible[4:10, 11:14] = 7, False
    assert_array_equal(result["image"], expected)
    assert_array_equal(result["mask"], is_visible)
