"""The ops that run a warp's kernels, their derivatives, and their direct calls.

With respect to the image, gather's gradient is scatter and scatter's is gather. With respect to
the field, both use `slope_op`. So first derivatives are all kernels. Higher ones in the field come
from autograd over the reference backend.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._backends.reference.coordinates import dense_sampling, densify
from gridwarp_kernels._backends.reference.gradients import field_vjp
from gridwarp_kernels._ops import direct
from gridwarp_kernels._ops.checks import choose_backend
from gridwarp_kernels._ops.fields import GatherPlan
from gridwarp_kernels._ops.registration import (
    Function,
    Gradients,
    differentiable,
    image_like,
    new_image,
    op,
    pack,
    unpack,
)
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import FieldGradient, Gather, Sampling, Scatter


def sample(
    plan: GatherPlan, interleaved: bool, masked: bool, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Run a plan through the op. Return the result and its mask, which is empty unless `masked`."""
    image, field, size, sampling, dtype = plan.on_device()
    backend = choose_backend(backend, image.device)
    return _gather(
        image, field, torch.Size(size), pack(sampling), dtype, interleaved, masked, backend
    )


def image_and_mask(image: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    _, size, _, dtype, interleaved, masked, _ = arguments
    mask = image.new_empty((image.shape[0], *(size if masked else [0])), dtype=torch.bool)
    return new_image(image, size, dtype, interleaved), mask


def _field_like(image: Tensor, field: Tensor, *_: Any) -> Tensor:
    return field.new_empty(field.shape)


def _both_like(image: Tensor, field: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *_, interleaved, _ = arguments
    return new_image(image, image.shape[2:], image.dtype, interleaved), _field_like(image, field)


@op(fake=image_and_mask)
def gather_op(
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    masked: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    out, mask = image_and_mask(image, field, size, sampling, dtype, interleaved, masked, backend)
    task = Gather(image, field, out, mask if masked else None)
    _backends.gather(backend, unpack(Sampling, sampling), [task])
    return out, mask


@op(fake=image_like)
def scatter_op(
    values: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    sums = new_image(values, size, sum_dtype(values.dtype, dtype), interleaved)
    task = Scatter(values, field, sums)
    _backends.scatter(backend, unpack(Sampling, sampling), [task])
    return sums.to(dtype)


@op(fake=_field_like)
def slope_op(image: Tensor, field: Tensor, grad: Tensor, sampling: str, backend: str) -> Tensor:
    """Compute gather's gradient with respect to a dense field, given its result's `grad`."""
    task = FieldGradient(image, field, grad, _field_like(image, field))
    _backends.field_gradient(backend, unpack(Sampling, sampling), task)
    return task.out


@op(fake=_both_like)
def gradients_op(
    image: Tensor, field: Tensor, grad: Tensor, sampling: str, interleaved: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """Compute `scatter_op` and `slope_op` at once, which a GPU does in one launch."""
    sums = new_image(image, image.shape[2:], sum_dtype(grad.dtype, image.dtype), interleaved)
    task = FieldGradient(image, field, grad, _field_like(image, field))
    _backends.gradients(backend, unpack(Sampling, sampling), task, sums)
    return sums.to(image.dtype), task.out


class _GatherFunction(Function):
    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Gradients:
        _, packed, _, interleaved, _, backend = ctx.options
        return *_gradients(ctx, grad, packed, interleaved, backend), *[None] * len(ctx.options)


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


_gather = differentiable(gather_op, _GatherFunction)
scatter = differentiable(scatter_op, _ScatterFunction)
_dense_field_gradient = differentiable(slope_op, _SlopeFunction)


def _gradients(ctx: Any, grad: Tensor, packed: str, interleaved: bool, backend: str) -> Gradients:
    """Compute a gather's gradients with respect to the image and the field, where needed."""
    (image, field), needs = ctx.saved_tensors, ctx.needs_input_grad[:2]
    # The combined op and direct calls have no derivatives, so they serve only the last order.
    is_last = not (torch.is_grad_enabled() or direct.may_be_transformed())
    if is_last and backend == "cpu" and (layouts := direct.layouts(image, field, grad)):
        threads = torch.get_num_threads()
        if call := _direct_gradients(packed, interleaved, needs, threads, *layouts):
            return cast(Gradients, call(image, field, grad))
    sampling = unpack(Sampling, packed)
    if is_last and all(needs) and dense_sampling(sampling) is sampling:
        return gradients_op(image, field, grad, packed, interleaved, backend)
    for_image = for_field = None
    if needs[0]:
        for_image = scatter(grad, field, image.shape[2:], packed, image.dtype, interleaved, backend)
    if needs[1]:
        for_field = _field_gradient(sampling, image, field, grad, backend)
    return for_image, for_field


def _field_gradient(
    sampling: Sampling, image: Tensor, field: Tensor, grad: Tensor, backend: str
) -> Tensor:
    """Compute a field's gradient. A matrix or a coarse flow is first expanded to a dense field."""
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


class DirectGather:
    """A gather that skips the dispatcher, with its derivatives.

    Call it with an image and a field.
    """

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


def make_direct(plan: GatherPlan, interleaved: bool, masked: bool) -> DirectGather | None:
    """Prepare the plan's direct call. Return None for a result that only the op can make."""
    image, field, size, sampling, dtype = plan
    if dtype not in direct.DTYPES:
        return None
    out = new_image(image, size, dtype, interleaved)
    mask = out.new_empty((len(out), *size), dtype=torch.bool) if masked else None
    launch = _backends.cpu_launches().gather_launch(sampling, Gather(image, field, out, mask))
    shape, strides = tuple(out.shape), out.stride()

    def run(image: Tensor, field: Tensor) -> Tensor:
        launch(image, field, out := image.new_empty_strided(shape, strides, dtype=dtype))
        return out

    def run_masked(image: Tensor, field: Tensor) -> tuple[Tensor, Tensor]:
        out = image.new_empty_strided(shape, strides, dtype=dtype)
        launch(image, field, out, mask := image.new_empty((shape[0], *size), dtype=torch.bool))
        return out, mask

    return DirectGather(run_masked if masked else run, pack(sampling), interleaved)


@plan_cache(256)
def _direct_gradients(
    packed: str, interleaved: bool, needs: tuple[bool, bool], threads: int, *layouts: direct.Layout
) -> direct.Direct | None:
    """Prepare the gradients that are needed, as a function of the image, the field and `grad`.

    Return None for the gradient of a matrix, a coarse flow or an antialiased warp's field.
    """
    sampling = unpack(Sampling, packed)
    if needs[1] and (sampling.antialias or dense_sampling(sampling) is not sampling):
        return None
    (image, field, grad), cpu = map(direct.stand_in, layouts), _backends.cpu_launches()
    sums = new_image(image, image.shape[2:], sum_dtype(grad.dtype, image.dtype), interleaved)
    task = FieldGradient(image, field, grad, field.new_empty(field.shape))
    new_sums, new_slopes = direct.allocator(sums), direct.allocator(task.out)
    has_slopes = needs[1] and sampling.mode != "nearest"
    if needs[0] and has_slopes and (both := cpu.gradients_launch(sampling, task, sums)):

        def at_once(image: Tensor, field: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
            both(image, field, grad, slopes := new_slopes(grad), sums := new_sums(grad))
            return sums, slopes

        return at_once

    scatter = needs[0] and cpu.scatter_launch(sampling, Scatter(grad, field, sums))
    slope = has_slopes and cpu.field_gradient_launch(sampling, task)

    def in_turn(image: Tensor, field: Tensor, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        sums = slopes = None
        if scatter:
            scatter(grad, field, sums := new_sums(grad))
            sums = sums.to(image.dtype)
        if slope:
            slope(image, field, grad, slopes := new_slopes(grad))
        elif needs[1]:
            slopes = new_slopes(grad).zero_()
        return sums, slopes

    return in_turn
