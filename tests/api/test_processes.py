"""Clients, and what they give, in forked processes and as pickles."""

import copy
import json
import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trustme
from numpy.testing import assert_array_equal

import gridwarp
from tests.api.forking import echo
from tests.service.process import PATIENCE_SECONDS, wait_for

LENGTHY = pytest.mark.lengthy
URLS = ["url", "grpc_url", "socket_url"]
KINDS = [gridwarp.Client, gridwarp.AsyncClient]


def start(program, url, **settings):
    """Turn retries off, so that a connection that a child has broken fails the test."""
    settings = json.dumps({"url": url, "retries": 0, **settings}, default=str)
    command = [sys.executable, "-m", "tests.api.forking", program, settings]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)


def run(program, url, **settings):
    with start(program, url, **settings) as process:
        return process.wait(PATIENCE_SECONDS)


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    ("program", "url"),
    [
        ("used_client", "url"),
        ("used_async_client", "grpc_url"),
        pytest.param("used_client", "socket_url", marks=LENGTHY),
        pytest.param("used_async_client", "socket_url", marks=LENGTHY),
        pytest.param("result_in_shared_memory", "socket_url", marks=LENGTHY),
        pytest.param("data_loader", "socket_url", marks=LENGTHY),
        pytest.param("unused_clients", "grpc_url", marks=LENGTHY),
        pytest.param("async_map_in_progress", "url", marks=LENGTHY),
        pytest.param("another_thread_reads_a_field", "url", marks=LENGTHY),
        pytest.param("own_asyncio_channel", "grpc_url", marks=LENGTHY),
        pytest.param("grpc_without_fork_handlers", "grpc_url", marks=LENGTHY),
        pytest.param("data_loader", "url", marks=LENGTHY),
    ],
)
def test_a_child_gets_its_own_results_or_is_told_the_cure(server, program, url):
    assert run(program, getattr(server, url)) == 0


@LENGTHY
@pytest.mark.parametrize(
    ("program", "url"),
    [("used_client", "url"), ("used_client", "grpc_url"), ("used_async_client", "url")],
)
def test_children_leave_the_parents_tls_connection_whole(strict, program, url):
    assert run(program, getattr(strict, url), **strict.settings) == 0


@LENGTHY
@pytest.mark.parametrize("program", ["used_client", "result_in_shared_memory"])
def test_children_of_a_local_client_leave_its_worker_alone(program, monkeypatch):
    monkeypatch.setenv("GRIDWARP_DEVICE", "cpu")
    assert run(program, "local") == 0


@pytest.mark.parametrize("url", ["url", *(pytest.param(each, marks=LENGTHY) for each in URLS[1:])])
def test_fork_with_calls_in_flight(server, url):
    with server.worker_paused():
        process = start("map_in_progress", getattr(server, url))
        wait_for(lambda: server.jobs() == 2 or process.poll() is not None)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "forked\n"
    with process:
        assert process.wait(PATIENCE_SECONDS) == 0


@LENGTHY
def test_every_setting_reaches_a_spawned_process(strict, monkeypatch):
    monkeypatch.chdir(strict.settings["ca_file"].parent)
    settings = strict.settings | {"ca_file": "ca.crt", "timeout": None}
    clients = [kind(getattr(strict, url), **settings) for kind in KINDS for url in URLS[:2]]
    monkeypatch.undo()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        values = pool.starmap_async(echo, [(client, 5) for client in clients])
        assert values.get(PATIENCE_SECONDS) == [5] * 4
    assert b"PRIVATE KEY" not in pickle.dumps(clients)


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("duplicate", [copied, copy.deepcopy])
def test_a_copy_has_connections_of_its_own(server, url, duplicate):
    with gridwarp.Client(getattr(server, url)) as client:
        assert echo(client, 1) == 1
        with duplicate(client) as twin:
            assert echo(twin, 2) == 2
        assert echo(client, 3) == 3


@pytest.mark.parametrize("url", URLS)
def test_an_async_client_serves_one_loop_after_another(server, url):
    client = copied(gridwarp.AsyncClient(getattr(server, url), retries=0))
    assert [echo(client, value) for value in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_copy_names_a_missing_file_at_its_first_call(scheme, tmp_path):
    trustme.CA().cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    client = gridwarp.Client(f"{scheme}://127.0.0.1:1", ca_file=ca_file)
    ca_file.unlink()
    with copied(client) as twin, pytest.raises(FileNotFoundError, match=r"ca\.pem"):
        echo(twin, 0)


def test_what_a_client_gives_can_be_pickled(any_client, pixels, flow, shifted):
    result = any_client.warp(pixels, copied(any_client.store_field(flow)), mask=True)
    twin = copied(result)
    assert_array_equal(twin.numpy(), shifted)
    assert_array_equal(twin.mask, result.mask)
    assert (twin.request_id, twin.warnings) == (result.request_id, result.warnings)

    gradients = any_client.backward("warp", pixels, flow, grad=np.ones(pixels.shape))
    assert_array_equal(copied(gradients)["flow"], gradients["flow"])

    with pytest.raises(gridwarp.InvalidInputError) as caught:
        any_client.warp(pixels, flow[1:])
    assert copied(caught.value).request_id == caught.value.request_id != ""
    assert caught.value.__context__ is None, "Dask would have to pickle that too"


@pytest.mark.parametrize("name", [name for name in gridwarp.__all__ if name.endswith("Error")])
def test_every_error_can_be_pickled(name):
    error = getattr(gridwarp, name)("No.", code="some_code", status=418, retry_after=2)
    twin = copied(error)
    assert (type(twin), str(twin), vars(twin)) == (type(error), "No.", vars(error))
