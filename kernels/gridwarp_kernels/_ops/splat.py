"""`splat`: scatter the weighted image together with its weights, then divide one by the other.

The scatter kernel gives a pixel one weight for all of its taps. Under a `softmax` over a wide
range, the weight depends on what else lands there, so that takes one tap at a time. `max` ranks
the pixels that land, and then gathers the winners.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._backends.reference import arrivals
from gridwarp_kernels._backends.reference.gather import weigh
from gridwarp_kernels._ops import direct, gather
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    broadcast_batch,
    check_dtype,
    check_scalars,
    choose_backend,
    one_of,
    shape_text,
)
from gridwarp_kernels._ops.fields import GatherPlan, plan_remap, plan_warp
from gridwarp_kernels._ops.registration import is_interleaved, op, pack, traceable, unpack
from gridwarp_kernels._ops.values import Sampled, with_value_options
from gridwarp_kernels._options import (
    Backend,
    Disparity,
    FlowResize,
    Padding,
    Reduce,
    SplatMode,
    VectorOrder,
)
from gridwarp_kernels._tasks.dtypes import convert, splat_dtype, sum_dtype
from gridwarp_kernels._tasks.sampling import Rank, Sampling

# exp(±600) is far from both of fp64's ends.
_LOGIT_RANGE = 600


@traceable
def splat(
    image: Tensor,
    flow: Tensor,
    weight: Tensor | None = None,
    *,
    reduce: Reduce = "average",
    mode: SplatMode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    deterministic: bool = False,
    flow_scale: float = 1.0,
    flow_resize: FlowResize | None = None,
    disparity: Disparity | None = None,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    linear_light: bool = False,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Warp forward along a flow: `image[y, x]` lands at `(y + v, x + u)`.

    So `splat(frame1, flow_1_to_2)` resembles frame 2. `reduce` says how what lands on one pixel
    combines: its "sum", its "average", or its average weighted by `weight` ("linear") or by
    `exp(weight)` ("softmax"), with `weight` N×[D×]H×W; under "max" the pixel of greatest weight
    wins. Where nothing lands the result is `fill` and the mask false. What lands beyond the edge
    is dropped under "zeros" and "constant", and folded back under the other paddings.

    The result has the wider dtype of `image` and `weight`, at least fp32 for "sum" and the image's
    for "max", under autocast too. `deterministic` makes it repeat bit for bit. The rest is as in
    `warp`.

    Example:
        >>> image = torch.tensor([[[[2.0, 4.0, 8.0]]]])
        >>> splat(image, torch.tensor([[[[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]]]]))
        tensor([[[[0., 3., 8.]]]])
    """
    return with_value_options(_push, locals())


def _push(mask: bool, backend: Backend, **arguments: Any) -> Sampled:
    return run(plan_splat(**arguments), mask, backend)


class SplatPlan(NamedTuple):
    image: Tensor
    flow: Tensor
    weight: Tensor | None
    """N×1×[D×]H×W."""
    reduce: Reduce
    sampling: Sampling
    dtype: torch.dtype

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.image.shape[2:])


def plan_splat(
    image: Tensor,
    flow: Tensor,
    weight: Tensor | None = None,
    *,
    reduce: Reduce = "average",
    mode: SplatMode = "bilinear",
    out_dtype: torch.dtype | None = None,
    **options: Any,
) -> SplatPlan:
    image, flow, size, sampling, _ = plan_warp(
        image, flow, mode=one_of("mode", mode, SplatMode), **options
    )
    if (one_of("reduce", reduce, Reduce) in ("average", "sum")) == (weight is not None):
        raise ArgumentError(
            f'a weight goes with reduce="linear", "softmax" or "max", only; got {reduce!r}'
        )
    if weight is not None:
        weight = check_scalars("weight", weight, image).movedim(-1, 1)
        if weight.shape[2:] != size:
            raise ArgumentError(
                f"weight is {shape_text(weight.shape[2:])} but image is {shape_text(size)}"
            )
        image, weight = broadcast_batch(image, weight, "weight")
        image, flow = broadcast_batch(image, flow, "flow")
    weight_dtype = None if weight is None else check_dtype("weight", weight.dtype)
    dtype = check_dtype("out_dtype", out_dtype or splat_dtype(image.dtype, weight_dtype, reduce))
    return SplatPlan(image, flow, weight, reduce, sampling, dtype)


def run(plan: SplatPlan, mask: bool, backend: Backend) -> Tensor | Any:
    backend, interleaved = choose_backend(backend, plan.image.device), is_interleaved(plan.image)
    if plan.reduce == "max":
        results = gather.sample(plan_z_buffer(plan, backend), interleaved, bool(mask), backend)
    elif _is_one_scatter(plan):
        values, packed = weighted_values(plan), pack(plan.sampling)
        sums = gather.scatter(
            values, plan.flow, values.shape[2:], packed, values.dtype, interleaved, backend
        )
        results = reduce(plan, sums)
    else:
        results = reduce(plan, _softmax_sums(plan, backend))
    return results if mask else results[0]


def weighted_values(plan: SplatPlan) -> Tensor:
    """Make the N×(C + 1)×[D×]H×W to scatter: each pixel times its weight, and then that weight."""
    if plan.weight is None:
        image = plan.image.to(sum_dtype(plan.image.dtype, plan.dtype))
        return torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
    if plan.reduce == "softmax":
        logits = plan.weight.double()
        weight = (logits - _finite_range(logits)[1].nan_to_num(neginf=0.0)).exp()
    else:
        weight = plan.weight.to(sum_dtype(plan.image.dtype, plan.weight.dtype, plan.dtype))
    return torch.cat([plan.image.to(weight.dtype) * weight, weight], dim=1)


def _is_one_scatter(plan: SplatPlan) -> bool:
    """Tell whether one scatter of `weighted_values` gives the result.

    For a softmax it does if one scale suits all of an image's logits. Finding that out would stall
    a GPU, so there the answer is no.
    """
    if plan.weight is None or plan.reduce == "linear":
        return True
    # Under torch.compile and vmap, the logits' values cannot be read.
    is_traced = type(plan.weight) is not Tensor or direct.may_be_transformed()
    if plan.reduce == "max" or is_traced or not plan.weight.is_cpu:
        return False
    least, greatest = _finite_range(plan.weight.double())
    return bool((greatest - least <= _LOGIT_RANGE).all())


def reduce(plan: SplatPlan, sums: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the result and its mask from the scattered sums of `weighted_values`."""
    totals, weight = sums[:, :-1], sums[:, -1:]
    landed = weight != 0
    if plan.reduce != "sum":
        totals = totals / weight.where(landed, 1)
    return convert(totals.where(landed, _fill(plan, sums)), plan.dtype), landed[:, 0]


def _new_records(weight: Tensor, flow: Tensor, sampling: str, backend: str) -> Tensor:
    return Rank.new_records(unpack(Sampling, sampling), weight)


@op(fake=_new_records)
def rank_op(weight: Tensor, flow: Tensor, sampling: str, backend: str) -> Tensor:
    """Find the pixel that wins each of the result's, as the records of a `Rank`."""
    task = Rank(weight, flow, _new_records(weight, flow, sampling, backend))
    _backends.rank(backend, unpack(Sampling, sampling), task)
    return task.records


def plan_z_buffer(plan: SplatPlan, backend: str) -> GatherPlan:
    """Plan to copy each pixel from its winner. Where there is none, the map leads outside."""
    image, flow, weight, _, sampling, dtype = plan
    assert weight is not None
    records = rank_op(weight.detach(), flow.detach(), pack(sampling), backend)
    winners = records.view(torch.int32)[..., : len(plan.size)]
    options: dict[str, Any] = {
        "fill": sampling.fill,
        "deterministic": sampling.deterministic,
        "out_dtype": dtype,
    }
    return plan_remap(image, winners, mode="nearest", padding="constant", **options)


def _fill(plan: SplatPlan, like: Tensor) -> Tensor:
    most = torch.finfo(like.dtype).max  # Beyond it, `new_full` raises where a cast gives infinity.
    fills = [like.new_full((), v if abs(v) <= most else v * math.inf) for v in plan.sampling.fill]
    return torch.stack(fills).view(-1, *[1] * len(plan.size))


def _finite_range(logits: Tensor) -> tuple[Tensor, Tensor]:
    logits, dims = logits.detach(), tuple(range(1, logits.ndim))
    least = logits.nan_to_num(math.inf, math.inf, math.inf).amin(dims, keepdim=True)
    return least, logits.nan_to_num(-math.inf, -math.inf, -math.inf).amax(dims, keepdim=True)


def _softmax_sums(plan: SplatPlan, backend: str) -> Tensor:
    """Scatter a softmax's weighted values, with each result pixel's greatest logit taken as 0."""
    assert plan.weight is not None
    logits = plan.weight.double().flatten(1)
    landings = list(arrivals.landings(plan.sampling, plan.flow, plan.size))
    finite = logits.detach().where(logits.isfinite(), -math.inf)
    peaks = arrivals.greatest(
        [(each, finite.where(each.share != 0, -math.inf)) for each in landings]
    )
    image = plan.image.double()
    values = torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
    copying = pack(
        plan.sampling._replace(source="map", mode="nearest", scale=(1.0,) * len(plan.size))
    )
    sums = torch.zeros_like(values)
    for target, share, at in landings:
        # Only a tap of no share can be above its pixel's peak. It still counts in the derivative.
        lead = (logits - peaks.gather(1, target).nan_to_num(neginf=0.0)).clamp(max=_LOGIT_RANGE)
        weight = weigh(share, lead.exp()).view_as(plan.weight)
        place = torch.stack(at, dim=-1)
        sums = sums + gather.scatter(
            weigh(weight, values), place, plan.size, copying, torch.float64, False, backend
        )
    return sums
