"""How a server starts, refuses to, and takes its workers with it."""

import socket
from importlib.util import find_spec

import pytest

from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings
from tests.service.forms import rubberwhale_error
from tests.service.process import Server, is_running, wait_for


@pytest.mark.lengthy
@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_rubberwhale_gives_the_known_error_on_interpreted_triton(tmp_path):
    with Server(tmp_path, {"TRITON_INTERPRET": "1"}, backend="triton") as server:
        server.wait_until_ready()
        error, backend = rubberwhale_error(server)
    assert (round(error, 3), backend) == (1.402, "triton")


def last_words(directory, **settings):
    with Server(directory, **settings) as server:
        assert server.wait_for_exit() == 1
    assert "Traceback" not in server.log
    return server.log.splitlines()[-1]


@pytest.mark.lengthy
def test_a_backend_asked_for_by_name_has_no_fallback(tmp_path):
    line = last_words(tmp_path, backend="triton")
    assert line.startswith("gridwarp: The triton backend failed its start-up check on cpu: ")


def test_a_missing_gpu_is_named(tmp_path):
    assert "cuda:99 was asked for" in last_words(tmp_path, device="cuda:99")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in last_words(tmp_path, port=port)


@pytest.mark.lengthy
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
