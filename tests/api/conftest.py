from contextlib import ExitStack

import numpy as np
import pytest

import gridwarp
from tests.api.clients import open_client


@pytest.fixture
def client(server):
    with gridwarp.Client(server.url) as client:
        yield client


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Opens a `Client`, or an `AsyncClient` that can be called like one."""
    with ExitStack() as stack:
        yield lambda url, **settings: stack.enter_context(open_client(request.param, url, settings))


@pytest.fixture(params=["http", "grpc"])
def any_client(request, connect, server):
    return connect(server.url if request.param == "http" else server.grpc_url)


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)


@pytest.fixture
def flow():
    """Every pixel takes its right-hand neighbour's value."""
    return np.broadcast_to(np.float32([1, 0]), (12, 16, 2))


@pytest.fixture
def shifted(pixels):
    """`pixels` warped by `flow`."""
    return np.pad(pixels[:, 1:], [(0, 0), (0, 1), (0, 0)])
