"""Jobs that wait together run together, and none can tell."""

import pytest

from tests.service.forms import make_flow, make_image, picture, post, post_as_one_batch

SIZES = [(1, 1), (33, 7), (64, 129), (5, 300)]
WARPS = [("warp", {"image": picture(make_image(*s)), "flow": make_flow(*s)}) for s in SIZES]
OTHERS = [
    ("warp", {"image": make_image(), "flow": make_flow(), "precision": "bf16"}),
    ("warp", {"image": make_image(), "flow": make_flow(), "mask": True, "format": "npz"}),
    ("resize", {"image": make_image(40, 50), "width": 13}),
    ("resize", {"image": make_image(9, 11), "width": 30}),
    ("transform", {"image": make_image(), "matrix": "1,0.2,0,0,1,0.5"}),
    ("transform", {"image": make_image(8, 9), "matrix": "0.7,0,1,0.1,1,0"}),
]


@pytest.mark.parametrize("requests", [WARPS, WARPS + OTHERS], ids=["one op", "mixed"])
def test_concurrent_requests_share_a_batch_and_get_the_bytes_they_get_alone(server, requests):
    alone = [post(server, route, **form).raise_for_status() for route, form in requests]
    together = post_as_one_batch(server, requests)
    assert {reply.headers["x-batch-size"] for reply in alone} == {"1"}
    assert {reply.headers["x-batch-size"] for reply in together} == {str(len(requests))}
    assert [reply.content for reply in together] == [reply.content for reply in alone]
    assert server.info()["queued_jobs"] == 0
