"""Chooses how a warp is antialiased: not at all, by the kernels alone, or from reduced copies.

Every step of each way is an op with derivatives, so autograd follows them all. But the choice
depends on the field's values. So where torch traces or transforms a call, the steps hide inside
one op, whose derivatives of any order are that same op.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import _backends, geometry, rules
from gridwarp_kernels._ops import direct, gather, reduced
from gridwarp_kernels._ops.checks import ArgumentError, choose_backend
from gridwarp_kernels._ops.fields import GatherPlan
from gridwarp_kernels._ops.registration import (
    Function,
    Gradients,
    differentiable,
    differentiating,
    is_interleaved,
    new_image,
    op,
    pack,
    unpack,
)
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.sampling import Gather, Sampling


def run(plan: GatherPlan, mask: bool, backend: Backend) -> Tensor | tuple[Tensor, Tensor]:
    """Run any gather, with as much antialiasing as it turns out to need."""
    image, field, size, sampling, dtype = plan
    options = is_interleaved(image), bool(mask), backend
    if not sampling.may_be_wide or direct.is_eager(image, field):
        out, valid = _sample(plan, *options)
    else:
        out, valid = _as_one_op(
            image, field, "[]", torch.Size(size), pack(sampling), dtype, *options
        )
    return (out, valid) if mask else out


def run_each(plans: Sequence[GatherPlan], backend: Backend) -> list[Tensor]:
    """Run eager gathers into planar results. Those that need no gradient may share a launch."""
    results, shared = [], defaultdict[Sampling, list[Gather]](list)
    for plan in map(simplified, plans):
        if plan.sampling.may_be_wide or plan.image.requires_grad or plan.field.requires_grad:
            results.append(_sample(plan, False, False, backend)[0])
        else:
            image, field, size, sampling, dtype = plan.on_device()
            results.append(new_image(image, size, dtype, False))
            shared[sampling].append(Gather(image, field, results[-1], None))
    for sampling, tasks in shared.items():
        _backends.gather(choose_backend(backend, tasks[0].out.device), sampling, tasks)
    return results


def simplified(plan: GatherPlan) -> GatherPlan:
    """Drop the antialiasing that a plan's matrices do not need. That changes no bit."""
    sampling, size = plan.sampling, plan.size
    if not sampling.may_be_wide or sampling.source != "matrix":
        return plan
    return plan.with_antialias(antialias_for_matrices(plan.field, size, sampling.mode))


def antialias_for_matrices(matrices: Tensor, size: Sequence[int], mode: str) -> bool | str:
    """Choose the cheapest value of `antialias` that gives the same bits as true."""
    shrink = geometry.greatest_shrink(matrices.numpy(force=True), size)
    need = rules.antialias_for(shrink, mode)
    if not need or len(size) != 2 or 1 in size:  # The kernels measure between neighbours, in 2-D.
        return bool(need)
    return rules.SLIGHT_FOOTPRINTS if shrink <= rules.SLIGHT_SHRINK else need


def _sample(plan: GatherPlan, *options: Any) -> tuple[Tensor, Tensor]:
    """Sample by the way that the plan's shrink needs. The options are those of `gather.sample`."""
    is_captured = plan.image.is_cuda and torch.cuda.is_current_stream_capturing()
    if not (is_captured and plan.field.is_cuda):
        plan = simplified(plan)
    if is_captured and plan.sampling.may_be_wide:
        # A graph replays the same steps on values that nothing can read beforehand.
        if len(plan.size) == 3:
            raise ArgumentError("a CUDA graph cannot antialias a volume; pass antialias=False")
        plan = plan.with_antialias(rules.NARROW_FOOTPRINTS)
    image, field, size, sampling, _ = plan
    if not sampling.may_be_wide or not image.numel():
        return gather.sample(plan, *options)
    if sampling.source != "matrix":
        return reduced.sample_wide_pixels(plan, *options)
    if len(field) > 1 and field.stride(0):  # Each image has a matrix of its own.
        pairs = zip(image.split(1), field.split(1), strict=True)
        each = (_sample(plan._replace(image=one, field=its), *options) for one, its in pairs)
        outs, masks = zip(*each, strict=True)
        return torch.cat(outs), torch.cat(masks)
    if len(size) == 2 and 1 in size:  # The kernels measure a footprint between neighbours.
        out, mask = _sample(plan._replace(size=tuple(max(side, 2) for side in size)), *options)
        corner = ..., slice(size[0]), slice(size[1])
        return out[corner].clone(), mask[corner].clone() if mask.numel() else mask
    if len(size) == 3 or geometry.is_affine(field.numpy(force=True)):
        return reduced.sample_one_copy(plan, *options)
    return reduced.sample_wide_pixels(plan, *options)


def _results_like(tensors: Sequence[Tensor], orders: str, *options: Any) -> list[Tensor]:
    if not (wanted := json.loads(orders)):
        return list(gather.image_and_mask(tensors[0], tensors[1], *options))
    return [tensors[index].new_empty(tensors[index].shape) for index in wanted[-1]]


@op(fake=_results_like)
def antialiased_op(
    tensors: Sequence[Tensor],
    orders: str,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    masked: bool,
    backend: str,
) -> list[Tensor]:
    """Compute an antialiased gather and its mask, or one of its derivatives.

    `orders` is JSON. It lists, for each order of derivative, the indices of the tensors whose
    gradients are wanted. `tensors` are the image and the field, and then for each order the
    gradients of the results of the order before.
    """

    def sample(image: Tensor, field: Tensor) -> Sequence[Tensor]:
        plan = GatherPlan(image, field, tuple(size), unpack(Sampling, sampling), dtype)
        return _sample(plan, interleaved, masked, backend)

    if wanted := json.loads(orders):
        with differentiating():
            leaves = [
                each.detach().requires_grad_(any(index in order for order in wanted))
                for index, each in enumerate(tensors)
            ]
            found = _derivative(sample, leaves, wanted, is_last=True)
    else:
        found = sample(*tensors)
    promised = _results_like(tensors, orders, size, sampling, dtype, interleaved, masked, backend)
    pairs = zip(found, promised, strict=True)
    return [each if each.stride() == like.stride() else like.copy_(each) for each, like in pairs]


def _derivative(
    function: Callable[..., Sequence[Tensor]],
    tensors: Sequence[Tensor],
    orders: Sequence[Sequence[int]],
    is_last: bool = False,
) -> Sequence[Tensor]:
    if not orders:
        return function(*tensors)[:1]
    count = len(orders[-2]) if len(orders) > 1 else 1
    results = _derivative(function, tensors[:-count], orders[:-1])
    pairs = [pair for pair in zip(results, tensors[-count:], strict=True) if pair[0].requires_grad]
    inputs = [tensors[index] for index in orders[-1]]
    if not pairs:
        return [torch.zeros_like(each) for each in inputs]
    outputs, grads = zip(*pairs, strict=True)
    return torch.autograd.grad(
        outputs, inputs, grads, create_graph=not is_last, materialize_grads=True
    )


class _AntialiasedFunction(Function):
    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        earlier, options = json.loads(ctx.options[0]), ctx.options[1:]
        wanted = [index for index, is_wanted in enumerate(ctx.needs_input_grad) if is_wanted]
        tensors = *ctx.saved_tensors, *(grads if earlier else grads[:1])  # A mask has none.
        found = iter(_as_one_op(*tensors, json.dumps([*earlier, wanted]), *options))
        return tuple(next(found) if is_wanted else None for is_wanted in ctx.needs_input_grad)


def _with_loose_tensors(*inputs: Any) -> tuple[Tensor, ...]:
    """Call the op with its tensors out of their list, where autograd would not see them."""
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    return tuple(antialiased_op(tensors, *inputs[len(tensors) :]))


_as_one_op = differentiable(_with_loose_tensors, _AntialiasedFunction)
