"""A call with default options gives the right picture, on both transports."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp
from tests.service.forms import make_image, picture, post, result_of

# A lane in a picture of 320×200 whose horizon is row 112, and the same lane from above.
LANE = [[59.5, 194.5], [259.5, 194.5], [186.17, 139.5], [132.83, 139.5]]
FROM_ABOVE = np.array([[80, 160], [120, 160], [120, 50], [80, 50]], float)


def stripes(*size, period=3):
    return np.broadcast_to(np.sin(np.arange(size[-1]) * 2 * np.pi / period), size).astype("f4")


def contrast(result):
    return np.abs(result[..., 2:-2, 2:-2]).max()


@pytest.mark.parametrize(("shrink", "period"), [(4, 3), (64, 44)])
def test_a_transform_aliases_less_than_a_resize(client, shrink, period):
    image, size = stripes(8 * shrink, 12 * shrink, period=period), {"width": 12, "height": 8}
    matrix = [1 / shrink, 0, 0.5 / shrink - 0.5, 0, 1 / shrink, 0.5 / shrink - 0.5]
    kept = contrast(client.transform(image, matrix, **size).numpy())
    assert kept < min(0.03, contrast(client.resize(image, **size).numpy()))
    assert contrast(client.transform(image, matrix, antialias=False, **size).numpy()) > 0.4 > kept


def test_a_volumes_transform_keeps_what_a_resize_keeps(client):
    volume, size = stripes(24, 24, 40), {"depth": 6, "height": 6, "width": 10, "layout": "DHW"}
    matrix = np.column_stack([np.eye(3) / 4, [-0.375] * 3])
    result, resized = client.transform(volume, matrix, **size), client.resize(volume, **size)
    assert_allclose(result.numpy()[..., 1:-1], resized.numpy()[..., 1:-1], atol=1e-5)


@pytest.mark.parametrize("shrink", [4, 40])
def test_a_smaller_view_is_antialiased(client, shrink):
    image = stripes(8 * shrink, 12 * shrink, period=0.7 * shrink)
    camera = {"matrix": [[500, 0, 6 * shrink - 0.5], [0, 500, 4 * shrink - 0.5], [0, 0, 1]]}
    assert contrast(client.reproject(image, camera, width=12).numpy()) < 0.1
    assert contrast(client.reproject(image, camera, width=12, antialias=False).numpy()) > 0.3


def test_fields_name_exact_positions(client):
    image, map_ = stripes(32, 32), np.dstack(np.meshgrid(*[np.arange(0.0, 32, 4)] * 2))
    assert_array_equal(client.remap(image, map_).numpy(), image[::4, ::4])


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 0, 3, 2]], ids=["as seen", "mirrored"])
def test_a_view_from_above_shows_no_sky(client, order):
    road = np.full((200, 320), 100, np.uint8)
    road[:112] = 250
    how = {"points": LANE, "to_points": FROM_ABOVE[order], "width": 200, "height": 400}
    result = client.transform(road, fill=7, mask=True, **how)
    assert (result.numpy()[50:160, 81:120] == 100).all()
    assert (result.numpy()[200:] == 7).all()
    assert not result.mask[200:].any()
    gradients = client.backward("transform", road, grad=np.ones((400, 200)), **how)
    assert gradients["image"][140:].any()
    assert not gradients["image"][:112].any()


def test_a_matrix_keeps_the_side_that_is_not_mirrored(client):
    matrix = cv2.getPerspectiveTransform(np.float32(LANE), np.float32(FROM_ABOVE))
    for each in (matrix, -matrix):
        mask = client.transform(np.ones((200, 320)), each, width=200, height=400, mask=True).mask
        assert mask[50:160, 81:120].all()
        assert not mask[200:].any()


def test_four_points_land_on_their_corners(client):
    fitted = client.transform(make_image(), points=LANE, to_points=FROM_ABOVE, return_matrix=True)
    assert_allclose(cv2.perspectiveTransform(np.array([LANE]), fitted.matrix[0])[0], FROM_ABOVE)
    with pytest.raises(gridwarp.InvalidInputError, match="same order"):
        client.transform(make_image(), points=LANE, to_points=FROM_ABOVE[[0, 1, 3, 2]])


def test_a_fill_reaches_a_rotations_corners(client):
    image, turn = picture(make_image(20, 20)), cv2.getRotationMatrix2D((9.5, 9.5), 45, 1)
    result = client.transform(image, turn, fill=255)
    assert (result.numpy()[[0, -1], [0, -1]] == 255).all()
    assert result.warnings == []
    assert not client.transform(image, turn, fill=255, padding="zeros").numpy()[0, 0].any()


def test_a_form_that_sends_every_default_means_the_same(server):
    operation = server.http.get("/openapi.json").json()["paths"]["/v1/transform"]["post"]
    fields = operation["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    assert not {"mode", "ties", "quality"} & defaults.keys()  # Label maps and WebP depend on it.
    form = {"image": make_image(200, 320), "points": np.array(LANE), "to_points": FROM_ABOVE}
    form["fill"] = 255
    unasked, plain = (post(server, "transform", **each) for each in (defaults | form, form))
    assert_array_equal(result_of(unasked), result_of(plain))
