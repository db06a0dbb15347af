"""Many regions from one image, ready for a model, beside Pillow and OpenCV."""

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

import gridwarp_kernels as gk
from tests.kernels.cases import FP32_ERROR, Draw

FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
# Pillow takes a box as fp32, which holds these exactly.
BOXES = [(0, 0, 53, 37), (3.25, 4.5, 40.875, 30), (50, 1, 52.5, 6.125), (0, 20.75, 9, 37)]
CORNERS = np.array([[3.0, 2], [48, 5], [50, 33], [1, 30]])


@pytest.fixture
def grey():
    return Draw("grey").pixels((1, 1, 37, 53), torch.float32)


def as_pil(image):
    return Image.fromarray(image[0, 0].numpy())


def carried(matrix, points):
    moved = np.c_[points, np.ones(len(points))] @ np.asarray(matrix).T
    return moved[:, :-1] / moved[:, -1:]


@pytest.mark.parametrize("mode", FILTERS)
def test_boxes_are_pillows(target, grey, mode):
    crops = target(gk.resize, grey, size=(8, 11), boxes=BOXES, mode=mode)
    expected = [as_pil(grey).resize((11, 8), FILTERS[mode], box) for box in BOXES]
    assert_allclose(crops[:, 0], np.stack(expected), atol=FP32_ERROR[mode])


def test_an_area_box_is_the_mean_of_what_it_covers(target, grey):
    crop = target(gk.resize, grey, size=(1, 1), boxes=[2.5, 3, 4, 5], mode="area")
    assert crop.item() == pytest.approx((grey[0, 0, 3:5, 2:4] @ torch.tensor([0.5, 1])).sum() / 3)


@pytest.mark.parametrize("size", [(16, 16), (9, 40), (41, 12), (74, 106)])
@pytest.mark.parametrize("fit", ["cover", "contain", "pad"])
def test_fit_is_pillows(default_target, grey, fit, size):
    peer = {"cover": ImageOps.fit, "contain": ImageOps.contain, "pad": ImageOps.pad}[fit]
    fitted, mask = default_target(gk.resize, grey, size=size, fit=fit, mode="bicubic", mask=True)
    assert_allclose(fitted[0, 0], peer(as_pil(grey), size[::-1]), atol=1e-5)
    assert_allclose(mask[0], peer(as_pil(torch.ones_like(grey)), size[::-1]), atol=1e-5)


def test_padding_takes_a_fill_for_each_channel(target):
    image = torch.zeros((2, 2, 2, 4), dtype=torch.uint16)
    padded = target(gk.resize, image, size=(4, 4), fit="pad", fill=(7, 70_000))
    assert padded[1, :, :, 0].tolist() == [[7, 0, 0, 7], [65535, 0, 0, 65535]]


def test_each_image_takes_its_own_box(grey):
    images = torch.cat([grey, 1 - grey])
    crops = gk.resize(images, (5, 6), boxes=BOXES[:2])
    assert torch.equal(crops[1:], gk.resize(images[1:], (5, 6), boxes=BOXES[1]))


@pytest.mark.parametrize(
    "options",
    [{}, {"align_corners": True}, {"fit": "pad"}, {"fit": "cover"}, {"boxes": BOXES[1]}],
    ids=str,
)
def test_a_resizes_matrix_says_where_pixels_came_from(options):
    y, x = torch.meshgrid(torch.arange(37.0), torch.arange(53.0), indexing="ij")
    ramps = torch.stack([x, y])[None].double()
    result, matrix = gk.resize(ramps, (20, 16), antialias=False, return_matrix=True, **options)
    assert_allclose(carried(matrix[0], result[:, :, 9, 7]), [[7, 9]], atol=1e-9)


def test_n_matrices_are_opencvs(target, grey):
    matrices = np.stack([cv2.getRotationMatrix2D((9, 7), angle, 0.8) for angle in (0, 17, -70)])
    crops = target(gk.transform, grey, matrices, width=12, height=10, antialias=False)
    expected = [cv2.warpAffine(grey[0, 0].numpy(), each, (12, 10)) for each in matrices]
    assert_allclose(crops[:, 0], np.stack(expected), atol=2e-5)


def test_four_corners_give_opencvs_perspective(grey):
    page = np.array([[0.0, 0], [29, 0], [29, 39], [0, 39]])
    result, matrix = gk.transform(
        grey, points=CORNERS, to_points=page, estimate="perspective", return_matrix=True
    )
    expected = cv2.getPerspectiveTransform(np.float32(CORNERS), np.float32(page))
    assert_allclose(matrix[0], expected, atol=1e-9)
    assert_allclose(result, gk.transform(grey, expected), atol=1e-5)


@pytest.mark.parametrize("estimate", ["similarity", "affine", "perspective"])
def test_an_estimate_is_the_least_squares_one(grey, estimate):
    random = np.random.default_rng(0)
    points = random.uniform(0, 1000, (9, 2))
    goal = carried([[0.5, -0.2, 30], [0.2, 0.5, -8], [0, 0, 1]], points) + random.normal(
        size=(9, 2)
    )
    found = gk.transform(grey, points=points, to_points=goal, estimate=estimate, return_matrix=True)
    if estimate == "perspective":
        expected = carried(cv2.findHomography(points, goal)[0], points)
    elif estimate == "affine":
        terms = np.c_[points, np.ones(9)]
        expected = terms @ np.linalg.lstsq(terms, goal)[0]
    else:
        line = np.polyfit(points @ [1, 1j], goal @ [1, 1j], 1)
        expected = np.polyval(line, points @ [1, 1j]).view(float).reshape(-1, 2)
    assert_allclose(carried(found[1][0], points), expected, atol=1e-3)


def test_points_place_a_volume():
    points = np.random.default_rng(0).uniform(0, 9, (5, 3))
    turn = np.array([[0, -2, 0, 1], [2, 0, 0, 2], [0, 0, 2, 3], [0, 0, 0, 1.0]])
    volume = torch.zeros(1, 1, 2, 2, 2)
    found = gk.transform(volume, points=points, to_points=carried(turn, points), return_matrix=True)
    assert_allclose(found[1][0], turn, atol=1e-12)


def test_channels_are_picked_and_normalised_before_the_one_rounding(target):
    image = Draw("rgb").pixels((1, 3, 9, 11), torch.uint8)
    mean, std = torch.tensor([100.0, 110]), torch.tensor([50.0, 60])
    options = {"channels": (2, 0), "mean": mean.tolist(), "std": std.tolist()}
    plain = gk.resize(image.double(), (4, 5))[:, [2, 0]]
    expected = (plain - mean[:, None, None]) / std[:, None, None]
    single = target(gk.resize, image, size=(4, 5), **options)
    assert single.dtype == torch.float32
    assert_allclose(single, expected, atol=2e-6)
    half = target(gk.resize, image, size=(4, 5), out_dtype=torch.float16, **options)
    assert torch.equal(half, single.half())


def test_crops_have_gradients(grey):
    def crops(image):
        boxes = [(0.5, 1, 5, 3), (2, 0, 4, 5)]
        return gk.resize(image, (3, 3), boxes=boxes, fit="pad", std=2, out_dtype=image.dtype)

    assert torch.autograd.gradcheck(crops, grey[..., :5, :6].double().requires_grad_())


LINE = [[0, 0], [1, 1], [2, 2], [5, 5]]


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        (gk.resize, {"size": 4, "boxes": [BOXES[0], (5, 5, 5, 9)]}, r"boxes\[1\].* is empty"),
        (gk.resize, {"size": 4, "boxes": (5, 5, np.inf, 9)}, "finite numbers"),
        (gk.resize, {"size": 4, "boxes": (5, 5, float("nan"), 9)}, "boxes"),
        (gk.resize, {"scale": 2, "boxes": BOXES}, "different sizes"),
        (gk.resize, {"scale": 2, "fit": "pad"}, "needs both"),
        (gk.resize, {"size": 4, "std": 0}, "std not 0"),
        (gk.resize, {"size": 4, "channels": 1}, "channels must be from 0 to 0"),
        (gk.transform, {"points": LINE, "to_points": CORNERS, "estimate": "affine"}, "collinear"),
        (gk.transform, {"points": [[1, 1]] * 4, "to_points": CORNERS}, "`points`"),
        (gk.transform, {"points": CORNERS[:3], "to_points": CORNERS}, "as many"),
        (gk.transform, {"points": CORNERS}, "to_points"),
        (
            gk.transform,
            {"points": [*LINE[:3], [0, 5]], "to_points": CORNERS, "estimate": "perspective"},
            "collinear",
        ),
    ],
)
def test_nonsense_is_refused_by_its_cause(grey, op, options, cause):
    with pytest.raises(ValueError, match=cause):
        op(grey, **options)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "lanczos", "area"])
def test_a_box_past_the_edge_gives_fill_and_a_false_mask(target, mode):
    image = torch.rand(1, 2, 20, 30)
    boxes = [[-6, -4, 10, 8], [22, 12, 38, 24], [50, 0, 66, 12], [-8e8, -6e8, 8.1e8, 6.1e8]]
    found, mask = target(gk.resize, image, (6, 8), boxes=boxes, fill=7, mask=True, mode=mode)
    assert mask.sum(dim=(1, 2)).tolist() == [4 * 5, 4 * 4, 0, 0]
    assert (found.movedim(1, -1)[~mask] == 7).all()
    clipped = gk.resize(image, (4, 5), boxes=[0, 0, 10, 8], mode=mode)
    torch.testing.assert_close(found[:1, :, 2:, 3:], clipped)
    huge = target(gk.resize, image, (1, 1), boxes=[-1e9, -1e9, 1e9 + 30, 1e9 + 20], mode=mode)
    assert image.min() <= huge.min() <= huge.max() <= image.max()


def test_nothing_detected_gives_an_empty_batch():
    image, how = torch.rand(1, 3, 20, 30), {"mask": True, "return_matrix": True}
    faces = {"points": np.empty((0, 5, 2)), "to_points": np.eye(5, 2), "width": 8, "height": 6}
    for found in (gk.resize(image, (6, 8), boxes=[], **how), gk.transform(image, **faces, **how)):
        assert [each.shape for each in found] == [(0, 3, 6, 8), (0, 6, 8), (0, 3, 3)]


@pytest.mark.parametrize(
    ("fit", "size", "shape", "shown"),
    [
        ("stretch", (40, 15), (20, 15), 20 * 15),
        ("contain", (100, 100), (20, 30), 20 * 30),
        ("contain", (15, 15), (10, 15), 10 * 15),
        ("cover", (25, 24), (20, 24), 20 * 24),
        ("pad", (40, 40), (40, 40), 20 * 30),
    ],
)
def test_without_upscale_nothing_is_enlarged(fit, size, shape, shown):
    found, mask, matrix = gk.resize(
        torch.rand(1, 1, 20, 30), size, fit=fit, upscale=False, mask=True, return_matrix=True
    )
    assert (found.shape[2:], mask.sum()) == (shape, shown)
    assert matrix.diagonal(dim1=1, dim2=2).max() == 1


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("angle", [30, -101.5, 90, 180, 270])
def test_flip_and_rotate_are_pillows(angle, expand):
    pixels = np.add.outer(3 * np.arange(22), 5 * np.arange(31)).astype(np.float32)
    expected = ImageOps.mirror(Image.fromarray(pixels)).rotate(angle, Image.BILINEAR, expand)
    image = torch.from_numpy(pixels)[None, None]
    found, mask = gk.transform(image, rotate=angle, flip="x", expand=expand, mask=True)
    assert found.shape[:1:-1] == expected.size
    assert np.abs(found[0, 0].numpy() - expected)[mask[0]].max() < 1e-3
