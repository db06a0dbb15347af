"""Programs written for a release keep working.

Each COMMIT.txt here lists what a release's docs show of it. Do not edit one to make a test pass:
give a deliberate change an upgrade step in CHANGELOG.md, and a line in changes.py.
To record a later release beside it: `python -m tests.released COMMIT`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gridwarp
from tests.released.changes import unannounced
from tests.released.history import FOLDER, RELEASES, ROOT, extract
from tests.released.manual import Manual
from tests.released.surface import SECTIONS, breaks, from_lines, survey
from tests.service.process import PATIENCE_SECONDS


@pytest.mark.parametrize("section", SECTIONS)
@pytest.mark.parametrize("release", RELEASES)
def test_the_released_surface_holds(server, release, section):
    lines = (FOLDER / f"{release}.txt").read_text().splitlines()
    released = from_lines(line for line in lines if line.startswith(f"{section} "))
    assert released
    complaints = breaks(released, survey(section, server))
    if broken := list(unannounced(complaints, release, (ROOT / "CHANGELOG.md").read_text())):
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
def test_the_changelog_has_each_release(release):
    assert f"\n## {release}" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    ("changelog", "is_accepted"),
    [
        ("| A fill pads. | Give `padding=zeros`. |\n## bde7ee4", True),
        ("| A fill pads. | Nothing. |\n## bde7ee4", False),
        ("| `padding=zeros` is not the default. | Nothing. |\n## bde7ee4", False),
        ("\n## bde7ee4\n| A fill pads. | Give `padding=zeros`. |", False),
    ],
)
def test_a_deliberate_change_needs_its_upgrade_step(changelog, is_accepted):
    complaints = ["warp padding is gone", "warp padding has lost [default 'zeros'] and is now []"]
    gone, *others = unannounced(complaints, "bde7ee4", changelog)
    assert (gone, not others) == (complaints[0], is_accepted)


def test_only_what_the_docs_show_is_recorded(tmp_path):
    (tmp_path / "README.md").write_text("`gridwarp.Client(url)` gives a `Result` with a `.mask`.")
    shown = ["Client", "Client()", "Client() url", "Result", "Result.mask"]
    hidden = ["Client() pool", "Client.gives", "Result()", "Result() url"]
    surface = {f"python gridwarp.{name}": [] for name in shown + hidden}
    assert list(Manual(tmp_path).narrow(surface)) == [f"python gridwarp.{name}" for name in shown]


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
