"""`/v1/reproject`. The maps themselves are checked in tests/kernels/test_cameras.py."""

import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.calibrations import FILES, FISHEYE, LENS, MATRIX, OWN, opencvs, stored
from tests.service.forms import assert_problem, make_image, post, result_of

FRAME = cv2.GaussianBlur(make_image(480, 640), (9, 9), 2)


@pytest.mark.parametrize("kind", ["yaml", "npz", "path", "dict"])
def test_undistorting_is_opencvs(client, tmp_path, kind):
    (tmp_path / "left.yml").write_bytes(FILES["ros"])
    camera = {**FILES, "path": tmp_path / "left.yml", "dict": OWN | {"matrix": MATRIX}}[kind]
    expected = cv2.remap(FRAME, opencvs(MATRIX, LENS[:5]), None, cv2.INTER_LINEAR)
    assert cv2.absdiff(client.reproject(FRAME, camera).numpy(), expected).max() <= 1


def test_the_map_is_made_once_and_stored(server):
    def fields_after(yaw):
        reply = post(server, "reproject", image=FRAME, camera=json.dumps(OWN), yaw=yaw, width=9)
        return result_of(reply), server.info()["cached_maps"]["count"]

    (first, count), (again, same), (_, more) = map(fields_after, [1.5, 1.5, 2.5])
    assert (same, more) == (count, count + 1)
    assert_array_equal(again, first)


def test_each_image_of_a_list_has_its_own_camera(client):
    cameras = [OWN, OWN | {"distortion": []}]
    bent, ideal = client.reproject([FRAME, FRAME], cameras, mask=True)
    assert_array_equal(ideal.numpy(), FRAME)
    assert_array_equal(bent.numpy(), client.reproject(FRAME, OWN).numpy())


def test_a_panorama_turns_without_a_seam(each_server):
    panorama = make_image(8, 16)
    turned = result_of(post(each_server, "reproject", image=panorama, camera="equirect", yaw=11.25))
    assert_allclose(turned, panorama / 2 + np.roll(panorama, -1, axis=1) / 2, atol=0.51)


def test_a_fisheye_unwraps_into_a_panorama(client):
    fisheye = {"model": "fisheye", "matrix": [[20, 0, 32], [0, 20, 32], [0, 0, 1]]}
    result = client.reproject(make_image(65, 65), fisheye, "equirect", width=72, mask=True)
    assert result.mask[18].tolist() == [False] * 18 + [True] * 36 + [False] * 18


def test_the_images_gradient(client):
    grad = make_image(8, 16).astype(np.float32)
    gradients = client.backward("reproject", grad, "equirect", yaw=90, grad=grad)
    assert list(gradients) == ["image"]
    assert_allclose(gradients["image"], np.roll(grad, 4, axis=1), atol=1e-3)


@pytest.mark.parametrize(
    ("form", "status", "code", "cause"),
    [
        ({"camera": stored(".yml", D=LENS)}, 422, "invalid_camera", "lacks its camera matrix"),
        ({"camera": stored(".xml", K=MATRIX, D=FISHEYE)}, 422, "invalid_camera", "Set `model`"),
        ({"camera": "left.yml"}, 422, "invalid_camera", "the content of"),
        ({"camera": FILES["yaml"]}, 422, "size_mismatch", "640×480, but the image is 17×12"),
        ({"camera": "equirect", "to_camera": "{"}, 422, "invalid_camera", "`to_camera`"),
        ({"camera": "equirect", "fov": 180}, 422, "invalid_option", "fov"),
        ({"camera": "equirect", "width": 10**6}, 413, "too_large", "max_pixels"),
        ({"camera": b" " * 2**21}, 413, "too_large", "calibration"),
        ({}, 422, "missing_part", "`camera`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_is_refused_by_its_cause(server, form, status, code, cause):
    assert_problem(post(server, "reproject", image=make_image(), **form), status, code, cause)
