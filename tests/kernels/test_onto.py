"""`onto` lays warped images over another, in order, by their masks and alpha."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import gridwarp_kernels as gk


def noise(*shape):
    return torch.randint(256, shape, generator=torch.manual_seed(shape[1])).byte()


def shift(x, y):
    return [[1, 0, x], [0, 1, y]]


def as_pil(image):
    return Image.fromarray(image[0].permute(1, 2, 0).numpy())


def test_crops_go_back_in_order_and_nothing_else_changes(target):
    frame, crops = noise(1, 3, 30, 40), noise(3, 3, 8, 10)
    matrices = [shift(5, 4), shift(9, 6), shift(35, -3)]
    found, mask = target(gk.transform, crops, matrices, onto=target.move(frame), mask=True)
    expected = frame.clone()
    expected[0, :, 4:12, 5:15], expected[0, :, 6:14, 9:19] = crops[:2]
    expected[0, :, :5, 35:] = crops[2, :, 3:, :5]
    assert torch.equal(found, expected)
    assert mask.sum() == 80 + 80 - 36 + 25


def test_a_turned_edge_is_blended_as_a_transform_blends_it():
    white, black = torch.ones(1, 1, 20, 20), torch.zeros(1, 1, 40, 40)
    expected = gk.transform(white, rotate=25, width=40, height=40)
    assert_close(gk.transform(white, rotate=25, onto=black), expected, atol=0.26, rtol=0)
    assert gk.transform(white, rotate=25, onto=black).sum() == pytest.approx(400, rel=0.005)


def test_a_feather_fades_inwards_but_not_at_the_canvass_border():
    white, black = torch.ones(1, 1, 40, 30), torch.zeros(1, 1, 20, 50)
    found = gk.transform(white, shift(10, -5), onto=black, feather=4)[0, 0]
    ramp = torch.tensor([0, 1, 3, 5, 7, 9, 9]) / 9
    assert_close(found[:, 9:16], ramp.expand(20, -1))
    assert_close(found[:, 34:41], ramp.flip(0).expand(20, -1))


@pytest.mark.parametrize(("top", "under"), [("RGBA", "RGBA"), ("RGBA", "RGB"), ("RGB", "RGBA")])
def test_alpha_composes_as_in_pillow(target, top, under):
    layer, frame = noise(1, len(top), 8, 10), noise(1, len(under), 20, 20).flip(1)
    expected = as_pil(frame).convert("RGBA")
    expected.alpha_composite(as_pil(layer).convert("RGBA"), (3, 2))
    found = target(gk.transform, layer, shift(3, 2), onto=target.move(frame), alpha=True)
    assert np.abs(np.int16(as_pil(found)) - expected.convert(under)).max() <= 1


def test_hidden_colour_leaves_no_halo():
    layer = torch.zeros(1, 4, 8, 8, dtype=torch.uint8)
    layer[:, 0, :, :4], layer[:, 1::2, :, 4:] = 255, 255  # Invisible red, and opaque green.
    found = gk.transform(layer, shift(2.5, 0), onto=torch.zeros(1, 3, 8, 14, dtype=torch.uint8))
    assert (found[0, 0].max(), found[0, 1, 3, 5:8].tolist()) == (0, [0, 128, 255])


def test_grey_goes_on_colour_and_8_bits_on_16_but_floats_not_on_integers():
    frame = torch.zeros(1, 3, 4, 4, dtype=torch.uint16)
    found = gk.transform(torch.full((1, 1, 2, 2), 255).byte(), shift(1, 1), onto=frame)
    assert found[0, :, 1, 1].tolist() == [65_535] * 3
    with pytest.raises(ValueError, match="different scales"):
        gk.transform(torch.ones(1, 3, 2, 2), shift(1, 1), onto=frame)
    with pytest.raises(ValueError, match="same colours"):
        gk.transform(frame, shift(1, 1), onto=frame[:, :1])


def test_holes_show_the_canvas_and_its_own_are_covered():
    layer, canvas = torch.ones(1, 1, 4, 4), torch.full((1, 1, 6, 6), math.nan)
    layer[..., 0, 0], canvas[..., 1, 1] = -9, 5
    found = gk.transform(layer, shift(1, 1), onto=canvas, nodata=-9)[0, 0]
    assert (found[1, 1], found[1:5, 1:5].sum(), found.isnan().sum()) == (5, 20, 20)


def test_the_way_back_pastes_what_a_chain_cut_out():
    frame = noise(1, 3, 30, 40)
    steps = [{"op": "resize", "boxes": [[2, 3, 12, 13], [35, 20, 45, 30]], "width": 10}]
    found = gk.chain(255 - gk.chain(frame, steps), steps, reverse=True, onto=frame)
    frame[..., 3:13, 2:12], frame[..., 20:, 35:] = (
        255 - frame[..., 3:13, 2:12],
        255 - frame[..., 20:, 35:],
    )
    assert torch.equal(found, frame)
    assert torch.equal(gk.transform(frame[:0], np.empty((0, 2, 3)), onto=frame), frame)


def test_views_stitch_into_the_panorama_that_they_came_from(target):
    y, x = torch.meshgrid(torch.arange(24.0), torch.arange(48.0), indexing="ij")
    panorama = ((x * math.pi / 24).sin() * (y * math.pi / 23).sin())[None, None]
    camera = {"model": "pinhole", "matrix": [[10, 0, 15.5], [0, 10, 15.5], [0, 0, 1]]}
    turns = np.array(
        [[[c, 0, s], [0, 1, 0], [-s, 0, c]] for c, s in [(1, 0), (0, 1), (-1, 0), (0, -1)]]
    )
    views = gk.reproject(panorama, "equirect", camera, width=32, height=32, rotation=turns)
    blank = target.move(torch.zeros_like(panorama))
    how = {"rotation": turns.mT, "onto": blank, "mask": True, "antialias": False}
    found, mask = target(gk.reproject, views, camera, "equirect", **how)
    assert mask[0, 7:17].all()
    assert not mask[0, :3].any()
    assert_close(found[..., 7:17, :], panorama[..., 7:17, :], atol=0.03, rtol=0)


def test_gradients_reach_the_image_the_canvas_and_the_matrix():
    inputs = (
        torch.rand(1, 2, 4, 4),
        torch.rand(1, 2, 8, 8),
        torch.tensor([[1.1, 0.2, 1.3], [-0.1, 1.2, 2.4]]),
    )
    inputs = [each.double().requires_grad_() for each in inputs]
    assert torch.autograd.gradcheck(
        lambda image, onto, matrix: gk.transform(image, matrix, onto=onto), inputs, fast_mode=True
    )
