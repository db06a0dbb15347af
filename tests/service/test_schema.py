"""schemathesis finds no 500, and no reply that the OpenAPI schema does not describe."""

import subprocess
import sys

import pytest

from tests.service.process import Server

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


@pytest.mark.slow
def test_generated_requests(tmp_path):
    with Server(tmp_path, max_pixels=100_000) as server:
        server.wait_until_ready()
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        options = [
            "--checks",
            ",".join(CHECKS),
            "--max-examples",
            "60",
            "--seed",
            "0",
            "--no-color",
        ]
        run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        print(run.stdout[-6000:], run.stderr)
        assert run.returncode == 0
        assert "Traceback" not in server.log
        server.wait_until_idle()
