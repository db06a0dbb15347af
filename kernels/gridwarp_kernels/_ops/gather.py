"""The derivatives of warp, remap, grid_sample and transform.

With respect to the image, gather's gradient is scatter and scatter's is gather. With respect to
the field, both use `library.slope`. So first derivatives are all kernels. Higher ones in the
field come from autograd over the reference backend.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._backends.reference.coordinates import dense_sampling, densify
from gridwarp_kernels._backends.reference.gradients import field_vjp
from gridwarp_kernels._caches import plan_cache
from gridwarp_kernels._ops import direct, library
from gridwarp_kernels._ops.library import pack, unpack
from gridwarp_kernels._ops.registration import differentiable
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import GatherPlan
from gridwarp_kernels._sampling import Sampling

Gradients = tuple[Tensor | None, ...]


class Function(torch.autograd.Function):
    """The derivatives of an op whose arguments are some tensors and then some options."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.options = inputs[len(tensors) :]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(
            "warps and splat have no forward-mode derivative; use vjp or jacrev"
        )


class _GatherFunction(Function):
    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Gradients:
        _, packed, _, interleaved, _, backend = ctx.options
        return *_gradients(ctx, grad, packed, interleaved, backend), *[None] * len(ctx.options)


class DirectGather:
    """A direct call with its derivatives. It takes an image and a field."""

    def __init__(self, forward: direct.Direct, packed: str, interleaved: bool) -> None:
        self.forward, self.packed, self.interleaved = forward, packed, interleaved

    def __call__(self, image: Tensor, field: Tensor) -> Any:
        if (image.requires_grad or field.requires_grad) and torch.is_grad_enabled():
            return _DirectFunction.apply(image, field, self)
        return self.forward(image, field)


class _DirectFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, field: Tensor, call: DirectGather) -> Any:
        ctx.save_for_backward(image, field)
        ctx.call = call
        return call.forward(image, field)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> Gradients:
        call: DirectGather = ctx.call
        return *_gradients(ctx, grad, call.packed, call.interleaved, "cpu"), None


class _ScatterFunction(Function):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (values, field), (_, packed, _, interleaved, backend) = ctx.saved_tensors, ctx.options
        sampling = unpack(Sampling, packed)._replace(fill=(0.0,))
        for_values = for_field = None
        if ctx.needs_input_grad[0]:
            plan = GatherPlan(grad, field, values.shape[2:], sampling, values.dtype)
            for_values = sample(plan, interleaved, False, backend)[0]
        if ctx.needs_input_grad[1]:
            for_field = _field_gradient(sampling, grad, field, values, backend)
        return for_values, for_field, *[None] * len(ctx.options)


class _SlopeFunction(Function):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _vjp_of(ctx, partial(field_vjp, unpack(Sampling, ctx.options[0])), grad)


_gather = differentiable(library.gather, _GatherFunction)
scatter = differentiable(library.scatter, _ScatterFunction)
_dense_field_gradient = differentiable(library.slope, _SlopeFunction)


def _gradients(ctx: Any, grad: Tensor, packed: str, interleaved: bool, backend: str) -> Gradients:
    """A gather's, in the image and in the field."""
    (image, field), needs = ctx.saved_tensors, ctx.needs_input_grad[:2]
    # Only the ops for each alone can be differentiated again.
    is_last = not (torch.is_grad_enabled() or torch._C._are_functorch_transforms_active())
    if is_last and backend == "cpu" and (layouts := direct.layouts(image, field, grad)):
        threads = torch.get_num_threads()
        if call := _direct_gradients(packed, interleaved, needs, threads, *layouts):
            return cast(Gradients, call(image, field, grad))
    sampling = unpack(Sampling, packed)
    if is_last and all(needs) and dense_sampling(sampling) is sampling:
        return library.gradients(image, field, grad, packed, interleaved, backend)
    for_image = for_field = None
    if needs[0]:
        for_image = scatter(grad, field, image.shape[2:], packed, image.dtype, interleaved, backend)
    if needs[1]:
        for_field = _field_gradient(sampling, image, field, grad, backend)
    return for_image, for_field


@plan_cache(256)
def _direct_gradients(
    packed: str, interleaved: bool, needs: tuple[bool, bool], threads: int, *layouts: direct.Layout
) -> direct.Direct | None:
    sampling = unpack(Sampling, packed)
    if needs[1] and (sampling.antialias or dense_sampling(sampling) is not sampling):
        return None
    return direct.gradients(sampling, list(map(direct.stand_in, layouts)), interleaved, needs)


def _field_gradient(
    sampling: Sampling, image: Tensor, field: Tensor, grad: Tensor, backend: str
) -> Tensor:
    """A matrix or a coarse flow gets its gradient through the dense field that it implies."""
    dense = dense_sampling(sampling)
    if dense.source == sampling.source:
        return _dense_field_gradient(image, field, grad, pack(sampling), backend)
    vectors, vjp = torch.func.vjp(partial(densify, sampling, size=grad.shape[2:]), field)[:2]
    gradient: Tensor = vjp(_dense_field_gradient(image, vectors, grad, pack(dense), backend))[0]
    return gradient


def _vjp_of(ctx: Any, function: Callable[..., Any], grad: Any) -> Gradients:
    """Differentiate `function`, which does in plain torch what the op does with its tensors."""
    floats = [t if t.is_floating_point() else t.double() for t in ctx.saved_tensors]
    return *torch.func.vjp(function, *floats)[1](grad), *[None] * len(ctx.options)


def sample(
    plan: GatherPlan, interleaved: bool, masked: bool, backend: Backend
) -> tuple[Tensor, Tensor]:
    """The result and its mask, which is empty unless `masked`."""
    image, field, size, sampling, dtype = plan.on_device()
    backend = _backends.choose(backend, image.device)
    return _gather(
        image, field, torch.Size(size), pack(sampling), dtype, interleaved, masked, backend
    )


def make_direct(plan: GatherPlan, interleaved: bool, masked: bool) -> DirectGather | None:
    forward = direct.gather(plan, interleaved, masked)
    return forward and DirectGather(forward, pack(plan.sampling), interleaved)
