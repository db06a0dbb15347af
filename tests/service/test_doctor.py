"""`gridwarp doctor` on a sound host, and on hosts that are amiss in one way each."""

import ctypes.util
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import gridwarp
from gridwarp.contract.ops import OPS
from gridwarp_service.server.doctor.checks import run_checks
from gridwarp_service.server.doctor.examination import find_caches
from tests.service import old_driver, stand_in_gpu
from tests.service.process import PATIENCE_SECONDS, sabotage


def doctor(*flags, **env):
    inherited = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "gridwarp", "doctor", *flags]
    run = subprocess.run(
        command, env=inherited | env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert "Traceback" not in run.stderr
    return run.returncode, run.stdout


def problems(*flags, **env):
    status, output = doctor("--json", *flags, **env)
    report = json.loads(output)
    assert (status, report["ok"], report["timings"]) == (1, False, [])
    return [(problem["cause"], problem["cure"]) for problem in report["problems"]]


@pytest.mark.lengthy
def test_a_sound_host_passes_whatever_guards_its_own_server_has(server):
    guards = {
        "GRIDWARP_PORT": str(server.http.base_url.port),
        "GRIDWARP_SOCKET": server.socket_url.removeprefix("unix://"),
        "GRIDWARP_API_KEY": "a-key-for-the-tests",
        "GRIDWARP_TLS_CERT_FILE": "absent.pem",
        "GRIDWARP_MAX_PIXELS": "100",
        "GRIDWARP_LOG_LEVEL": "error",
        "http_proxy": server.url,
    }
    status, output = doctor("--device", "cpu", "--json", **guards)
    report = json.loads(output)
    assert (status, report["problems"]) == (0, [])
    checked = {(each["name"], each["transport"]) for each in report["checks"]}
    names = [name for op in OPS for name in (op, f"{op}'s gradients")]
    transports = "REST", "gRPC", "the socket"
    assert checked >= {(name, transport) for name in names for transport in transports}
    assert report["timings"]
    assert report["versions"] == server.info()["versions"]


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this host has a driver")
def test_cuda_without_a_driver_names_the_driver():
    status, output = doctor("--device", "cuda")
    assert status == 1
    assert "No NVIDIA driver was found" in output.partition("Problem")[2]
    assert "Cure      Install NVIDIA's driver." in output


def test_a_bad_setting_is_a_problem_like_any_other():
    ((cause, cure),) = problems("--device", "gpu")
    assert cause.startswith("Setting `device`")
    assert "GRIDWARP_*" in cure


@pytest.mark.lengthy
def test_a_gpu_that_auto_would_pass_over_is_a_problem(tmp_path):
    ((cause, cure),) = problems(**old_driver.environment(tmp_path))
    assert old_driver.reason() in cause
    assert "PyTorch" in cure


@pytest.mark.lengthy
def test_a_backend_that_would_give_way_to_the_reference_is_a_problem(tmp_path):
    ((cause, cure),) = problems("--device", "cpu", **sabotage(str(tmp_path / "no-start")))
    assert "uint8 warp differs from the reference" in cause
    assert cure.startswith("Do not serve with this backend")


@pytest.mark.lengthy
def test_an_unusable_gpu_and_a_missing_compiler_are_both_told():
    compiler, card = problems(CC="no-such-cc", **stand_in_gpu.environment("unusable", "good"))
    assert "C compiler" in compiler[0]
    assert "gcc" in compiler[1]
    assert card[0].startswith("Device cuda:0 is unusable")
    assert "nvidia-smi" in card[1]


@pytest.mark.lengthy
def test_a_wrong_result_and_a_refusal_each_fail_their_own_checks(server):
    class Faulty(gridwarp.Client):
        def remap(self, *inputs, **options):
            shifted = super().remap(*inputs, **options).numpy() + 0.001
            return SimpleNamespace(numpy=lambda: shifted)

        def splat(self, *inputs, **options):
            raise gridwarp.ServerError("The kernel failed.")

    with Faulty(server.url) as faulty, gridwarp.Client(server.url) as oracle:
        checks = list(run_checks({"REST": faulty}, oracle))
    assert {check.name: check.failure for check in checks if check.failure} == {
        "remap": "differs from the reference by 0.001.",
        **{f"splat{how}": "failed: The kernel failed." for how in ("", " by softmax", " by max")},
    }


def test_a_cache_may_be_still_to_make_but_not_under_a_file(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "new/triton"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file/numba"))
    caches = find_caches()
    assert (caches["triton"].is_writable, caches["numba"].is_writable) == (True, False)
