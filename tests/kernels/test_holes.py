"""Holes, ties and depth order."""

import pytest
import torch
from torch.testing import assert_close

import gridwarp_kernels as gk
from tests.kernels.cases import Draw

NAN = float("nan")


def row(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).view(1, 1, 1, -1)


def along_x(*values):
    return torch.nn.functional.pad(torch.tensor(values).view(1, 1, -1, 1), (0, 1))


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [(torch.float32, NAN), (torch.float32, -9999), (torch.uint16, 0), (torch.int16, -32768)],
    ids=str,
)
def test_a_hole_never_blends_in(target, dtype, nodata):
    depth = row(100, 200, nodata, 400, dtype=dtype)
    places = along_x(0.5, 1.25, 1.5, 1.75, 2.0, 2.75, 3.25, 9.0)
    result, mask = target(gk.remap, depth, places, nodata=nodata, mask=True)
    expected = row(150, 200, 200, nodata, nodata, 400, 400, nodata, dtype=dtype)
    assert_close(result, expected, equal_nan=True)
    assert mask.flatten().tolist() == [True, True, True, False, False, True, False, False]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos", "nearest"])
@pytest.mark.parametrize("op", ["resize", "transform"])
def test_level_ground_stays_level_around_holes(default_target, op, mode):
    ground = torch.where(Draw("holes").rand(1, 1, 40, 40) < 0.3, -9999.0, 50.0)
    how = {"scale": 0.4} if op == "resize" else {"matrix": [0.5, 0.1, 3, -0.1, 0.5, 4]}
    result = default_target(getattr(gk, op), ground, mode=mode, antialias=True, nodata=-9999, **how)
    assert result.round(decimals=3).unique().tolist() == [-9999, 50]


def test_a_hole_has_the_value_in_every_channel(target):
    image = torch.tensor([[0, 0, 8], [6, 0, 2]], dtype=torch.uint8).view(1, 2, 1, 3)
    assert target(gk.resize, image, size=(1, 1), mode="area", nodata=0).flatten().tolist() == [4, 4]


def test_a_result_must_be_able_to_hold_nodata():
    with pytest.raises(ValueError, match="cannot hold"):
        gk.resize(row(1, 2, dtype=torch.uint8), scale=2, nodata=-1)


@pytest.mark.parametrize(("ties", "expected"), [("even", [0, 0, 2, 2]), ("up", [0, 1, 2, 3])])
@pytest.mark.parametrize("padding", ["zeros", "border", "symmetric"])
def test_ties(target, ties, expected, padding):
    labels, options = row(0, 1, 2, 3, dtype=torch.int32), {"mode": "nearest", "padding": padding}
    moved = target(gk.warp, labels, along_x(*[-0.5] * 4), ties=ties, **options)
    assert moved.flatten().tolist() == expected
    turned = target(gk.transform, labels.mT, [1, 0, 0, 0, 1, 0.5], ties=ties, **options)
    assert turned.flatten().tolist() == expected


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_under_max_the_nearest_surface_wins(target, mode):
    labels, nearness = row(2**40 + 1, 7, 8, 9, dtype=torch.int64), row(-1, -5, -3, NAN)[0]
    options = {"reduce": "max", "mode": mode, "fill": -1, "mask": True}
    result, mask = target(gk.splat, labels, along_x(1.0, 0, -1, 0), nearness, **options)
    assert result.flatten().tolist() == [-1, 2**40 + 1, -1, -1]
    assert mask.flatten().tolist() == [False, True, False, False]


def splat_by_loops(image, flow, weight, reduce):
    """Bilinear, in one channel, with what lands beyond the edge dropped."""
    height, width = image.shape
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    result = torch.zeros_like(image)
    for v, u in zip(y.flatten(), x.flatten(), strict=True):
        along = (1 - (torch.stack([x - u, y - v], -1) + flow).abs()).clamp(min=0)
        if (lands := (share := along.prod(-1)) > 0).any():
            says = (weight[lands] + share[lands].log()).softmax(0)
            winner = image[lands][weight[lands].argmax()]
            result[v, u] = winner if reduce == "max" else says @ image[lands]
    return result


@pytest.mark.parametrize("spread", [3, 500, 1e4])
@pytest.mark.parametrize("reduce", ["softmax", "max"])
def test_each_result_pixel_ranks_its_own_arrivals(target, reduce, spread):
    draw = Draw(spread)
    image, weight, flow = (
        draw.rand(6, 7),
        draw.rand(6, 7) * spread,
        draw.vectors(1, (6, 7), 2, False),
    )
    result = target(gk.splat, image[None, None], flow, weight[None], reduce=reduce)
    assert_close(result[0, 0], splat_by_loops(image, flow[0], weight, reduce))


@pytest.mark.parametrize("elsewhere", [0, -2000, 1e30, -float("inf")])
def test_softmax_does_not_depend_on_weights_elsewhere(target, elsewhere):
    weight = row(-2000, -3000, elsewhere)[0]
    result = target(gk.splat, row(5, 7, 9), along_x(0.0, -1, 0), weight, reduce="softmax")
    assert result[0, 0, 0, 0] == 5


def test_softmax_over_a_wide_range_has_gradients():
    draw = Draw("gradient")
    weight = draw.rand(1, 3, 4) - torch.tensor([0, 0, 2000, 2000])
    inputs = draw.rand(1, 2, 3, 4), draw.vectors(1, (3, 4), 0.9, holes=False), weight
    assert torch.autograd.gradcheck(
        lambda *each: gk.splat(*each, reduce="softmax"), [each.requires_grad_() for each in inputs]
    )


def test_a_level_surface_keeps_its_value_beside_holes(target):
    heights = torch.full((1, 1, 12, 14), 100.0).where(Draw(0).rand(12, 14) < 0.7, -9999)
    halved = target(gk.resize, heights, scale=0.5, nodata=-9999)
    assert halved.unique().tolist() in ([100], [-9999, 100])


@pytest.mark.parametrize(
    ("dtype", "nodata", "mode", "size", "channels"),
    [
        (torch.float32, -9999.1, "bilinear", (19, 70), 1),
        (torch.float32, NAN, "bicubic", (19, 70), 3),
        (torch.uint8, 0, "bilinear", (19, 70), 3),
        (torch.int32, -1, "nearest", (19, 70), 1),
        (torch.float16, 0.1, "bilinear", (5, 6, 40), 2),
    ],
    ids=str,
)
def test_the_kernel_for_holes_agrees_with_the_reference(
    target, dtype, nodata, mode, size, channels
):
    draw = Draw((nodata, mode))
    for _ in range(2 if target.backend == "triton" else 8):
        image = draw.pixels((2, channels, *size), dtype)
        image[(draw.rand(2, 1, *size) < 0.2).expand_as(image)] = nodata
        image[:, 0, ..., 9] = nodata  # A hole only where it is the one channel.
        image, flow = draw.view(image, 1), draw.vectors(1, size, 1.7).float() * 0.93
        flow[..., 16:48, :] = flow[..., 16:48, :].nan_to_num(0.3, 0.3, 0.3)
        options = draw.edges(image) | {"mode": mode, "nodata": nodata, "mask": True}
        options["fill"] = draw.choice([options["fill"], nodata])
        found, mask = target(gk.warp, image, flow, **options)
        expected, expected_mask = gk.warp(image, flow, **options, backend="reference")
        assert mask.equal(expected_mask)
        assert_close(
            found,
            expected,
            equal_nan=True,
            **{"rtol": 0, "atol": 1} if dtype == torch.uint8 else {},
        )


def test_holes_have_gradients_and_the_same_values_with_them():
    draw = Draw("tracked")
    depth = draw.rand(1, 1, 4, 5).where(draw.rand(4, 5) < 0.7, -1)
    flow = draw.vectors(1, (4, 5), 0.9, holes=False)
    plain = gk.warp(depth, flow, nodata=-1)
    assert_close(gk.warp(depth, flow.requires_grad_(), nodata=-1), plain)
    assert torch.autograd.gradcheck(lambda flow: gk.warp(depth, flow, nodata=-1), flow)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("size", [(17, 31), (3, 5, 18), (300, 1100)], ids=str)
def test_max_picks_the_references_winner_among_ties(target, mode, size):
    """The largest is cut into bands, one for each thread."""
    if size[0] > 100 and target.backend != "cpu":
        size = 1, 9
    draw = Draw((mode, size))
    numbers = torch.arange(torch.Size(size).numel(), dtype=torch.int32).view(1, 1, *size)
    weight = torch.tensor([-torch.inf, NAN, -2, -1, -0.0, 0, 1, torch.inf])
    weight = weight[(8 * draw.rand(1, *size)).long()]
    for padding in ("zeros", draw.choice(["border", "wrap", "reflection"])):
        inputs = numbers, draw.vectors(1, size, 2).float(), weight
        options = {"reduce": "max", "mode": mode, "padding": padding, "fill": -1, "mask": True}
        expected = gk.splat(*inputs, **options, backend="reference")
        assert_close(target(gk.splat, *inputs, **options), expected, rtol=0, atol=0)


def test_under_max_the_winner_gets_the_gradient(target):
    image = row(1, 2, 3, 4).requires_grad_()
    result = target(gk.splat, image, along_x(1.0, 0, 0.5, 9), row(2, 1, 0, 0)[0], reduce="max")
    assert torch.autograd.grad(result.sum(), image)[0].flatten().tolist() == [1, 0, 2, 0]
