"""How a server starts, refuses to, and takes its workers with it."""

import socket
import subprocess

import pytest

from gridwarp_service import _devices
from gridwarp_service._settings import Settings, StartupError
from tests.service.forms import rubberwhale_error
from tests.service.process import Server, is_running, wait_for


def test_rubberwhale_gives_the_known_error_on_interpreted_triton(triton_server):
    error, backend = rubberwhale_error(triton_server)
    assert (round(error, 3), backend) == (1.402, "triton")


def last_words(directory, **settings):
    with Server(directory, **settings) as server:
        assert server.wait_for_exit() == 1
    assert "Traceback" not in server.log
    return server.log.splitlines()[-1]


def test_a_backend_asked_for_by_name_has_no_fallback(tmp_path):
    line = last_words(tmp_path, backend="triton")
    assert line.startswith("gridwarp: The triton backend failed its start-up check on cpu: ")


def test_a_missing_gpu_is_named(tmp_path):
    assert "cuda:99 was asked for" in last_words(tmp_path, device="cuda:99")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in last_words(tmp_path, port=port)


def test_a_worker_dies_with_a_killed_server(tmp_path):
    with Server(tmp_path) as server:
        server.wait_until_listening()
        pid = wait_for(lambda: server.worker()["pid"])
        assert is_running(pid)
        server.process.kill()
    assert wait_for(lambda: not is_running(pid))


def test_arguments_beat_variables_which_beat_defaults(monkeypatch):
    monkeypatch.setenv("GRIDWARP_THREADS", "3")
    monkeypatch.setenv("GRIDWARP_BACKEND", "cpu")
    monkeypatch.setenv("GRIDWARP_PORT", "tcp://127.0.0.1:80")  # As Kubernetes sets it.
    monkeypatch.setenv("GRIDWARP_GRPC_PORT", "tcp://127.0.0.1:80")
    settings = Settings.load(backend="reference", threads=None)
    assert (settings.backend, settings.threads) == ("reference", 3)
    assert (settings.host, settings.port, settings.grpc_port) == ("127.0.0.1", 8000, 50051)


def test_a_bad_setting_is_named():
    with pytest.raises(StartupError, match="`device`: give auto, cpu, cuda"):
        Settings.load(device="gpu")


@pytest.mark.parametrize(
    ("setting", "gpus", "devices"),
    [
        ("auto", 0, ["cpu"]),
        ("auto", 2, ["cuda:0", "cuda:1"]),
        ("cpu", 2, ["cpu"]),
        ("cuda", 1, ["cuda:0"]),
        ("cuda:3,1", 4, ["cuda:1", "cuda:3"]),
    ],
)
def test_each_gpu_gets_a_worker(monkeypatch, setting, gpus, devices):
    answer = subprocess.CompletedProcess([], 0, f"{gpus}\n")
    monkeypatch.setattr(_devices.ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(_devices.subprocess, "run", lambda *args, **kwargs: answer)
    assert _devices.find_devices(setting) == devices
