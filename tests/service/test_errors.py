"""Bad requests get a problem reply that names the fault, and cost the server nothing."""

import io
import random

import numpy as np
import pytest

from tests.service.forms import assert_problem, make_flow, make_image, npy, picture, post
from tests.service.process import wait_for

IMAGE, FLOW = make_image(), make_flow()
WARP = {"image": IMAGE, "flow": FLOW}
BACKWARD = WARP | {"grad": IMAGE}
WEIGHTED = WARP | {"weight": FLOW[..., 0], "reduce": "linear"}
VOLUME = {"image": np.zeros((3, 12, 17), np.uint8), "layout": "DHW"}
FLOW_3D = np.zeros((3, 12, 17, 3), np.float32)
SHIFT, SHIFT_3D = {"matrix": "1,0,1,0,1,0"}, {"matrix": "1,0,0,1,0,1,0,0,0,0,1,0"}
SINGULAR = {"image": IMAGE, "matrix": "1,2,0,2,4,0"}
# Small files, whose batch of 4,096 has a result of 1.25 GiB and four times that in sums.
MANY = {"image": np.zeros((8, 8, 5120), np.uint8), "flow": np.zeros((4096, 8, 8, 2), np.int8)}

# route, form, status, code, and something that the detail must mention
REFUSALS = [
    ("warp", {"image": IMAGE}, 422, "missing_part", "`flow`"),
    ("warp", {"flow": FLOW}, 422, "missing_part", "`image`"),
    ("warp", WARP | {"mood": "bicubic"}, 422, "unknown_field", "Did you mean `mode`?"),
    ("warp", WARP | {"grid": FLOW}, 422, "unknown_field", "grid"),
    ("resize", {"image": IMAGE, "scale": 2, "padding": "wrap"}, 422, "unknown_field", "padding"),
    ("warp", WARP | {"mode": "area"}, 422, "invalid_option", "lanczos"),
    ("warp", WARP | {"mode": ["nearest", "bicubic"]}, 422, "invalid_option", "twice"),
    ("warp", WARP | {"mode": b"\xff\xfd"}, 422, "invalid_option", "`mode`"),
    ("warp", WARP | {"padding": "wrap,wrap,wrap"}, 422, "invalid_option", "`padding`"),
    ("warp", WARP | {"fill": "1,2"}, 422, "invalid_option", "3 channels"),
    ("warp", WARP | {"flow_scale": "nan"}, 422, "invalid_option", "`flow_scale`"),
    ("warp", WARP | {"disparity": "left"}, 422, "invalid_option", "`disparity`"),
    ("warp", WARP | {"flow": FLOW[..., 0]}, 422, "invalid_field", "`disparity`"),
    ("remap", {"image": IMAGE, "map": FLOW[..., 0]}, 422, "invalid_field", "`map`"),
    ("warp", WARP | {"flow": make_flow(6, 8)}, 422, "size_mismatch", "`flow_resize`"),
    ("warp", {"image": [IMAGE] * 3, "flow": [FLOW] * 2}, 422, "batch_mismatch", "`flow`"),
    ("warp", {k: np.stack([v] * len(k)) for k, v in WARP.items()}, 422, "batch_mismatch", "`flow`"),
    ("warp", WARP | {"image": [IMAGE, npy(IMAGE)[:-1]]}, 422, "damaged_file", "`image[1]`"),
    ("warp", WARP | {"image": picture(IMAGE)[:-99]}, 422, "damaged_file", "`image`"),
    ("warp", WARP | {"mask": True}, 422, "unwritable_result", "npz"),
    ("warp", WARP | {"image": b"frame.png"}, 415, "unsupported_format", "`image`"),
    ("warp", WARP | {"flow": b""}, 415, "unsupported_format", "`flow`"),
    ("transform", {"image": IMAGE}, 422, "invalid_option", "`matrix`"),
    ("transform", {"image": IMAGE, "matrix": "1,2,3"}, 422, "invalid_option", "`matrix`"),
    ("transform", SINGULAR, 422, "invalid_input", "matrix"),
    ("resize", {"image": IMAGE}, 422, "invalid_option", "`width`"),
    ("resize", {"image": IMAGE, "width": 4, "scale": 2}, 422, "invalid_option", "`scale`"),
    ("resize", {"image": IMAGE, "width": 0}, 422, "invalid_option", "`width`"),
    ("resize", {"image": IMAGE, "width": 10**6, "height": 10**6}, 413, "too_large", "max_pixels"),
    ("resize", {"image": IMAGE, "scale": 1e8}, 413, "too_large", "side"),
    ("resize", {"image": IMAGE, "width": 2**20 + 1, "height": 1}, 413, "too_large", "side"),
    ("resize", {"image": np.zeros((1, 2**20 + 1), np.uint8), "width": 1}, 413, "too_large", "side"),
    (
        "resize",
        VOLUME | {"scale": 2, "mode": "area", "align_corners": 1},
        422,
        "invalid_option",
        "area",
    ),
    ("resize", {"image": IMAGE, "depth": 2}, 422, "invalid_option", "`depth`"),
    ("transform", {"image": IMAGE, "depth": 2} | SHIFT, 422, "invalid_option", "`depth`"),
    ("transform", {"image": IMAGE} | SHIFT_3D, 422, "invalid_option", "6 or 9"),
    ("transform", VOLUME | SHIFT, 422, "invalid_option", "Give 12"),
    ("transform", VOLUME | SHIFT_3D | {"padding": "wrap,wrap"}, 422, "invalid_option", "`padding`"),
    ("warp", VOLUME | {"flow": FLOW_3D, "antialias": True}, 422, "invalid_option", "`antialias`"),
    ("splat", WARP | {"reduce": "softmax"}, 422, "missing_part", "`weight`"),
    ("splat", WEIGHTED | {"reduce": "sum"}, 422, "invalid_option", "`weight`"),
    ("splat", WEIGHTED | {"weight": FLOW[1:, :, 0]}, 422, "size_mismatch", "`weight`"),
    ("splat", WARP | {"mode": "bicubic"}, 422, "invalid_option", "nearest"),
    ("splat", MANY | {"layout": "HWC"}, 413, "too_large", "sums"),
    ("warp/backward", MANY | {"layout": "HWC", "grad": IMAGE}, 413, "too_large", "sums"),
    ("warp/backward", WARP, 422, "missing_part", "`grad`"),
    ("warp/backward", BACKWARD | {"grad": IMAGE[1:]}, 422, "size_mismatch", "17×11"),
    ("warp/backward", BACKWARD | {"grad": IMAGE[0]}, 422, "size_mismatch", "HWC"),
    ("warp/backward", BACKWARD | {"format": "npy"}, 422, "unwritable_result", "npz"),
    ("warp/backward", BACKWARD | {"mask": True}, 422, "invalid_option", "`mask`"),
    ("transform/backward", SINGULAR | {"grad": IMAGE}, 422, "invalid_input", "`matrix`"),
    ("warp", BACKWARD, 422, "unknown_field", "grad"),
    ("warp", {"image": IMAGE, "field_id": "cafe"}, 404, "field_not_stored", "cafe"),
    ("warp", WARP | {"field_id": "cafe"}, 422, "invalid_option", "`field_id`"),
    ("resize", {"image": IMAGE, "scale": 2, "field_id": "cafe"}, 422, "unknown_field", "field_id"),
    ("fields", {"flow": FLOW}, 422, "unknown_field", "field"),
    ("fields", {"field_key": "flow"}, 422, "missing_part", "`field`"),
    ("fields", {"field": [FLOW, FLOW]}, 422, "batch_mismatch", "`field`"),
    ("fields", {"field": b"flow.flo"}, 415, "unsupported_format", "`field`"),
    ("flow-view", {"flow": FLOW, "max_flow": 0}, 422, "invalid_option", "`max_flow`"),
    ("resize", {"image": IMAGE, "scale": 1000, "precision": "fp64"}, 413, "too_large", "max_array"),
    ("resize", {"image": [IMAGE] * 256, "scale": 2}, 413, "too_large", "max_parts"),
    ("warp", WARP | {"fill": "0," * 10_000}, 413, "too_large", "`fill`"),
    ("warp?mode=bicubic", WARP, 422, "unknown_field", "URL"),
    ("twirl", WARP, 404, "not_found", "/docs"),
]


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(server):
    restarts = server.worker()["restarts"]
    yield
    wait_for(lambda: server.info()["bytes_in_flight"] == 0)
    assert server.worker()["restarts"] == restarts


@pytest.mark.parametrize(("route", "form", "status", "code", "mentions"), REFUSALS)
def test_refusal(server, route, form, status, code, mentions):
    assert_problem(post(server, route, **form), status, code, mentions)


def test_fp16_is_refused_for_integers_that_it_cannot_hold(server):
    image = np.full((12, 17), 65_535, np.uint16)
    reply = post(server, "warp", image=image, flow=FLOW, precision="fp16")
    assert_problem(reply, 422, "invalid_option", "fp16")


def test_wrong_method(server):
    reply = server.http.get("/v1/warp")
    assert_problem(reply, 405, "method_not_allowed")
    assert reply.headers["allow"] == "POST"


@pytest.mark.parametrize(
    ("content_type", "body", "status", "code"),
    [
        ("text/plain", b"{}", 415, "unsupported_format"),
        ("", b"", 415, "unsupported_format"),
        ("multipart/form-data", b"--b--\r\n", 400, "malformed_body"),
        ("multipart/form-data; boundary=" + "b" * 999, b"", 400, "malformed_body"),
        ("multipart/form-data; boundary=b", b"", 400, "malformed_body"),
        ("multipart/form-data; boundary=b", b"--b\r\n\r\nnameless\r\n--b--", 400, "malformed_body"),
        ("multipart/form-data; boundary=b", b"--b\r\n\0: x\r\n\r\n", 400, "malformed_body"),
    ],
)
def test_bodies_that_are_not_forms(server, content_type, body, status, code):
    reply = server.http.post("/v1/warp", content=body, headers={"content-type": content_type})
    assert_problem(reply, status, code)


def test_no_corruption_of_a_request_causes_a_server_error(server):
    archive = io.BytesIO()
    np.savez_compressed(archive, flow=make_flow(5, 6))
    small = make_image(5, 6)
    rng, statuses = random.Random(0), set()
    for image in (npy(small), picture(small), picture(small, "jpeg")):
        request = server.http.build_request(
            "POST",
            "/v1/warp",
            files={"image": image, "flow": archive.getvalue()},
            data={"fill": "1.5", "flow_scale": "1e10"},
            headers={"content-type": "multipart/form-data; boundary=fence"},
        )
        for _ in range(100):
            body = bytearray(request.read())
            body[rng.randrange(len(body))] = rng.choice(b'\0\xff\r\n"-;=*9')
            reply = server.http.post(request.url, content=bytes(body), headers=request.headers)
            statuses.add(reply.status_code)
    assert {200, 400, 422} <= statuses <= {200, 400, 413, 415, 422}


@pytest.mark.parametrize("fill", ["nan", "-inf", "1e300"])
def test_extreme_numbers_are_not_a_server_error(server, fill):
    forms = [
        ("warp", WARP | {"padding": "constant", "flow_scale": "1e300"}),
        ("transform", {"image": IMAGE, "matrix": "1e300,0,0,0,1e-300,0,1,0,1e-300"}),
    ]
    for route, form in forms:
        assert post(server, route, fill=fill, **form).status_code in (200, 422)
