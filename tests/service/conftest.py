"""Servers that several modules share, beside the CPU one that every package has."""

import importlib.util

import pytest
import torch

from tests.service import stand_in_gpu
from tests.service.process import Server, sabotage


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """A server on the first GPU. With none, it has a stand-in, and Triton's interpreter."""
    if not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    directory = tmp_path_factory.mktemp("gpu")
    env = sabotage(directory / "no-start") | {"SABOTAGE_ONLY_JOBS": "1"}
    # So little is pinned that concurrent requests spill into pageable memory too.
    # And so few stored fields fit on the device that they push each other out.
    if torch.cuda.is_available():
        limits = {"resident_bytes": "16MiB", "max_field_device_bytes": "2MiB"}
    else:
        limits = {"resident_bytes": "128KiB", "max_field_device_bytes": "8KiB"}
        env |= stand_in_gpu.environment("good")
    with Server(directory, env, device="cuda:0", backend="triton", **limits) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with API keys, TLS and JSON logs. Its `http` trusts it and sends a key."""
    from tests.service.guarded import GuardedServer  # GPU hosts need not have its libraries.

    with GuardedServer(tmp_path_factory.mktemp("guarded")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(
    params=["server", pytest.param("gpu", marks=pytest.mark.lengthy)], ids=["cpu", "triton"]
)
def each_server(request):
    return request.getfixturevalue(request.param)
