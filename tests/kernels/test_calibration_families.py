"""Each tool's calibration file gives the map that OpenCV gives for the same numbers."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp_kernels as gk
from gridwarp_kernels.geometry import CameraChoice, GeometryError, read_cameras
from tests.calibrations import (
    FAMILIES,
    FILES,
    FISHEYE,
    FOUR,
    LENS,
    MATRIX,
    OWN,
    SIZE,
    camchain,
    colmap,
    gyroflow,
    kitti,
    named,
    opencvs,
    roi,
    ros,
    ros_echo,
    ros_ini,
    sensor,
    stored,
    transforms,
    vins,
)
from tests.kernels.test_cameras import MOST_ERROR, TURN, map_of

REPORTED = Path(__file__).parents[3] / "shared/data/reported"
WIDER = MATRIX * [[0.8, 1, 1], [1, 0.8, 1], [1, 1, 1]]
SQUARE = np.array([[540, 0, 331.5], [0, 540, 236.25], [0, 0, 1]])
PAIR = camchain(sensor(), sensor(matrix=WIDER))
KANNALA_BRANDT = {"mu": 540, "mv": 533, "u0": 331.5, "v0": 236.25} | named(FISHEYE, "k2 k3 k4 k5")
IN_ORDER = "k1 k2 k3 k4"


def read(file, **options):
    return read_cameras({"camera": file}, CameraChoice(**options))[0]


def assert_map(found, expected):
    assert_allclose(found, expected, rtol=0, atol=MOST_ERROR)


def cases(*rows):
    return [pytest.param(*row, id=str(index)) for index, row in enumerate(rows)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_opencvs_map(family):
    assert_map(map_of(FAMILIES[family]), opencvs(MATRIX, FOUR))


@pytest.mark.parametrize("name", [*FAMILIES, "kitti", "commented json", "ros 2 echo"])
def test_a_file_is_the_same_however_it_was_saved(name):
    file = (FAMILIES | FILES)[name]
    text = file.decode()
    for saved in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", "\r").encode(),
        ("\n" + text.replace("\n", "  \n") + "\n\n").encode(),
    ):
        assert read(saved) == read(file)


@pytest.mark.skipif(not REPORTED.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize(
    "name", ["kalibr.yaml", "colmap.txt", "transforms.json", "commented.json", "binned.yaml"]
)
def test_the_reported_files_hold_one_camera(name):
    camera = read((REPORTED / name).read_bytes(), camera_name="cam0" * (name == "kalibr.yaml"))
    assert camera[:3] == ("pinhole", (240, 320), (200, 0, 158, 0, 201, 121, 0, 0, 1))
    assert np.trim_zeros(camera.distortion) == (-0.25, 0.06, 0.001, -0.002)


@pytest.mark.parametrize(
    ("file", "matrix", "lens"),
    cases(
        (colmap("SIMPLE_PINHOLE", [], [540]), SQUARE, [0, 0, 0, 0]),
        (colmap("PINHOLE", []), MATRIX, [0, 0, 0, 0]),
        (colmap("SIMPLE_RADIAL", [-0.1], [540]), SQUARE, [-0.1, 0, 0, 0]),
        (colmap("RADIAL", [-0.1, 0.02], [540]), SQUARE, [-0.1, 0.02, 0, 0]),
        (colmap("FULL_OPENCV", LENS[:8]), MATRIX, LENS[:8]),
        (transforms(lens=named(LENS[:8]), camera_model="FULL_OPENCV"), MATRIX, LENS[:8]),
        (transforms(distortion_params=[-0.2, 0.05, 0.01, 0, 1e-3, -2e-3]), MATRIX, LENS[:5]),
        (transforms(fl_y=None, k4=0, is_fisheye=False), SQUARE, LENS[:5]),
        (vins("PINHOLE_FULL", distortion_parameters=named(LENS[:8])), MATRIX, LENS[:8]),
        (vins().replace(b"k1: ", b"k1:").replace(b"width: ", b"width:"), MATRIX, FOUR),
        (camchain(sensor("none", LENS[:0])), MATRIX, [0, 0, 0, 0]),
        (gyroflow(LENS[:12], distortion_model="opencv_standard"), MATRIX, LENS[:12]),
        (b"D = [1, 2]\nNone\n" + ros_ini() + b"('Wrote', 'it')", MATRIX, LENS[:5]),
        (json.dumps({"K": MATRIX.tolist()} | named(LENS[:8])).encode(), MATRIX, LENS[:8]),
        (json.dumps({"intrinsics": MATRIX.tolist(), "dist": [0] * 5}).encode(), MATRIX, [0] * 4),
    ),
)
def test_a_pinhole_in_each_dialect(file, matrix, lens):
    assert_map(map_of(file), opencvs(matrix, np.float64(lens)))


@pytest.mark.parametrize(
    ("file", "matrix", "count"),
    cases(
        (camchain(sensor("equidistant", FISHEYE)), MATRIX, 4),
        (vins("KANNALA_BRANDT", projection_parameters=KANNALA_BRANDT), MATRIX, 4),
        (colmap("OPENCV_FISHEYE", FISHEYE), MATRIX, 4),
        (colmap("RADIAL_FISHEYE", FISHEYE[:2], [540]), SQUARE, 2),
        (colmap("SIMPLE_RADIAL_FISHEYE", FISHEYE[:1], [540]), SQUARE, 1),
        (colmap("FISHEYE", []), MATRIX, 0),
        (transforms(lens=named(FISHEYE, IN_ORDER), camera_model="OPENCV_FISHEYE"), MATRIX, 4),
        (transforms(lens=named(FISHEYE, IN_ORDER), is_fisheye=True, p1=0, p2=0), MATRIX, 4),
        (gyroflow(), MATRIX, 4),
        (gyroflow(crop=1.25), WIDER, 4),
        (ros("equidistant", np.append(FISHEYE, 0)), MATRIX, 4),
        (stored(".yml", K=MATRIX, D=FISHEYE, camera_model="fisheye"), MATRIX, 4),
        ({"K": MATRIX} | named(FISHEYE, IN_ORDER), MATRIX, 4),
    ),
)
def test_a_fisheye_in_each_dialect(file, matrix, count):
    lens = FISHEYE * (np.arange(4) < count)
    assert_map(map_of(file), opencvs(matrix, lens, module=cv2.fisheye))


def test_the_option_makes_five_coefficients_a_fisheyes_only_for_the_source():
    padded = stored(".yml", K=MATRIX, D=np.append(FISHEYE, 0))
    assert_map(map_of(padded, model="fisheye"), opencvs(MATRIX, FISHEYE, module=cv2.fisheye))
    with pytest.raises(GeometryError, match="`to_camera` has 5 distortion coefficients"):
        map_of(padded, padded, model="fisheye")


@pytest.mark.parametrize(
    "file",
    [
        b"1 EQUIRECTANGULAR 640 480 640 480",
        transforms(camera_model="EQUIRECTANGULAR"),
        transforms(latlong=True),
    ],
    ids=["COLMAP", "nerfstudio", "instant-ngp"],
)
def test_a_panorama_in_each_dialect(file):
    assert read(file) == read({"model": "equirect", "width": 640, "height": 480})


def test_instant_ngps_angles_give_the_focal_lengths_and_its_centre_is_the_middle():
    unstated = dict.fromkeys(["fl_x", "fl_y", "cx", "cy"])
    file = transforms(**unstated, camera_angle_x=2 * np.arctan(0.5), y_fov=90)
    assert read(file).matrix == pytest.approx((640, 0, 319.5, 0, 240, 239.5, 0, 0, 1))


def test_a_frames_intrinsics_overrule_the_files():
    file = transforms({}, {"fl_x": 432, "fl_y": 426.4, "k1": 0}, {"camera_angle_x": np.pi / 2})
    assert_map(map_of(file, camera_name="images/0.png"), opencvs(MATRIX, LENS[:5]))
    assert_map(map_of(file, camera_name="images/1.png"), opencvs(WIDER, np.r_[0, LENS[1:5]]))
    assert read(file, camera_name="images/2.png").matrix[:5:4] == pytest.approx((320, 320))


def test_frames_that_agree_are_one_camera_under_any_of_their_names():
    file = transforms({"fl_x": 500}, {"fl_x": 500})
    assert read(file) == read(file, camera_name="images/1.png")
    assert read(file).matrix[0] == 500


def test_kittis_rectified_view_has_its_own_size():
    file = kitti(TURN, WIDER, (600, 300), names=["00", "02"])
    expected = opencvs(MATRIX, LENS[:5], TURN, WIDER, (600, 300))
    assert_map(map_of(file, camera_name="02"), expected)
    halved = map_of(file, camera_name="02", size=(320, 240), camera_resize="scale")
    assert_map(halved, (cv2.resize(expected, (300, 150)) + 0.5) / 2 - 0.5)


def test_an_anamorphic_profile_takes_squeezed_frames_and_stretches_them():
    expected = opencvs(MATRIX, FISHEYE, module=cv2.fisheye)
    expected[..., 0] = (expected[..., 0] + 0.5) * 0.75 - 0.5
    assert_map(map_of(gyroflow(input_horizontal_stretch=4 / 3), size=(480, 480)), expected)


@pytest.mark.parametrize("binning", [(1, 1), (2, 2), (2, 1)], ids=str)
@pytest.mark.parametrize("region", [(0, 0, 0, 0), (101, 50, 400, 300)], ids=str)
def test_a_sensor_mode_is_the_whole_map_cropped_and_binned(region, binning):
    rectified = {"R": TURN.ravel().tolist(), "P": np.c_[WIDER, [0, 0, 0]].ravel().tolist()}
    file = ros_echo(roi=roi(*region), binning_x=binning[0], binning_y=binning[1], **rectified)
    left, top, width, height = region if any(region) else (0, 0, *SIZE)
    size = width // binning[0], height // binning[1]
    cropped = opencvs(MATRIX, LENS[:5], TURN, WIDER)[top : top + height, left : left + width]
    expected = (cv2.resize(cropped, size) - [left, top] + 0.5) / binning - 0.5
    assert_map(map_of(file, size=size), expected)


def test_a_ros_ini_holds_a_pair():
    file = ros_ini("narrow_stereo/left") + ros_ini("narrow_stereo/right", turn=TURN, new=WIDER)
    assert_map(map_of(file, side="right"), opencvs(MATRIX, LENS[:5], TURN, WIDER))
    assert_map(map_of(file, camera_name="narrow_stereo/left"), opencvs(MATRIX, LENS[:5]))


@pytest.mark.parametrize(("shift", "right"), [(None, "cam1"), (-0.1, "cam1"), (0.1, "cam0")])
def test_the_shift_between_kalibrs_cameras_tells_their_sides(shift, right):
    pose = {"T_cn_cnm1": (np.eye(4) + shift * np.eye(4, k=3)).tolist()} if shift else {}
    file = camchain(sensor(), sensor(matrix=WIDER, **pose))
    assert read(file, side="right") == read(file, camera_name=right) != read(file, side="left")


def test_a_pairs_matrices_and_coefficients_of_the_same_names_are_told_apart():
    pair = {"K1": MATRIX, "D1": FOUR, "K2": WIDER, "D2": FOUR, "k2": 0.05, "p2": -0.002}
    assert_map(map_of(pair, camera_name="right"), opencvs(WIDER, FOUR))


def test_an_unsupported_camera_spoils_no_other():
    file = camchain(sensor(), sensor(camera_model="ds"))
    assert read(file, camera_name="cam0") == read(FAMILIES["Kalibr"])
    with pytest.raises(GeometryError, match="'cam1' of `camera` has the lens model 'ds'"):
        read(file, camera_name="cam1")


def test_the_name_picks_from_whichever_file_has_several():
    second = camchain(sensor(matrix=WIDER))
    assert_array_equal(map_of(OWN, PAIR, camera_name="cam1"), map_of(OWN, second))
    assert_array_equal(map_of(PAIR, OWN, camera_name="cam1"), map_of(second, OWN))
    assert_array_equal(map_of(PAIR, PAIR, camera_name="cam1"), map_of(second, second))


def test_the_library_takes_a_name_in_a_call_and_in_a_step():
    image = torch.rand(1, 1, *SIZE[::-1], generator=torch.Generator().manual_seed(0))
    alone, view = camchain(sensor(matrix=WIDER)), {"width": 16}
    plain = {"antialias": False, "backend": "reference"}
    expected = gk.reproject(image, alone, **view, **plain)
    assert_array_equal(gk.reproject(image, PAIR, camera_name="cam1", **view, **plain), expected)
    step = {"op": "reproject", "camera": PAIR, "camera_name": "cam1", **view}
    assert_allclose(gk.chain(image, [step], **plain), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("file", "model"),
    [
        *((camchain(sensor(camera_model=each)), each) for each in ("omni", "ds", "eucm")),
        (camchain(sensor("fov", LENS[:1])), "fov"),
        (colmap("FOV", [0.9]), "FOV"),
        (colmap("THIN_PRISM_FISHEYE", LENS[:8]), "THIN_PRISM_FISHEYE"),
        (transforms(camera_model="FISHEYE624"), "FISHEYE624"),
        (transforms(k4=0.01), "OPENCV with k4"),
        (transforms(ftheta_p0=0), "f-theta"),
        (transforms(equirectangular=True), "equal-area equirectangular"),
        *((vins(each), each) for each in ("MEI", "SCARAMUZZA")),
        *((gyroflow(distortion_model=each), each) for each in ("poly3", "ptlens")),
        (gyroflow(digital_lens="gopro_superview"), "gopro_superview"),
        (ros_echo(distortion_model="Mei"), "Mei"),
        (stored(".yml", K=MATRIX, D=FOUR, camera_model="omni"), "omni"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_lens_model_is_refused_by_its_name(file, model):
    with pytest.raises(GeometryError, match=f"'{model}', which is not supported"):
        read(file)


@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        (PAIR, {}, "Set `side` to left or right, or `camera_name` to one of 'cam0', 'cam1'"),
        (PAIR, {"camera_name": "cam2"}, "has no camera 'cam2'"),
        (PAIR, {"camera_name": "cam1", "side": "left"}, "Give only one"),
        (PAIR, {"camera_name": "cam1", "model": "fisheye"}, "says that it is pinhole"),
        (FAMILIES["Kalibr"], {"camera_name": "cam1"}, "It holds one camera, 'cam0'"),
        (FAMILIES["Kalibr"], {"side": "left"}, "not a stereo pair"),
        (b"".join(colmap(id=n) for n in range(10)), {}, "several cameras.*'7' and 2 more"),
        (colmap() + colmap(id=2), {"side": "left"}, "which of its cameras is the left one"),
        (colmap() * 2, {}, "two cameras with the id 1"),
        (colmap() + b"oops", {}, "'oops', which is no camera"),
        (colmap(lens=LENS[:3]), {}, "9 numbers in `OPENCV`. Give 10"),
        (transforms({}, {"cx": 1}), {}, "`camera_name` to one of 'images/0.png'"),
        (b"\n", {}, "it is empty"),
        (transforms(cx=None), {}, "lacks its `cx`"),
        (transforms(w=None), {}, "lacks its `w`"),
        (transforms(fl_x=None, camera_angle_x=50), {}, "in radians"),
        (transforms(is_fisheye=True), {}, "fisheye with `p1`, `p2`"),
        (vins(distortion_parameters=named(LENS[:5])), {}, "PINHOLE_FULL"),
        (vins(distortion_parameters=named(LENS[:3])), {}, "lacks its `p2`"),
        (b'cam0_calib: "left.yaml"', {}, "VINS-Fusion's settings.*'left.yaml'"),
        (b"P_rect_02: 9 0 1 0 0 9 1 0 0 0 1 0", {}, "not the `K_02`"),
        (gyroflow(interpolations={"24": {}}), {}, "zoom lens"),
        (ros_ini(lens=FISHEYE), {}, "Set `model`"),
        (ros_ini() * 2, {}, "two cameras named 'narrow_stereo'"),
        (ros_echo(K=[0] * 9, D=[], distortion_model=""), {}, "zeros. Calibrate the camera"),
        (ros_echo(roi=roi(400, 0, 400, 300)), {}, "no part of its 640×480 sensor"),
        (ros_echo(binning_x=1.5), {}, "binning 1.5×1"),
        (ros("equidistant"), {}, "5 distortion coefficients, and a fisheye has 4"),
        ({"model": "pinhole", "K": MATRIX, "radial_distortion": [1, 2]}, {}, "lacks its dist"),
        ({"K": MATRIX} | named(LENS[:6]), {}, "`k4` but no `k5`"),
        ({"K1": MATRIX, "D1": FOUR, "P1": ["x"]}, {"side": "left"}, "`P1` that is not all finite"),
        (named(FOUR), {}, "lacks its camera matrix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_file_is_refused_with_its_cure(file, options, cause):
    with pytest.raises(GeometryError, match=cause):
        read(file, **options)
