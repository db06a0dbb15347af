"""Clients that we did not write each warp a frame and read an error, as the docs show them."""

import subprocess

import pytest

from tests.clients.pages import examples, find
from tests.service.process import PATIENCE_SECONDS

pytestmark = pytest.mark.clients

GENERATED_FORM = """
from generated.api.flows import flow_invert
from generated.api.ops import transform
from generated.models import FlowInvertJsonBody, TransformJsonBody
from generated.models import WarpFilesBody, WarpFilesBodyMode
from generated.types import File

files = [File(open(name, "rb"), name) for name in ("frame2.png", "flow.flo")]
body = WarpFilesBody(image=files[0], flow=files[1], mode=WarpFilesBodyMode.BICUBIC)
Path("form.png").write_bytes(warp.sync(client=client, body=body).payload.read())

body = TransformJsonBody(image=[image, image], matrix=[[1, 0, 2], [0, 1, 0]], fill=[0, 0, 0])
print(transform.sync_detailed(client=client, body=body).headers["content-type"])
print(flow_invert.sync(client=client, body=FlowInvertJsonBody(flow=flow)).payload.read(6))
"""


def run(language, code, folder):
    """What the code prints, line by line."""
    match language:
        case "sh":
            command = [find("bash"), "-ec", code]
        case "js":
            (folder / "warp.mjs").write_text(code)
            command = [find("node"), "warp.mjs"]
        case "python":  # The generator's own environment has what its clients import.
            command = [find("openapi-python-client").with_name("python"), "-c", code]
    ran = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout.splitlines()


@pytest.mark.parametrize(
    ("section", "program", "results"),
    [
        ("curl", "curl", ["frame2-warp.png", "out.png"]),
        ("JavaScript", "node", ["out.png"]),
        ("A generated client", "openapi-python-client", ["out.png"]),
        ("grpcurl", "grpcurl", ["out.png"]),
    ],
)
def test_the_example_warps_and_reads_an_error(server, folder, warped, section, program, results):
    find(program)
    printed = [line for block in examples(section, server) for line in run(*block, folder)]
    assert printed[-1] == "missing_part"
    for name in results:
        assert (folder / name).read_bytes() == warped


def test_a_generated_client_also_sends_forms_lists_and_flows(server, folder, warped):
    generate, (language, code) = examples("A generated client", server)
    run(*generate, folder)
    printed = run(language, code + GENERATED_FORM, folder)
    assert printed[1:] == ["application/zip", repr(b"\x93NUMPY")]
    assert (folder / "form.png").read_bytes() == warped
