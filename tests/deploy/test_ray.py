"""Ray Serve and Ray Data. The cases that need a cluster are in ray_cases.py and ray_jobs.py."""

import subprocess
import sys

import pytest

from tests.deploy.isolation import run_isolated


@pytest.mark.deploy
def test_on_an_isolated_two_node_cluster():
    assert run_isolated("-m", "pytest", "-vx", "tests/deploy/ray_cases.py") == 0


@pytest.mark.deploy
def test_datasets_on_an_isolated_two_node_cluster():
    assert run_isolated("-m", "pytest", "-vx", "tests/deploy/ray_jobs.py", timeout=3000) == 0


def test_without_ray_the_extra_is_named():
    code = "import sys; sys.modules['ray'] = None; import gridwarp_service.ray_serve"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'gridwarp[ray]'" in run.stderr.splitlines()[-1]


def test_without_ray_a_run_names_the_extra(tmp_path):
    (tmp_path / "jobs").write_text("{}")
    code = "import sys; sys.modules['ray'] = None; from gridwarp._cli import main; main()"
    command = [sys.executable, "-c", code, "run", tmp_path / "jobs", "--ray", "auto"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, "pip install 'gridwarp[ray]'" in run.stderr) == (1, True)
