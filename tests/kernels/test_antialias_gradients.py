"""The backward kernels of antialiased warps, against autograd over the reference."""

from functools import partial

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels._backends.cpu import threads
from gridwarp_kernels._tasks.caches import clear_plan_caches
from tests.kernels.cases import OPS, Draw, assert_gradient_agrees, assert_same_bits
from tests.kernels.conftest import TARGETS
from tests.kernels.test_gradients import differentiate

pytestmark = pytest.mark.lengthy


def field_for(draw, source, dtype):
    """It shrinks in some places and not in others."""
    if source == "matrix":
        return torch.tensor([[[0.6, 0.2, 1], [-0.1, 0.45, 2], [0.004, -0.003, 1]]], dtype=dtype), {}
    if source == "coarse":
        return draw.vectors(1, (4, 6), 2, holes=False).to(dtype), {"flow_resize": "keep"}
    reach = 0.1 if source == "grid" else 1.2
    vectors = (draw.rand(1, 11, 21, 2) - 0.5) * 2 * reach + 3 * (source == "map")
    vectors[0, 3, 4] = torch.nan
    return vectors.to(dtype), {"flow_scale": 0.7} if source == "flow" else {}


@pytest.mark.parametrize("target", TARGETS[1:3])
@pytest.mark.parametrize(
    ("source", "mode", "dtype", "channels"),
    [
        ("flow", "bilinear", torch.float64, 3),
        ("map", "bicubic", torch.float64, 5),
        ("grid", "lanczos", torch.float64, 1),
        ("matrix", "bicubic", torch.float64, 3),
        ("coarse", "bilinear", torch.float64, 3),
        ("flow", "bicubic", torch.float32, 3),
    ],
    ids=str,
)
def test_they_agree_with_the_reference(target, source, mode, dtype, channels):
    draw, op = Draw((source, mode)), OPS.get(source, gk.warp)
    image = draw.image(dtype, (11, 21), channels)
    field, options = field_for(draw, source, dtype)
    options |= draw.edges(image) | {"mode": mode, "antialias": True}
    grad = draw.view(draw.pixels(image.shape, dtype), 1)
    ours = partial(target, op, deterministic=source == "flow", **options)
    exact = partial(op, backend="reference", **options)
    found = differentiate(ours, (image, field), grad)
    expected = differentiate(exact, (image.double(), field.double()), grad)
    for gradient, each in zip(found, expected, strict=True):
        assert_gradient_agrees(gradient, each)


def test_threads_change_no_bit(monkeypatch):
    draw = Draw("bands")
    image, flow = draw.rand(1, 3, 40, 50).float(), draw.vectors(1, (40, 50), 3).float()

    def on(count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)
        return differentiate(lambda *inputs: gk.warp(*inputs, antialias=True), (image, flow), image)

    monkeypatch.setattr(threads, "GRAIN", 1)
    clear_plan_caches()
    for one, several in zip(on(1), on(3), strict=True):
        assert_same_bits(one, several)
