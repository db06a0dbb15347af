"""A result of the SDK can be passed to its next call."""

import asyncio
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gridwarp
from tests.service.forms import make_image, picture

IMAGE = make_image()
SHIFTS = [[[1, 0, step], [0, 1, 0]] for step in range(3)]
ROLLED = [np.roll(IMAGE, step, axis=1) for step in range(3)]


def arrays(results):
    return [each.numpy() for each in results]


@pytest.mark.parametrize("kind", [list, np.array, iter])
def test_map_takes_a_matrix_for_each_image(client, kind):
    results = client.map("transform", [IMAGE] * 3, kind(SHIFTS), padding="wrap")
    assert_array_equal(arrays(results), ROLLED)


def test_map_takes_one_matrix_for_all_and_boxes_for_each(client):
    results = client.map("transform", [IMAGE] * 2, SHIFTS[1], padding="wrap")
    assert_array_equal(arrays(results), [ROLLED[1]] * 2)
    found = ([[0, 0, 4, 4]] * count for count in (1, 3))
    results = client.map("resize", [IMAGE] * 2, boxes=found, width=4)
    assert [each.shape for each in arrays(results)] == [(1, 4, 4, 3), (3, 4, 4, 3)]


def test_map_refuses_too_few_matrices(client):
    with pytest.raises(gridwarp.InvalidInputError, match="matrix"):
        list(client.map("transform", [IMAGE] * 4, SHIFTS))


def test_a_list_of_images_takes_a_list_of_stored_fields(client):
    flows = [client.store_field(np.full((12, 17, 2), (-step, 0), np.float32)) for step in range(3)]
    order = [0, 1, 1, 2]
    results = client.warp([IMAGE] * 4, [flows[each] for each in order], padding="wrap")
    assert_array_equal(arrays(results), [ROLLED[each] for each in order])


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (picture(IMAGE), {}),
        (picture(IMAGE), {"format": "tiff"}),
        (picture(IMAGE), {"precision": "fp32", "mask": True}),
        (IMAGE, {}),
        (IMAGE, {"return_matrix": True}),
    ],
    ids=["png", "tiff", "masked floats", "array", "with matrix"],
)
def test_a_result_is_the_next_calls_image(client, source, options):
    once = client.transform(source, SHIFTS[1], padding="wrap", **options)
    twice = client.transform(pickle.loads(pickle.dumps(once)), SHIFTS[1], padding="wrap")
    assert_array_equal(twice.numpy(), ROLLED[2])


def test_a_result_remembers_axes_that_its_shape_leaves_in_doubt(client):
    small = client.resize(IMAGE, width=4, height=4, out_layout="CHW")
    assert client.resize(small, scale=2).numpy().shape == (3, 8, 8)


def test_results_are_flows_weights_and_lists(server):
    async def chain():
        async with gridwarp.AsyncClient(server.url) as client:
            left = await client.flow_resize(np.full((6, 17, 2), (1, 0), np.float32), scale=(1, 2))
            right = await client.flow_invert(left)
            weight = await client.resize(np.ones((5, 5), np.float32), width=17, height=12)
            images = await client.resize([IMAGE] * 2, scale=1)
            return await client.warp(images, right), await client.splat(
                IMAGE, left, weight, reduce="max"
            )

    warped, pushed = asyncio.run(chain())
    for result in (*warped, pushed):
        assert_array_equal(result.numpy()[:, 1:], ROLLED[1][:, 1:])
