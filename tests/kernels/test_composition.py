"""The ops under vmap, grad, jvp, torch.compile and opcheck."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jacrev, jvp, vmap

import gridwarp_kernels as gk
from gridwarp_kernels import _backends
from gridwarp_kernels._ops.fields import plan_warp
from gridwarp_kernels._ops.registration import pack
from gridwarp_kernels._ops.resize import plan_resize
from tests.kernels.cases import Draw

pytestmark = pytest.mark.lengthy

CASES = {
    "warp": lambda x, f, **k: gk.warp(x, f, mask=True, **k)[0],
    "grid_sample": lambda x, f, **k: gk.grid_sample(x, f, mode="bicubic", **k),
    "coarse warp": lambda x, f, **k: gk.warp(x, f[:, ::2], flow_resize="scale", **k),
    "transform": lambda x, f, **k: gk.transform(x, f[:, 0, :3].mT / 4 + torch.eye(2, 3).to(f), **k),
    "antialiased warp": lambda x, f, **k: gk.warp(x, 2 * f, antialias=True, **k),
    "splat": lambda x, f, **k: gk.splat(x, f, f[..., 0], reduce="softmax", **k),
    "splat max": lambda x, f, **k: gk.splat(
        x * f[:, None, ..., 1], f, f[..., 0], reduce="max", **k
    ),
    "occlusion": lambda x, f, **k: gk.warp(x, f, -f, **k),
    "bilinear resize": lambda x, f, **k: gk.resize(x * f[:, None, ..., 0], (3, 2), **k),
    "bicubic resize": lambda x, f, **k: gk.resize(
        x * f[:, None, ..., 0], scale=0.6, mode="bicubic", **k
    ),
}


def inputs(target, *batch, size=(5, 6)):
    draw = Draw(batch)
    return [draw.rand(*batch, *shape).to(target.device) for shape in [(2, 3, *size), (2, *size, 2)]]


def loss_of(case, target):
    return lambda x, f: CASES[case](x, f, backend=target.backend).sin().sum()


@pytest.fixture
def backend_calls(monkeypatch):
    calls, load = [], _backends._load
    monkeypatch.setattr(_backends, "_load", lambda backend: calls.append(backend) or load(backend))
    return calls


@pytest.mark.parametrize("case", CASES)
def test_vmap_and_grad_nest_either_way_with_no_loop(target, case, backend_calls):
    loss, (images, fields) = loss_of(case, target), inputs(target, 3)
    each = [grad(loss, (0, 1))(*pair) for pair in zip(images, fields, strict=True)]
    expected = tuple(map(torch.stack, zip(*each, strict=True)))
    for_one = len(backend_calls) // 3

    backend_calls.clear()
    torch.testing.assert_close(vmap(grad(loss, (0, 1)))(images, fields), expected)
    assert len(backend_calls) == for_one
    total = grad(lambda *pair: vmap(loss)(*pair).sum(), (0, 1))
    torch.testing.assert_close(total(images, fields), expected)


def test_vmap_over_one_argument_and_an_inner_axis(target):
    images, fields = inputs(target, 3)

    def warp(image, flow):
        return gk.warp(image, flow, mask=True, backend=target.backend)

    results, masks = vmap(warp, (None, 2))(images[0], fields.movedim(0, 2))
    for result, mask, flow in zip(results, masks, fields, strict=True):
        torch.testing.assert_close((result, mask), warp(images[0], flow))


@pytest.mark.parametrize("case", ["warp", "bicubic resize"])
def test_hessians(default_target, case):
    loss, (image, field) = loss_of(case, default_target), inputs(default_target, size=(3, 3))
    direction, step = field.cos(), 1e-6
    hessian = jacrev(grad(loss, 1), 1)(image, field).view(field.numel(), -1)
    ahead, behind = (grad(loss, 1)(image, field + s * direction) for s in (step, -step))
    torch.testing.assert_close(
        hessian @ direction.flatten(), (ahead - behind).flatten() / (2 * step), rtol=0, atol=1e-6
    )


def test_jvp_is_right_for_resize_and_raises_for_warps(target):
    image, field = inputs(target)

    def shrink(image):
        return gk.resize(image, (3, 2), mode="bicubic", backend=target.backend)

    torch.testing.assert_close(jvp(shrink, (image,), (image.cos(),))[1], shrink(image.cos()))
    for case in ("warp", "splat"):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            jvp(loss_of(case, target), (image, field), (image, field))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        loss_of("warp", target)(forward_ad.make_dual(image, image), field)


def value_and_gradients(function, tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    value = function(*leaves)
    return value, torch.autograd.grad(value, leaves)


@pytest.mark.parametrize("case", CASES)
def test_compiles_to_one_graph(default_target, case):
    torch.compiler.reset()
    loss = loss_of(case, default_target)
    # Inductor needs a C++ compiler and many seconds on a CPU, and adds nothing for opaque ops.
    compiler = "inductor" if default_target.device == "cuda" else "aot_eager"
    compiled = torch.compile(loss, fullgraph=True, backend=compiler)
    for size in [(5, 6), (7, 4)]:  # The second size makes the shapes symbolic.
        tensors = inputs(default_target, size=size)
        torch.testing.assert_close(
            value_and_gradients(compiled, tensors), value_and_gradients(loss, tensors)
        )


def test_compiles_under_autocast_with_plain_numbers(default_target):
    def both(image):
        with torch.autocast(default_target.device, torch.bfloat16):
            moved = gk.transform(
                image, [[1, 0.1, 0], [0, 1, 0.5]], fill=[1, 2, 3], padding="constant"
            )
            return gk.functional.interpolate(
                moved, scale_factor=0.7, mode="bicubic", antialias=True
            )

    image = inputs(default_target)[0].float()
    result = torch.compile(both, fullgraph=True, backend="aot_eager")(image)
    assert result.dtype == torch.bfloat16
    assert result.equal(both(image))


def test_flow_ops_and_holes_map_and_compile(default_target):
    def run(image, flow):
        back = gk.flow_invert(gk.flow_compose(flow / 4, flow / 4))
        return gk.warp(image, back, nodata=-1)

    images, flows = inputs(default_target, 3)
    expected = torch.stack(list(map(run, images, flows)))
    torch.testing.assert_close(vmap(run)(images, flows), expected)
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(images[0], flows[0]), expected[0])


@pytest.mark.parametrize(
    "op",
    [
        lambda image: gk.reproject(image, "equirect", yaw=20),
        lambda image: gk.reproject(image, "equirect", "equirect", pitch=20, onto=image),
    ],
    ids=["panorama", "stitch"],
)
def test_reproject_runs_eagerly_in_compiled_code(default_target, op):
    image = inputs(default_target, size=(4, 8))[0]
    compiled = torch.compile(lambda image: 2 * op(image + 1), backend="aot_eager")
    torch.testing.assert_close(compiled(image), 2 * op(image + 1))


def test_opcheck(default_target):
    (image, field), backend = inputs(default_target), default_target.backend
    plain, smooth = (pack(plan_warp(image, field, antialias=a).sampling) for a in (False, True))
    resampling, ops = pack(plan_resize(image, 3).resampling), torch.ops.gridwarp
    for op, arguments in [
        (ops.gather, (image, field, (5, 6), plain, torch.float32, True, True, backend)),
        (ops.scatter, (image, field, (5, 6), plain, torch.float16, True, backend)),
        (ops.slope, (image, field, image, plain, backend)),
        (ops.gradients, (image, field, image, smooth, False, backend)),
        (ops.rank, (image[:, :1], field, plain, backend)),
        (ops.follow, (field * 0, field, "compose", plain, backend)),
        (ops.invert, (field * 0, backend)),
        (ops.resize, (image, (3, 3), resampling, torch.float64, False, backend)),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}
