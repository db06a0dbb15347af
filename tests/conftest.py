"""Fixtures for every package's tests. Kernel tests run without the service, so import it late."""

import signal

import numpy as np
import pytest


def pytest_configure():
    # A shell starts its background jobs with SIGINT ignored, and the programs that tests interrupt
    # would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server on the CPU and a free loopback port, ready at `server.url`."""
    from tests.service.process import Server

    with Server(tmp_path_factory.mktemp("server")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="session")
def local():
    """A local client on the CPU. It keeps the worker running for others that come and go."""
    import gridwarp

    with gridwarp.Client("local") as client:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GRIDWARP_DEVICE", "cpu")
            client.resize(np.zeros((2, 2)), scale=1)
        yield client
