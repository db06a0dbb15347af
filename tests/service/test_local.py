"""The service without HTTP answers as the server does."""

import pytest

from gridwarp._errors import GridwarpError
from gridwarp_service._local import LocalService
from tests.service.forms import make_flow, make_image, npy, picture, post

PARTS = [("image", picture(make_image())), ("grid", npy(make_flow() / 3))]


@pytest.fixture(scope="module")
def local():
    with LocalService(device="cpu") as service:
        yield service


def test_it_gives_the_servers_bytes(local, server):
    reply = local.run("grid-sample", PARTS, {"mode": "bicubic"})
    assert reply.content == post(server, "grid-sample", mode="bicubic", **dict(PARTS)).content
    assert (reply.media_type, reply.headers["X-Batch-Size"]) == ("image/png", "1")


@pytest.mark.parametrize(
    ("op", "options", "code"),
    [
        ("twirl", {}, "not_found"),
        ("warp", {}, "unknown_field"),
        ("grid_sample", {"mood": "calm"}, "unknown_field"),
        ("grid_sample", {"mode": "calm"}, "invalid_option"),
    ],
)
def test_it_raises_the_servers_errors(local, op, options, code):
    with pytest.raises(GridwarpError) as raised:
        local.run(op, PARTS, options)
    assert raised.value.code == code
