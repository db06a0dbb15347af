"""Two real replicas behind the HAProxy config that ships, and behind one DNS name."""

import asyncio
import signal

import numpy as np
import pytest

import gridwarp
from tests.deploy.haproxy import haproxy, port_of
from tests.deploy.isolation import run_isolated
from tests.deploy.load import count, under_load
from tests.service.process import Server, wait_for

pytestmark = pytest.mark.deploy

TRANSPORTS = ("rest", "grpc")


def wait_until_it_serves_both(load, replica):
    """There is one gRPC connection, so this holds of two replicas only if calls are balanced."""
    goals = {name: count(replica, transport=name, op="warp", code="ok") + 10 for name in TRANSPORTS}
    load.wait_for(
        lambda: all(
            count(replica, transport=t, op="warp", code="ok") >= n for t, n in goals.items()
        )
    )


@pytest.fixture
def other(tmp_path):
    with Server(tmp_path) as replica:
        replica.wait_until_ready()
        yield replica


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_replica_that_stops_under_load_and_returns_loses_no_call(server, other, how, tmp_path):
    with haproxy(server, other) as urls, under_load(*urls) as load:
        wait_until_it_serves_both(load, server)
        wait_until_it_serves_both(load, other)
        with other.worker_paused():  # So that it stops with calls in hand.
            load.wait_for(lambda: other.info()["bytes_in_flight"] and other.info()["queued_jobs"])
            other.process.send_signal(how)
        assert other.wait_for_exit() == (0 if how == signal.SIGTERM else -how)
        load.wait_for_calls(20)

        ports = {"port": port_of(other.url), "grpc_port": port_of(other.grpc_url)}
        (tmp_path / "again").mkdir()
        with Server(tmp_path / "again", **ports) as returned:
            returned.wait_until_ready()
            wait_until_it_serves_both(load, returned)
            load.wait_for(lambda: returned.info()["stored_fields"]["count"])
            load.stop()


def test_a_field_outlives_the_only_replica_that_stored_it(server, other):
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    with gridwarp.Client(other.url) as direct:
        fields = [direct.store_field(np.full((20, 30, 2), (n, 0), np.float32)) for n in range(4)]
    misses = count(server, code="field_not_stored")

    async def warp_asynchronously(url, field):
        async with gridwarp.AsyncClient(url) as client:
            return await client.warp(image, field, padding="wrap")

    def warp(url, field):
        with gridwarp.Client(url) as client:
            return client.warp(image, field, padding="wrap")

    with haproxy(other, server) as urls:
        other.process.terminate()
        wait_for(lambda: not other.is_listening())
        results = [warp(url, field) for url, field in zip(urls, fields[:2], strict=True)]
        for url, field in zip(urls, fields[2:], strict=True):
            results.append(asyncio.run(warp_asynchronously(url, field)))
    for shift, result in enumerate(results):
        np.testing.assert_array_equal(result.numpy(), np.roll(image, -shift, axis=1))
    assert count(server, code="field_not_stored") == misses + 4


def test_grpc_clients_balance_over_a_name_with_several_addresses():
    assert run_isolated("-m", "pytest", "tests/deploy/discovery_cases.py") == 0
