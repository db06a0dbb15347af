"""A small server whose workers go wrong on demand; see sabotage/sitecustomize.py."""

import contextlib
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.forms import assert_problem, make_flow, make_image, post, post_as_one_batch
from tests.service.process import Server, is_running, sabotage, wait_for

pytestmark = pytest.mark.lengthy

WARP = {"image": make_image(), "flow": make_flow()}
CRASH, RAISE, RUN_OUT_OF_MEMORY = (("warp", WARP | {"fill": fill}) for fill in (-1, -2, -3))
DEADLOCK, SPIN, FIT_ONLY_ALONE, TAKE_2_GIB = (("warp", WARP | {"fill": -n}) for n in range(4, 8))


@pytest.fixture(scope="module")
def no_start(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "no-start"


@pytest.fixture(scope="module")
def sabotaged(no_start):
    with Server(
        no_start.parent, sabotage(no_start), memory_bytes="64MiB", stall_timeout_seconds=4
    ) as server:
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


def test_a_value_error_is_the_callers_only_if_the_library_says_so(sabotaged):
    assert_problem(post(sabotaged, "warp", fill=-11, **WARP), 500, "internal_error", "log")
    assert "ValueError: Pointer argument" in sabotaged.log
    refused, mate = post_as_one_batch(sabotaged, [("warp", WARP | {"fill": -12}), ("warp", WARP)])
    assert_problem(refused, 422, "invalid_input", "not to my taste")
    assert mate.content == post(sabotaged, "warp", **WARP).raise_for_status().content


def test_a_batch_that_runs_out_of_memory_is_split(sabotaged):
    alone = post(sabotaged, "warp", **FIT_ONLY_ALONE[1]).raise_for_status().content
    two_images = ("warp", FIT_ONLY_ALONE[1] | {"image": [WARP["image"]] * 2})
    *replies, zipped = post_as_one_batch(sabotaged, [FIT_ONLY_ALONE] * 3 + [two_images])
    assert [(reply.content, reply.headers["x-batch-size"]) for reply in replies] == [
        (alone, "1")
    ] * 3
    assert zipped.content.count(alone) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_worker_cannot_take_far_more_than_the_budget(sabotaged):
    assert_problem(post(sabotaged, "warp", **TAKE_2_GIB[1]), 413, "too_large", "memory")


def test_a_stopped_worker_is_replaced_and_its_job_is_answered(sabotaged):
    expected = post(sabotaged, "warp", **WARP).raise_for_status().content
    with ThreadPoolExecutor() as pool, sabotaged.worker_paused() as pid:
        reply = pool.submit(post, sabotaged, "warp", **WARP)
        wait_for(lambda: not is_running(pid))
        assert_problem(sabotaged.http.get("/readyz"), 503, "not_ready")
        assert reply.result().content == expected
    assert "`stall_timeout_seconds`" in sabotaged.log
    assert sabotaged.http.get("/readyz").is_success


@pytest.mark.slow
@pytest.mark.parametrize("hang", [DEADLOCK, SPIN], ids=["deadlock", "spin"])
def test_a_job_that_hangs_two_workers_fails_alone(tmp_path, hang):
    env = sabotage(tmp_path / "no-start") | {"SABOTAGE_ONLY_JOBS": "1"}
    with Server(tmp_path, env, stall_timeout_seconds=2, batch_timeout_seconds=6) as server:
        server.wait_until_ready()
        expected = post(server, "warp", **WARP).raise_for_status().content
        poison, mate = post_as_one_batch(server, [hang, ("warp", WARP)])
        assert_problem(poison, 500, "worker_crashed")
        assert mate.content == expected
        assert server.log.count("for over 6 s" if hang is SPIN else "has done nothing") == 2


def test_a_job_that_kills_two_workers_fails_alone(sabotaged):
    expected = post(sabotaged, "warp", **WARP).raise_for_status().content
    restarts = sabotaged.worker()["restarts"]
    poison, mate = post_as_one_batch(sabotaged, [CRASH, ("warp", WARP)])
    assert_problem(poison, 500, "worker_crashed")
    assert mate.content == expected
    sabotaged.wait_until_ready()
    assert sabotaged.worker()["restarts"] == restarts + 2
    assert "starts in 1 s" in sabotaged.log  # The second of them had achieved nothing.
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


@contextlib.contextmanager
def after_losing_its_device(directory, **settings):
    """Yield a server whose worker has died and can have no successor, and the file to blame."""
    env = sabotage(no_start := directory / "no-start") | {"SABOTAGE_ONLY_JOBS": "1"}
    with Server(directory, env, recovery_timeout_seconds=0.5, **settings) as server:
        server.wait_until_ready()
        assert server.http.get("/healthz").is_success
        no_start.touch()
        os.kill(server.worker()["pid"], signal.SIGKILL)
        yield server, no_start


def test_liveness_fails_while_no_worker_has_started_for_too_long(tmp_path):
    with after_losing_its_device(tmp_path) as (server, no_start):
        wait_for(lambda: not server.http.get("/healthz").is_success)
        assert_problem(server.http.get("/healthz"), 503, "not_alive", "recovery_timeout_seconds")
        no_start.unlink()
        server.wait_until_ready()
        assert server.http.get("/healthz").is_success


def test_a_server_can_exit_instead_for_a_manager_that_has_no_probes(tmp_path):
    with after_losing_its_device(tmp_path, exit_on_recovery_timeout=True) as (server, _):
        assert server.wait_for_exit() == 1
    assert server.log.splitlines()[-1].startswith("gridwarp: No worker has been able to start")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_worker_that_dies_while_descriptors_have_run_out_is_replaced_later(sabotaged):
    server, worker, earlier = sabotaged.process.pid, sabotaged.worker()["pid"], sabotaged.log
    usual = resource.prlimit(server, resource.RLIMIT_NOFILE)
    resource.prlimit(server, resource.RLIMIT_NOFILE, (3, usual[1]))
    try:
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: "Too many open files" in sabotaged.log[len(earlier) :])
    finally:
        resource.prlimit(server, resource.RLIMIT_NOFILE, usual)
    sabotaged.wait_until_ready()
    assert post(sabotaged, "warp", **WARP).status_code == 200


def test_sigterm_finishes_accepted_work_and_exits_cleanly(sabotaged):
    # This ends the module's server, so it comes last.
    earlier = sabotaged.log
    with ThreadPoolExecutor() as pool, sabotaged.worker_paused() as pid:
        accepted = pool.submit(post, sabotaged, "warp", **WARP)
        wait_for(lambda: sabotaged.worker()["running_jobs"] == 1)
        sabotaged.process.terminate()
        os.kill(pid, signal.SIGTERM)  # As systemd would.
        wait_for(lambda: not sabotaged.is_listening())
    assert accepted.result().status_code == 200
    assert sabotaged.wait_for_exit() == 0
    assert not is_running(pid)
    assert "died" not in sabotaged.log[len(earlier) :]
