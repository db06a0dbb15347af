"""Eager CPU calls skip torch's dispatcher, and nothing but the clock may tell."""

import os
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import gridwarp_kernels as gk
from gridwarp_kernels import functional
from gridwarp_kernels._ops import matrices, registration
from tests.kernels.cases import Draw, assert_same_bits
from tests.kernels.test_cpu import run_python

CALLS = {
    "warp": lambda image, field: gk.warp(image, field, padding="border"),
    "shared field": lambda image, field: gk.warp(image, field[:1]),
    "shared image": lambda image, field: gk.warp(image[:1], field),
    "masked": lambda image, field: gk.remap(image, 9 * field, mask=True)[0],
    "nearest": lambda image, field: functional.grid_sample(image, field, "nearest"),
    "grid_sample": lambda image, field: functional.grid_sample(image, field),
    "resize": lambda image, field: gk.resize(image, (5, 20)) + field.max(),
    "interpolate": lambda image, field: functional.interpolate(image, (9, 4)) + field.max(),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.namespaces = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.namespaces.add(op.namespace)
        return op(*args, **kwargs or {})


def inputs(seed=0):
    draw = Draw(seed)
    return draw.rand(2, 3, 13, 17).float(), (2.4 * draw.rand(2, 13, 17, 2) - 1.2).float()


def with_gradients(call, tensors, context=None):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    with context or nullcontext():
        result = call(*leaves)
        return result.detach(), *torch.autograd.grad(result, leaves, result.detach())


@each_call
def test_a_direct_call_has_the_bits_of_the_op(call):
    for seed in range(2):  # The second finds the first's plan.
        recorder = Recorder()
        direct, dispatched = (with_gradients(call, inputs(seed), each) for each in (None, recorder))
        assert "gridwarp" in recorder.namespaces
        for pair in zip(direct, dispatched, strict=True):
            assert_same_bits(*pair)


@each_call
def test_a_plan_is_not_reused_for_other_strides(call):
    image, field = inputs()
    expected = call(image, field)
    assert_same_bits(call(image.mT.contiguous().mT, field.mT.contiguous().mT), expected)


@each_call
def test_a_negated_view_is_read_as_negated(call):
    image, field = inputs()
    negated = torch.complex(image, image).conj().imag
    assert negated.is_neg()
    assert_close(call(negated, field), call(-image, field))


@each_call
def test_a_gradient_of_lazy_zeros(call):
    image, field = inputs()
    [gradient] = torch.autograd.grad(call(image.requires_grad_(), field).sgn().sum(), image)
    assert not gradient.any()


@each_call
def test_batched_gradients(call):
    image, field = inputs()
    result = call(image.requires_grad_(), field)
    grads = torch.stack([result, result * result]).detach()
    each = [torch.autograd.grad(result, image, grad, retain_graph=True)[0] for grad in grads]
    vjp = torch.vmap(lambda grad: torch.autograd.grad(result, image, grad, retain_graph=True)[0])
    assert_close(vjp(grads), torch.stack(each))


def test_saved_tensors_may_come_back_with_other_strides():
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: t.mT.contiguous(), lambda t: t.mT)
    found, expected = (with_gradients(CALLS["warp"], inputs(), each) for each in (hooks, None))
    assert_close(found, expected)


def test_a_change_in_place_before_backward_is_refused():
    image, field = inputs()
    result = functional.grid_sample(image, field.requires_grad_())
    image += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_options_that_are_equal_but_not_the_same():
    image, unknown = torch.ones(1, 1, 2, 2), torch.full((1, 2, 2, 2), torch.nan)
    for fill in (0.0, -0.0, 0.0):
        assert_same_bits(gk.warp(image, unknown, fill=fill), torch.full_like(image, fill))
    fill, side = torch.tensor(1.0), torch.tensor(3)
    for value in (4, 5):
        assert gk.warp(image, unknown, fill=fill.fill_(value)).eq(value).all()
        assert functional.interpolate(image, [side.fill_(value)] * 2).shape[-1] == value


def test_autocast_after_a_call_without_it():
    assert gk.warp(*inputs()).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert gk.warp(*inputs()).dtype == torch.bfloat16


def test_the_profiler_sees_the_op():
    with torch.autograd.profiler.profile() as profile:
        functional.grid_sample(*inputs())
    assert "gridwarp::gather" in {event.name for event in profile.function_events}


def test_one_grid_serves_a_batch_and_gets_its_sum():
    image, field = inputs()

    def torchs(image, grid):
        return F.grid_sample(image, grid.expand_as(field), align_corners=False)

    expected = with_gradients(torchs, (image, field[:1]))
    for ours in (functional.grid_sample, gk.grid_sample):
        assert_close(with_gradients(ours, (image, field[:1])), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.lengthy
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_forked_child_can_use_torchs_threads_after_its_parent():
    run_python("""
        import os, signal, numpy as np, torch, gridwarp_kernels as gk
        torch.set_num_threads(2)
        image = torch.from_numpy(np.random.default_rng(0).random((1, 1, 900, 900), "f"))
        flow = torch.tensor([0.5, 1.25]).expand(1, 900, 900, 2)
        expected = gk.warp(image, flow)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if (gk.warp(image, flow) * 2).equal(expected * 2) else 1)
        assert os.wait()[1] == 0
        assert gk.warp(image, flow).equal(expected)
    """)


PRIVATE_NAMES = [
    (torch._C, "_are_functorch_transforms_active"),
    (torch._C, "_has_storage"),
    (torch._C, "_is_tracing"),
    (torch._C, "_len_torch_dispatch_stack"),
    (torch.autograd.forward_ad, "_current_level"),
    (torch.autograd.profiler, "_is_profiler_enabled"),
]


def other_ways(image, field):
    """Calls that read torch's private flags outside `direct.layouts`."""
    shrunk = gk.remap(image, 90 * field, antialias=True)
    pushed = gk.splat(image, field, image[:, 0], reduce="softmax")
    return shrunk + pushed + torch.vmap(CALLS["warp"])(image[None], field[None])[0]


@pytest.mark.lengthy
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_torch_without_a_private_flag_takes_the_dispatcher(tmp_path):
    calls = CALLS["warp"], CALLS["interpolate"], other_ways
    torch.save([with_gradients(call, inputs()) for call in calls], tmp_path / "expected.pt")
    names = [(module.__name__, name) for module, name in PRIVATE_NAMES]
    run_python(f"""
        import os, sys, numba, pytest, torch._dynamo

        def check(module, name):
            # torch itself needs the name, so it is missing only while the library is imported.
            kept = vars(module).pop(name)
            import gridwarp_kernels
            setattr(module, name, kept)

            from gridwarp_kernels._ops import direct
            from tests.kernels.test_direct import CALLS, inputs, other_ways, with_gradients
            assert direct.layouts(*inputs()) is None
            warped, resized, others = torch.load({str(tmp_path / "expected.pt")!r})
            close = torch.testing.assert_close
            close(with_gradients(CALLS["warp"], inputs()), warped, rtol=0, atol=0)
            close(with_gradients(CALLS["interpolate"], inputs()), resized, rtol=0, atol=0)
            close(with_gradients(other_ways, inputs()), others)

        for module, name in {names}:
            if os.fork() == 0:  # An op can be registered only once in a process.
                check(sys.modules[module], name)
                os._exit(0)
            assert os.wait()[1] == 0, name
    """)


def test_a_gradient_that_needs_a_missing_private_name_is_refused(monkeypatch):
    monkeypatch.setattr(registration, "_set_key_excluded", None)
    image, field = inputs()
    with pytest.raises(NotImplementedError, match="call it eagerly"):
        torch.func.grad(lambda image: gk.remap(image, field, antialias=True).sum())(image)


def test_a_transform_is_planned_once_for_any_matrix(monkeypatch):
    image = inputs()[0]
    turns = [[1, shear, 0, -shear, 1, 2] for shear in (0.1, 0.2, 0.3)]
    with Recorder():
        expected = [gk.transform(image, matrix) for matrix in turns]
    gk.transform(image, turns[0])
    monkeypatch.setattr(matrices, "plan_gather", None)
    for matrix, result in zip(turns, expected, strict=True):
        assert_same_bits(gk.transform(image, matrix), result)
