"""schemathesis finds no 500, and no reply that the OpenAPI schema does not describe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.process import Server

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("schema"), max_pixels=100_000) as server:
        server.wait_until_ready()
        yield server


def run_schemathesis(server, directory, options, env):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--seed", "0", "--no-color", *options.split()]
    assert subprocess.run(command, cwd=directory, env=os.environ | env).returncode == 0
    assert "Traceback" not in server.log
    server.wait_until_idle()


def test_boundary_values_and_breaches_of_the_schema(target, tmp_path):
    run_schemathesis(target, tmp_path, "--mode all --phases examples,coverage", {})


def test_random_options_on_real_files(target, tmp_path):
    # schemathesis 4.32 raises "Unsupported type: 'Binary'" when it fuzzes forms negatively.
    options = "--mode positive --phases fuzzing --max-examples 50"
    env = {
        "SCHEMATHESIS_HOOKS": "tests.service.schema_hooks",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    earlier = len(target.log)
    run_schemathesis(target, tmp_path, options, env)
    target.http.get("/metrics")  # This writes the records that are due.
    assert all(f"rest {op} 200" in target.log[earlier:] for op in ("warp", "resize", "splat"))
