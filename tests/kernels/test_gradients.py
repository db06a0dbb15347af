"""Gradients on every backend: against autograd over the reference, and against differences."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import gridwarp_kernels as gk
from gridwarp_kernels._backends.reference.coordinates import locate
from gridwarp_kernels._backends.reference.gather import sample
from gridwarp_kernels.batch import _PLANNERS, gradients
from tests.kernels.cases import MODES, OPS, Draw, assert_gradient_agrees, assert_same_bits, name

pytestmark = pytest.mark.lengthy


def differentiate(function, inputs, grad):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    return torch.autograd.grad(result, leaves, grad.to(result), materialize_grads=True)


def check(target, draw, op, image, field, **options):
    def plain(image, field):
        image, field, size, sampling, _ = _PLANNERS[op.__name__](image, field, **options)
        return sample(sampling, image, locate(sampling, field, image.shape[2:], size))

    exact_inputs = image.double(), field.double()
    grad = draw.view(draw.pixels(plain(*exact_inputs).shape, image.dtype), 1)
    found = differentiate(lambda *inputs: target(op, *inputs, **options), (image, field), grad)
    for gradient, exact, like in zip(
        found, differentiate(plain, exact_inputs, grad), (image, field), strict=True
    ):
        assert gradient.dtype == like.dtype
        assert_gradient_agrees(gradient, exact)


@pytest.mark.parametrize("source", OPS)
@pytest.mark.parametrize("mode", MODES)
def test_images(target, mode, source):
    draw = Draw((mode, source))
    for _ in range(2 if mode == "lanczos" else 4):
        # Rounding may put a grid's position on the other side of a kink, so those are in fp64.
        dtype = torch.float64 if source == "grid" else torch.float32
        image = draw.image(dtype, channels=draw.choice([1, 3, 5]))
        field, options = draw.field(source, image, dtype)
        check(target, draw, OPS[source], image, field, mode=mode, **draw.edges(image), **options)


@pytest.mark.parametrize("source", ["flow", "grid", "matrix"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_volumes(target, mode, source):
    draw = Draw((mode, source))
    image = draw.image(torch.float64, (3, 5, 8), channels=2)
    field, options = draw.field(source, image, torch.float64)
    check(target, draw, OPS[source], image, field, mode=mode, **draw.edges(image), **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name)
def test_half_images_with_an_fp32_flow(target, dtype):
    draw = Draw(dtype)
    image = draw.image(dtype, (17, 31), channels=3, batch=1)
    check(target, draw, gk.warp, image, draw.vectors(1, (17, 31), 3).float())


def test_scaled_coarse_and_disparity_flows(target):
    draw = Draw("flows")
    image = draw.image(torch.float32, (9, 14), channels=3)
    flow = draw.vectors(1, (9, 14), 3).float()
    check(target, draw, gk.warp, image, flow, flow_scale=-0.7)
    check(target, draw, gk.warp, image, flow[..., 0], disparity="left")
    check(
        target,
        draw,
        gk.warp,
        image,
        draw.vectors(1, (4, 5), 2, holes=False).float(),
        flow_resize="scale",
    )


def test_unknown_vectors_have_no_gradient_and_pass_none_on(target):
    image = torch.arange(4.0).view(1, 1, 1, 4)
    flow = torch.tensor([[0.5, 0], [torch.nan, 0], [0, torch.inf], [-0.75, 0]]).view(1, 1, 4, 2)
    grad = torch.tensor([1, torch.nan, 5, 4]).view(1, 1, 1, 4)
    found = differentiate(lambda *t: target(gk.warp, *t, padding="border"), (image, flow), grad)
    assert found[0].flatten().tolist() == [0.5, 0.5, 3, 1]
    assert found[1].flatten().tolist() == [1, 0, 0, 0, 0, 0, 4, 0]


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("mode", [*MODES, "area"])
def test_resize_gradient_is_its_adjoint(target, mode, antialias):
    """⟨resize(x), g⟩ is linear in x, so its gradient is what resize does to each unit image."""
    draw = Draw((mode, antialias))
    options = {"mode": mode, "antialias": antialias}
    for old, new in [
        ((17, 3), {"size": (2, 8)}),
        ((5, 8), {"scale": 1.7}),
        ((2, 5, 8), {"scale": (2, 0.5, 1)}),
    ]:
        image = draw.image(torch.float32, old, channels=1, batch=1)
        units = torch.eye(image.numel()).double().view(-1, 1, *old)
        responses = gk.resize(units, **new, **options, backend="reference")
        grad = draw.pixels((1, *responses.shape[1:]), torch.float32)
        (found,) = differentiate(
            lambda x, new=new: target(gk.resize, x, **new, **options), [image], grad
        )
        assert_gradient_agrees(found, (responses * grad).flatten(1).sum(1).view_as(image))


MATRIX = torch.tensor([[0.9, 0.2, 0.3], [-0.1, 1.1, 0.2], [0.01, 0.02, 1]], dtype=torch.float64)
SMOOTH = {
    "warp": (gk.warp, [(1, 3, 4, 2)], {"padding": "constant", "fill": 0.3}),
    "lanczos remap": (gk.remap, [(1, 2, 3, 2)], {"mode": "lanczos", "padding": "wrap"}),
    "bicubic grid_sample": (gk.grid_sample, [(1, 2, 3, 2)], {"mode": "bicubic"}),
    "coarse warp": (gk.warp, [(1, 2, 2, 2)], {"flow_resize": "scale"}),
    "transform": (gk.transform, [MATRIX], {}),
    "antialiased transform": (
        gk.transform,
        [MATRIX * torch.tensor([0.47, 0.6, 1])],
        {"antialias": True},
    ),
    "antialiased zoom": (
        gk.transform,
        [torch.tensor([[0.43, 0, 0.1], [0, 0.43, 0.2]]).double()],
        {"antialias": True, "mode": "bicubic"},
    ),
    "bilinear resize": (gk.resize, [], {"size": (2, 3)}),
    "bicubic resize": (gk.resize, [], {"scale": 0.6, "mode": "bicubic"}),
    "sum splat": (gk.splat, [(1, 3, 4, 2)], {"reduce": "sum", "fill": 2}),
    "softmax splat": (gk.splat, [(1, 3, 4, 2), (1, 3, 4)], {"reduce": "softmax"}),
}


@pytest.mark.parametrize("case", SMOOTH)
def test_gradcheck_and_gradgradcheck(target, case):
    op, fields, options = SMOOTH[case]
    draw = Draw(case)
    inputs = [draw.rand(1, 2, 3, 4), *(f if torch.is_tensor(f) else draw.rand(*f) for f in fields)]
    inputs = [tensor.to(target.device, copy=True).requires_grad_() for tensor in inputs]

    def function(*inputs):
        return op(*inputs, **options, backend=target.backend)

    torch.manual_seed(0)
    # Atomic additions come in any order.
    settings = {"fast_mode": True, "nondet_tol": 1e-12}
    assert gradcheck(function, inputs, **settings)
    assert gradgradcheck(function, inputs, **settings)


def test_the_services_gradients_take_integer_images(target):
    image = torch.tensor([0, 10, 40], dtype=torch.uint8, device=target.device).view(1, 1, 1, 3)
    flow = torch.tensor([0.5, 0.0], device=target.device).expand(1, 1, 3, 2)
    options = {"padding": "border"}
    found = gradients("warp", (image, flow), options, torch.ones_like(image), target.backend)
    assert_same_bits(found[0].cpu().flatten(), torch.tensor([0.5, 1, 1.5]))
    assert found[1][..., 0].flatten().tolist() == [10, 30, 0]
