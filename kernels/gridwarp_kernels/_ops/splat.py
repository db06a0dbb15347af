"""Splat: scatter the weighted image together with its weights, then divide one by the other."""

import math
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._dtypes import as_indexable, convert, sum_dtype
from gridwarp_kernels._ops import ranking
from gridwarp_kernels._ops.gather import scatter
from gridwarp_kernels._ops.library import is_interleaved, pack
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import SplatPlan


def weighted_values(plan: SplatPlan) -> Tensor:
    """N×(C + 1)×[D×]H×W to scatter: each pixel's channels times its weight, then that weight."""
    if plan.weight is None:
        image = plan.image.to(sum_dtype(plan.image.dtype, plan.dtype))
        return torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
    if plan.reduce == "softmax":
        logits = plan.weight.double()
        weight = (logits - _finite_range(logits)[1].nan_to_num(neginf=0.0)).exp()
    else:
        weight = plan.weight.to(sum_dtype(plan.image.dtype, plan.weight.dtype, plan.dtype))
    return torch.cat([plan.image.to(weight.dtype) * weight, weight], dim=1)


def is_one_scatter(plan: SplatPlan) -> bool:
    """A softmax is, if one scale suits all of an image's logits. Asking would stall a GPU."""
    if plan.weight is None or plan.reduce == "linear":
        return True
    # Nor can the tensors of torch.compile and vmap tell.
    is_traced = type(plan.weight) is not Tensor or torch._C._are_functorch_transforms_active()
    if plan.reduce == "max" or is_traced or not plan.weight.is_cpu:
        return False
    least, greatest = _finite_range(plan.weight.double())
    return bool((greatest - least <= ranking.LOGIT_RANGE).all())


def reduce(plan: SplatPlan, sums: Tensor) -> tuple[Tensor, Tensor]:
    """The result and its mask, from the scattered sums of `weighted_values`."""
    totals, weight = sums[:, :-1], sums[:, -1:]
    landed = weight != 0
    if plan.reduce != "sum":
        totals = totals / weight.where(landed, 1)
    return convert(totals.where(landed, _fill(plan, sums)), plan.dtype), landed[:, 0]


def run(plan: SplatPlan, mask: bool, backend: Backend) -> Tensor | Any:
    backend = _backends.choose(backend, plan.image.device)
    if plan.reduce == "max":
        results = _z_buffer(plan)
    elif is_one_scatter(plan):
        values, packed = weighted_values(plan), pack(plan.sampling)
        size, interleaved = values.shape[2:], is_interleaved(plan.image)
        sums = scatter(values, plan.flow, size, packed, values.dtype, interleaved, backend)
        results = reduce(plan, sums)
    else:
        results = reduce(plan, ranking.softmax_sums(plan, backend))
    return results if mask else results[0]


def _z_buffer(plan: SplatPlan) -> tuple[Tensor, Tensor]:
    if plan.image.dtype != plan.dtype:
        plan = plan._replace(image=convert(plan.image.double(), plan.dtype))
    bits, landed = ranking.winners(plan)
    fill = convert(_fill(plan, bits.new_empty((), dtype=torch.float64)), plan.dtype)
    result = bits.where(landed, as_indexable(fill))
    return result if result.dtype == plan.dtype else result.view(plan.dtype), landed[:, 0]


def _fill(plan: SplatPlan, like: Tensor) -> Tensor:
    most = torch.finfo(like.dtype).max  # Beyond it, `new_full` raises where a cast gives infinity.
    fills = [like.new_full((), v if abs(v) <= most else v * math.inf) for v in plan.sampling.fill]
    return torch.stack(fills).view(-1, *[1] * len(plan.size))


def _finite_range(logits: Tensor) -> tuple[Tensor, Tensor]:
    logits, dims = logits.detach(), tuple(range(1, logits.ndim))
    least = logits.nan_to_num(math.inf, math.inf, math.inf).amin(dims, keepdim=True)
    return least, logits.nan_to_num(-math.inf, -math.inf, -math.inf).amax(dims, keepdim=True)
