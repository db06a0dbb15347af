"""Fixtures for every package's tests. Kernel tests run without the service, so import it late."""

import pytest


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server on the CPU and a free loopback port, ready at `server.url`."""
    from tests.service.process import Server

    with Server(tmp_path_factory.mktemp("server")) as server:
        server.wait_until_ready()
        yield server
