"""A small server whose workers go wrong on demand; see sabotage/sitecustomize.py."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.service.forms import assert_problem, make_flow, make_image, post, post_as_one_batch
from tests.service.process import Server, is_running, wait_for

WARP = {"image": make_image(), "flow": make_flow()}
CRASH, RAISE, RUN_OUT_OF_MEMORY = (("warp", WARP | {"fill": fill}) for fill in (-1, -2, -3))


@pytest.fixture(scope="module")
def no_start(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "no-start"


@pytest.fixture(scope="module")
def sabotaged(no_start):
    env = {"PYTHONPATH": str(Path(__file__).parent / "sabotage"), "SABOTAGE_NO_START": no_start}
    with Server(no_start.parent, env, max_body_bytes="1MiB", memory_bytes="8MiB") as server:
        server.wait_until_ready()
        yield server


def test_a_backend_that_fails_its_check_gives_way_to_the_reference(sabotaged):
    worker = sabotaged.worker()
    assert worker["backend"] == "reference"
    assert "uint8 warp differs from the reference" in worker["fallback_reason"]
    assert worker["fallback_reason"] in sabotaged.log
    assert post(sabotaged, "warp", **WARP).headers["x-backend"] == "reference"


def test_a_failing_kernel_fails_only_its_own_job(sabotaged):
    requests = [RAISE, RUN_OUT_OF_MEMORY, ("warp", WARP)]
    raised, too_large, mate = post_as_one_batch(sabotaged, requests)
    assert_problem(raised, 500, "internal_error", "log")
    assert "RuntimeError: sabotaged" in sabotaged.log
    assert_problem(too_large, 413, "too_large", "memory")
    assert mate.content == post(sabotaged, "warp", **WARP).raise_for_status().content


def test_a_job_that_kills_two_workers_fails_alone(sabotaged):
    expected = post(sabotaged, "warp", **WARP).raise_for_status().content
    restarts = sabotaged.worker()["restarts"]
    poison, mate = post_as_one_batch(sabotaged, [CRASH, ("warp", WARP)])
    assert_problem(poison, 500, "worker_crashed")
    assert mate.content == expected
    sabotaged.wait_until_ready()
    assert sabotaged.worker()["restarts"] == restarts + 2
    assert sabotaged.info()["bytes_in_flight"] == 0


def test_jobs_get_503_while_no_worker_can_start_and_then_service_resumes(sabotaged, no_start):
    no_start.touch()
    with ThreadPoolExecutor() as pool, sabotaged.worker_paused() as pid:
        in_flight = pool.submit(post, sabotaged, "warp", **WARP)
        wait_for(lambda: sabotaged.worker()["running_jobs"] == 1)
        os.kill(pid, signal.SIGKILL)
    assert_problem(in_flight.result(), 503, "unavailable")
    assert_problem(post(sabotaged, "warp", **WARP), 503, "unavailable")
    assert_problem(sabotaged.http.get("/readyz"), 503, "not_ready")
    assert sabotaged.http.get("/healthz").status_code == 200

    no_start.unlink()
    sabotaged.wait_until_ready()
    assert post(sabotaged, "warp", **WARP).status_code == 200


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_body_limit(sabotaged, is_declared):
    request = sabotaged.http.build_request("POST", "/v1/warp", files={"image": bytes(2**20)})
    body, headers = request.read(), {"content-type": request.headers["content-type"]}
    content = body if is_declared else iter([body])
    reply = sabotaged.http.post("/v1/warp", content=content, headers=headers)
    assert_problem(reply, 413, "too_large", "max_body_bytes")


def test_memory_that_is_taken_gives_429_and_memory_that_does_not_exist_413(sabotaged):
    square = {"image": np.zeros((1, 1), np.uint8), "mode": "nearest"}
    with ThreadPoolExecutor() as pool, sabotaged.worker_paused():
        first = pool.submit(post, sabotaged, "resize", width=2000, **square)
        wait_for(lambda: sabotaged.worker()["running_jobs"] == 1)
        second = post(sabotaged, "resize", width=2000, **square)
    assert_problem(second, 429, "overloaded", "memory_bytes")
    assert first.result().status_code == 200
    assert post(sabotaged, "resize", width=2000, **square).status_code == 200
    assert_problem(
        post(sabotaged, "resize", width=3000, **square), 413, "too_large", "memory_bytes"
    )


def test_sigterm_finishes_accepted_work_and_exits_cleanly(sabotaged):
    # This ends the module's server, so it comes last.
    with ThreadPoolExecutor() as pool, sabotaged.worker_paused() as pid:
        accepted = pool.submit(post, sabotaged, "warp", **WARP)
        wait_for(lambda: sabotaged.worker()["running_jobs"] == 1)
        sabotaged.process.terminate()
        wait_for(lambda: not sabotaged.is_listening())
    assert accepted.result().status_code == 200
    assert sabotaged.wait_for_exit() == 0
    assert not is_running(pid)
