"""The ops in 3-D."""

import pytest
import torch

import gridwarp_kernels as gk
from tests.kernels import test_gather, test_resize
from tests.kernels.cases import MODES, OPS, Draw, name

pytestmark = pytest.mark.lengthy


@pytest.mark.parametrize("source", OPS)
@pytest.mark.parametrize("mode", MODES)
def test_gathers(target, mode, source):
    draw = Draw((mode, source))
    for _ in range(1 if mode == "lanczos" else 3):
        image = draw.image(torch.float32, draw.size(3), channels=draw.choice([1, 2]))
        field, options = draw.field(source, image)
        test_gather.check(target, source, image, field, mode, **draw.edges(image), **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16], ids=name)
def test_narrow_volumes_with_an_fp32_grid(target, dtype):
    draw = Draw(dtype)
    image = draw.image(dtype, (5, 8, 17), channels=1)
    grid = draw.vectors(1, (3, 4, 9), 1.1).float()
    assert test_gather.check(target, "grid", image, grid, "bilinear").dtype == dtype
    with torch.autocast(target.device, torch.bfloat16):
        result = test_gather.check(target, "grid", image, grid, "bilinear")
    assert result.dtype == (torch.bfloat16 if dtype.is_floating_point else dtype)


@pytest.mark.parametrize("mode", test_resize.RESIZE_MODES)
def test_resizes(target, mode):
    draw = Draw(mode)
    for dtype in (torch.float32, torch.float32, torch.float32, torch.bfloat16):
        image = draw.image(dtype, draw.size(3), channels=draw.choice([1, 3]))
        test_resize.check(target, image, draw.size(3), mode, antialias=draw.random() < 0.5)


def test_twelve_numbers_move_a_volume(target):
    volume = torch.arange(24.0).view(1, 1, 2, 3, 4)
    moved = target(gk.transform, volume, [1, 0, 0, 2, 0, 1, 0, 1, 0, 0, 1, 3], padding="wrap")
    assert moved.equal(volume.roll((3, 1, 2), (2, 3, 4)))


def test_tricubic_is_bicubic_along_each_axis():
    volume, shift = Draw("tricubic").rand(1, 1, 6, 7, 8), torch.tensor([0.3, -1.6, 0.8]).double()
    options = {"mode": "bicubic", "padding": "border", "backend": "reference"}
    planes = gk.warp(volume[:, 0], shift[:2].expand(1, 7, 8, 2), **options).transpose(1, 2)
    along_z = shift[1:] * torch.tensor([0, 1])
    expected = gk.warp(planes, along_z.expand(1, 6, 8, 2), **options).transpose(1, 2)
    torch.testing.assert_close(gk.warp(volume, shift.expand(1, 6, 7, 8, 3), **options)[0], expected)
