"""The Ray Serve application. The cases that need a cluster are in ray_cases.py."""

import subprocess
import sys

import pytest

from tests.deploy.isolation import run_isolated


@pytest.mark.deploy
def test_on_an_isolated_two_node_cluster():
    assert run_isolated("-m", "pytest", "-vx", "tests/deploy/ray_cases.py") == 0


def test_without_ray_the_extra_is_named():
    code = "import sys; sys.modules['ray'] = None; import gridwarp_service.ray_serve"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'gridwarp[ray]'" in run.stderr.splitlines()[-1]
