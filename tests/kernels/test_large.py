"""Batches and tensors beyond what 16- and 32-bit counters reach."""

import pytest
import torch

import gridwarp_kernels as gk


def test_a_batch_of_over_65535(default_target):
    image = (
        torch.arange(70_000.0, device=default_target.device).view(-1, 1, 1, 1).repeat(1, 1, 1, 2)
    )
    image.requires_grad_()
    flow = image.new_tensor([0.5, 0.0]).repeat(70_000, 1, 2, 1).requires_grad_()
    result = gk.resize(gk.warp(image, flow), (1, 1), mode="area")
    assert result.equal(0.75 * image[..., :1])
    result.sum().backward()
    assert image.grad.equal(image.new_tensor([0.25, 0.5]).expand_as(image))
    assert flow.grad[:, 0, 1, 0].equal(-0.5 * image[:, 0, 0, 0])


@pytest.mark.slow
def test_an_image_of_over_2_to_the_31_elements(default_target):
    height, width = 2**15 + 50, 2**16
    x, y = (
        torch.arange(side, device=default_target.device).to(torch.uint8) for side in (width, height)
    )
    image = (7 * y[:, None] + x)[None, None]
    flow = torch.tensor([3.0, -2.0], device=image.device).expand(1, height, width, 2)
    result = gk.warp(image, flow)
    assert result[..., 2:, :-3].equal(image[..., :-2, 3:])
    assert not result[..., -3:].any()
    del result
    small = gk.resize(image, (height // 2, width // 2), mode="nearest")
    assert small.equal(image[..., 1::2, 1::2])
