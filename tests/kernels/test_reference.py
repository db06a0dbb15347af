"""The oracle itself, against torch, Pillow and the filters' definitions."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gridwarp_kernels as gk
from tests.kernels.cases import Draw, oracle


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_is_torchs(mode, padding, align_corners):
    for seed in range(8):
        draw = Draw(seed)
        image = draw.image(torch.float64)
        grid = draw.vectors(len(image), draw.size(), 4).nan_to_num(0, 1, -1)
        result = oracle(
            gk.grid_sample, image, grid, mode=mode, padding=padding, align_corners=align_corners
        )
        expected = F.grid_sample(image, grid, mode, padding, align_corners)
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resize_is_torchs(mode, antialias):
    for seed in range(20):
        draw = Draw(seed)
        image, size = draw.image(torch.float64), draw.size()
        corners = not antialias and draw.random() < 0.5
        options = {"mode": mode, "antialias": antialias, "align_corners": corners}
        expected = F.interpolate(image, size, **options)
        torch.testing.assert_close(
            oracle(gk.resize, image, size, **options), expected, rtol=0, atol=1e-12
        )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_resize_is_pillows(target, mode):
    pillow = pytest.importorskip("PIL.Image", minversion="13")
    for seed in range(12):
        draw = Draw(seed)
        height, width = draw.size()
        for dtype, allowed in [(torch.uint8, 2), (torch.float32, 1e-6)]:
            image = draw.image(dtype, channels=1, batch=1)
            picture = pillow.fromarray(image[0, 0].contiguous().numpy())
            expected = np.asarray(picture.resize((width, height), pillow.Resampling[mode.upper()]))
            result = target(gk.resize, image, (height, width), mode=mode)[0, 0].double().numpy()
            assert np.abs(result - expected).max() <= allowed


def test_lanczos_has_three_normalised_lobes():
    draw = Draw("lanczos")
    line, x = draw.rand(20).numpy(), 3 + draw.rand(50).numpy() * 12
    distance = x[:, None] - np.arange(20)
    weights = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
    places = torch.tensor(np.stack([x, 0 * x], axis=-1)).view(1, 1, 50, 2)
    result = oracle(gk.remap, torch.tensor(line).view(1, 1, 1, 20), places, mode="lanczos")
    np.testing.assert_allclose(result.flatten(), weights @ line / weights.sum(axis=1), atol=1e-14)


@pytest.mark.parametrize(
    ("padding", "numpy_mode"),
    [
        ("zeros", "constant"),
        ("border", "edge"),
        ("reflection", "reflect"),
        ("symmetric", "symmetric"),
        ("wrap", "wrap"),
    ],
)
def test_paddings_are_numpys(padding, numpy_mode):
    image = Draw(padding).rand(1, 1, 3, 4)
    shift = [[1, 0, 9], [0, 1, 9]]
    result = oracle(gk.transform, image, shift, width=22, height=21, padding=padding)
    np.testing.assert_array_equal(result[0, 0], np.pad(image[0, 0], 9, numpy_mode))


def test_perspective_is_opencvs():
    cv2 = pytest.importorskip("cv2")
    image = Draw("perspective").rand(1, 1, 40, 50).float()
    matrix = np.array([[0.9, 0.2, -3], [-0.1, 1.1, 2], [0.002, -0.001, 1]])
    expected = cv2.warpPerspective(image[0, 0].numpy(), matrix, (45, 35))
    result = oracle(gk.transform, image, matrix, width=45, height=35, antialias=False)
    # OpenCV 4 rounds positions to a 32nd of a pixel.
    np.testing.assert_allclose(result[0, 0], expected, atol=1 / 32)
