"""An option that has no effect does no harm. The call succeeds, and says so in every interface."""

import json

import grpc
import pytest
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.forms import make_image, picture, post

IMAGE = make_image()
PNG = picture(IMAGE)
FILL = "fill_without_pad"


def codes(answer):
    return [warning.code for warning in answer.warnings]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fill": 255}, [FILL]),
        ({"fill": (0, 255, 0), "fit": "cover"}, [FILL]),
        ({"fill": 255, "fit": "pad"}, []),
        ({"fill": 0}, []),
    ],
)
def test_only_an_option_that_does_nothing_is_warned_of(client, options, expected):
    assert codes(client.resize(IMAGE, width=8, height=8, **options)) == expected


def test_the_result_stands_and_the_warning_names_the_cure(any_client):
    result = any_client.resize(PNG, width=8, fill=255)
    assert_array_equal(result.numpy(), any_client.resize(PNG, width=8).numpy(), strict=True)
    [warning] = result.warnings
    assert isinstance(warning, gridwarp.RequestWarning)
    assert "`fit=pad`" in warning.detail


def test_lists_maps_and_gradients_have_each_warning_once(any_client):
    how = {"scale": 1, "fill": 1}
    assert [codes(each) for each in any_client.resize([IMAGE, PNG], **how)] == [[FILL]] * 2
    assert [codes(each) for each in any_client.map("resize", [PNG], **how)] == [[FILL]]
    assert codes(any_client.backward("resize", IMAGE, grad=IMAGE, **how)) == [FILL]


def test_rest_has_a_header(server):
    header = post(server, "resize", image=PNG, width=8, fill=9).headers["x-warning"]
    code, _, detail = header.partition("; detail=")
    assert (code, json.loads(detail)) == (
        FILL,
        "A resize uses `fill` only with `fit=pad` or `boxes`.",
    )
    assert "x-warning" not in post(server, "resize", image=PNG, width=8).headers


def test_each_frame_of_a_stream_has_its_own(server):
    call = {"image": [{"file": PNG}], "width": 8}
    frames = [pb.Frame(resize=call | {"fill": [fill]}) for fill in (9, 0)]
    with grpc.insecure_channel(server.grpc_url.removeprefix("grpc://")) as channel:
        answers = list(GridwarpStub(channel).Stream(iter(frames)))
    assert [codes(answer.reply) for answer in answers] == [[FILL], []]
