"""Splat: scatter the weighted image together with its weights, then divide one by the other."""

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._dtypes import convert, sum_dtype
from gridwarp_kernels._ops.gather import scatter
from gridwarp_kernels._ops.library import is_interleaved, pack
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import SplatPlan

# exp(-600) is still far from fp64's underflow, and its reciprocal from overflow.
_LOWEST_LOGIT = -600


def weighted_values(plan: SplatPlan) -> Tensor:
    """N×(C + 1)×[D×]H×W to scatter: each pixel's channels times its weight, then that weight."""
    if plan.weight is None:
        image = plan.image.to(sum_dtype(plan.image.dtype, plan.dtype))
        return torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
    if plan.reduce == "softmax":
        weight = _exponentials(plan.weight.double())
    else:
        weight = plan.weight.to(sum_dtype(plan.image.dtype, plan.weight.dtype, plan.dtype))
    return torch.cat([plan.image.to(weight.dtype) * weight, weight], dim=1)


def _exponentials(logits: Tensor) -> Tensor:
    """exp(logits), scaled for each image so that nothing overflows and no finite logit vanishes."""
    finite = logits.detach().where(logits.isfinite(), torch.finfo(logits.dtype).min)
    peak = finite.amax(dim=tuple(range(1, logits.ndim)), keepdim=True)
    return (logits - peak).clamp(min=_LOWEST_LOGIT).exp().where(~logits.isneginf(), 0)


def reduce(plan: SplatPlan, sums: Tensor) -> tuple[Tensor, Tensor]:
    """The result and its mask, from the scattered sums of `weighted_values`."""
    totals, weight = sums[:, :-1], sums[:, -1:]
    landed = weight != 0
    if plan.reduce != "sum":
        totals = totals / weight.where(landed, 1)
    fills = [sums.new_full((), value) for value in plan.sampling.fill]
    fill = torch.stack(fills).view(-1, *[1] * len(plan.size))
    return convert(totals.where(landed, fill), plan.dtype), landed[:, 0]


def run(plan: SplatPlan, mask: bool, backend: Backend) -> Tensor | tuple[Tensor, Tensor]:
    values, backend = weighted_values(plan), _backends.choose(backend, plan.image.device)
    size, interleaved = values.shape[2:], is_interleaved(plan.image)
    sums = scatter(values, plan.flow, size, pack(plan.sampling), values.dtype, interleaved, backend)
    results = reduce(plan, sums)
    return results if mask else results[0]
