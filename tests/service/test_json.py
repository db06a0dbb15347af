"""A JSON body gives what the form gives, under the same limits."""

import asyncio
import base64
import json
import random

import pytest

from gridwarp import RequestError
from gridwarp.contract.ops import ALL_OPS, OPS
from gridwarp_service.rest.form import Arguments
from gridwarp_service.rest.json_body import read_json
from gridwarp_service.settings import Settings
from tests.service.bodies import JSON, as_json, in_pieces, post_json
from tests.service.forms import assert_problem, make_flow, make_image, picture, post, store

IMAGE, FLOW = make_image(), make_flow()
WARP = {"image": IMAGE, "flow": FLOW}
CAMERA = {"matrix": [[20, 0, 8], [0, 20, 6], [0, 0, 1]], "distortion": [-0.2, 0, 0, 0, 0]}
FILES = {"image": picture(IMAGE), "grad": IMAGE, "camera": json.dumps(CAMERA).encode()}
NEEDED = {
    "transform": {"matrix": [[1, 0.1, 0], [0, 1, 2]]},
    "resize": {"width": 17},
    "chain": {"steps": [{"op": "transform", "rotate": 12}, {"op": "resize", "width": 17}]},
}
# Its base64 has a `+`, a `/` and padding.
FILE = bytes(range(256))
TEXT = base64.b64encode(FILE).decode()


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(server):
    yield
    server.wait_until_idle()


def assert_same(reply, expected):
    assert (reply.status_code, expected.status_code) == (200, 200), (reply.text, expected.text)
    assert reply.content == expected.content
    for name in ("content-type", "x-warning"):
        assert reply.headers.get(name) == expected.headers.get(name)


@pytest.mark.parametrize("op", ALL_OPS, ids=lambda op: op.route)
def test_each_route_takes_its_example_and_gives_the_forms_reply(server, op):
    operation = server.http.get("/openapi.json").json()["paths"][f"/v1/{op.route}"]["post"]
    bodies = operation["requestBody"]["content"]
    form, typed = (bodies[kind] for kind in ("multipart/form-data", "application/json"))
    assert typed["schema"]["properties"].keys() == form["schema"]["properties"].keys()
    parts = {name: FILES.get(name, FLOW) for name in op.required_parts or ["image"]}
    options = NEEDED.get(op.name, {}) | ({"deterministic": True} if op.name in OPS else {})
    assert typed["example"].keys() == parts.keys() | NEEDED.get(op.name, {}).keys()
    spelt = {name: json.dumps(value) for name, value in options.items()}
    assert_same(
        post_json(server, op.route, **parts, **options), post(server, op.route, **parts, **spelt)
    )


@pytest.mark.parametrize(
    ("route", "typed", "spelt"),
    [
        (
            "warp",
            {"padding": ["wrap", "constant"], "fill": [0, 255, 0.5], "flow_scale": 5e-1},
            {"padding": "wrap,constant", "fill": "0,255,0.5", "flow_scale": "0.5"},
        ),
        ("warp", {"fill": 7, "mode": None, "backward_flow": None, "field_id": None}, {"fill": 7}),
        ("warp", {"Interpolation": "cubic", "backward_flow": ""}, {"mode": "bicubic"}),
        ("warp", {"fill": "nan", "precision": "fp32"}, {"fill": "nan", "precision": "fp32"}),
        ("warp", {"image": [IMAGE, picture(IMAGE)]}, {"image": [IMAGE, picture(IMAGE)]}),
        (
            "resize",
            {"boxes": [[0, 0, 8, 8], [1.5, 2, 9, 9]], "width": 4.0, "height": 4},
            {"boxes": "0,0,8,8;1.5,2,9,9", "width": 4, "height": 4},
        ),
        ("reproject", {"camera": CAMERA}, {"camera": FILES["camera"]}),
        ("reproject", {"camera": "equirect", "fov": 70}, {"camera": "equirect", "fov": 70}),
    ],
)
def test_typed_values_mean_what_a_forms_text_does(server, route, typed, spelt):
    parts = WARP if route == "warp" else {"image": IMAGE}
    assert_same(post_json(server, route, **parts | typed), post(server, route, **parts | spelt))


def test_data_urls_give_what_their_files_give(server):
    def url(media_type, file):
        return f"data:{media_type};base64,{base64.b64encode(file).decode()}"

    image, camera = url("image/png", FILES["image"]), url("application/json", FILES["camera"])
    reply = post_json(server, "reproject", image=[image], camera=camera)
    assert_same(reply, post(server, "reproject", image=FILES["image"], camera=FILES["camera"]))


def test_a_stored_field_serves_by_its_id(server):
    reply = post_json(server, "warp", image=IMAGE, field_id=store(server, FLOW))
    assert_same(reply, post(server, "warp", **WARP))


def test_a_large_body_of_undeclared_length(server):
    parts = {"image": make_image(700, 700), "flow": make_flow(700, 700)}
    reply = server.http.post("/v1/warp", content=in_pieces(as_json(**parts), 99_991), headers=JSON)
    assert_same(reply, post(server, "warp", **parts))


@pytest.mark.parametrize(
    ("fields", "status", "code", "mentions"),
    [
        ({"flow": None}, 422, "missing_part", "`flow`"),
        ({"flow": []}, 422, "missing_part", "`flow`"),
        ({"mood": "calm"}, 422, "unknown_field", "Did you mean `mode`?"),
        ({"\ud800": 1}, 422, "unknown_field", "ud800"),
        ({"mode": "area"}, 422, "invalid_option", "lanczos"),
        ({"mode": {"a": "}"}}, 422, "invalid_option", "`mode`"),
        ({"quality": True}, 422, "invalid_option", "`quality`"),
        ({"quality": 10**400}, 422, "invalid_option", "`quality`"),
        ({"fill": []}, 422, "invalid_option", "`fill`"),
        ({"flow": None, "field_id": 7}, 404, "field_not_stored", "7"),
        ({"flow": None, "field_id": "\ud800"}, 404, "field_not_stored", "?"),
        ({"image": "frame.png"}, 400, "malformed_body", "`image` is not base64"),
        ({"image": "data:image/png,%89PNG"}, 400, "malformed_body", "`image` is a data URL"),
        ({"image": "data:,", "flow": "data:;base64,AA"}, 400, "malformed_body", "empty"),
        ({"image": "data:" + "a" * 5000}, 400, "malformed_body", "`image` is a data URL"),
        ({"image": "data:image/png;base64,?"}, 400, "malformed_body", "`image` is not base64"),
        ({"image": "blob:null/0b1e"}, 400, "malformed_body", "fetches no URLs"),
        ({"image": [[0, 1], [2, 3]]}, 400, "malformed_body", "`image` is not base64"),
        ({"image": b"frame.png"}, 415, "unsupported_format", "`image`"),
        ({"image": [b"?"] * 255}, 415, "unsupported_format", "`image[0]`"),
        ({"image": [b"?"] * 256}, 413, "too_large", "max_parts"),
        ({"image": [""] * 256}, 413, "too_large", "max_parts"),
        ({"fill": [0] * 10_000}, 413, "too_large", "max_option_bytes"),
    ],
)
def test_refusal(server, fields, status, code, mentions):
    assert_problem(post_json(server, "warp", **WARP | fields), status, code, mentions)


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"[]", b"{", b"{} {}", b"{'mode': 1}", b'{"mode" 1}', b'{"mode": }', b'{"image": '),
        *(b'{"mode": 1,}', b'{"mode": 1 "fill": 2}', b'{"mode": nearest}', b'{"mode": "\xff"}'),
        *(b'{"image": "AAAA', b'{"image": ["AAAA"}'),
        pytest.param(b'{"fill": ' + b"[" * 8000 + b"]" * 8000 + b"}", id="deep"),
        pytest.param(b'{"' + b"a" * 2000 + b'": 1}', id="long name"),
    ],
)
def test_a_body_that_is_no_json_object(server, body):
    reply = server.http.post("/v1/warp", content=body, headers=JSON)
    assert_problem(reply, 400, "malformed_body", "at byte")


@pytest.mark.parametrize("body", [b'{"mode": 1, "mode": 1}', b'{"image": "AA", "image": "AA"}'])
def test_a_name_that_is_given_twice(server, body):
    reply = server.http.post("/v1/warp", content=body, headers=JSON)
    assert_problem(reply, 422, "invalid_option", "twice")


def test_no_corruption_of_a_request_causes_a_server_error(server):
    parts = {"image": picture(make_image(2, 2)), "matrix": [[1, 0, 0.5], [0, 1, 0]]}
    sound = as_json(**parts, padding=["wrap", "border"], fill=1.5, mask=False, mode="bilinear")
    rng, statuses = random.Random(0), set()
    for _ in range(200):
        body = bytearray(sound)
        body[rng.randrange(len(body))] = rng.choice(b'\0\xff\n"\\[]{},:=-9 ')
        reply = server.http.post("/v1/transform", content=bytes(body), headers=JSON)
        statuses.add(reply.status_code)
    assert {200, 400, 422} <= statuses <= {200, 400, 415, 422}


class HeapUpload(bytearray):
    """Stands in for shared memory, so that a test decides where the body is cut."""

    write = bytearray.extend

    async def expect(self, nbytes):
        pass

    def finish(self):
        return slice(0, len(self))


def read(chunks):
    async def arriving():
        for chunk in chunks:
            yield chunk

    arguments = Arguments(OPS["warp"], HeapUpload(), Settings())
    asyncio.run(read_json(arriving(), arguments))
    return arguments


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("/", r"\/"),
        TEXT.replace("+", r"\u002B").replace("=", r"\u003d"),
        base64.encodebytes(FILE).decode().replace("\n", r"\r\n"),
        base64.urlsafe_b64encode(FILE).decode().rstrip("="),
        f"data:image/png;base64,{TEXT}",
        f"data:image/png;base64,{TEXT}".replace("/", r"\/"),
        rf"DATA:image/x\u002By;name=\"a,b\";codecs=c,d;BASE64,{TEXT}",
        f"data:;base64,{TEXT}",
    ],
    ids=["plain", "slashes", "escapes", "lines", "url-safe", "url", "php", "parameters", "untyped"],
)
def test_base64_as_encoders_write_it_may_be_cut_anywhere(text):
    body = f'\ufeff {{"image_key" : "a\\"]é", "flow": null,\n"image": ["{text}"], "fill": [1,2] }}'
    for nbytes in range(1, 12):
        arguments = read(in_pieces(body.encode(), nbytes))
        assert arguments.upload == FILE
        assert arguments.options == {"image_key": 'a"]é', "fill": "[1, 2]"}


@pytest.mark.parametrize("text", ["A", "AA==AAAA", "AAAA=", "AA A", "AAé", r"AA\u00", r"AA\"AA"])
def test_broken_base64_is_refused_however_it_is_cut(text):
    for nbytes in (1, 2, 3, 99):
        with pytest.raises(RequestError, match="`image` is not base64"):
            read(in_pieces(f'{{"image": "{text}"}}'.encode(), nbytes))


@pytest.mark.parametrize(
    ("start", "mentions"),
    [
        (b'{"mood": "', "Unknown field"),
        (b'{"mode": "', "max_option"),
        (b'{"image": "?', "base64"),
        (b'{"image": "data:', "data URL"),
        (b'{"image": "data:;base64,?', "base64"),
    ],
)
def test_a_fault_is_refused_before_the_rest_is_read(start, mentions):
    chunks = iter([start, *[b"A" * 4096] * 100])
    with pytest.raises(RequestError, match=mentions):
        read(chunks)
    assert len(list(chunks)) > 90
