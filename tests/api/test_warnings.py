"""A legal request that is probably not what was meant succeeds, and says so in every interface."""

import json
import re

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.formats.files import tiff_file
from tests.service.forms import make_flow, make_image, npy, picture, post

IMAGE, FLOW = make_image(), make_flow()
PNG, CHW = picture(IMAGE), IMAGE.transpose(2, 0, 1)
FILL, LAYOUT = "fill_without_constant", "layout_ignored"


def codes(answer):
    return [warning.code for warning in answer.warnings]


@pytest.mark.parametrize(
    ("op", "image", "options", "expected"),
    [
        ("warp", IMAGE, {"fill": 255}, [FILL]),
        ("remap", IMAGE, {"fill": (0, 255, 0), "padding": "border"}, [FILL]),
        ("grid_sample", IMAGE, {"fill": np.nan}, [FILL]),
        ("warp", IMAGE, {"fill": 255, "padding": "constant"}, []),
        ("warp", IMAGE, {"fill": 255, "padding": ("wrap", "constant")}, []),
        ("warp", IMAGE, {"fill": 0}, []),
        ("splat", IMAGE, {"fill": 255}, []),
        ("warp", PNG, {"layout": "CHW"}, [LAYOUT]),
        ("splat", picture(IMAGE, "jpeg"), {"layout": "NHWC"}, [LAYOUT]),
        ("warp", tiff_file(CHW, photometric="rgb"), {"layout": "CHW"}, [LAYOUT]),
        ("warp", PNG, {"layout": "HWC"}, []),
        ("warp", CHW, {"layout": "CHW"}, []),
        ("warp", PNG, {"layout": "CHW", "fill": 9}, [FILL, LAYOUT]),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) else None,
)
def test_only_an_option_that_seems_to_do_nothing_is_warned_of(client, op, image, options, expected):
    assert codes(getattr(client, op)(image, FLOW, **options)) == expected


def test_the_result_stands_and_the_warning_names_the_cure(any_client, pixels, flow, shifted):
    result = any_client.warp(picture(pixels), flow, fill=255, layout="CHW", format="npy")
    assert_array_equal(result.numpy(), shifted, strict=True)
    fill, layout = result.warnings
    assert isinstance(fill, gridwarp.RequestWarning)
    assert "`padding=constant`" in fill.detail
    assert "it is read as HWC" in layout.detail


def test_lists_maps_and_gradients_have_each_warning_once(any_client):
    results = any_client.resize([CHW, PNG, PNG], width=4, layout="CHW")
    assert [codes(result) for result in results] == [[LAYOUT]] * 3
    assert [codes(each) for each in any_client.map("warp", [PNG], FLOW, fill=1)] == [[FILL]]
    assert codes(any_client.backward("warp", IMAGE, FLOW, grad=IMAGE, fill=1)) == [FILL]


def test_rest_has_a_header_for_each(server):
    reply = post(server, "warp", image=PNG, flow=FLOW, fill=9, layout="CHW")
    headers = [re.fullmatch(r"(\w+); detail=(.*)", h) for h in reply.headers.get_list("x-warning")]
    assert [header[1] for header in headers] == [FILL, LAYOUT]
    assert json.loads(headers[1][2]).startswith("`layout=CHW`")
    assert "x-warning" not in post(server, "warp", image=PNG, flow=FLOW).headers


def test_each_frame_of_a_stream_has_its_own(server):
    parts = {"image": [{"file": PNG}], "flow": [{"file": npy(FLOW)}]}
    frames = [pb.Frame(warp=parts | {"fill": [fill]}) for fill in (9, 0)]
    with grpc.insecure_channel(server.grpc_url.removeprefix("grpc://")) as channel:
        answers = list(GridwarpStub(channel).Stream(iter(frames)))
    assert [codes(answer.reply) for answer in answers] == [[FILL], []]
