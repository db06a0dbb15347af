"""resize on every backend, against the float64 reference."""

import gc

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels._tasks.tables import Table
from tests.kernels.cases import (
    FLOATS,
    INTEGERS,
    MODES,
    Draw,
    assert_agrees,
    assert_same_bits,
    name,
    oracle,
)

RESIZE_MODES = [*MODES, "area"]


def check(target, image, size, mode, **options):
    result = target(gk.resize, image, size, mode=mode, **options)
    assert result.dtype == image.dtype
    if image.dtype == torch.uint8 and options.get("antialias", True) and mode != "area":
        # This one resize saturates between its passes, so the oracle must as well.
        (height, width), (new_height, new_width) = image.shape[2:], size
        rows_first = height - new_height > max(0, 2 * (width - new_width))
        halfway = (new_height, width) if rows_first else (height, new_width)
        between = oracle(gk.resize, image, halfway, mode=mode, **options)
        exact = oracle(gk.resize, between.clamp(0, 255), size, mode=mode, **options)
        assert_agrees(result, exact, mode, integer_error=2)
    else:
        assert_agrees(result, oracle(gk.resize, image, size, mode=mode, **options), mode)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("mode", RESIZE_MODES)
def test_every_filter(target, mode, antialias):
    for seed in range(6):
        draw = Draw((mode, antialias, seed))
        corners = mode not in ("nearest", "area") and draw.random() < 0.3
        image = draw.image(torch.float32)
        check(target, image, draw.size(), mode, antialias=antialias, align_corners=corners)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=name)
@pytest.mark.parametrize("mode", RESIZE_MODES)
@pytest.mark.lengthy
def test_every_dtype(target, mode, dtype):
    for antialias in (True, False):
        draw = Draw((mode, dtype, antialias))
        check(target, draw.image(dtype), draw.size(), mode, antialias=antialias)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=name)
def test_dense_pictures(target, dtype, channels):
    planar = Draw(channels).pixels((1, channels, 150, 401), dtype)
    for image in (planar, planar.contiguous(memory_format=torch.channels_last)):
        for size in [(47, 133), (170, 450), (150, 99), (20, 401)]:
            check(target, image, size, "bicubic")


def test_a_wide_strip_shrinks_accurately(target):
    image = Draw("strip").pixels((1, 1, 2, 40_000), torch.float32)
    for width in (19_999, 100):
        check(target, image, (1, width), "bilinear")


@pytest.mark.parametrize("mode", RESIZE_MODES)
def test_the_same_size_copies_bits(target, mode):
    image = torch.tensor([1.5, -0.0, torch.inf, 1e-40, -2, 0]).view(1, 1, 2, 3)
    assert_same_bits(target(gk.resize, image, (2, 3), mode=mode), image)


def test_a_tap_of_zero_weight_lets_no_nan_in(target):
    image = torch.arange(9.0).view(1, 1, 1, 9).repeat(1, 1, 9, 1)
    image[..., 3] = image[..., 3, :] = torch.nan
    result = target(gk.resize, image, (3, 3), mode="bicubic", antialias=False)
    assert result[0, 0].tolist() == [[1, 4, 7]] * 3
    # Windows of unequal length are padded with zero weights.
    spoilt = target(gk.resize, image, (4, 4), mode="area").isnan()[0, 0]
    assert spoilt[0].tolist() == spoilt[:, 0].tolist() == [False, True, False, False]


def test_nearest_keeps_labels_exact(target):
    labels = 2**62 + torch.arange(10).view(1, 1, 2, 5)
    result = target(gk.resize, labels, (1, 3), mode="nearest")
    assert (result - 2**62).flatten().tolist() == [5, 7, 9]


def test_area_weighs_by_exact_overlap(target):
    image = torch.tensor([0, 30, 90], dtype=torch.uint8).view(1, 1, 1, 3)
    result = target(gk.resize, image, (1, 2), mode="area", out_dtype=torch.float32)
    assert result.flatten().tolist() == pytest.approx([10, 70])


def test_no_cache_keeps_a_very_long_table(target):
    target(gk.resize, torch.ones(1, 1, 1, 20_000), (1, 9))
    gc.collect()
    assert not [t for t in gc.get_objects() if type(t) is Table and t.size_in == 20_000]


def test_a_column_becomes_a_row_without_a_square_between(target):
    image = torch.full((1, 1, 200_000, 1), 3.0)
    assert (target(gk.resize, image, (1, 200_000), mode="nearest") == 3).all()


@pytest.mark.parametrize(
    ("scale", "size"), [(0.5, (3, 4)), (0.01, (1, 1)), ((2, 0.3), (10, 2)), (1.1, (6, 8))]
)
def test_scale_rounds_half_up(scale, size):
    assert gk.resize(torch.ones(1, 1, 5, 7), scale=scale, backend="reference").shape[2:] == size
