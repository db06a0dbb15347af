"""Run the code in the docs as it stands there, with only the server's address changed."""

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
        blocks, names = re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL), {}
        assert blocks
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page, "exec"), names)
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
    random = np.random.default_rng(0)
    scene = cv2.GaussianBlur(
        random.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8), (9, 9), 2
    )
    frames = [np.roll(scene, 2 * step, axis=1) for step in range(3)]
    flow = np.full((HEIGHT, WIDTH, 2), [2, 0], np.float32)
    for folder in ("frames", "flows", "photos"):
        Path(folder).mkdir()
    clips.write_clip("clip.mp4", [0, 40, 80], pictures=frames)
    np.save("tracks", [[[10 + 2 * step, 10], [40 + 2 * step, 30]] for step in range(3)])
    for number, frame in enumerate(frames, 1):
        for name in (f"frame{number}.png", f"frames/frame{number}.png"):
            Image.fromarray(frame).save(name)
    for name in ("flow.flo", "flows/1.flo", "flows/2.flo"):
        cv2.writeOpticalFlow(name, flow)
    photo = Image.fromarray(random.integers(256, size=(300, 500, 3), dtype=np.uint8))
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
    np.save("depth", random.random((HEIGHT, WIDTH), np.float32))
    np.save("scan", random.random((6, 7, 8), np.float32))
    np.save("labels", random.integers(5, size=(6, 7, 8)))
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
    assert (names["x"], names["y"]) == pytest.approx((249.5, 149.5))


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
    run("recipes.md", "Stabilising")
    middle = clips.pixels_of("clip.mp4")[1, :, 4:-4]
    assert np.abs(clips.pixels_of("steady.mp4")[:, :, 4:-4] - middle).mean() < 3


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


def test_cli_page(run):
    run("cli.md")
    assert Image.open("moved.tiff").n_frames == 6
    assert len(list(Path("undistorted").glob("*.jpg"))) == 3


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
