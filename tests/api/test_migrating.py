"""Run both sides of each pair of calls in docs/migrating.md, and check its other claims.

The images are noise, on which another filter or a shift by a fraction of a pixel changes tens of
levels.
"""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.nn import functional as F

PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
# With odd sides, no resize samples midway between two pixels, where `nearest` may go either way.
W, H = 63, 47
# Nor does the page's angle come within the 0.001 pixels by which Pillow's fixed point drifts.
# One size shrinks the image and one enlarges it. For both, every Pillow filters x first.
SMALL, LARGE = (28, 26), (100, 90)
# OpenCV has fixed-point weights, Pillow also rounds after each of two passes, and torch's fp32
# coordinates are off by a few times 2⁻²⁴ × W.
TOLERANCES = {"OpenCV": 1, "Pillow": 2, "torch": 1e-5}
# A map in steps of 1/32 pixel is off by 1/64 along each axis, on slopes of up to 255.
UNDISTORT_TOLERANCE = 2 * 255 / 64
CLEARLY = 5  # So many tolerances apart, two results do not differ by rounding.

pytestmark = pytest.mark.filterwarnings("ignore:Default grid_sample and affine_grid behavior")


def rows(library, columns):
    """List the rows of a library's table that has so many columns."""
    section = PAGE.split(f"\n## {library}\n")[1].split("\n## ")[0]
    lines = (line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `"))
    found = [[cell.strip(" `") for cell in line] for line in lines if len(line) == columns]
    assert found
    return found


PAIRS = [
    pytest.param(library, *row, id=row[0]) for library in TOLERANCES for row in rows(library, 4)
]


@pytest.fixture
def names(client, tmp_path):
    """What the page's calls refer to."""
    # Not at the top, where it would load Triton before the kernels' conftest sets its interpreter.
    import gridwarp_kernels as gk

    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(H, W, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    Image.fromarray(image).save(tmp_path / "photo.jpg", exif=exif, quality=95)
    xs, ys = rng.uniform(-5, W + 5, (2, 20, 30)).astype(np.float32)
    names = {
        **{"cv2": cv2, "np": np, "torch": torch, "F": F, "Image": Image, "ImageOps": ImageOps},
        **{"client": client, "gk": gk, "W": W, "H": H, "w": SMALL[0], "h": SMALL[1]},
        "path": str(tmp_path / "photo.jpg"),
        "image": image,
        "im": Image.fromarray(image),
        "rgba": rng.integers(256, size=(H, W, 4), dtype=np.uint8),
        "x": torch.from_numpy(rng.random((1, 3, H, W), np.float32)),
        "xs": xs,
        "ys": ys,
        "grid": torch.from_numpy(rng.uniform(-1.2, 1.2, (1, 20, 30, 2))).float(),
        "theta": torch.tensor([[1.4, 0.3, 0.1], [-0.2, 1.5, 0], [0, 0, 1]]),
        "M": cv2.getRotationMatrix2D((10, 15), 17, 0.6),
        "P": np.array([[0.6, 0.1, 3], [-0.05, 0.7, 4], [0.002, 0.001, 1]]),
        # Pillow's `nearest` steps in 16-bit fractions, which hold these entries exactly.
        "A": np.array([[21 / 16, 3 / 16, 3 + 1 / 64], [-2 / 16, 19 / 16, 9 + 1 / 64], [0, 0, 1]]),
        "src": np.float32([[3, 4], [60, 2], [58, 45], [5, 40]]),
        "dst": np.float32([[0, 0], [27, 0], [27, 25], [0, 25]]),
        "K": np.array([[60.0, 0, 32], [0, 60, 24], [0, 0, 1]]),
        "D": np.array([0.5, 0.1, 0, 0, 0]),
    }
    for definition in re.findall(r"`(\w+ = [^`]+)`", PAGE):
        exec(definition, names)
    return names


def pixels_of(call, names):
    im = names["im"].copy()  # `thumbnail` works in place, and returns None.
    result = eval(call, names | {"im": im})
    result = im if result is None else result
    return np.asarray(result.numpy() if hasattr(result, "numpy") else result, np.float64)


def distance(theirs, ours, names, size=SMALL):
    """Find the greatest difference between two calls' results, which is infinite across shapes."""
    sized = names | dict(zip("wh", size, strict=True))
    first, second = pixels_of(theirs, sized), pixels_of(ours, sized)
    return np.abs(first - second).max() if first.shape == second.shape else np.inf


def adding(call, *options):
    return ", ".join([call.removesuffix(")"), *filter(None, options)]) + ")"


def tolerance_of(library, theirs):
    return UNDISTORT_TOLERANCE if "undistort" in theirs else TOLERANCES[library]


def test_the_example(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.jpg", np.random.default_rng(0).integers(256, size=(300, 500, 3), dtype="u1"))
    [code] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(code.replace("http://localhost:8000", server.url), {})


@pytest.mark.parametrize(("library", "theirs", "ours", "difference", "options"), PAIRS)
def test_a_pair_of_calls(names, library, theirs, ours, difference, options):
    """They agree with all of the options, and clearly differ without any one of them."""
    tolerance = tolerance_of(library, theirs)

    def distance_with(*options):
        return max(distance(theirs, adding(ours, *options), names, size) for size in (SMALL, LARGE))

    assert distance_with(options) <= tolerance
    assert bool(difference) == bool(options)
    each = re.split(r", (?=\w+=)", options) if options else []
    for option in each:
        assert distance_with(*(other for other in each if other != option)) > CLEARLY * tolerance


@pytest.mark.parametrize(("theirs", "ours"), rows("OpenCV", 2))
def test_a_pair_of_opencvs_options(names, theirs, ours):
    warp = "cv2.warpAffine(image, M, (W, H))"
    transform = "client.transform(image, M, antialias=False)"
    assert distance(adding(warp, theirs), adding(transform, ours), names) <= 1
    assert distance(adding(warp, theirs), transform, names) > CLEARLY


@pytest.mark.parametrize(
    ("flag", "mode", "size", "matches"),
    [
        ("INTER_AREA", "area", SMALL, True),
        ("INTER_AREA", "area", LARGE, True),
        ("INTER_AREA", "area", (100, 20), False),
        ("INTER_NEAREST_EXACT", "nearest", SMALL, True),
        ("INTER_NEAREST", "nearest", SMALL, False),
        ("INTER_LANCZOS4", "lanczos", SMALL, False),
    ],
)
def test_opencvs_other_filters(names, flag, mode, size, matches):
    assert f"`{flag}`" in PAGE
    theirs = f"cv2.resize(image, (w, h), interpolation=cv2.{flag})"
    ours = f"client.resize(image, width=w, height=h, mode={mode!r}, antialias=False)"
    found = distance(theirs, ours, names, size)
    assert found <= 1 if matches else found > CLEARLY


def test_undistort_differs_only_by_its_rounded_map(names):
    theirs = "cv2.remap(image, *cv2.initUndistortRectifyMap(K, D, None, K, (W, H), cv2.CV_32F), 1)"
    ours = "client.reproject(image, {'matrix': K, 'distortion': D}, antialias=False)"
    assert distance(theirs, ours, names) <= 1 < distance("cv2.undistort(image, K, D)", ours, names)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("(h, w), mode='nearest'", "(h, w), mode='nearest'"),
        ("(h, w), mode='area'", "(h, w), mode='area'"),
        ("scale_factor=0.7, mode='bilinear'", "scale=0.7, antialias=False"),
    ],
)
def test_only_the_drop_in_has_torchs_quirks(names, theirs, ours):
    call = f"F.interpolate(x, {theirs})"
    assert distance(call, f"gk.functional.interpolate(x, {theirs})", names) <= TOLERANCES["torch"]
    assert distance(call, f"gk.resize(x, {ours})", names) > 0.1


def test_the_sdk_returns_torchs_axis_order(names):
    theirs = "image.transpose(2, 0, 1)[None]"
    assert distance(theirs, "client.resize(image, scale=1, out_layout='NCHW')", names) == 0


@pytest.mark.parametrize(
    ("call", "a"),
    [
        ("cv2.resize(line, (27, 1), interpolation=cv2.INTER_CUBIC)", -0.75),
        ("client.resize(line, width=27, height=1, mode='bicubic')", -0.5),
        ("Image.fromarray(line).transform((27, 1), Image.AFFINE, (1/3, 0, 0, 0, 1, 0), 3)", -1),
    ],
)
def test_the_cubics_coefficient(names, call, a):
    """At 4/3 pixels from an impulse, a cubic's weight is a·(d - 1)·(d - 2)² = 4a/27."""
    line = np.eye(9, dtype=np.float32)[4:5]
    assert pixels_of(call, names | {"line": line})[0, 13 + 4] == pytest.approx(4 * a / 27, abs=1e-5)


def test_pillows_bilinear_warp_differs_at_the_edge(client, names):
    ours = client.transform(names["im"], rotate=30, mask=True)
    apart = cv2.absdiff(np.asarray(names["im"].rotate(30, Image.BILINEAR)), ours.numpy())
    assert apart[ours.mask].max() <= 1
    assert apart[~ours.mask].max() > 100


@pytest.mark.parametrize(
    ("theirs", "size"),
    [("im.thumbnail((w, h), reducing_gap=None)", (30, 30)), ("im.thumbnail((w, h))", (12, 12))],
    ids=["22.5 rows", "reducing_gap"],
)
def test_where_a_thumbnail_differs(names, theirs, size):
    ours = "client.resize(im, width=w, height=h, fit='contain', mode='bicubic')"
    names["im"] = names["im"].crop((0, 0, 60, 45))
    assert distance(theirs, ours, names, size) > TOLERANCES["Pillow"]


def test_a_fit_may_differ_by_the_order_of_its_passes(names):
    """In floats nothing saturates between the passes, so their order has no effect."""
    theirs = "ImageOps.fit(im, (w, h))"
    ours = "client.resize(im, width=w, height=h, fit='cover', mode='bicubic')"
    sizes = (90, 31), (62, 20)  # Pillow 13 has the other order in one, and older ones in the other.
    assert max(distance(theirs, ours, names, size) for size in sizes) > TOLERANCES["Pillow"]
    names["im"] = names["im"].convert("F")
    assert max(distance(theirs, ours, names, size) for size in sizes) < 0.01


def test_alpha_is_premultiplied_in_a_pil_image_but_not_in_an_array(names):
    names["rgba"][..., 3] |= 128  # Pillow's premultiplied 8 bits then lose at most one bit.
    pillow, opencv = "Image.fromarray(rgba).resize((w, h), 2)", "cv2.resize(rgba, (w, h))"
    picture = "client.resize(Image.fromarray(rgba), width=w, height=h)"
    array = "client.resize(rgba, width=w, height=h)"
    assert distance(pillow, picture, names, LARGE) <= 2 * TOLERANCES["Pillow"]
    assert distance(opencv, array, names, LARGE) <= TOLERANCES["OpenCV"]
    assert distance(picture, array, names, LARGE) > 20
