"""The `.proto` agrees with its stubs and with the option schemas, and conversions lose nothing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode

import gridwarp
from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.grpc import target_of
from gridwarp.contract import messages, statuses
from gridwarp.contract.calls import Call, File, Reply
from gridwarp.contract.ops import ALL_OPS, BACKWARD, OPS
from gridwarp.contract.payloads import Payloads
from gridwarp.contract.spelling import choices_of
from gridwarp.v1 import gridwarp_pb2 as pb

ROOT = Path(__file__).parents[2]
SCHEMAS = {op.method: op.options for op in ALL_OPS if not op.is_backward}


def option_fields(descriptor):
    fields = {}
    for field in descriptor.fields:
        if field.message_type in (None, pb.Array.DESCRIPTOR):
            fields[field.name] = field
        elif field.message_type.name != "Input":
            fields |= option_fields(field.message_type)
    # All but the first are second fields of `matrix`, `scale`, `rotate` and `fill`.
    for name in ("field_id", "matrices", "scales", "angles", "fill_color"):
        fields.pop(name, None)
    return fields


def test_generated_files_are_up_to_date(tmp_path):
    pytest.importorskip("grpc_tools", reason="grpcio-tools needs a recent grpcio")
    subprocess.run([sys.executable, ROOT / "scripts/generate_stubs.py", tmp_path], check=True)
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*.*")}
    committed = {path: (ROOT / path).read_text() for path in fresh}
    assert len(fresh) == 6
    assert committed == fresh, "Run scripts/generate_stubs.py."


@pytest.mark.parametrize("method", SCHEMAS)
def test_both_transports_offer_the_same_options(method):
    fields = option_fields(getattr(pb, f"{method}Request").DESCRIPTOR)
    options = SCHEMAS[method].model_fields
    assert fields.keys() == options.keys()
    for name, option in options.items():
        field = fields[name]
        assert (field.enum_type is not None) == any(choices_of(option.annotation)), name
        is_scalar = field.enum_type is None and field.default_value not in ([], "")
        if is_scalar and option.default is not False:
            assert field.has_presence, f"`{name}` cannot tell zero from left out"


def test_every_enum_has_the_words_of_its_option():
    words = {}
    for method, schema in SCHEMAS.items():
        for name, field in option_fields(getattr(pb, f"{method}Request").DESCRIPTOR).items():
            if field.enum_type:
                choices = choices_of(schema.model_fields[name].annotation)
                words.setdefault(field.enum_type, set()).update(map(str.lower, choices))
    words[pb.Format.DESCRIPTOR].add("tensor")
    for enum, expected in words.items():
        assert {messages.word_of(enum, value.number, "") for value in enum.values[1:]} == expected


@pytest.mark.parametrize("ops", [OPS, BACKWARD], ids=["forward", "backward"])
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("warp", {}),
        ("warp", {"flow_scale": 0, "padding": "wrap,constant", "fill": (0.1, -1e300, "inf")}),
        ("warp", {"premultiply": False, "image_key": "left,right", "layout": "NCDHW"}),
        ("resize", {"scale": 1 / 3, "antialias": False, "mode": "area", "precision": "bf16"}),
        ("transform", {"matrix": [*range(9)], "width": 2**29, "range": (0, 1), "quality": 1}),
        ("transform", {"matrix": np.arange(12).reshape(2, 2, 3), "mean": (1, 2), "nodata": 0}),
        ("resize", {"scale": (2, 3), "boxes": (0, 0, 1.5, 2), "subsampling": 444, "channels": 0}),
        ("transform", {"rotate": 12.5, "flip": "xy", "expand": True}),
        ("transform", {"rotate": [0, 90]}),
        ("resize", {"width": 9, "upscale": False}),
        ("reproject", {"rotation": np.eye(3), "side": "left", "yaw": 0}),
        ("splat", {"reduce": "softmax", "flow_resize": "keep", "deterministic": True}),
    ],
)
def test_a_call_survives_the_wire(ops, name, keywords):
    op, array = ops[name], np.arange(6, dtype=np.float16).reshape(2, 3)
    parts = {part: [b"file", array] for part in op.parts if part != op.field}
    sent = Call.parse(op, parts, keywords | ({"field_id": "cafe"} if op.field else {}))
    request = messages.request_type(op.method).FromString(b"".join(messages.write_call(sent)))
    call = messages.read_call(request, Payloads(), lambda part: part, 9, 99)
    assert (call.op, call.field_id, call.wants_arrays) == (op, sent.field_id, False)
    assert call.options.given() == sent.options.given()
    assert call.parts.keys() == parts.keys()
    for file, values in call.parts.values():
        assert file == b"file"
        np.testing.assert_array_equal(values, array, strict=True)


def test_a_reply_survives_the_wire():
    reply = Reply(
        [File("png", [b"first"]), File("npy", [b"second"])],
        request_id="frame-7",
        timing={"decode": 0.5, "queue": 0, "compute": 12.25, "encode": 3},
        backend="cpu",
        batch_size=3,
        exif_orientations=[1, 6],
        warnings=[gridwarp.RequestWarning("why", "2×3")],
    )
    wire = b"".join(messages.write_reply(OPS["warp"], reply))
    assert messages.read_reply(OPS["warp"], wire) == reply


@pytest.mark.parametrize(
    ("status", "code", "retry_after"),
    [
        (400, StatusCode.INVALID_ARGUMENT, None),
        (401, StatusCode.UNAUTHENTICATED, None),
        (404, StatusCode.NOT_FOUND, None),
        (408, StatusCode.DEADLINE_EXCEEDED, None),
        (413, StatusCode.RESOURCE_EXHAUSTED, None),
        (415, StatusCode.INVALID_ARGUMENT, None),
        (422, StatusCode.INVALID_ARGUMENT, None),
        (429, StatusCode.RESOURCE_EXHAUSTED, 1),
        (500, StatusCode.INTERNAL, None),
        (503, StatusCode.UNAVAILABLE, 1),
        (504, StatusCode.DEADLINE_EXCEEDED, 1),
    ],
)
def test_errors_survive_the_wire(status, code, retry_after):
    sent = gridwarp.GridwarpError.from_problem({"status": status, "code": "why", "detail": "2×3"})
    wire = statuses.to_status(sent)
    received = statuses.from_trailers(wire.trailing_metadata)
    assert (wire.code, wire.details) == (code, "2×3")
    assert (type(received), received.to_problem()) == (type(sent), sent.to_problem())
    assert received.retry_after == retry_after


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("grpc://localhost", "dns:///localhost:50051"),
        ("GRPCS://localhost/", "dns:///localhost:443"),
        ("grpc://[::1]:7", "dns:///[::1]:7"),
    ],
)
def test_a_url_names_a_host_and_a_port(url, target):
    assert target_of(Endpoint(url)) == target


@pytest.mark.parametrize("url", ["grpc://localhost/v1", "grpc://me@localhost:7"])
def test_any_other_url_is_refused(url):
    with pytest.raises(gridwarp.InvalidInputError, match="a host and a port"):
        target_of(Endpoint(url))
