"""Runs many calls together, into buffers that the caller owns. The service's workers use this."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels import _api, _backends, _plans
from gridwarp_kernels._checks import ArgumentError, shape_text
from gridwarp_kernels._dtypes import gradient_dtype, sum_dtype
from gridwarp_kernels._ops import splat
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import GatherPlan, ResizePlan, SplatPlan
from gridwarp_kernels._resampling import Resampling
from gridwarp_kernels._sampling import Gather, Sampling, Scatter

__all__ = ["ArgumentError", "KernelCall", "gradients", "run_batch"]

_AnyPlan = GatherPlan | ResizePlan | SplatPlan
_PLANNERS: dict[str, Callable[..., _AnyPlan]] = {
    op: getattr(_plans, op)
    for op in ("warp", "remap", "grid_sample", "transform", "resize", "splat")
}


class KernelCall(NamedTuple):
    """A call of the public function `op`, and where its result and mask are to go."""

    op: str
    inputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    out: Tensor
    mask: Tensor | None = None


def run_batch(calls: Sequence[KernelCall], backend: Backend) -> None:
    """Run calls on one device. Those with equal options and dtypes share a launch.

    Sizes and matrices may differ within a launch, and each call gets the bits it would get
    alone. Nothing runs unless every call is sound.
    """
    if not calls:
        return
    backend = _backends.choose(backend, calls[0].out.device)
    gathers: dict[Sampling, list[Gather]] = defaultdict(list)
    resizes: dict[Resampling, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    splats: dict[Sampling, list[tuple[SplatPlan, KernelCall]]] = defaultdict(list)
    for call in calls:
        plan = _PLANNERS[call.op](*call.inputs, **call.options)
        _check_buffers(call, plan)
        if isinstance(plan, GatherPlan):
            gathers[plan.sampling].append(Gather(plan.image, plan.field, call.out, call.mask))
        elif isinstance(plan, ResizePlan):
            resizes[plan.resampling].append((plan.image, call.out))
        else:
            splats[plan.sampling].append((plan, call))
    for sampling, tasks in gathers.items():
        _backends.gather(backend, sampling, tasks)
    for resampling, pairs in resizes.items():
        _backends.resize(backend, resampling, pairs)
    for sampling, planned in splats.items():
        _run_splats(backend, sampling, planned)
    for call in calls:
        if call.op == "resize" and call.mask is not None:
            call.mask.fill_(True)


def gradients(
    op: str, inputs: Sequence[Tensor], options: Mapping[str, Any], grad: Tensor, backend: Backend
) -> tuple[Tensor, ...]:
    """The gradient of each input of the public function `op`, given `grad`, that of its result.

    Each has its input's dtype; for integers, the float that their sums are kept in.
    """
    leaves = [t.detach().to(gradient_dtype(t.dtype)).requires_grad_() for t in inputs]
    dtype = sum_dtype(leaves[0].dtype, grad.dtype)
    with torch.enable_grad():
        result = getattr(_api, op)(*leaves, **{**options, "out_dtype": dtype}, backend=backend)
    if grad.shape != result.shape:
        raise ArgumentError(
            f"grad is {shape_text(grad.shape)} but the result is {shape_text(result.shape)}"
        )
    return torch.autograd.grad(result, leaves, grad.to(dtype))


def _run_splats(
    backend: Backend, sampling: Sampling, planned: list[tuple[SplatPlan, KernelCall]]
) -> None:
    sources = [splat.weighted_values(plan) for plan, _ in planned]
    tasks = [
        Scatter(values, plan.flow, values.new_empty(values.shape))
        for values, (plan, _) in zip(sources, planned, strict=True)
    ]
    _backends.scatter(backend, sampling, tasks)
    for task, (plan, call) in zip(tasks, planned, strict=True):
        result, landed = splat.reduce(plan, task.out)
        call.out.copy_(result)
        if call.mask is not None:
            call.mask.copy_(landed)


def _check_buffers(call: KernelCall, plan: _AnyPlan) -> None:
    """Kernels trust the buffers' shapes, so a wrong one would be written out of bounds."""
    batch, channels = plan.image.shape[:2]
    needed = ((batch, channels, *plan.size), plan.dtype, plan.image.device)
    given = (tuple(call.out.shape), call.out.dtype, call.out.device)
    if given != needed:
        raise ValueError(f"{call.op} gives {needed}, but its buffer is {given}")
    if call.mask is not None and call.mask.shape != (batch, *plan.size):
        raise ValueError(f"{call.op}'s mask is {(batch, *plan.size)}, not {tuple(call.mask.shape)}")
