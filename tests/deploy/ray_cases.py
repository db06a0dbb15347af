"""The shipped config on a real cluster. test_ray.py runs these, in order, in a sealed network."""

import os
import signal
import time

import httpx
import numpy as np
import pytest
from ray import serve

import gridwarp
from gridwarp_service.ray_serve import build_app
from tests.deploy import ray_cluster
from tests.deploy.load import Caller, under_load
from tests.deploy.ray_cluster import URL
from tests.service.oracle import expected_gradients, uniform
from tests.service.process import PATIENCE_SECONDS, is_running, wait_for

KEY = "a-key-for-the-tests"


@pytest.fixture(scope="module")
def cluster():
    config = ray_cluster.shipped_config(api_key=KEY, max_pixels=4_000_000)
    # The shipped policy, in seconds rather than minutes.
    config["applications"][0]["deployments"][0]["autoscaling_config"] |= {
        "target_ongoing_requests": 1,
        "upscale_delay_s": 0,
        "downscale_delay_s": 5,
        "look_back_period_s": 3,
        "metrics_interval_s": 1,
    }
    with ray_cluster.two_nodes() as cluster:
        ray_cluster.deploy(cluster, config)
        yield cluster


@pytest.fixture
def http(cluster):
    headers = {"Authorization": f"Bearer {KEY}"}
    with httpx.Client(base_url=URL, headers=headers, timeout=PATIENCE_SECONDS) as http:
        yield http


@pytest.fixture
def client(cluster):
    with gridwarp.Client(URL, api_key=KEY) as client:
        yield client


def replicas():
    time.sleep(0.2)  # Tests poll this, and the controller that answers has the scaling to do.
    details = serve.context._get_global_client().get_serve_details()
    deployment = details["applications"]["gridwarp"]["deployments"]["gridwarp"]
    return [replica for replica in deployment["replicas"] if replica["state"] == "RUNNING"]


def worker_pid(http):
    return http.get("/v1/info").json()["workers"][0]["pid"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("max_pixel", "no setting"),
        ("port", "http_options"),
        ("idle_timeout_seconds", "http_options"),
        ("tls_cert_file", "http_options"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(name, reason):
    with pytest.raises(gridwarp.GridwarpError, match=reason) as refusal:
        build_app({name: 1})
    assert f"`{name}`" in refusal.value.detail


def test_warps_and_gradients_are_right(client):
    Caller(client, 3, stored=False).call()
    parts, grad = {"image": uniform(9, 11, 3), "flow": uniform(9, 11, 2)}, uniform(9, 11, 3)
    actual = client.backward("warp", parts["image"], parts["flow"], grad=grad)
    expected = expected_gradients("warp", parts, grad)
    np.testing.assert_allclose(actual["image"], expected["grad_image"], atol=1e-5)
    np.testing.assert_allclose(actual["flow"], expected["grad_flow"], atol=1e-5)


def test_a_1080p_request_crosses_the_proxy_whole(client):
    image = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    result = client.warp(image, np.zeros((1080, 1920, 2), np.float32))
    np.testing.assert_array_equal(result.numpy(), image)


def test_keys_limits_and_errors_are_the_servers_own(http, client):
    assert httpx.get(f"{URL}/v1/info").status_code == 401
    with pytest.raises(gridwarp.TooLargeError, match="max_pixels"):
        client.resize(uniform(8, 8, 3), width=3000, height=3000)
    reply = http.post("/v1/warp", files={"image": b"?"}, headers={"X-Request-Id": "mine"})
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.headers.get_list("x-request-id") == ["mine"]


@pytest.mark.parametrize("path", ["/", "/docs", "/openapi.json", "/readyz", "/metrics"])
def test_the_other_routes_answer(http, path):
    assert http.get(path).status_code == 200


def test_a_killed_worker_is_replaced_within_its_replica(http, client):
    before, pid = replicas(), worker_pid(http)
    os.kill(pid, signal.SIGKILL)
    Caller(client, 5, stored=False).call()
    assert worker_pid(http) != pid
    assert [replica["replica_id"] for replica in replicas()] == [before[0]["replica_id"]]


def test_load_adds_a_replica_for_each_gpu_and_losing_one_loses_no_call(http):
    with under_load(URL, threads_each=8, api_key=KEY) as load:
        load.wait_for(lambda: len(replicas()) == 2)
        assert len({replica["node_id"] for replica in replicas()}) == 2
        workers = set()
        load.wait_for(lambda: workers.add(worker_pid(http)) or len(workers) == 2)
        load.wait_for_calls(10)
        os.kill(replicas()[0]["pid"], signal.SIGKILL)
        load.wait_for_calls(20)
        load.wait_for(lambda: sum(map(is_running, workers)) == 1)


def test_shutting_down_ends_the_workers(http):
    pid = worker_pid(http)
    serve.shutdown()
    wait_for(lambda: not is_running(pid))
