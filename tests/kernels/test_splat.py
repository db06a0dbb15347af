"""Splat, and the determinism of everything that scatters."""

import itertools
import math

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels.batch import KernelCall, run_batch
from tests.kernels.cases import Draw, assert_gradient_agrees, assert_same_bits, name


def by_definition(image, flow, weight):
    """Bilinear forward warping of one image, pixel by pixel: weighted sums and their weights."""
    _, _, *size = image.shape
    totals, weights = torch.zeros_like(image[0]), torch.zeros_like(image[0, 0])
    for pixel in itertools.product(*map(range, size)):
        place = [p + v for p, v in zip(pixel, flow[0][pixel].flip(0).tolist(), strict=True)]
        if all(map(math.isfinite, place)):
            for tap in itertools.product(*[(math.floor(p), math.floor(p) + 1) for p in place]):
                if all(0 <= t < side for t, side in zip(tap, size, strict=True)):
                    share = math.prod(1 - abs(t - p) for t, p in zip(tap, place, strict=True))
                    totals[:, *tap] += share * weight[0][pixel] * image[0, :, *pixel]
                    weights[tap] += share * weight[0][pixel]
    return totals[None], weights[None]


def onto_one_pixel(height, width):
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return -torch.stack([x, y], dim=-1)[None].float()


@pytest.mark.parametrize("size", [(8, 11), (3, 4, 5)])
@pytest.mark.parametrize("reduce", ["sum", "average", "linear", "softmax"])
def test_the_four_reductions(target, reduce, size):
    draw = Draw((reduce, size))
    image = draw.image(torch.float32, size, channels=3, batch=1)
    flow, weight = draw.vectors(1, size, 3).float(), (0.1 + 3 * draw.rand(1, *size)).float()
    given = [weight] if reduce in ("linear", "softmax") else []
    result, mask = target(gk.splat, image, flow, *given, reduce=reduce, fill=-1, mask=True)

    weight = {"linear": weight, "softmax": weight.exp()}.get(reduce, torch.ones_like(weight))
    totals, weights = by_definition(image.double(), flow.double(), weight.double())
    assert mask.equal(weights > 0)
    assert not mask.all()
    assert_gradient_agrees(
        result, (totals if reduce == "sum" else totals / weights).where(mask, -1)
    )


def test_each_channel_may_have_its_own_fill(target):
    image, flow = torch.full((1, 3, 1, 2), 9.0), torch.tensor([1.0, 0.0]).expand(1, 1, 2, 2)
    result = target(gk.splat, image, flow, fill=(1, 2, 3))
    assert result[0, :, 0].tolist() == [[1, 9], [2, 9], [3, 9]]


@pytest.mark.parametrize("deterministic", [False, True])
def test_ten_thousand_half_ones_sum_to_ten_thousand(target, deterministic):
    ones = torch.ones(1, 1, 100, 100, dtype=torch.float16)
    result = target(
        gk.splat, ones, onto_one_pixel(100, 100), reduce="sum", deterministic=deterministic
    )
    assert result.dtype == torch.float32
    assert result[0, 0, 0, 0] == result.sum() == 10_000


@pytest.mark.parametrize(
    ("image", "weight", "expected"),
    [
        (torch.uint8, None, torch.uint8),
        (torch.uint8, torch.float16, torch.float16),
        (torch.uint16, torch.float16, torch.float32),
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.bfloat16, torch.float64, torch.float64),
    ],
    ids=name,
)
def test_dtypes_promote_even_under_autocast(target, image, weight, expected):
    inputs = [torch.tensor([[[[10, 20]]]]).to(image), onto_one_pixel(1, 2).half()]
    inputs += [torch.tensor([[[3, 3]]], dtype=weight)] if weight else []
    with torch.autocast(target.device, torch.bfloat16):
        result = target(gk.splat, *inputs, reduce="linear" if weight else "average")
    assert result.dtype == expected
    assert result.flatten().tolist() == [15, 0]


@pytest.mark.parametrize("deterministic", [False, True])
def test_softmax_survives_extreme_logits(target, deterministic):
    image = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 1, 1, 6)
    flow = torch.tensor([0.0, -1, 0, -1, 0, 0]).view(1, 1, 6)
    logits = torch.tensor([9000, 9000, 8500, 8600, -9000, -torch.inf]).view(1, 1, 6)
    options = {"reduce": "softmax", "disparity": "right", "deterministic": deterministic}
    result = target(gk.splat, image, flow, logits, **options)
    assert result.flatten().tolist() == [1.5, 0, 4, 0, 5, 0]


def test_padding_folds_what_leaves_the_image(target):
    image, flow = torch.tensor([[[[1.0, 2, 4]]]]), torch.full((1, 1, 3), 1.2)
    for padding, expected in [("zeros", [0, 1, 2]), ("wrap", [4, 1, 2]), ("border", [0, 1, 6])]:
        options = {"reduce": "sum", "mode": "nearest", "disparity": "right", "padding": padding}
        assert target(gk.splat, image, flow, **options).flatten().tolist() == expected


def test_a_weight_must_go_with_its_reduction():
    image, flow = torch.ones(1, 1, 2, 2), torch.ones(1, 2, 2, 2)
    for arguments, reduce in [([], "softmax"), ([image[0]], "sum")]:
        with pytest.raises(ValueError, match="a weight goes with"):
            gk.splat(image, flow, *arguments, reduce=reduce)


def crowded(draw):
    """Values of very different sizes, hundreds of which land on each of a few pixels."""
    image = ((draw.rand(2, 2, 90, 130) - 0.5) * 10 ** (6 * draw.rand(2, 2, 90, 130))).float()
    return image, onto_one_pixel(90, 130) + 7 * draw.rand(2, 90, 130, 2).float()


def test_deterministic_bits_ignore_threads_and_batch_mates(target):
    image, flow = crowded(Draw("threads"))
    options = {"reduce": "sum", "deterministic": True}
    together = target(gk.splat, image, flow, **options)
    assert_gradient_agrees(
        together, gk.splat(image.double(), flow, reduce="sum", backend="reference")
    )

    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_same_bits(target(gk.splat, image[:1], flow[:1], **options), together[:1])
    finally:
        torch.set_num_threads(threads)

    inputs = [(image[:, :, :9] * 1e20, flow[:, :9]), (image, flow)]
    inputs = [tuple(map(target.move, pair)) for pair in inputs]
    calls = [KernelCall("splat", pair, options, torch.empty_like(pair[0])) for pair in inputs]
    run_batch(calls, target.backend)
    assert_same_bits(calls[1].out.cpu(), together)


def test_torchs_switch_makes_gradients_deterministic(target):
    grad, flow = crowded(Draw("switch"))

    def gradient(**options):
        image = torch.ones_like(grad, requires_grad=True)
        return torch.autograd.grad(target(gk.warp, image, flow, **options), image, grad)[0]

    expected = gradient(deterministic=True)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same_bits(gradient(), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_deterministic_sums_keep_small_pixels_and_non_finite_ones_apart(target):
    image = torch.tensor([1e30, 1e-30, torch.inf, 1, torch.nan, 0]).view(1, 1, 1, 6)
    result = target(gk.splat, image, torch.zeros(1, 1, 6, 2), reduce="sum", deterministic=True)
    torch.testing.assert_close(result, image, rtol=0, atol=0, equal_nan=True)
