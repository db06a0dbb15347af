"""The estimate of a request's work, and its limit."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import gridwarp
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import OPS
from gridwarp_service import ops
from gridwarp_service.settings import Settings
from tests.calibrations import OWN
from tests.service.forms import assert_problem, make_image, post, result_of

SHRINK_AND_REPEAT = {"matrix": [0.05, 0, 0, 0, 0.05, 0], "antialias": True, "padding": "wrap"}


def items(op, shape, **options):
    parts = {"image": [np.empty((*shape, 3), np.uint8)]}
    if field := OPS[op].field:
        parts[field] = [np.empty((*shape, 2), np.float16)]
    call = Call.parse(OPS[op], parts, {name: str(value) for name, value in options.items()})
    return list(ops.validate(call, Settings(), store=None))


@pytest.mark.parametrize("url", ["url", "grpc_url"])
def test_too_much_work_is_refused_before_any_is_done(server, url):
    refused = pytest.raises(gridwarp.TooLargeError, match=r"of work, and `max_work` is 1e\+12")
    with gridwarp.Client(getattr(server, url)) as client, server.worker_paused(), refused:
        client.transform(make_image(), width=15_000, height=15_000, **SHRINK_AND_REPEAT)
    assert server.info()["limits"]["max_work"] == 1e12


def test_making_a_cameras_map_counts_once_for_all_images(server):
    lens = json.dumps(OWN).encode()
    form = {"image": make_image(), "camera": "equirect", "to_camera": lens}
    reply = post(server, "reproject", **form, width=16_000, height=16_000)
    assert_problem(reply, 413, "too_large", "`max_work`")

    parts = {"image": [make_image()] * 3, "camera": [b"equirect"], "to_camera": [lens]}
    call = Call.parse(OPS["reproject"], parts, {"width": "999", "antialias": "no"})
    three = list(ops.validate(call, Settings(), SimpleNamespace(find=lambda id: None)))
    assert ops.recipe_work(three) == ops.recipe_work(three[:1]) > 10 * ops.most_work(three)


def test_the_largest_images_are_within_the_limit():
    heavy, size = {"mode": "lanczos", "antialias": True}, (16_000, 16_000)
    for op, options in {
        "warp": heavy,
        "transform": heavy | {"matrix": "0.05,0,0,0,0.05,0"},
        "resize": heavy | {"width": 9},
        "splat": {},
    }.items():
        ops.check_work(items(op, size, **options), Settings())


def test_only_a_matrix_tells_how_far_antialiasing_reaches():
    def most(matrix, **options):
        return ops.most_work(items("transform", (99, 99), matrix=matrix, antialias=True, **options))

    by_field = ops.most_work(items("warp", (99, 99), antialias=True))
    assert most("1,0,0,0,1,0") < most("0.25,0,0,0,1,0") < most("0.01,0,0,0,1,0") < by_field
    assert most("1,0,0,0,1,0") == most("2,0,0,0,2,0,0.001,0,1") < most("1,0,0,0,1,0,0.001,0,1")
    assert most("1,0,0,0,1,0,0.02,0,1", padding="wrap") == by_field
    assert most("0.25,0,0,0,1,0") == most("4,0,0,0,1,0", inverse=True) == most("1,0,0,0,4,0,0,0,4")


@pytest.mark.parametrize("turned", [False, True], ids=["column to row", "row to column"])
def test_a_resize_claims_memory_for_shrinking_first(server, turned):
    line, shape = np.full((100_000, 1), 7, np.uint8), (1, 100_000)
    line, (height, width) = (line.T, shape[::-1]) if turned else (line, shape)
    result = result_of(post(server, "resize", image=line, height=height, width=width))
    np.testing.assert_array_equal(result, line.T)


def test_a_patch_of_a_volume_costs_less_than_antialiasing_all_of_it():
    def cost(side):
        form = dict.fromkeys(("width", "height", "depth"), side) | {"layout": "DHW"}
        form["matrix"] = np.diag([0.9, 0.9, 0.9, 1])
        call = Call.parse(OPS["transform"], {"image": [np.empty((400,) * 3, np.uint8)]}, form)
        return next(ops.validate(call, Settings(), store=None)).plan.cost

    assert 20 * cost(32).sum_arrays < cost(400).sum_arrays
    assert 20 * cost(32).taps < cost(400).taps
