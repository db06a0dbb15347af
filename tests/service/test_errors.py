"""Bad requests get a problem reply that names the fault, and cost the server nothing."""

import io
import random

import numpy as np
import pytest

from tests.service.forms import assert_problem, make_flow, make_image, npy, picture, post
from tests.service.process import wait_for

IMAGE, FLOW = make_image(), make_flow()
WARP = {"image": IMAGE, "flow": FLOW}
TALL = np.zeros((100_000, 1), np.uint8)

# route, form, status, code, and something that the detail must mention
REFUSALS = [
    ("warp", {"image": IMAGE}, 422, "missing_part", "`flow`"),
    ("warp", {"flow": FLOW}, 422, "missing_part", "`image`"),
    ("warp", WARP | {"mood": "bicubic"}, 422, "unknown_field", "mood"),
    ("warp", WARP | {"grid": FLOW}, 422, "unknown_field", "grid"),
    ("resize", {"image": IMAGE, "scale": 2, "padding": "wrap"}, 422, "unknown_field", "padding"),
    ("warp", WARP | {"mode": "area"}, 422, "invalid_option", "lanczos"),
    ("warp", WARP | {"mode": ["nearest", "bicubic"]}, 422, "invalid_option", "twice"),
    ("warp", WARP | {"mode": b"\xff\xfe"}, 422, "invalid_option", "`mode`"),
    ("warp", WARP | {"padding": "wrap,wrap,wrap"}, 422, "invalid_option", "`padding`"),
    ("warp", WARP | {"fill": "1,2"}, 422, "invalid_option", "3 channels"),
    ("warp", WARP | {"flow_scale": "nan"}, 422, "invalid_option", "`flow_scale`"),
    ("warp", WARP | {"disparity": "left"}, 422, "invalid_option", "`disparity`"),
    ("warp", WARP | {"flow": FLOW[..., 0]}, 422, "invalid_field", "`disparity`"),
    ("remap", {"image": IMAGE, "map": FLOW[..., 0]}, 422, "invalid_field", "`map`"),
    ("warp", WARP | {"flow": make_flow(6, 8)}, 422, "size_mismatch", "8×6"),
    ("warp", {"image": [IMAGE] * 3, "flow": [FLOW] * 2}, 422, "batch_mismatch", "`flow`"),
    ("warp", {k: np.stack([v] * len(k)) for k, v in WARP.items()}, 422, "batch_mismatch", "`flow`"),
    ("warp", WARP | {"image": [IMAGE, npy(IMAGE)[:-1]]}, 422, "damaged_file", "`image[1]`"),
    ("warp", WARP | {"image": picture(IMAGE)[:-99]}, 422, "damaged_file", "`image`"),
    ("warp", WARP | {"mask": True}, 422, "unwritable_result", "npz"),
    ("warp", WARP | {"image": b"frame.png"}, 415, "unsupported_format", "`image`"),
    ("warp", WARP | {"flow": b""}, 415, "unsupported_format", "`flow`"),
    ("transform", {"image": IMAGE}, 422, "invalid_option", "`matrix`"),
    ("transform", {"image": IMAGE, "matrix": "1,2,3"}, 422, "invalid_option", "`matrix`"),
    ("transform", {"image": IMAGE, "matrix": "1,2,0,2,4,0"}, 422, "invalid_input", "matrix"),
    ("resize", {"image": IMAGE}, 422, "invalid_option", "`width`"),
    ("resize", {"image": IMAGE, "width": 4, "scale": 2}, 422, "invalid_option", "`scale`"),
    ("resize", {"image": IMAGE, "width": 0}, 422, "invalid_option", "`width`"),
    ("resize", {"image": IMAGE, "width": 10**6, "height": 10**6}, 413, "too_large", "max_pixels"),
    ("resize", {"image": IMAGE, "scale": 1e8}, 413, "too_large", "max_pixels"),
    ("resize", {"image": TALL, "width": 10**5, "height": 1}, 413, "too_large", "max_pixels"),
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
        ("application/json", b"{}", 415, "unsupported_format"),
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
