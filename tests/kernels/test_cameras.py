"""`reproject` beside OpenCV's maps, and calibrations as people have them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gridwarp_kernels as gk
from gridwarp_kernels.geometry import fill_map, plan_view, read_camera
from tests.calibrations import FILES, FISHEYE, LENS, MATRIX, OWN, SIZE, opencvs, ros, stored

REAL = Path(__file__).parents[3] / "shared/data/cameras/left_intrinsics.yml"
TURN = cv2.Rodrigues(np.array([0.03, -0.05, 0.02]))[0]
MOST_ERROR = 0.002


def map_of(camera, to_camera=None, side=None, model=None, size=SIZE, **view):
    cameras = [read_camera(each, "camera", side, model) for each in (camera, to_camera) if each]
    view = plan_view(size[::-1], *cameras, **view)
    list(fill_map(view, map := np.empty(view.map_shape, view.map_dtype)))
    return map


@pytest.mark.parametrize("count", [4, 5, 8, 12, 14])
def test_a_pinholes_map_is_opencvs(count):
    camera = {"model": "pinhole", "matrix": MATRIX, "distortion": LENS[:count]}
    expected = opencvs(MATRIX, LENS[:count], TURN)
    assert_allclose(map_of(camera, rotation=TURN), expected, rtol=0, atol=MOST_ERROR)


def test_a_fisheyes_map_is_opencvs():
    wide = MATRIX * [[0.3, 1, 1], [1, 0.3, 1], [1, 1, 1]]
    expected = opencvs(MATRIX, FISHEYE, TURN, wide, module=cv2.fisheye)
    found = map_of(ros("equidistant", FISHEYE, TURN, wide))
    assert_allclose(found, expected, rtol=0, atol=MOST_ERROR)


@pytest.mark.skipif(not REAL.exists(), reason="../shared/data is absent")
def test_a_real_calibration():
    storage = cv2.FileStorage(str(REAL), cv2.FILE_STORAGE_READ)
    numbers = (storage.getNode(name).mat() for name in ("camera_matrix", "distortion_coefficients"))
    assert_allclose(map_of(REAL.read_bytes()), opencvs(*numbers), rtol=0, atol=MOST_ERROR)


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_map(kind):
    assert_allclose(map_of(FILES[kind]), opencvs(MATRIX, LENS[:5]), rtol=0, atol=MOST_ERROR)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_stereo_pair_is_rectified(side):
    pair = {"M1": MATRIX, "D1": LENS[:5], "M2": MATRIX * [1.01, 1, 1], "D2": LENS[:5] / 2}
    shift = np.array([[-0.1], [0.002], [0.001]])
    rectified = cv2.stereoRectify(*pair.values(), SIZE, TURN, shift)
    pair |= dict(zip(["R1", "R2", "P1", "P2"], rectified, strict=False), R=TURN, T=shift)
    expected = opencvs(*(pair[key + "12"[side == "right"]] for key in "MDRP"))
    assert_allclose(map_of(stored(".yml", **pair), side=side), expected, rtol=0, atol=MOST_ERROR)


@pytest.mark.parametrize(
    "lens", [{"distortion": LENS}, {"model": "fisheye", "distortion": FISHEYE}]
)
def test_a_camera_sees_through_itself_unchanged(lens):
    camera = OWN | lens
    assert_allclose(map_of(camera, camera), np.dstack(np.indices(SIZE[::-1])[::-1]), atol=1e-4)


@pytest.mark.parametrize(
    ("view", "pixel", "degrees"),
    [
        ({"yaw": 30}, (1, 1), (30, 0)),
        ({"yaw": -100, "pitch": 20}, (1, 1), (-100, 20)),
        ({"roll": 90}, (1, 2), (0, -np.degrees(np.arctan(2 / 3)))),
    ],
)
def test_a_view_turns_right_up_and_clockwise(view, pixel, degrees):
    x, y = map_of(b"equirect", size=(360, 180), fov=90, width=3, height=3, **view)[pixel]
    assert (x - 179.5, 89.5 - y) == pytest.approx(degrees, abs=1e-4)


def test_a_panorama_has_no_seam(target):
    panorama = torch.rand(1, 2, 8, 16, generator=torch.Generator().manual_seed(0))
    view = {"fov": 100, "width": 9, "height": 9, "pitch": 60, "mode": "bicubic", "mask": True}
    behind, mask = target(gk.reproject, panorama, "equirect", yaw=180, **view)
    ahead, _ = target(gk.reproject, panorama.roll(8, -1), "equirect", **view)
    assert_allclose(behind, ahead, atol=1e-4)
    assert mask.all()


def test_rays_behind_the_camera_or_past_its_fold_are_unknown():
    assert np.isnan(map_of(OWN, yaw=180)).all()
    row = map_of(OWN | {"distortion": [-0.3, 0, 0, 0, 0]}, fov=150)[240, :, 0]
    radius = np.abs(np.arange(640) - 319.5) / 320 * np.tan(np.radians(75))
    assert (np.isnan(row) == (radius > 0.9**-0.5)).all()


@pytest.mark.parametrize(
    ("camera", "options", "cause"),
    [
        (stored(".yml", image_width=640, D=LENS), {}, "lacks its camera matrix"),
        (stored(".yml", camera_matrix=MATRIX), {}, "lacks its distortion"),
        (stored(".yml", K=MATRIX, D=FISHEYE), {}, "Set `model`"),
        (stored(".yml", K=MATRIX, D=LENS[:6]), {}, "6 numbers in `D`"),
        (stored(".yml", K=MATRIX.T.copy(), D=LENS), {}, "not of the form"),
        (stored(".yml", M1=MATRIX, D1=LENS, M2=MATRIX, D2=LENS), {}, "Set `side`"),
        (FILES["xml"][:200], {}, "cannot be read"),
        (FILES["npz"][:-30], {}, "cannot be read"),
        (FILES["ros"], {}, "calibrated for 640×480, but the image is 6×4"),
        (OWN | {"model": "omni"}, {}, "omni"),
        (OWN, {"rotation": np.ones((3, 3))}, "rotation"),
        (OWN, {"rotation": TURN, "yaw": 3}, "rotation"),
        (OWN, {"fov": 180}, "fov"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_calibration_is_refused_by_its_cause(camera, options, cause):
    with pytest.raises(ValueError, match=cause):
        gk.reproject(torch.zeros(1, 1, 4, 6), camera, **options)
