"""The service without HTTP answers as the server does."""

from pathlib import Path

import pytest

from gridwarp import GridwarpError
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import BACKWARD, OPS, STORE_FIELD
from gridwarp_service.protocol import StartupError
from gridwarp_service.server.local import LocalService
from tests.service.forms import make_flow, make_image, npy, picture, post, store

IMAGE, GRID = picture(make_image()), npy(make_flow() / 3)
PARTS = {"image": [IMAGE], "grid": [GRID]}
SAMPLE = Call.parse(OPS["grid_sample"], PARTS, {"mode": "bicubic"})


@pytest.fixture(scope="module")
def service():
    with LocalService(device="cpu") as service:
        yield service


def send(service, call):
    return service.submit(call, {}).result()


def test_it_gives_the_servers_bytes(service, server):
    reply = send(service, SAMPLE)
    assert reply.files[0].content == post(server, "grid-sample", mode="bicubic", **PARTS).content
    assert (reply.files[0].format, reply.batch_size) == ("png", 1)


def test_it_stores_fields_and_gives_gradients(service, server):
    field_id = send(service, Call.parse(STORE_FIELD, {"field": [GRID]}, {})).field_id
    assert field_id == store(server, GRID)
    parts, options = {"image": [IMAGE], "grad": [IMAGE]}, {"field_id": field_id, "deterministic": 1}
    [file] = send(service, Call.parse(BACKWARD["grid_sample"], parts, options)).files
    expected = post(server, "grid-sample/backward", **parts, **options)
    assert (file.content, file.format) == (expected.content, "npz")


@pytest.mark.lengthy
def test_a_backend_that_fails_its_check_gives_way_to_the_reference(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "sabotage"))
    monkeypatch.setenv("SABOTAGE_NO_START", str(tmp_path / "absent"))
    with LocalService(device="cpu", backend="auto") as service:
        assert send(service, SAMPLE).backend == "reference"


@pytest.mark.slow
def test_a_backend_asked_for_by_name_has_no_fallback(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(StartupError, match="The triton backend failed its start-up check"):
        LocalService(device="cpu", backend="triton").__enter__()


def test_it_raises_the_servers_errors(service):
    with pytest.raises(GridwarpError) as raised:
        send(service, Call.parse(OPS["grid_sample"], PARTS | {"image": [IMAGE[:-99]]}, {}))
    assert raised.value.code == "damaged_file"


@pytest.mark.parametrize(("asked", "is_refused"), [({}, False), ({"max_work": 1}, True)])
def test_it_limits_work_only_when_asked_to(asked, is_refused):
    assert (LocalService(**asked)._settings.max_work <= 1e12) == is_refused
