"""Lists that do not fit in one request."""

import numpy as np
import pytest

import gridwarp
from tests.api.forking import frame, value_of
from tests.api.strict import MAX_BODY_BYTES, MAX_PARTS

STILL = np.zeros((2, 2, 2), np.float32)


@pytest.fixture(params=["url", "grpc_url"])
def limited(request, connect, strict):
    return connect(getattr(strict, request.param), retries=0, **strict.settings)


def requests_for(results):
    return len({result.request_id for result in results})


@pytest.mark.parametrize("url", ["url", "grpc_url"])
def test_a_long_list_is_split(server, url):
    with gridwarp.Client(getattr(server, url)) as client:
        results = client.resize(list(map(frame, range(300))), scale=1)
        assert (list(map(value_of, results)), requests_for(results)) == (list(range(300)), 2)
        with pytest.raises(gridwarp.InvalidInputError, match="2 `flow` parts and 300 `image`"):
            client.warp([frame(0)] * 300, [STILL] * 2)


@pytest.mark.lengthy
def test_each_image_keeps_its_own_parts_under_a_lower_limit(limited):
    images = [np.float32([[value, -value]]) for value in range(MAX_PARTS + 3)]
    flows = [np.full((1, 2, 2), (value % 2, 0), np.float32) for value in range(len(images))]
    options = {"vector_axis": "last", "padding": "wrap"}
    swapped = [value * (-1) ** value for value in range(len(images))]
    assert list(map(value_of, limited.warp(images, flows, **options))) == swapped
    weights = [np.ones((1, 2))] * len(images)
    results = limited.splat(images, flows, weights, reduce="linear", **options)
    assert list(map(value_of, results)) == swapped
    for shared in (flows[0], [flows[0]], limited.store_field(flows[0], vector_axis="last")):
        results = limited.warp(tuple(images), shared, **options)
        assert (list(map(value_of, results)), requests_for(results)) == (list(range(11)), 3)


@pytest.mark.lengthy
def test_a_list_is_split_by_its_bytes(limited):
    images = [np.full((512, 800), value, np.uint8) for value in range(5)]
    results = limited.resize(images, width=2)
    assert (list(map(value_of, results)), requests_for(results)) == (list(range(5)), 3)

    images[3] = np.zeros((32, MAX_BODY_BYTES), np.uint8)
    with pytest.raises(gridwarp.TooLargeError, match=r"`image\[3\]`.*`max_body_bytes`"):
        limited.resize(images, width=2)


@pytest.mark.lengthy
@pytest.mark.parametrize("index", [7, 12], ids=["among others", "alone"])
def test_an_error_has_the_index_in_the_callers_list(limited, index):
    def with_one(odd, usual):
        return [odd if place == index else usual for place in range(13)]

    with pytest.raises(gridwarp.UnsupportedFormatError, match=rf"`image\[{index}\]`"):
        limited.resize(with_one(b"junk", frame(0)), scale=1)
    with pytest.raises(gridwarp.RequestError, match=rf"`flow\[{index}\]`"):
        limited.warp([frame(0)] * 13, with_one(b"junk", STILL), vector_axis="last")
    with pytest.raises(gridwarp.TooLargeError, match=rf"`image\[{index}\]`.*`max_pixels`"):
        limited.resize(with_one(np.zeros((200, 200), np.uint8), frame(0)), scale=10)
