"""Unary calls, made with nothing but the stubs, give what REST gives."""

import io

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from PIL import ExifTags, Image

from gridwarp.contract.ops import BACKWARD, OPS
from gridwarp.v1 import gridwarp_pb2 as pb
from tests.service.grpc_api.messages import (
    FLOW,
    IMAGE,
    arrays,
    image_of,
    npy,
    refusal,
    tensor,
    warp,
)
from tests.service.process import wait_for

FLOATS = IMAGE.astype(np.float32)
MATRIX = [0.9, 0.2, 1, -0.2, 0.9, 2]
# For each op: its parts beside the image, then the same options as a message and as a form.
CASES = {
    "warp": (
        {"flow": FLOW},
        {"mode": "MODE_BICUBIC", "padding": ["PADDING_WRAP", "PADDING_BORDER"], "flow_scale": 0.5},
        {"mode": "bicubic", "padding": "wrap,border", "flow_scale": "0.5"},
    ),
    "remap": (
        {"map": FLOW * 4},
        {"padding": ["PADDING_CONSTANT"], "fill": [1, 2, 3]},
        {"padding": "constant", "fill": "1,2,3"},
    ),
    "grid_sample": ({"grid": FLOW / 4}, {"align_corners": True}, {"align_corners": "true"}),
    "transform": (
        {},
        {"matrix": MATRIX, "inverse": True},
        {"matrix": ",".join(map(str, MATRIX)), "inverse": "true"},
    ),
    "resize": ({}, {"width": 7, "antialias": False}, {"width": "7", "antialias": "false"}),
    "reproject": ({"camera": b"equirect"}, {"yaw": 30}, {"yaw": "30"}),
    "splat": (
        {"flow": FLOW, "weight": FLOW[..., 0]},
        {"reduce": "REDUCE_SOFTMAX"},
        {"reduce": "softmax"},
    ),
}


def method_name(op):
    return op.title().replace("_", "")


def build(op):
    fields, options, _ = CASES[op]
    parts = {
        name: [pb.Input(file=part) if isinstance(part, bytes) else tensor(part)]
        for name, part in ({"image": FLOATS} | fields).items()
    }
    return getattr(pb, f"{method_name(op)}Request")(**parts, **options, deterministic=True)


def over_rest(server, op, suffix="", **more):
    fields, _, form = CASES[op]
    parts = {"image": FLOATS} | fields | more
    files = {name: part if isinstance(part, bytes) else npy(part) for name, part in parts.items()}
    route = f"/v1/{op.replace('_', '-')}{suffix}"
    reply = server.http.post(route, files=files, data=form | {"deterministic": "true"})
    assert reply.is_success, reply.text
    return np.load(io.BytesIO(reply.content))


@pytest.mark.parametrize("op", OPS)
def test_both_transports_take_the_same_parts(op):
    def parts(message):
        fields = message.DESCRIPTOR.fields
        return {field.name for field in fields if field.message_type is pb.Input.DESCRIPTOR}

    request = getattr(pb, f"{method_name(op)}Request")
    assert parts(request) == set(OPS[op].parts)
    assert parts(request) - {"onto"} | parts(pb.BackwardRequest) == set(BACKWARD[op].parts)
    for holder in (pb.BackwardRequest, pb.Frame):
        assert holder.DESCRIPTOR.fields_by_name[op].message_type is request.DESCRIPTOR


@pytest.mark.parametrize("op", OPS)
def test_both_transports_return_the_same_pixels(server, stub, op):
    result = image_of(getattr(stub, method_name(op))(build(op)))
    np.testing.assert_array_equal(result, over_rest(server, op), strict=True)


@pytest.mark.parametrize("op", OPS)
def test_both_transports_return_the_same_gradients(server, stub, op):
    grad = over_rest(server, op) / 255
    (result,) = stub.Backward(pb.BackwardRequest(**{op: build(op)}, grad=[tensor(grad)])).results
    expected = over_rest(server, op, "/backward", grad=grad)
    assert arrays(result).keys() == set(expected.files) >= {"grad_image"}
    for name, gradient in arrays(result).items():
        np.testing.assert_array_equal(gradient, expected[name], strict=True)


@pytest.mark.parametrize("dtype", [name[6:].lower() for name in list(pb.Dtype.keys())[1:]])
def test_every_dtype_comes_back_bit_for_bit(stub, dtype):
    image = (IMAGE % 2 if dtype == "bool" else IMAGE // 2).astype(dtype)
    result = image_of(stub.Warp(warp(image, np.zeros_like(FLOW), mode="MODE_NEAREST")))
    assert (result.dtype, result.shape) == (image.dtype, image.shape)
    assert result.tobytes() == image.tobytes()


def test_a_file_comes_back_as_a_file_or_as_tensors(stub):
    png = io.BytesIO()
    Image.fromarray(IMAGE).save(png, "PNG")
    request = pb.WarpRequest(image=[{"file": png.getvalue()}], flow=[tensor(np.ones_like(FLOW))])
    (result,) = stub.Warp(request).results
    assert result.media_type == "image/png"
    np.testing.assert_array_equal(
        np.asarray(Image.open(io.BytesIO(result.file)))[:-1, :-1], IMAGE[1:, 1:]
    )

    request.output.CopyFrom(
        pb.OutputOptions(format="FORMAT_TENSOR", precision="PRECISION_BF16", mask=True)
    )
    entries = arrays(stub.Warp(request).results[0])
    assert entries["image"].dtype.name == "bfloat16"
    np.testing.assert_array_equal(entries["image"][:-1, :-1].astype(np.uint8), IMAGE[1:, 1:])
    assert entries["mask"].sum() == entries["mask"][:-1, :-1].sum() == 11 * 15


def test_repeated_images_give_results_in_order_and_say_how_they_were_made(server, stub):
    images = [tensor(IMAGE), tensor(IMAGE[:6, :8])]
    reply = stub.Resize(pb.ResizeRequest(image=images, scale=2), metadata=[("x-request-id", "a-1")])
    assert [arrays(result)["image"].shape for result in reply.results] == [(24, 32, 3), (12, 16, 3)]
    assert (reply.request_id, reply.backend) == ("a-1", server.worker()["backend"])
    assert reply.batch_size == 1
    assert reply.timing.compute_ms > 0


def test_a_result_says_whether_its_picture_was_turned(stub):
    jpeg, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(IMAGE).save(jpeg, "JPEG", exif=exif)
    images = [tensor(IMAGE), {"file": jpeg.getvalue()}]
    request = pb.ResizeRequest(image=images, scale=1, output={"format": "FORMAT_TENSOR"})

    def turns():
        results = stub.Resize(request).results
        return [(result.exif_orientation, arrays(result)["image"].shape) for result in results]

    assert turns() == [(0, (12, 16, 3)), (6, (16, 12, 3))]
    request.input.exif_orientation = False
    assert turns() == [(0, (12, 16, 3))] * 2


def test_a_stored_field_serves_both_transports(server, stub):
    id = stub.StoreField(pb.StoreFieldRequest(field=tensor(FLOW))).id
    expected = image_of(stub.Warp(warp()))
    by_id = stub.Warp(pb.WarpRequest(image=[tensor(IMAGE)], field_id=id))
    rest = server.http.post("/v1/warp", files={"image": npy(IMAGE)}, data={"field_id": id})
    np.testing.assert_array_equal(image_of(by_id), expected)
    np.testing.assert_array_equal(np.load(io.BytesIO(rest.content)), expected)


def test_a_tensors_id_is_the_one_that_released_servers_give(stub):
    reply = stub.StoreField(pb.StoreFieldRequest(field=tensor(np.zeros((3, 4, 2), np.float32))))
    assert reply.id == "a6939f3c3622913fe5fedcf89d2588424499708afdcab3cbdb9e9ffc5a989d30"


def test_both_transports_draw_the_same_flow(server, stub):
    rest = server.http.post("/v1/flow-view", files={"flow": npy(FLOW)}, data={"max_flow": "3"})
    assert stub.FlowView(pb.FlowViewRequest(flow=tensor(FLOW), max_flow=3)).png == rest.content


def with_image(**input):
    return pb.WarpRequest(image=[input], flow=[tensor(FLOW)])


def from_a_newer_proto():
    request = warp()
    request.output.MergeFromString(b"\x98\x06\x01")  # Field 99, true.
    return request


@pytest.mark.parametrize(
    ("request_", "status", "code", "words"),
    [
        (pb.WarpRequest(), 422, "missing_part", "`image`"),
        (warp(flow=FLOW[:5]), 422, "size_mismatch", "16×5"),
        (warp(mode="MODE_AREA"), 422, "invalid_option", "`mode`"),
        (warp(mode=77), 422, "invalid_option", "MODE_LANCZOS"),
        (warp(padding=[0]), 422, "invalid_option", "PADDING_ZEROS"),
        (warp(output={"quality": 0}), 422, "invalid_option", "`quality`"),
        (warp(fill=[0] * 10_000), 413, "too_large", "`fill`"),
        (from_a_newer_proto(), 422, "unknown_field", "99"),
        (with_image(file=b"not an image"), 415, "unsupported_format", "`image`"),
        (with_image(), 415, "unsupported_format", "empty"),
        (with_image(tensor={"shape": [1, 1], "data": b"x"}), 422, "invalid_tensor", "`dtype`"),
        (with_image(tensor={"dtype": 2, "shape": [2**63, 2]}), 422, "invalid_tensor", "holds 0"),
        (with_image(tensor={"dtype": 2, "shape": [1] * 99}), 422, "invalid_tensor", "99 axes"),
        (with_image(tensor={"dtype": 2, "shape": [0, 4]}), 422, "empty_input", "(0, 4)"),
        (with_image(tensor={"dtype": 2, "shape": [0, 2**63]}), 422, "invalid_tensor", "impossible"),
        (pb.WarpRequest(image=[{}] * 300), 413, "too_large", "`max_parts`"),
        (pb.WarpRequest(image=[tensor(IMAGE)], field_id="0" * 64), 404, "field_not_stored", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_the_error_that_rest_gives(server, stub, request_, status, code, words):
    expected = {404: StatusCode.NOT_FOUND, 413: StatusCode.RESOURCE_EXHAUSTED}
    before = server.info()["bytes_in_flight"]
    grpc_code, error = refusal(stub.Warp, request_)
    assert grpc_code == expected.get(status, StatusCode.INVALID_ARGUMENT)
    assert (error.http_status, error.code) == (status, code)
    assert words in error.detail
    assert wait_for(lambda: server.info()["bytes_in_flight"] <= before)


def test_other_methods_name_what_is_missing(channel, stub):
    assert refusal(stub.Backward, pb.BackwardRequest())[1].code == "missing_op"
    assert refusal(stub.StoreField, pb.StoreFieldRequest())[1].code == "missing_part"
    raw = channel.unary_unary("/gridwarp.v1.Gridwarp/Warp")
    assert refusal(raw, b"\xff\xff")[1].code == "malformed_body"


def test_health_follows_the_standard(channel):
    health = health_pb2_grpc.HealthStub(channel)
    for name in ("", "gridwarp.v1.Gridwarp"):
        reply = health.Check(health_pb2.HealthCheckRequest(service=name))
        assert reply.status == reply.SERVING
    with pytest.raises(grpc.RpcError) as caught:
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    assert caught.value.code() == StatusCode.NOT_FOUND


@pytest.mark.skipif(not hasattr(health_pb2, "HealthListRequest"), reason="a later addition to it")
def test_health_lists_both_names(channel):
    statuses = health_pb2_grpc.HealthStub(channel).List(health_pb2.HealthListRequest()).statuses
    serving = health_pb2.HealthCheckResponse(status="SERVING")
    assert dict(statuses) == {"": serving, "gridwarp.v1.Gridwarp": serving}


def test_reflection_describes_every_method(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"gridwarp.v1.Gridwarp", "grpc.health.v1.Health"} <= set(database.get_services())
    service = DescriptorPool(database).FindServiceByName("gridwarp.v1.Gridwarp")
    assert set(service.methods_by_name) >= {*map(method_name, OPS), "Backward", "Stream"}
