"""Which devices a server works on, and what it says of those that it cannot use."""

import pytest

from gridwarp.contract.calls import Call
from gridwarp.contract.ops import OPS
from gridwarp_service.hub.devices import Card, Survey, find_devices
from gridwarp_service.server.local import LocalService
from tests.service import old_driver, stand_in_gpu
from tests.service.forms import make_flow, make_image, post
from tests.service.process import Server, wait_for
from tests.service.test_startup import last_words

WARP = {"image": make_image(), "flow": make_flow()}
UNUSABLE = f"Device cuda:0 is unusable: {stand_in_gpu.UNUSABLE}."


@pytest.mark.parametrize(
    ("setting", "gpus", "names", "needs_all"),
    [
        ("auto", 0, ["cpu"], True),
        ("auto", 2, ["cuda:0", "cuda:1"], False),
        ("cpu", 2, ["cpu"], True),
        ("cuda", 1, ["cuda:0"], False),
        ("cuda:3,1", 4, ["cuda:1", "cuda:3"], True),
    ],
)
def test_each_gpu_gets_a_worker(setting, gpus, names, needs_all):
    card = Card(name="H100", memory_bytes=2**36, capability="9.0")
    devices = find_devices(setting, Survey(cards=[card] * gpus))
    assert (devices.names, devices.needs_all) == (names, needs_all)


def test_a_host_with_no_gpu_gets_no_warning(caplog):
    assert find_devices("auto", Survey(no_gpu_reason="No driver.")).no_gpu_reason == "No driver."
    assert not caplog.text


@pytest.mark.lengthy
def test_a_driver_that_is_too_old_is_reported(tmp_path):
    with Server(tmp_path, old_driver.environment(tmp_path), device="auto") as server:
        server.wait_until_listening()
        assert server.worker()["device"] == "cpu"
        reason = server.info()["no_gpu_reason"]
    assert old_driver.reason() in reason
    (line,) = (line for line in server.log.splitlines() if reason in line)
    assert "WARNING" in line


@pytest.mark.lengthy
def test_the_rest_serve_while_an_unusable_gpu_is_tried_again(tmp_path):
    def workers():
        assert server.http.get("/readyz").is_success
        assert server.http.get("/healthz").is_success
        return [(each["state"], each["failure_reason"]) for each in server.info()["workers"]]

    (fault := tmp_path / "fault").touch()
    env = stand_in_gpu.environment(fault, "good")
    with Server(tmp_path, env, device="auto", recovery_timeout_seconds=0.1) as server:
        server.wait_until_ready()
        assert post(server, "warp", **WARP).headers["x-backend"] == "triton"
        assert workers() == [("failed", UNUSABLE), ("ready", None)]
        wait_for(lambda: "The next worker on cuda:0 starts in 2 s." in server.log)
        fault.unlink()
        wait_for(lambda: workers() == [("ready", None)] * 2)
    assert f"{UNUSABLE} Serving without it until it starts." in server.log


@pytest.mark.lengthy
@pytest.mark.parametrize(("second", "device"), [("good", "cuda:0,1"), ("unusable", "auto")])
def test_a_gpu_that_cannot_be_spared_stops_the_server(tmp_path, second, device):
    env = stand_in_gpu.environment("unusable", second)
    assert last_words(tmp_path, env=env, device=device) == f"gridwarp: {UNUSABLE}"


@pytest.mark.lengthy
def test_a_local_job_takes_the_first_usable_gpu(monkeypatch, caplog):
    for name, value in stand_in_gpu.environment("unusable", "good").items():
        monkeypatch.setenv(name, value)
    call = Call.parse(OPS["warp"], {name: [WARP[name]] for name in WARP}, {})
    with LocalService(device="cuda") as local:
        reply = local.submit(call, {}).result()
    assert reply.backend == "triton"
    assert UNUSABLE in caplog.text
