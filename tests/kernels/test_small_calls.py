"""The drop-in's small calls go to torch, and still keep every promise that ours make."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from gridwarp_kernels import functional
from gridwarp_kernels._ops import small_calls
from tests.kernels.cases import Draw, assert_same_bits

pytestmark = pytest.mark.hands_over


def inputs(side=5):
    draw = Draw(side)
    return draw.rand(2, 3, 6, 8).float(), (2.4 * draw.rand(2, side, side, 2) - 1.2).float()


def outcome(image, grid, *options):
    leaves = [each.clone().requires_grad_() for each in (image, grid)]
    tracked = functional.grid_sample(*leaves, *options)
    gradients = torch.autograd.grad(tracked, leaves, torch.ones_like(tracked))
    return functional.grid_sample(image, grid, *options), tracked, *gradients


def test_only_a_small_call_is_torchs():
    for side, is_small in [(5, True), (64, False)]:
        found = small_calls.grid_sample(*inputs(side), "bilinear", "zeros", None)
        assert (found is not None) == is_small
    expected = F.grid_sample(*inputs(), align_corners=False)
    assert_same_bits(functional.grid_sample(*inputs()), expected)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_numbers_that_are_not_finite_give_our_values(monkeypatch, mode, padding):
    cases = []
    for odd, is_pixel in itertools.product([math.nan, math.inf, -math.inf], [False, True]):
        image, grid = inputs()
        grid[0, 0, 0] = torch.tensor([1 / 8, 1 / 6])  # On the pixel (4, 3).
        if is_pixel:
            image[0, :, 3, 5] = odd
        else:
            grid[0, 1, 1, 0] = odd
        cases.append((image, grid, mode, padding))
    found = [outcome(*case) for case in cases]
    monkeypatch.setattr(small_calls, "grid_sample", lambda *_: None)
    assert_close(found, [outcome(*case) for case in cases], equal_nan=True)


def test_what_torch_refuses_is_still_ours():
    image, grid = inputs()
    expected = functional.grid_sample(image, grid[:1].expand_as(grid))
    assert_close(functional.grid_sample(image, grid[:1]), expected)
    assert functional.grid_sample(image.double(), grid).dtype == torch.float64
    with pytest.raises(ValueError, match="grid must be N×H×W×2"):
        functional.grid_sample(image, grid[..., :1])


def test_autocast_and_vmap_change_nothing():
    image, grid = inputs()
    expected = functional.grid_sample(image, grid)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(functional.grid_sample(image, grid), expected)
    assert_close(torch.vmap(functional.grid_sample)(image[None], grid[None])[0], expected)


def test_a_small_call_has_second_derivatives():
    image, grid = (each[:1].double().requires_grad_() for each in inputs(2))
    assert torch.autograd.gradgradcheck(functional.grid_sample, (image, grid))
