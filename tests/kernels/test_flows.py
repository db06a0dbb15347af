"""Flows as things to work on, beside motions whose answers are known in closed form."""

import pytest
import torch
from torch.testing import assert_close

import gridwarp_kernels as gk
from tests.kernels.cases import Draw

NAN = float("nan")


def pixels(*size):
    axes = torch.meshgrid(*(torch.arange(side).double() for side in size), indexing="ij")
    return torch.stack(axes[::-1], dim=-1)[None]


def swirl(at, period=40):
    """A smooth flow at any position, which stretches by up to a half."""
    return period / 12 * torch.sin(at.roll(1, -1) * 2 * torch.pi / period + 1) + 0.1 * at - 2


def test_composing_follows_one_flow_and_then_the_other(target):
    def linear(at):
        return at @ at.new_tensor([[0.1, 0.05], [-0.03, 0.02]]) + 1

    at = pixels(13, 21)
    landed = at + (first := swirl(at))
    is_inside = ((landed >= 0) & (landed <= at.amax((1, 2)))).all(-1, keepdim=True)
    expected = (first + linear(landed)).where(is_inside, NAN).float()
    composed = target(gk.flow_compose, first.float(), linear(at).float())
    assert_close(composed, expected, equal_nan=True)
    assert 0.2 < is_inside.double().mean() < 0.9


def test_unknown_stays_unknown_through_composing(target):
    first = torch.tensor([[[[1, 0], [1e10, 0], [0, 0], [-0.5, 0], [0, 0]]]])
    then = torch.tensor([[[[9, 0], [2, 0], [-99, -99], [1, 0], [-99, 0]]]])
    composed = target(gk.flow_compose, first, then, field_nodata=-99)
    assert_close(
        composed[0, 0, :, 0].float(), torch.tensor([3, NAN, NAN, NAN, -99]), equal_nan=True
    )


def miss_of_inverse(run, size, period):
    flow = swirl(pixels(*size), period).float()
    inverse = run(gk.flow_invert, flow)
    miss = gk.flow_compose(inverse, flow).norm(dim=-1)
    assert torch.equal(miss.isnan(), inverse[..., 0].isnan())
    return miss


def test_a_flow_after_its_inverse_is_nothing(target):
    assert miss_of_inverse(target, (12, 15), 20).nan_to_num().max() < 0.01


@pytest.mark.parametrize(
    ("size", "period"), [((270, 480), 300), ((90, 70), 25), ((30, 31, 32), 30)]
)
def test_an_inverse_is_found_wherever_there_is_one(default_target, size, period):
    miss = miss_of_inverse(default_target, size, period)
    at = pixels(*size)
    source = at.clone()
    for _ in range(100):
        source = at - swirl(source, period)
    margin = torch.minimum(source, at.flatten(0, -2)[-1] - source).amin(-1)
    assert miss[margin > 0.05].max() < 0.01
    assert miss[margin < -0.05].isnan().all()


def test_behind_a_moving_object_the_inverse_is_unknown(default_target):
    flow = torch.zeros(1, 6, 30, 2)
    flow[:, :, 5:12, 0] = 10
    back = default_target(gk.flow_invert, flow)[0, 3, :, 0]
    assert back[15:22].tolist() == [-10] * 7
    assert back[22:].tolist() == [0] * 8
    # Between two pixels of different motion, an interpolated flow passes through every value.
    assert back[:5].tolist() == [0] * 5


def test_the_inverse_of_a_shift_has_its_gradient():
    shift = torch.tensor([0.5, 0.25], dtype=torch.float64, requires_grad=True)
    gk.flow_invert(shift.expand(1, 5, 5, 2))[0, 2, 2, 0].backward()
    assert shift.grad.tolist() == pytest.approx([-1, 0])


def test_resizing_scales_each_component_with_its_axis(target):
    flow = Draw("flow").vectors(2, (6, 8), 3, holes=False).float()
    expected = torch.nn.functional.interpolate(flow.movedim(-1, 1), (9, 32), mode="bilinear")
    expected = expected.movedim(1, -1) * torch.tensor([4, 1.5])
    assert_close(target(gk.flow_resize, flow, size=(9, 32)), expected)
    reversed = target(gk.flow_resize, flow.flip(-1), scale=(1.5, 4), vector_order="yx")
    assert_close(reversed, expected.flip(-1))


def test_resizing_blends_only_known_vectors(target):
    disparity = torch.tensor([[[3.0, 0, 5]]])
    resized = target(gk.flow_resize, disparity, size=(1, 6), field_nodata=0)
    assert_close(resized.flatten(), torch.tensor([6, 6, NAN, NAN, 10, 10]), equal_nan=True)


def test_occluded_pixels_get_fill_instead_of_a_ghost(target):
    """A bright block moves right by 4, over a background that stands still."""
    first, second = torch.ones(2, 1, 1, 3, 16)
    forward, backward = torch.zeros(2, 1, 3, 16, 2)
    first[..., 2:5], forward[:, :, 2:5, 0] = 9, 4
    second[..., 6:9], backward[:, :, 6:9, 0] = 9, -4
    assert gk.warp(second, forward)[0, 0, 0, 6:9].tolist() == [9] * 3
    aligned, mask = target(gk.warp, second, forward, backward, fill=-1, mask=True)
    first[..., 6:9] = -1
    assert torch.equal(aligned, first)
    assert torch.equal(mask, first[:, 0] > 0)


@pytest.mark.parametrize(("back", "is_seen"), [(-8.6, True), (-8.4, False), (NAN, False)])
def test_how_far_two_flows_may_disagree(back, is_seen):
    flows = (torch.tensor([u, 0.0]).expand(1, 1, 20, 2) for u in (10, back))
    assert gk.warp(torch.ones(1, 1, 1, 20), *flows, mask=True)[1][0, 0, 0] == is_seen


def test_the_other_views_disparity_leads_back():
    disparity = torch.full((1, 2, 9), 3.0)
    _, mask = gk.warp(torch.ones(1, 1, 2, 9), disparity, disparity, disparity="left", mask=True)
    assert mask[0, 0].tolist() == [False] * 3 + [True] * 6


@pytest.mark.parametrize("op", [gk.warp, gk.remap, gk.grid_sample, gk.splat])
def test_vectors_may_be_reversed_and_marked(target, op):
    draw = Draw("reversed")
    image, field = draw.pixels((1, 2, 5, 7), torch.float32), draw.vectors(1, (5, 7), 2, False)
    field[0, 1, 2] = NAN
    marked = field.nan_to_num(-0.5).flip(-1)
    expected = target(op, image, field, fill=3)
    assert_close(target(op, image, marked, fill=3, vector_order="yx", field_nodata=-0.5), expected)


def test_the_mark_is_compared_before_scaling():
    flow = torch.tensor([[[[2, 2], [1, 1], [0, 0]]]], dtype=torch.int16)
    options = {"field_nodata": 1, "flow_scale": 0.5, "padding": "wrap", "mask": True}
    assert gk.warp(torch.ones(1, 1, 1, 3), flow, **options)[1].tolist() == [[[True, False, True]]]


def rough(draw, size, dtype):
    """A smooth flow with a moving block and unknown vectors of every kind, in any layout."""
    flow = swirl(pixels(*size), 30).repeat(2, *[1] * (len(size) + 1)) * draw.random()
    flow[1, ..., 2:4, 5:12, 0] += 6.25
    for odds, value in [(0.01, NAN), (0.005, 1e10), (0.005, -torch.inf)]:
        flow[draw.rand(*flow.shape) < odds] = value
    return draw.view(flow.to(dtype), -1)


each_rough_flow = pytest.mark.parametrize(
    ("size", "dtype"),
    [((13, 37), torch.float32), ((1, 20), torch.float32), ((4, 5, 19), torch.float64)],
    ids=str,
)


@each_rough_flow
def test_composing_and_checking_agree_with_the_reference(target, size, dtype):
    draw = Draw(size)
    for padding in ("zeros", "wrap"):
        flow, then = rough(draw, size, dtype), rough(draw, size, dtype)[:1]
        expected = gk.flow_compose(flow, then, backend="reference")
        assert_close(target(gk.flow_compose, flow, then), expected, equal_nan=True)
        tracked = gk.flow_compose(flow.clone().requires_grad_(), then)
        assert_close(tracked, expected, equal_nan=True)

        inputs = draw.pixels((1, 1, *size), dtype), flow, -flow[:1]
        expected = gk.warp(*inputs, padding=padding, mask=True, backend="reference")
        assert_close(target(gk.warp, *inputs, padding=padding, mask=True), expected)
        assert expected[1].any() or size[0] == 1


@each_rough_flow
def test_inverting_agrees_with_the_reference(target, size, dtype):
    flow = rough(Draw(size), size, dtype)
    flow[..., 1] *= size[0] > 1
    expected = gk.flow_invert(flow, backend="reference")
    assert_close(target(gk.flow_invert, flow), expected, rtol=0, atol=1e-4, equal_nan=True)
    assert 0.1 < expected.isfinite().double().mean() < 1


@pytest.mark.parametrize("op", ["compose", "invert", "occlusion"])
def test_gradients_pass_through_the_flow_ops(op):
    draw = Draw(op)
    flow, image = swirl(pixels(4, 5), 20) * 0.1 + 0.03, draw.rand(1, 1, 4, 5)
    run = {
        "compose": lambda flow: gk.flow_compose(flow, flow.flip(1)),
        "invert": gk.flow_invert,
        "occlusion": lambda flow: gk.warp(image, flow, -flow),
    }[op]
    tolerance = 0.03 if op == "invert" else 1e-5  # Its Jacobian is interpolated.
    assert torch.autograd.gradcheck(
        lambda f: run(f).nan_to_num(), flow.requires_grad_(), atol=tolerance
    )


def test_no_flows_give_no_results(target):
    none = torch.zeros(0, 3, 4, 2)
    assert (
        target(gk.flow_compose, none, none).shape
        == target(gk.flow_invert, none).shape
        == none.shape
    )
    assert not target(gk.splat, none.movedim(-1, 1), none, none[..., 0], reduce="max").numel()
