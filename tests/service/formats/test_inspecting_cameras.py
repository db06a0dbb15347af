"""`gridwarp inspect` of calibrations."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from gridwarp import RequestError
from gridwarp._cli import app
from tests import calibrations
from tests.calibrations import FAMILIES, FILES, FISHEYE, MATRIX, camchain, sensor

MANUAL = (Path(__file__).parents[3] / "docs/cameras.md").read_text()


@pytest.fixture
def inspect(tmp_path):
    def inspect(content, *flags):
        (tmp_path / "file").write_bytes(content)
        arguments = ["inspect", str(tmp_path / "file"), *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    return inspect


def test_the_manual_shows_what_is_printed(inspect):
    [file] = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    [printed] = re.findall(r"\$ gridwarp inspect .*?\n(.*?)```", MANUAL, re.DOTALL)
    assert inspect(file.encode()) == printed


@pytest.mark.parametrize(
    ("family", "file"),
    [*FAMILIES.items(), ("KITTI", FILES["kitti"]), ("OpenCV", FILES["hand-made npz"])],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_family_is_shown_in_opencvs_terms(inspect, family, file):
    summary = json.loads(inspect(file, "--json"))
    [camera] = summary["cameras"]
    assert (summary["kind"], summary["family"]) == ("calibration", family)
    assert (camera["focal_lengths"], camera["centre"]) == ([540, 533], [331.5, 236.25])
    assert (camera["model"], camera["distortion"][:4]) == ("pinhole", [-0.2, 0.05, 1e-3, -2e-3])


def test_a_rectified_view_is_shown(inspect):
    file = calibrations.kitti(np.eye(3)[[1, 2, 0]], np.diag([9, 8, 1]), (600, 300))
    assert [" ".join(line.split()) for line in inspect(file).splitlines()[-5:]] == [
        "rectified view",
        "size 600×300 (width × height)",
        "focal lengths 9, 8",
        "centre 0, 0",
        "rotation 0, 1, 0; 0, 0, 1; 1, 0, 0",
    ]


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (calibrations.npz(K=MATRIX, D=FISHEYE), "model pinhole or fisheye"),
        (FILES["npz"], "size unstated"),
        (FAMILIES["nerfstudio"], "camera name images/0.png and 1 more"),
        (calibrations.gyroflow(name="a\x1b[2J"), r"camera name a\x1b[2J"),
        (b"equirect", "part left 0.00%, top 0.00%, width 100.00%, height 100.00%"),
        (camchain(sensor(), sensor("fov")), "refused `camera` has the lens model 'fov'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_open_or_refused_is_said(inspect, file, line):
    assert line in " ".join(inspect(file).split())


@pytest.mark.parametrize(
    ("file", "flags", "code", "cause"),
    [
        (calibrations.vins("MEI"), [], "invalid_camera", "'MEI'"),
        (FILES["xml"][:200], [], "unsupported_format", "cannot be read as a calibration"),
        (FILES["ros"], ["--image"], "unsupported_format", "`image`"),
    ],
    ids=["model", "damage", "as an image"],
)
def test_a_file_that_gives_no_camera_is_refused(inspect, file, flags, code, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        inspect(file, *flags)
    assert refusal.value.code == code


def test_other_arrays_are_not_taken_for_a_calibration(inspect):
    with pytest.raises(RequestError, match="key"):
        inspect(calibrations.npz(a=np.zeros((4, 5)), b=np.zeros((4, 5))))
