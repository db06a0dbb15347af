"""Programs written for a release keep working.

Each COMMIT.txt here lists the public surface of a release. Do not edit one to make a test pass.
To record a later release beside it: `python -m tests.released COMMIT`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gridwarp
from tests.released.history import FOLDER, RELEASES, extract
from tests.released.surface import SECTIONS, breaks, from_lines, survey
from tests.service.process import PATIENCE_SECONDS


@pytest.mark.parametrize("section", SECTIONS)
@pytest.mark.parametrize("release", RELEASES)
def test_the_released_surface_holds(server, release, section):
    lines = (FOLDER / f"{release}.txt").read_text().splitlines()
    released = from_lines(line for line in lines if line.startswith(f"{section} "))
    assert released
    if broken := list(breaks(released, survey(section, server))):
        pytest.fail("\n".join([f"Since {release}:", *broken]), pytrace=False)


@pytest.mark.parametrize(
    ("now", "complaints"),
    [
        (["f", "f a: required | 'x'", "f b: default 1"], []),
        (["f", "f a: default 0 | 'x' | 'y'", "f b: default 1", "f c", "g", "g a: required"], []),
        (["f", "f a: required | 'x'"], ["f b is gone"]),
        (["f", "f a: 'y'", "f b: default 1"], ["f a has lost ['x'] and is now ['y']"]),
        (["f", "f a: 'x'", "f b: default 1", "f c: required"], ["f c is newly required"]),
    ],
)
def test_only_what_would_stop_a_program_is_a_break(now, complaints):
    released = from_lines(["f", "f a: required | 'x'", "f b: default 1"])
    assert list(breaks(released, from_lines(now))) == complaints


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_client_works_with_this_server(server, tmp_path, release):
    try:
        extract(release, tmp_path, "api")
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"Git's history, with the commit {release}, is not here")
    run_program(tmp_path / "api", server, tmp_path)


def test_an_old_program_works_with_this_client(server, tmp_path):
    run_program(Path(gridwarp.__file__).parents[1], server, tmp_path)


def run_program(sdk, server, folder):
    run = subprocess.run(
        [sys.executable, FOLDER / "program.py", server.url, server.grpc_url],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(sdk)},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith(str(sdk))
