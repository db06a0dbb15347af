"""Flows of another size than their image."""

import pytest
import torch
import torch.nn.functional as F

import gridwarp_kernels as gk
from tests.kernels import test_gather
from tests.kernels.cases import Draw, assert_agrees, oracle


@pytest.mark.parametrize("flow_resize", ["scale", "keep"])
@pytest.mark.parametrize(
    ("size", "flow_size"), [((17, 40), (5, 8)), ((9, 9), (1, 18)), ((5, 8, 9), (2, 3, 4))]
)
def test_equals_a_warp_by_the_interpolated_flow(target, flow_resize, size, flow_size):
    draw = Draw(size)
    image = draw.image(torch.float32, size, channels=3)
    flow = draw.vectors(1, flow_size, 2, holes=False).float()
    linear = "bilinear" if len(size) == 2 else "trilinear"
    dense = F.interpolate(flow.double().movedim(-1, 1), size, mode=linear).movedim(1, -1)
    if flow_resize == "scale":
        dense = dense * (torch.tensor(size).double() / torch.tensor(flow_size)).flip(0)
    result = target(gk.warp, image, flow, flow_resize=flow_resize, flow_scale=0.5)
    assert_agrees(result, oracle(gk.warp, image, dense * 0.5), "bilinear")


@pytest.mark.parametrize("unknown", [torch.nan, 1.67e9])
def test_unknown_vectors_neither_spread_nor_blend(target, unknown):
    image = torch.arange(6.0).view(1, 1, 1, 6)
    flow = torch.tensor([[1, 0], [unknown, 0], [-0.5, 0]]).view(1, 1, 3, 2)
    result, mask = target(gk.warp, image, flow, flow_resize="scale", fill=-1, mask=True)
    assert result.flatten().tolist() == [2, 3, -1, -1, 3, 4]
    assert mask.flatten().tolist() == [True, True, False, False, True, True]


def test_with_holes_antialias_and_splat(target):
    draw = Draw("coarse")
    image, flow = (
        draw.image(torch.float32, (17, 31), channels=3),
        draw.vectors(1, (6, 7), 1).float(),
    )
    # Off the half-pixel lattice, where rounding decides which of two equal steps is the shorter.
    flow += draw.rand(*flow.shape).float() / 100
    test_gather.check(target, "flow", image, flow, "bilinear", flow_resize="scale", antialias=True)
    result = target(gk.splat, image, flow, flow_resize="keep")
    assert_agrees(result, oracle(gk.splat, image, flow, flow_resize="keep"), "bilinear")
