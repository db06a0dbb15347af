"""Servers that several modules share, beside the CPU one that every package has."""

import importlib.util

import pytest

from tests.service.process import Server


@pytest.fixture(scope="session")
def triton_server(tmp_path_factory):
    """A server that runs the GPU kernels in Triton's interpreter."""
    if not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    directory = tmp_path_factory.mktemp("triton")
    with Server(directory, {"TRITON_INTERPRET": "1"}, backend="triton") as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with API keys, TLS and JSON logs. Its `http` trusts it and sends a key."""
    from tests.service.guarded import GuardedServer  # GPU hosts need not have its libraries.

    with GuardedServer(tmp_path_factory.mktemp("guarded")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(params=["server", "triton_server"], ids=["cpu", "triton"])
def each_server(request):
    return request.getfixturevalue(request.param)
