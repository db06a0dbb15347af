"""Antialiased warps."""

import math

import pytest
import torch

import gridwarp_kernels as gk
from tests.kernels import test_gather
from tests.kernels.cases import MODES, OPS, Draw, assert_same_bits, name, oracle
from tests.kernels.conftest import Target


def rotation(degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return torch.tensor([[cos, -sin], [sin, cos]], dtype=torch.float64)


@pytest.mark.parametrize("source", OPS)
def test_agrees_with_the_reference(target, source):
    draw = Draw(source)
    image = draw.image(torch.float32, (17, 31))
    field, options = draw.field(source, image)
    if source == "flow":
        field = draw.vectors(1, (17, 31), 2).float()
    elif source == "map":
        field = 3 + draw.vectors(1, (8, 9), 2).float()
    elif source == "grid":
        field = draw.vectors(1, (8, 9), 0.3).float()
    options |= draw.edges(image)
    filtered = options | {"antialias": True}
    result = test_gather.check(target, source, image, field, "bilinear", **filtered)
    assert not result.equal(target(OPS[source], image, field, **options))


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("bicubic", torch.uint8), ("lanczos", torch.float32), ("bilinear", torch.float16)],
    ids=name,
)
def test_other_filters_and_dtypes(target, mode, dtype):
    draw = Draw(mode)
    image = draw.image(dtype, (31, 40), channels=3)
    matrix = [[0.6, 0.1, 1], [-0.1, 0.9, 0], [0.002, 0, 1]]
    test_gather.check(target, "matrix", image, matrix, mode, antialias=True, **draw.edges(image))


@pytest.mark.parametrize("mode", MODES)
def test_equals_the_plain_warp_where_nothing_shrinks(target, mode):
    image = Draw(mode).image(torch.float32, (20, 30), channels=3)[:1]
    for linear in (rotation(33), rotation(70) * torch.tensor([1.0, 3.0])):
        matrix = torch.cat([linear, torch.tensor([[9.3], [-4.1]])], dim=1)
        plain = target(gk.transform, image, matrix, mode=mode, antialias=False)
        assert_same_bits(target(gk.transform, image, matrix, mode=mode), plain)
        # Beside one that shrinks, it goes through the antialiasing kernel.
        both = torch.stack([matrix, matrix * 0.7])
        assert_same_bits(target(gk.transform, image, both, mode=mode)[:1], plain)


def test_does_not_smear_across_motion_boundaries_or_unknown_vectors(target):
    image = Draw("edges").image(torch.float32, (20, 30), channels=3)
    flow = torch.zeros(1, 20, 30, 2)
    flow[:, 5:15, 10:20] = torch.tensor([7.5, -4.25])
    flow[:, 17, 3:9] = flow[:, 2:18, 25] = torch.nan
    assert_same_bits(target(gk.warp, image, flow, antialias=True), target(gk.warp, image, flow))


def contrasts(run, degrees, **options):
    """What is left of stripes across, and along, an axis that shrinks 4 times."""
    turn = rotation(degrees)
    points = torch.cartesian_prod(torch.arange(128.0), torch.arange(128.0)).flip(1).double()
    phases = 2 * math.pi * (points @ turn) / torch.tensor([3, 8])
    # A sine and a cosine together show the amplitude at every pixel, whatever the phase there.
    stripes = torch.cat([phases.sin(), phases.cos()], dim=1).T.reshape(1, 4, 128, 128).float()
    linear = turn @ torch.diag(torch.tensor([4.0, 1.0]).double()) @ turn.T
    matrix = torch.cat([linear, (63.7 - linear.sum(dim=1) * 8)[:, None]], dim=1)
    result = run(gk.transform, stripes, matrix, inverse=True, width=16, height=16, **options)
    across, along = result[0, :2].hypot(result[0, 2:])
    return across.max(), along.min()


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 147])
def test_a_shrink_along_one_axis_blurs_that_axis_only(target, degrees):
    across, along = contrasts(target, degrees)
    assert across < 0.03
    assert along > 0.9


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.lengthy
def test_so_it_does_at_every_angle_with_every_filter(mode):
    assert contrasts(oracle, 30, mode=mode, antialias=False)[0] > 0.5
    for degrees in range(0, 180, 5):
        across, along = contrasts(oracle, degrees, mode=mode)
        assert across < 0.03
        assert along > 0.9


@pytest.mark.parametrize("shrink", [1.25, 2])
def test_a_slight_shrink_along_x_is_the_antialiased_resize(target, shrink):
    image = Draw("resize").pixels((1, 1, 4, 60), torch.float32)
    matrix = [shrink, 0, (shrink - 1) / 2, 0, 1, 0]
    warped = target(gk.transform, image, matrix, inverse=True, width=round(60 / shrink))
    resized = target(gk.resize, image, warped.shape[2:])
    torch.testing.assert_close(warped[..., 1:-1], resized[..., 1:-1], rtol=0, atol=1e-6)


SLIGHT = {
    "turned": rotation(12) / 0.9,
    "turned and halved": rotation(-50) * 1.99,
    "narrowed and heightened": torch.tensor([[1.4, 0], [0, 0.6]]),
    "sheared": torch.tensor([[1.2, 0.2], [0, 1.1]]),
    "sheared further": torch.tensor([[1.6, 0.2], [0, 1.5]]),
    "shrunk by three": torch.tensor([[3.0, 0.9], [-0.3, 2.5]]),
}


@pytest.mark.parametrize("linear", SLIGHT.values(), ids=SLIGHT)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=name)
def test_each_of_the_cpus_ways_agrees_with_the_reference(dtype, linear):
    """Whole vectors of pixels lie inside this image, and others cross its edges."""
    draw, cpu = Draw(linear), Target("cpu", "cpu")
    matrix = torch.cat([linear.double(), torch.tensor([[-3.3], [-1.6]])], dim=1)
    options = {"inverse": True, "height": 30, "width": 70}
    pixels = draw.pixels((1, 3, 45, 130), dtype)
    for image in (pixels, pixels.contiguous(memory_format=torch.channels_last)):
        edges = options | draw.edges(image)
        alone = test_gather.check(cpu, "matrix", image, matrix, "bilinear", **edges)
        others = torch.stack([matrix, matrix + 0.3])
        assert_same_bits(gk.transform(image, others, **edges)[:1], alone)


def test_three_per_cent_holds_between_those_angles():
    worst = [contrasts(oracle, degrees / 2) for degrees in range(0, 91, 3)]
    assert max(across for across, _ in worst) < 0.03
    assert min(along for _, along in worst) > 0.9
