"""Runs many calls together, into buffers that the caller owns. The service's workers use this."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gridwarp_kernels import _backends, _plans
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import GatherPlan, ResizePlan
from gridwarp_kernels._resampling import Resampling
from gridwarp_kernels._sampling import Gather, Sampling

_PLANNERS: dict[str, Callable[..., GatherPlan | ResizePlan]] = {
    "warp": _plans.warp,
    "remap": _plans.remap,
    "grid_sample": _plans.grid_sample,
    "transform": _plans.transform,
    "resize": _plans.resize,
}


class Call(NamedTuple):
    """A call of the public function `op`, and where its result and mask are to go."""

    op: str
    inputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    out: Tensor
    mask: Tensor | None = None


def run_batch(calls: Sequence[Call], backend: Backend) -> None:
    """Run calls on one device. Those with equal options and dtypes share a launch.

    Sizes and matrices may differ within a launch, and each call gets the bits it would get
    alone. Nothing runs unless every call is sound.
    """
    if not calls:
        return
    backend = _backends.choose(backend, calls[0].out.device)
    gathers: dict[Sampling, list[Gather]] = defaultdict(list)
    resizes: dict[Resampling, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    all_valid = []
    for call in calls:
        plan = _PLANNERS[call.op](*call.inputs, **call.options)
        _check_buffers(call, plan)
        if isinstance(plan, GatherPlan):
            gathers[plan.sampling].append(Gather(plan.image, plan.field, call.out, call.mask))
        else:
            resizes[plan.resampling].append((plan.image, call.out))
            all_valid += [] if call.mask is None else [call.mask]
    for sampling, tasks in gathers.items():
        _backends.gather(backend, sampling, tasks)
    for resampling, pairs in resizes.items():
        _backends.resize(backend, resampling, pairs)
    for mask in all_valid:
        mask.fill_(True)


def _check_buffers(call: Call, plan: GatherPlan | ResizePlan) -> None:
    """Kernels trust the buffers' shapes, so a wrong one would be written out of bounds."""
    batch, channels = plan.image.shape[:2]
    needed = ((batch, channels, *plan.size), plan.dtype, plan.image.device)
    given = (tuple(call.out.shape), call.out.dtype, call.out.device)
    if given != needed:
        raise ValueError(f"{call.op} gives {needed}, but its buffer is {given}")
    if call.mask is not None and call.mask.shape != (batch, *plan.size):
        raise ValueError(f"{call.op}'s mask is {(batch, *plan.size)}, not {tuple(call.mask.shape)}")
