"""Fixtures for tests that run a user's task from start to end on a real server."""

import pytest

import gridwarp


@pytest.fixture(params=["rest", "grpc"])
def client(request, server):
    with gridwarp.Client(server.url if request.param == "rest" else server.grpc_url) as client:
        yield client
