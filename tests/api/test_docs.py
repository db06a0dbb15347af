"""Run the code in the docs as it stands there, with only the server's address changed."""

import random
import re
import shlex
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from gridwarp._cli.commands import app
from tests.api import clips
from tests.calibrations import stored

DOCS = Path(__file__).parents[2] / "docs"
SIZE = WIDTH, HEIGHT = clips.WIDTH, clips.HEIGHT
BILINEAR = Image.Resampling.BILINEAR
CAMERA = np.array([[60.0, 0, WIDTH / 2], [0, 60, HEIGHT / 2], [0, 0, 1]])
LENSES = {"left": np.array([-0.3, 0.1, 0, 0, 0]), "right": np.array([-0.1, 0, 0, 0, 0])}
TURN = cv2.Rodrigues(np.array([0.0, 0.02, 0.01]))[0]


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Run a page's blocks, or one section's, in a folder of the files that they name."""
    monkeypatch.chdir(tmp_path)
    write_inputs()

    def run(page, section=""):
        text = (DOCS / page).read_text()
        if section:
            text = text.split(f"\n## {section}")[1].split("\n## ")[0]
        text = text.replace("http://localhost:8000", server.url)
        text = text.replace("grpc://localhost:50051", server.grpc_url)
        text = text.replace("unix:///run/gridwarp.sock", server.socket_url)
        blocks, names = re.findall(r"```(python|sh|json|jsonl)\n(.*?)```", text, re.DOTALL), {}
        assert blocks
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page, "exec"), names)
                continue
            if language.startswith("json"):
                Path("steps.json" if language == "json" else "jobs.jsonl").write_text(code)
                continue
            lines = code.replace("\\\n", "").splitlines()
            for line in filter(None, (shlex.split(line, comments=True) for line in lines)):
                if line[1] not in ("serve", "doctor"):
                    url = [] if "--url" in line else ["--url", server.url]
                    assert not app([*line[1:], *url], standalone_mode=False), line
        return names

    return run


def write_inputs():
    """A clip that moves right by two pixels a frame, some photos, and a scan with its labels."""
    rng = np.random.default_rng(0)
    scene = cv2.GaussianBlur(rng.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8), (9, 9), 2)
    frames = [np.roll(scene, 2 * step, axis=1) for step in range(3)]
    flow = np.full((HEIGHT, WIDTH, 2), [2, 0], np.float32)
    for folder in ("frames", "flows", "photos"):
        Path(folder).mkdir()
    clips.write_clip("clip.mp4", [0, 40, 80], pictures=frames)
    for number, frame in enumerate(frames, 1):
        for name in (f"frame{number}.png", f"frames/frame{number}.png"):
            Image.fromarray(frame).save(name)
    for name in ("flow.flo", "flows/1.flo", "flows/2.flo"):
        cv2.writeOpticalFlow(name, flow)
    photo = Image.fromarray(rng.integers(256, size=(300, 500, 3), dtype=np.uint8))
    for name in ("a.jpg", "b.jpg", "c.png", "photo.jpg", "photos/a.jpg", "photos/c.jpg"):
        photo.save(name)
    Path("photos/b.jpg").write_bytes(b"junk")
    template = np.array([[38, 52], [74, 52], [56, 72], [42, 92], [70, 92]])
    np.save("landmarks", [np.add(template, [20, 10]), np.add(2 * template, [200, 40])])
    pair = {}
    for number, (side, lens) in enumerate(LENSES.items(), 1):
        Image.fromarray(frames[number]).save(f"{side}.png")
        Path(f"{side}.yml").write_bytes(stored(".yml", K=CAMERA, D=lens))
        own = {"M": CAMERA, "D": lens, "R": TURN, "P": CAMERA}
        pair |= {f"{name}{number}": value for name, value in own.items()}
    Path("stereo.yml").write_bytes(stored(".yml", **pair))
    np.save("map", flow)
    np.save("depth", rng.random((HEIGHT, WIDTH), np.float32))
    Image.fromarray(scene[..., 0] // 8).save("mask.png")
    masks = np.zeros((2, 640, 640), bool)
    masks[0, 192:320, 64:384] = True
    np.savez("found", boxes=[[64, 192, 384, 320], [0, 128, 640, 512]], masks=masks)
    np.save("scan", rng.random((6, 7, 8), np.float32))
    np.save("labels", rng.integers(5, size=(6, 7, 8)))
    np.save("displacement", np.full((6, 7, 8, 3), [0, 0, 0.75], np.float32))


def test_face_crops(run):
    faces = run("recipes.md", "Face crops")["faces"]
    photo = np.asarray(Image.open("photo.jpg"))
    tent = np.array([0.25, 0.5, 0.25])  # The second face is halved.
    smooth = cv2.sepFilter2D(photo, cv2.CV_32F, tent, tent)
    crops = np.stack([photo[10:122, 20:132], smooth[40:264:2, 200:424:2]]).transpose(0, 3, 1, 2)
    assert faces.dtype == np.float16
    assert_allclose(faces, crops / 127.5 - 1, atol=1e-3)


def test_letterboxing(run):
    names = run("recipes.md", "Letterboxing")
    expected = ImageOps.pad(Image.open("photo.jpg"), (640, 640), BILINEAR, (114,) * 3)
    assert names["pixels"].shape == (2, 3, 640, 640)
    assert_allclose(names["pixels"][0].permute(1, 2, 0) * 255, expected, atol=1.01)
    assert_allclose(names["boxes"], [[50, 50, 300, 150], [0, 0, 500, 300]], atol=1e-9)
    expected = np.zeros((2, 300, 500), bool)
    expected[0, 50:150, 50:300] = True
    assert_array_equal(names["masks"], expected, strict=True)


@pytest.mark.parametrize("count", [2, 0])
def test_editing_faces(run, count):
    np.save("landmarks", np.load("landmarks.npy")[:count])
    Image.fromarray(np.full((300, 500, 3), 55, np.uint8)).save("photo.jpg")
    run("recipes.md", "Editing faces")
    edited = np.array(Image.open("edited.png"))
    for rows, columns in [(slice(10, 122), slice(20, 132)), (slice(39, 264), slice(199, 424))][
        :count
    ]:
        face = edited[rows, columns]
        assert (face[9:-9, 9:-9] == 200).all()
        assert 55 < face[50, 3, 0] < face[50, 5, 0] < 200
        face[:] = 55
    assert (edited == 55).all()


@pytest.mark.parametrize("seed", range(2))
def test_augmenting(run, seed):
    """Every target holds its own coordinates, so each says where its pixels came from."""
    y, x = np.indices((HEIGHT, WIDTH), np.uint8)
    Image.fromarray(np.dstack([x, y, y]) * 4).save("frame1.png")
    Image.fromarray(x).save("mask.png")
    np.save("depth", y + np.float32(1))
    random.seed(seed), np.random.seed(seed)
    names = run("recipes.md", "Augmenting")
    for (x, y), moved in zip(names["keypoints"], names["moved_keypoints"], strict=True):
        at = tuple(np.rint(moved[::-1]).astype(int))
        assert_allclose(names["image"][at][:2] / 4, (x, y), atol=0.3)
        assert_allclose((names["mask"][at], names["depth"][at] - 1), (x, y), atol=0.5)
    assert_array_equal(names["mask"] == 255, names["depth"] == 0)


def test_a_dual_fisheye(run):
    """A direction's colour is its three components."""
    y, x = (np.indices((480, 480)) - 239.5) * np.radians(200) / 480
    angle = np.hypot(x, y)
    ahead = np.dstack([x * np.sin(angle) / angle, y * np.sin(angle) / angle, np.cos(angle)])
    is_lit = angle[..., None] < np.radians(100)
    circles = [(128 + 120 * rays) * is_lit for rays in (ahead, ahead * [-1, 1, -1])]
    Image.fromarray(np.hstack(circles).round().astype(np.uint8)).save("dual.png")
    run("recipes.md", "A dual")
    latitude, longitude = np.radians((np.indices((360, 720)).T - [179.5, 359.5]).T / 2)
    level = np.cos(latitude)
    rays = np.dstack([level * np.sin(longitude), np.sin(latitude), level * np.cos(longitude)])
    assert_allclose(Image.open("sphere.png"), 128 + 120 * rays, atol=1.5)


def test_a_scanned_page(run):
    corners = np.array([[130, 20], [330, 35], [350, 280], [110, 270]])
    cv2.imwrite("photo.jpg", cv2.fillPoly(np.zeros((300, 500), np.uint8), [corners], 255))
    run("recipes.md", "A scanned page")
    page = np.asarray(Image.open("page.png"))
    assert (page.shape, page[2:-2, 2:-2].min() > 230) == ((297, 210), True)


def test_stereo_rectification(run):
    run("recipes.md", "Stereo")
    for side, lens in LENSES.items():
        map, _ = cv2.initUndistortRectifyMap(CAMERA, lens, TURN, CAMERA, SIZE, cv2.CV_32FC2)
        expected = cv2.remap(cv2.imread(f"{side}.png"), map, None, cv2.INTER_LINEAR)
        assert cv2.absdiff(cv2.imread(f"rectified-{side}.png"), expected).max() <= 1
    assert len(clips.frames_of("undistorted.mp4")) == 3


def test_a_panorama_view(run):
    longitude, latitude = np.meshgrid(np.arange(360) + 0.5, np.arange(180)[::-1])
    cv2.imwrite(
        "panorama.png", np.dstack([np.abs(longitude - 180), latitude, latitude]).astype("u1")
    )
    run("recipes.md", "A view")
    view = cv2.imread("view.png")
    assert view.shape == (180, 320, 3)
    assert_allclose(view[90, 159:161, :2], [[179, 99]] * 2, atol=1)


def test_stabilising(run):
    """A scene that moves by 12 pixels a frame, seen through a lens."""
    camera, lens = CAMERA * [[10], [10], [1]], LENSES["left"]
    recorded = np.indices((640, 480), np.float32).T.reshape(-1, 1, 2)
    straight = cv2.undistortPoints(recorded, camera, lens, P=camera).reshape(480, 640, 2)

    def scene(places):
        return np.dstack([128 + 100 * np.sin(places / 15).prod(axis=-1)] * 3).astype(np.uint8)

    frames = [scene(straight - [12 * step, 0]) for step in range(3)]
    clips.write_clip("clip.mp4", [0, 40, 80], pictures=frames, size=(640, 480))
    Path("left.yml").write_bytes(stored(".yml", K=camera, D=lens))
    rays = np.array([[x + 12 * step, y, 1] for step in range(3) for x, y in [(90, 90), (500, 300)]])
    tracks, _ = cv2.projectPoints(
        rays @ np.linalg.inv(camera).T, (0, 0, 0), (0, 0, 0), camera, lens
    )
    np.save("tracks", tracks.reshape(3, 2, 2))
    run("recipes.md", "Undistorting")
    middle = scene(np.indices((320, 240)).T * 2 + [0.5 - 12, 0.5])
    assert np.abs(clips.pixels_of("steady.mp4") - middle).mean(axis=(1, 2, 3)).max() < 3


def test_chaining_flows(run):
    assert run("recipes.md", "Chaining")["error"] == 0
    assert cv2.readOpticalFlow("1-to-3.flo")[0, 0].tolist() == [4, 0]
    assert np.asarray(Image.open("aligned.png"))[0, -5:, 3].tolist() == [255, 0, 0, 0, 0]
    for number in (2, 3):
        before = np.asarray(Image.open(f"frames/frame{number - 1}.png"))
        assert_array_equal(
            np.asarray(Image.open(f"aligned/frame{number}.png"))[:, :-2], before[:, :-2]
        )


def test_thumbnails(run, capsys):
    run("recipes.md", "Thumbnails")
    assert "Skipped photos/b.jpg" in capsys.readouterr().out
    expected = np.asarray(Image.open("photos/c.jpg").resize((224, 224), Image.Resampling.BICUBIC))
    assert cv2.absdiff(np.asarray(Image.open("thumbnails/c.png")), expected).max() <= 2


def test_label_volume(run):
    names = run("recipes.md", "A label")
    scan, labels = names["scan"], names["labels"]
    expected = np.concatenate([labels[1:], np.full_like(labels[:1], 255)])
    assert_array_equal(np.load("moved-labels.npy"), expected, strict=True)
    assert np.load("moved-scan.npy")[:-1] == pytest.approx(0.25 * scan[:-1] + 0.75 * scan[1:])


def test_sdk_page(run):
    names = run("sdk.md")
    names["client"].close()
    assert names["gradients"]["flow"].shape == (HEIGHT, WIDTH, 2)
    assert [thumbnail.pil().width for thumbnail in names["thumbnails"]] == [256] * 3


def test_chains_page(run):
    names = run("chains.md")
    assert_allclose(names["back"].points, [[20, 15], [41.5, 30]], atol=0.01)
    assert Image.open("small.png").size == Image.open("small-mask.png").size == (32, 24)
    pasted, frame = np.asarray(Image.open("pasted.png")), np.asarray(Image.open("frame1.png"))
    assert_array_equal(pasted[25:, 40:][4 : HEIGHT - 4, 4 : WIDTH - 4], frame[4:-4, 4:-4])


def test_cli_page(run):
    run("cli.md")
    assert Image.open("small-labels.png").size == (32, 24)
    assert np.load("small-points.npy").shape == (2, 2)
    assert Image.open("moved.tiff").n_frames == 6
    assert len(list(Path("undistorted").glob("*.jpg"))) == 3


@pytest.mark.lengthy
def test_video_page(run):
    assert run("video.md")["batch"].shape == (3, 3, 224, 224)
    assert np.load("clip.npy").shape == (3, 3, 168, 224)
    assert [each.time for each in clips.frames_of("mirrored.mp4")] == [0, 1 / 30, 2 / 30]


def test_same_node_page(run, local):
    assert_array_equal(run("same-node.md")["aligned"], local.warp("frame2.png", "flow.flo"))
    assert Image.open("small.jpg").width == 64


def test_datasets_page(run):
    run("datasets.md")
    sizes = {path.name: Image.open(path).width for path in Path("out").iterdir()}
    assert sizes == {"a.jpg": 256, "aligned.png": WIDTH, "small.png": 32, "small-labels.png": 32}


def test_scans(run):
    voxels = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
    for name in ("moving", "labels"):
        nibabel.Nifti1Image(voxels, np.diag([2, 2, 2, 1])).to_filename(f"{name}.nii.gz")
    up = nibabel.Nifti1Image(np.full((4, 5, 6, 1, 3), [0, 0, 2.0]), np.diag([2, 2, 2, 1]))
    up.header.set_intent("vector")
    up.to_filename("1Warp.nii.gz")
    run("scans.md")
    for name in ("warped", "warped_labels"):
        assert_array_equal(nibabel.load(f"{name}.nii.gz").dataobj[..., :-1], voxels[..., 1:])
    assert nibabel.load("isotropic.nii.gz").shape == (8, 10, 12)
