"""`reproject` beside OpenCV's maps, and calibrations as people have them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gridwarp_kernels as gk
from gridwarp_kernels._ops.cameras import make_map
from gridwarp_kernels.geometry import CameraChoice, ViewMap, plan_views, read_cameras
from tests.calibrations import (
    FILES,
    FISHEYE,
    LENS,
    MATRIX,
    OWN,
    SIZE,
    fit_rational_model,
    gpano,
    opencvs,
    ros,
    stored,
)

REAL = Path(__file__).parents[3] / "shared/data/cameras/left_intrinsics.yml"
TURN = cv2.Rodrigues(np.array([0.03, -0.05, 0.02]))[0]
MOST_ERROR = 0.002
PIXELS = np.dstack(np.indices(SIZE[::-1])[::-1])
PANORAMA = torch.rand(1, 2, 32, 64, generator=torch.Generator().manual_seed(0))
EQUIRECT = {"model": "equirect"}


def map_of(camera, to_camera=None, side=None, model=None, camera_name=None, size=SIZE, **view):
    given = {"camera": camera} | ({"to_camera": to_camera} if to_camera else {})
    cameras = read_cameras(given, CameraChoice(side, model, camera_name))
    which = ViewMap(plan_views(size[::-1], *cameras, **view))
    list(which.fill(maps := np.empty(which.shape, which.dtype)))
    [map] = maps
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
    assert_allclose(map_of(camera, camera), PIXELS, atol=1e-4)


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
    view["antialias"] = False
    behind, mask = target(gk.reproject, panorama, "equirect", yaw=180, **view)
    ahead, _ = target(gk.reproject, panorama.roll(8, -1), "equirect", **view)
    assert_allclose(behind, ahead, atol=1e-4)
    assert mask.all()


@pytest.mark.parametrize(
    "view",
    [
        {"fov": 90, "yaw": 180, "roll": 30},
        {"fov": 90, "pitch": 90},
        {"fov": 90, "pitch": -60, "yaw": 170},
        {"pitch": 40},
        # The seam runs between the two outermost columns.
        {"fov": 90, "yaw": 135.8},
        {"yaw": 1.4},
        {"yaw": -1.4},
    ],
    ids=str,
)
def test_antialiasing_smears_no_seam_or_pole(view):
    latitude, longitude = (np.indices((128, 256)) + 0.5) * np.pi / 128
    waves = np.sin(np.sin(latitude) * (5 * np.sin(longitude) + 3 * np.cos(longitude)) + 1)
    panorama = torch.tensor(waves, dtype=torch.float32)[None, None]
    plain = gk.reproject(panorama, "equirect", antialias=False, **view)
    assert_allclose(gk.reproject(panorama, "equirect", **view), plain, rtol=0, atol=0.02)


def test_a_smaller_view_is_antialiased_by_default():
    stripes = torch.tensor([0.0, 0.5, 1.0]).repeat(214)[:640].expand(1, 1, 480, 640)
    assert gk.reproject(stripes, OWN, width=160)[..., 5:-5, 5:-5].std() < 0.04
    assert gk.reproject(stripes, OWN, width=160, antialias=False)[..., 5:-5, 5:-5].std() > 0.2


def test_a_fill_pads_the_view():
    turned = gk.reproject(torch.ones(1, 1, 480, 640), OWN, yaw=20, fill=7)
    assert turned[0, 0, 240, [0, -1]].tolist() == pytest.approx([1, 7])


def test_rays_behind_the_camera_or_past_its_fold_are_unknown():
    assert np.isnan(map_of(OWN, yaw=180)).all()
    row = map_of(OWN | {"distortion": [-0.3, 0, 0, 0, 0]}, fov=150)[240, :, 0]
    radius = np.abs(np.arange(640) - 319.5) / 320 * np.tan(np.radians(75))
    assert (np.isnan(row) == (radius > 0.9**-0.5)).all()


def test_a_wide_dip_is_a_fold_though_the_curve_rises_again():
    for lens in ([-0.4, 0.05, 0, 0, 0], [-0.4, 0.05, 0, 0, 0, 1e-9, 0, 0]):
        row = map_of(OWN | {"distortion": lens}, fov=150)[240, :, 0]
        radius = np.abs(np.arange(640) - 319.5) / 320 * np.tan(np.radians(75))
        assert (np.isnan(row) == (radius**2 > 2.4 - 1.76**0.5)).all()


def test_a_pole_that_no_zero_cancels_is_a_fold():
    row = map_of(OWN | {"distortion": [0, 0, 0, 0, 0, -1, 0, 0]}, fov=120)[240, :, 0]
    assert (np.isnan(row) == (np.abs(np.arange(640) - 319.5) / 320 * 3**0.5 > 1)).all()


@pytest.mark.parametrize("gap", [1e-3, -1e-3, 1e-5, -1e-5, 1e-9, -1e-9, 0])
def test_a_ring_is_bridged_and_the_fold_beyond_it_is_cut(gap):
    # The gain is (1 - 0.3 r²) (1 - r² / zero²) / (1 - r² / pole²), with the pole at 0.4.
    zero = (0.4 + gap) ** -2
    rational = OWN | {"distortion": [-0.3 - zero, 0.3 * zero, 0, 0, 0, -(0.4**-2), 0, 0]}
    plain = OWN | {"distortion": [-0.3, 0, 0, 0, 0]}
    found, expected = map_of(rational, fov=100), map_of(plain, fov=100)
    assert (np.isnan(found) != np.isnan(expected)).mean() < 0.001 < np.isnan(expected).mean()
    # At the ring's edge, the pair itself moves a pixel by this much.
    assert np.nanmax(np.abs(found - expected)) < 540 * 0.4 * abs(gap) ** 0.5 + MOST_ERROR


def assert_whole_and_smooth(matrix, lens, size):
    """Check a rational lens as the source and as the target."""
    camera, pixels = {"matrix": matrix, "distortion": lens}, PIXELS[: size[1], : size[0]]
    found, expected = map_of(camera, size=size), opencvs(matrix, lens, size=size)
    for steps in (np.diff(found[..., 0], axis=1), np.diff(found[..., 1], axis=0)):
        assert ((steps > 0) & (steps < 2)).all()

    rays = (pixels - matrix[:2, 2]) / matrix.diagonal()[:2]
    poles = np.sqrt(np.roots([*lens[:4:-1], 1]) + 0j)
    is_away = np.abs(np.linalg.norm(rays, axis=-1)[..., None] - poles).min(-1) > 0.05
    assert_allclose(found[is_away], expected[is_away], rtol=0, atol=MOST_ERROR)

    # A fit may stop short of the frame's corners. No ray lands beyond the peak of its curve.
    line = np.c_[np.linspace(0, 2, 2001), np.zeros(2001), np.ones(2001)]
    line = line[np.abs(line[:, :1] - poles).min(-1) > 0.05]
    radii = cv2.projectPoints(line, np.zeros(3), np.zeros(3), np.eye(3), lens)[0][:, 0, 0]
    peak = radii[np.append(np.diff(radii) > 0, False).argmin()]
    is_reached = np.linalg.norm(rays, axis=-1) < 0.98 * peak
    assert is_reached.mean() > 0.95
    through_itself = map_of(camera, camera, size=size)
    assert_allclose(through_itself[is_reached], pixels[is_reached], rtol=0, atol=1e-4)


def test_an_oak_ds_rational_lens_keeps_the_whole_picture():
    matrix = np.array([[196.505, 0, 126.87], [0, 196.505, 125.85], [0, 0, 1]])
    above, below = [-4.8608289, 17.2819767, -25.1722507], [-4.9436474, 17.5144253, -25.29076]
    lens = np.array([*above[:2], 0.0002038, 0.0010251, above[2], *below])
    assert_whole_and_smooth(matrix, lens, (250, 250))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.lengthy) for seed in range(6, 100))]
)
def test_a_fit_of_the_rational_model_keeps_the_whole_picture(seed):
    matrix, lens = fit_rational_model(seed)
    assert_whole_and_smooth(matrix * [[0.5], [0.5], [1]], lens, (320, 240))


def test_a_lens_that_is_nearly_flat_in_a_ring_has_no_holes_as_a_target():
    zero, pole = (complex(0.4 + gap, 0.002) ** -2 for gap in (-1.1e-5j, 0))
    above, below = ([-2 * root.real, abs(root) ** 2] for root in (zero, pole))
    camera = OWN | {"distortion": [*above, -1.5e-3, -1e-3, 0, *below, 0]}
    assert_allclose(map_of(camera, camera), PIXELS, rtol=0, atol=1e-4)


WIDE = {"model": "fisheye", "matrix": [[114.3, 0, 199.5], [0, 114.3, 199.5], [0, 0, 1]]}


def test_a_fisheye_sees_behind_itself():
    found = map_of(WIDE, b"equirect", size=(400, 400), width=360, height=181)[90]
    longitude = np.radians(np.arange(360) - 179.5)
    assert_allclose(found, np.c_[199.5 + 114.3 * longitude, [199.5] * 360], rtol=0, atol=1e-4)
    assert np.isnan(map_of(WIDE, size=(400, 400), yaw=180, fov=1, width=1, height=1)).all()


def test_a_fisheyes_view_reaches_behind_it_up_to_its_fold():
    camera = WIDE | {"distortion": [-0.08, 0, 0, 0], "width": 401, "height": 401}
    camera["matrix"] = [[114.3, 0, 200], [0, 114.3, 200], [0, 0, 1]]
    angle = np.radians(map_of(b"equirect", camera, size=(360, 180))[200, :, 0] - 179.5)
    radius, fold = (np.arange(401) - 200) / 114.3, 0.24**-0.5
    is_seen = np.abs(radius) < fold * 2 / 3
    assert (np.isfinite(angle) == is_seen).all()
    assert np.degrees(np.nanmax(angle)) > 110
    assert_allclose((angle - 0.08 * angle**3)[is_seen], radius[is_seen], rtol=0, atol=1e-6)


def test_a_pinholes_skew_shears_its_image():
    skewed = MATRIX + np.array([[0, 9, 0], [0, 0, 0], [0, 0, 0]])
    expected = opencvs(MATRIX, LENS[:5])
    expected[..., 0] += 9 * (expected[..., 1] - MATRIX[1, 2]) / MATRIX[1, 1]
    found = map_of(OWN | {"matrix": skewed}, {"matrix": MATRIX})
    assert_allclose(found, expected, rtol=0, atol=MOST_ERROR)
    assert_allclose(map_of({"matrix": skewed}), PIXELS, rtol=0, atol=1e-4)


def test_a_fisheyes_skew_is_opencvs_alpha():
    camera = {"model": "fisheye", "matrix": MATRIX.copy(), "distortion": FISHEYE}
    camera["matrix"][0, 1] = 0.02 * MATRIX[0, 0]
    rays = (PIXELS - MATRIX[:2, 2]) / MATRIX.diagonal()[:2]
    expected = cv2.fisheye.distortPoints(rays.reshape(-1, 1, 2), MATRIX, FISHEYE, alpha=0.02)
    found = map_of(camera, {"matrix": MATRIX})
    assert_allclose(found, expected.reshape(found.shape), rtol=0, atol=MOST_ERROR)
    assert_allclose(map_of(camera, camera), PIXELS, rtol=0, atol=1e-4)


CROPS = {
    "band": (0, 8, 64, 16),
    "sky": (16, 0, 64, 16),
    "window": (20, 4, 30, 20),
    "across the seam": (50, 4, 30, 20),
    "from a negative column": (-14, 4, 30, 20),
}


def cropped(left, top, width, height):
    return PANORAMA.roll(-left, -1)[..., top : top + height, :width]


@pytest.mark.parametrize("crop", CROPS.values(), ids=CROPS)
def test_a_cropped_panorama_has_its_place_on_the_sphere(crop):
    left, top, width, height = crop
    whole, mask = gk.reproject(
        cropped(*crop), EQUIRECT | gpano(*crop), "equirect", fill=7, mask=True
    )
    is_shown = torch.zeros(32, 64, dtype=torch.bool)
    is_shown[top : top + height, :width] = True
    is_shown = is_shown.roll(left, -1)
    assert (mask == is_shown).all()
    assert_allclose(whole, PANORAMA.where(is_shown, 7), atol=1e-5)


@pytest.mark.parametrize("crop", CROPS.values(), ids=CROPS)
def test_a_cropped_panorama_stays_one_and_can_be_the_view(crop):
    camera = EQUIRECT | gpano(*crop)
    assert_allclose(gk.reproject(cropped(*crop), camera), cropped(*crop), atol=1e-5)
    assert_allclose(gk.reproject(PANORAMA, "equirect", camera), cropped(*crop), atol=1e-5)


def test_a_view_of_a_cropped_panorama_is_that_of_the_full_one():
    for name, yaw in [("band", 180), ("window", 10), ("across the seam", 180)]:
        crop, view = CROPS[name], {"fov": 60, "yaw": yaw}
        found = gk.reproject(cropped(*crop), EQUIRECT | gpano(*crop), **view)
        assert_allclose(found, gk.reproject(PANORAMA, "equirect", **view), atol=1e-5)


@pytest.mark.parametrize("size", [(320, 240), (1280, 960), (427, 320), (426, 320)])
@pytest.mark.parametrize("lens", [("plumb_bob", LENS[:5]), ("equidistant", FISHEYE)])
def test_a_scaled_calibration_gives_the_same_view(lens, size):
    camera = ros(*lens, TURN, MATRIX * [[0.8, 1, 1.05], [1, 0.8, 1], [1, 1, 1]])
    expected = (cv2.resize(map_of(camera), size) + 0.5) * size / SIZE - 0.5
    found = map_of(camera, size=size, camera_resize="scale")
    assert_allclose(found[1:-1, 1:-1], expected[1:-1, 1:-1], rtol=0, atol=0.005)


def test_a_stated_size_vouches_for_a_centre_outside_the_image():
    camera = OWN | {"width": 300, "height": 200}
    expected = opencvs(MATRIX, LENS[:5], size=(300, 200))
    assert_allclose(map_of(camera, size=(300, 200)), expected, rtol=0, atol=MOST_ERROR)


@pytest.mark.parametrize(
    ("camera", "size", "options", "cause"),
    [
        (
            OWN,
            (320, 240),
            {},
            r"\(331.5, 236.25\) is outside the 320×240 image. Add.*camera_resize",
        ),
        (OWN, (480, 360), {}, "far from the middle of the 480×360 image"),
        (OWN, (1280, 960), {}, "far from the middle of the 1280×960 image"),
        (OWN, (320, 240), {"camera_resize": "scale"}, "cannot be scaled. Add the `width`"),
        (FILES["ros"], (320, 240), {}, "Set `camera_resize=scale`"),
        (FILES["ros"], (640, 360), {"camera_resize": "scale"}, "same aspect"),
        (FILES["ros"], (640, 484), {"camera_resize": "scale"}, "same aspect"),
        (FILES["ros"], (320, 240), {"camera_resize": "keep"}, "camera_resize"),
        ("equirect", (64, 32), {"to_camera": OWN}, "`to_camera` states no size"),
        (EQUIRECT | gpano(0, 8, 64, 16), (64, 32), {}, "calibrated for 64×16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_calibration_for_another_size_is_refused(camera, size, options, cause):
    with pytest.raises(ValueError, match=cause):
        gk.reproject(torch.zeros(1, 1, *size[::-1]), camera, **options)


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
        (stored(".yml", K=MATRIX, D=FISHEYE, xi=1.2), {}, "omnidirectional"),
        (EQUIRECT | {"GPano:CroppedAreaTopPixels": 8}, {}, "Give `CroppedAreaLeftPixels`"),
        (EQUIRECT | gpano(0, 20, 64, 16), {}, "not within its full panorama"),
        (EQUIRECT | gpano(0, 0, 70, 16), {}, "wider than its full panorama"),
        (OWN, {"rotation": np.ones((3, 3))}, "rotation"),
        (OWN, {"rotation": TURN, "yaw": 3}, "rotation"),
        (OWN, {"fov": 180}, "fov"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_calibration_is_refused_by_its_cause(camera, options, cause):
    with pytest.raises(ValueError, match=cause):
        gk.reproject(torch.zeros(1, 1, 4, 6), camera, **options)


@pytest.mark.parametrize(
    ("part", "size", "view"),
    [
        (
            None,
            (64, 32),
            {"width": 37, "height": 21, "fov": 150, "yaw": 170, "pitch": 70, "roll": 5},
        ),
        (None, (64, 32), {"rotation": np.stack([TURN, TURN.T])}),
        (None, (40_000, 20_000), {"width": 19, "yaw": -100, "pitch": -20}),
        ((0.8, 0.3, 0.4, 0.5), (64, 40), {"width": 33, "fov": 140, "yaw": 130, "pitch": 11}),
    ],
    ids=["over the seam and a pole", "turned twice", "in fp64", "cropped"],
)
def test_the_kernels_map_of_a_panorama_is_the_geometrys(target, part, size, view):
    [camera] = read_cameras({"camera": EQUIRECT}, CameraChoice(None, None, None))
    which = ViewMap(plan_views(size[::-1], camera, part=part, **view))
    list(which.fill(expected := np.empty(which.shape, which.dtype)))
    found = make_map(which, torch.device(target.device), target.backend).cpu().numpy()
    assert which.is_of_a_panorama
    assert np.isnan(expected).any() == bool(part)
    assert_allclose(found, expected, rtol=0, atol=1e-8 if size[0] > 64 else 4e-6)
