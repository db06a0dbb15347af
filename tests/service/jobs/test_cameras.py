"""`/v1/reproject`. The maps themselves are checked in tests/kernels/test_cameras.py."""

import io
import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import gridwarp
from gridwarp._cli import app
from tests.calibrations import (
    FILES,
    FISHEYE,
    LENS,
    MATRIX,
    OWN,
    camchain,
    gpano,
    opencvs,
    sensor,
    stored,
)
from tests.service.forms import assert_problem, make_image, post, result_of

FRAME = cv2.GaussianBlur(make_image(480, 640), (9, 9), 2)
PAIR = camchain(sensor(lens=LENS[:4] / 2), sensor())


@pytest.mark.parametrize("kind", ["yaml", "npz", "path", "dict"])
def test_undistorting_is_opencvs(client, tmp_path, kind):
    (tmp_path / "left.yml").write_bytes(FILES["ros"])
    camera = {**FILES, "path": tmp_path / "left.yml", "dict": OWN | {"matrix": MATRIX}}[kind]
    expected = cv2.remap(FRAME, opencvs(MATRIX, LENS[:5]), None, cv2.INTER_LINEAR)
    found = client.reproject(FRAME, camera, antialias=False).numpy()
    assert cv2.absdiff(found, expected).max() <= 1


def test_a_name_picks_a_camera_in_a_call_and_in_a_step(client):
    maps = opencvs(MATRIX, LENS[:4] / 2), opencvs(MATRIX, LENS[:4])
    for name, map in zip(("cam0", "cam1"), maps, strict=True):
        expected = cv2.remap(FRAME, map, None, cv2.INTER_LINEAR)
        steps = gridwarp.Steps().reproject(PAIR, camera_name=name)
        for found in (
            client.reproject(FRAME, PAIR, camera_name=name, antialias=False),
            client.chain(FRAME, steps, antialias=False),
        ):
            assert cv2.absdiff(found.numpy(), expected).max() <= 1


def test_the_manuals_command_picks_a_camera(server, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/cameras.md").read_text()
    [(file, line)] = re.findall(r"```yaml\n(.*?)```\s+```sh\ngridwarp (.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("camchain.yaml").write_text(file)
    Image.fromarray(frame := cv2.resize(FRAME, (512, 512))).save("frame.png")
    assert not app([*line.split(), "--no-antialias", "--url", server.url], standalone_mode=False)
    matrix = np.array([[190.4, 0, 252.6], [0, 190.4, 254.9], [0, 0, 1]])
    lens = np.array([0.003, 0.002, -0.003, 0.0003])
    map = opencvs(matrix, lens, size=(512, 512), module=cv2.fisheye)
    expected = cv2.remap(frame, map, None, cv2.INTER_LINEAR)
    assert_allclose(Image.open("undistorted.png"), expected, atol=1)


def test_a_name_picks_a_target_on_the_command_line(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FRAME).save("frame.png")
    (tmp_path / "own.yaml").write_bytes(camchain(sensor()))
    (tmp_path / "pair.yaml").write_bytes(PAIR)
    line = "reproject frame.png --camera own.yaml --to-camera pair.yaml --camera-name cam1 -o a.png"
    assert not app([*line.split(), "--no-antialias", "--url", server.url], standalone_mode=False)
    assert_array_equal(Image.open("a.png"), FRAME)


def test_a_calibration_is_scaled_to_a_smaller_frame(client):
    frame = FRAME[::2, ::2].copy()
    halved = np.array([[270, 0, 165.5], [0, 266.5, 117.875], [0, 0, 1]])
    expected = client.reproject(frame, OWN | {"matrix": halved}).numpy()
    assert_array_equal(
        client.reproject(frame, FILES["ros"], camera_resize="scale").numpy(), expected
    )


def test_the_map_is_made_once_and_stored(server):
    def fields_after(yaw):
        reply = post(server, "reproject", image=FRAME, camera=json.dumps(OWN), yaw=yaw, width=9)
        return result_of(reply), server.info()["cached_maps"]["count"]

    (first, count), (again, same), (_, more) = map(fields_after, [1.5, 1.5, 2.5])
    assert (same, more) == (count, count + 1)
    assert_array_equal(again, first)


def test_the_worker_makes_a_panoramas_maps(server, client):
    panorama, before = FRAME[:32, :64].copy(), server.info()["cached_maps"]["count"]
    quarter, _ = cv2.Rodrigues(np.array([0, -np.pi / 2, 0]))
    for _ in range(2):  # The second finds the first's plan.
        turned = client.reproject(panorama, "equirect", rotation=np.stack([quarter, quarter.T]))
        assert_array_equal(turned.numpy(), [np.roll(panorama, by, axis=1) for by in (-16, 16)])
    assert server.info()["cached_maps"]["count"] == before


def test_each_image_of_a_list_has_its_own_camera(client):
    cameras = [OWN, OWN | {"distortion": []}]
    bent, ideal = client.reproject([FRAME, FRAME], cameras, mask=True)
    assert_array_equal(ideal.numpy(), FRAME)
    assert_array_equal(bent.numpy(), client.reproject(FRAME, OWN).numpy())


def test_a_panorama_turns_without_a_seam(each_server):
    panorama = make_image(8, 16)
    turned = result_of(post(each_server, "reproject", image=panorama, camera="equirect", yaw=11.25))
    assert_allclose(turned, panorama / 2 + np.roll(panorama, -1, axis=1) / 2, atol=0.51)


def test_a_fisheye_unwraps_into_a_panorama(client):
    fisheye = {"model": "fisheye", "matrix": [[20, 0, 32], [0, 20, 32], [0, 0, 1]]}
    result = client.reproject(make_image(65, 65), fisheye, "equirect", width=72, mask=True)
    assert result.mask[18].tolist() == [False] * 18 + [True] * 36 + [False] * 18
    wider = fisheye | {"matrix": [[18, 0, 32], [0, 18, 32], [0, 0, 1]]}
    result = client.reproject(make_image(65, 65), wider, "equirect", width=72, mask=True)
    assert result.mask[18].tolist() == [False] * 16 + [True] * 40 + [False] * 16


def tagged_png(pixels, tags):
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in tags.items())
    (info := PngInfo()).add_itxt("XML:com.adobe.xmp", f"<rdf:Description {attributes}/>")
    Image.fromarray(pixels).save(file := io.BytesIO(), "png", pnginfo=info)
    return file.getvalue()


@pytest.mark.parametrize("scale", [1, 10], ids=["as cropped", "resized since"])
def test_a_panoramas_tags_say_which_part_it_shows(client, scale):
    full = make_image(32, 64)
    crop = np.roll(full, -50, axis=1)[4:24, :30]
    file = tagged_png(crop, {name: scale * value for name, value in gpano(50, 4, 30, 20).items()})
    view = {"fov": 60, "yaw": 180, "format": "npy"}
    expected = client.reproject(full, "equirect", **view).numpy()
    assert cv2.absdiff(client.reproject(file, "equirect", **view).numpy(), expected).max() <= 1
    assert_array_equal(client.reproject(file, "equirect").numpy(), crop)
    ahead = client.reproject(file, "equirect", fov=60, fill=9, format="npz", mask=True)
    assert (ahead.numpy() == 9).all()
    assert not ahead.mask.any()


def test_a_camera_that_states_its_part_overrules_the_tags(client):
    pixels = make_image(16, 32)
    camera = {"model": "equirect"} | gpano(0, 0, 32, 16, full=(32, 16))
    turned = client.reproject(tagged_png(pixels, gpano(0, 8, 32, 16)), camera, yaw=90)
    assert_array_equal(turned.numpy(), np.roll(pixels, -8, axis=1))


def test_the_images_gradient(client):
    grad = make_image(8, 16).astype(np.float32)
    gradients = client.backward("reproject", grad, "equirect", yaw=90, grad=grad)
    assert list(gradients) == ["image"]
    assert_allclose(gradients["image"], np.roll(grad, 4, axis=1), atol=1e-3)


@pytest.mark.parametrize(
    ("form", "status", "code", "cause"),
    [
        ({"camera": stored(".yml", D=LENS)}, 422, "invalid_camera", "lacks its camera matrix"),
        ({"camera": stored(".xml", K=MATRIX, D=FISHEYE)}, 422, "invalid_camera", "Set `model`"),
        ({"camera": PAIR}, 422, "invalid_camera", "`camera_name` to one of 'cam0', 'cam1'"),
        ({"camera": "left.yml"}, 422, "invalid_camera", "the content of"),
        ({"camera": FILES["yaml"]}, 422, "size_mismatch", "640×480, but the image is 17×12"),
        ({"camera": json.dumps(OWN)}, 422, "size_mismatch", "`camera_resize=scale`"),
        ({"camera": "equirect", "to_camera": "{"}, 422, "invalid_camera", "`to_camera`"),
        ({"camera": "equirect", "fov": 180}, 422, "invalid_option", "fov"),
        ({"camera": "equirect", "width": 10**6}, 413, "too_large", "max_pixels"),
        ({"camera": b" " * 2**21}, 413, "too_large", "calibration"),
        ({}, 422, "missing_part", "`camera`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_is_refused_by_its_cause(server, form, status, code, cause):
    assert_problem(post(server, "reproject", image=make_image(), **form), status, code, cause)
