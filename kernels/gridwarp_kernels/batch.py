"""Runs many calls together, into buffers that the caller owns. The service's workers use this."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends, rules
from gridwarp_kernels._ops import antialias, displacements, flows, resize, splat, transform, warp
from gridwarp_kernels._ops.cameras import make_map
from gridwarp_kernels._ops.checks import ArgumentError, choose_backend, shape_text
from gridwarp_kernels._ops.colours import Conversion
from gridwarp_kernels._ops.fields import GatherPlan, plan_grid_sample, plan_remap, plan_warp
from gridwarp_kernels._ops.matrices import plan_transform
from gridwarp_kernels._ops.paste import paste
from gridwarp_kernels._ops.resize import ResizePlan, plan_resize
from gridwarp_kernels._ops.route import Route, Sampler
from gridwarp_kernels._ops.splat import SplatPlan, plan_splat
from gridwarp_kernels._ops.values import VALUE_OPTIONS, with_value_options
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import gradient_dtype, sum_dtype
from gridwarp_kernels._tasks.progress import Observer, observed_by, op_by_op
from gridwarp_kernels._tasks.resampling import Resampling
from gridwarp_kernels._tasks.sampling import Gather, Sampling, Scatter
from gridwarp_kernels.geometry import ViewMap

__all__ = ["ArgumentError", "KernelCall", "Observer", "gradients", "observed_by", "run_batch"]

_AnyPlan = GatherPlan | ResizePlan | SplatPlan
_Replan = Callable[[Sequence[Tensor]], _AnyPlan | None]
_FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (
        *(warp.warp, warp.remap, warp.grid_sample, transform.transform, resize.resize, splat.splat),
        *(flows.flow_compose, flows.flow_invert, flows.flow_resize),
        displacements.compose_displacements,
        displacements.invert_displacements,
        displacements.resize_displacements,
    )
}
_PLANNERS: dict[str, Callable[..., _AnyPlan]] = {
    "warp": plan_warp,
    "remap": plan_remap,
    "grid_sample": plan_grid_sample,
    "transform": plan_transform,
    "resize": plan_resize,
    "splat": plan_splat,
}
# A call with one of these options takes several kernels, and so shares no launch.
_OWN_STEPS = {*VALUE_OPTIONS, "boxes", "fit"}
_OF_CHAINS = "chain", "points", "boxes", "paste"
_COLOURS, _VIEWS = "colours", "views"
_recent_map = lru_cache(maxsize=2)(make_map)
_FEW_VALUES = 2**23
_FIELDS = "flow", "backward_flow", "map", "grid"


class KernelCall(NamedTuple):
    """A call of the public function `op`, and where its result and mask are to go.

    An option of None counts as left out. A flow's `out` has its components as channels. The
    option `colours` holds the fields of a `Conversion`, which the image goes through first. A
    remap's option `views` stands for its map: the views to make it of, and whether it may be kept.

    A chain is one call for each target: "chain" for an image or labels, "points" and "boxes" for
    N×1×K×numbers, and "paste" for `onto`. Their option `route` holds the keywords of `Route.plan`,
    in whose steps each field is an index into `inputs`. "paste" has `layers` instead, which are
    each an image's index, its route, and any options of its own.
    """

    op: str
    inputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    out: Tensor
    mask: Tensor | None = None
    key: Hashable = None
    """Calls with equal keys share a plan. They must differ only in their tensors' values."""


def run_batch(calls: Sequence[KernelCall], backend: Backend) -> None:
    """Run calls on one device. Those with equal options and dtypes share a launch.

    Sizes and matrices may differ within a launch, and each call gets the bits it would get
    alone. Nothing is written for a call that is not sound.
    """
    if not calls:
        return
    backend, maps = choose_backend(backend, calls[0].out.device), dict[Hashable, Tensor]()
    given = [_with_map(call, maps, backend) if _VIEWS in call.options else call for call in calls]
    calls = [_converted(call, backend) if _COLOURS in call.options else call for call in given]
    samplers: dict[Hashable, Sampler] = {}
    for call in calls:
        if call.op in _OF_CHAINS:
            # Following each of a chain's many small ops would take longer than they do.
            is_large = max(each.numel() for each in (call.out, *call.inputs)) > _FEW_VALUES
            with op_by_op() if is_large else nullcontext():
                _run_chain(call, samplers, backend)
    if others := [call for call in calls if call.op not in _OF_CHAINS]:
        _run_together(others, backend)
    for call, done in zip(given, calls, strict=True):
        if done.out is not call.out:
            Conversion(*call.options[_COLOURS]).to_levels(done.out, call.out, backend)


def _with_map(call: KernelCall, maps: dict[Hashable, Tensor], backend: Backend) -> KernelCall:
    """Put a map in place of a call's views. `maps` keeps it for the rest of the batch."""
    options, device = dict(call.options), call.out.device
    views, may_keep = options.pop(_VIEWS)
    if views not in maps:
        # On a GPU a map is too quickly made to be worth keeping.
        make = _recent_map if may_keep and device.type == "cpu" else make_map
        maps[views] = make(ViewMap(views), device, backend)
    return call._replace(inputs=(*call.inputs, maps[views]), options=options)


@op_by_op()
def _converted(call: KernelCall, backend: Backend) -> KernelCall:
    """Convert a call's image. If that gives light and `out` takes levels, add a buffer."""
    options, out = dict(call.options), call.out
    image = Conversion(*options.pop(_COLOURS)).convert(call.inputs[0], backend)
    if (image.dtype, out.dtype) == (torch.uint16, torch.uint8):
        out = out.new_empty_strided(out.shape, out.stride(), dtype=image.dtype)
        options["out_dtype"] = image.dtype
    return call._replace(inputs=(image, *call.inputs[1:]), options=options, out=out)


@op_by_op()
def _run_together(calls: Sequence[KernelCall], backend: Backend) -> None:
    gathers: dict[Sampling, list[Gather]] = defaultdict(list)
    resizes: dict[Resampling, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    splats: dict[Sampling, list[tuple[SplatPlan, KernelCall]]] = defaultdict(list)
    for call in calls:
        if (plan := _plan_once(call)) is None:
            _run_alone(call, _given(call.options), backend)
        elif isinstance(plan, GatherPlan):
            gathers[plan.sampling].append(Gather(plan.image, plan.field, call.out, call.mask))
        elif isinstance(plan, ResizePlan):
            resizes[plan.resampling].append((plan.image, call.out))
            if call.mask is not None:
                call.mask.fill_(True)
        else:
            splats[plan.sampling].append((plan, call))
    for sampling, tasks in gathers.items():
        _backends.gather(backend, sampling, tasks)
    for resampling, pairs in resizes.items():
        _backends.resize(backend, resampling, pairs)
    for sampling, planned in splats.items():
        _run_splats(backend, sampling, planned)


@op_by_op()
def gradients(
    op: str, inputs: Sequence[Tensor], options: Mapping[str, Any], grad: Tensor, backend: Backend
) -> tuple[Tensor, ...]:
    """Compute the gradient of each input of the public function `op`, given its result's `grad`.

    Each has its input's dtype; for integers, the float that their sums are kept in.
    """
    leaves = [t.detach().to(gradient_dtype(t.dtype)).requires_grad_() for t in inputs]
    dtype = sum_dtype(leaves[0].dtype, grad.dtype)
    with torch.enable_grad():
        result = _FUNCTIONS[op](
            *leaves, **_given(options) | {"out_dtype": dtype, "backend": backend}
        )
    if grad.shape != result.shape:
        raise ArgumentError(
            f"grad is {shape_text(grad.shape)} but the result is {shape_text(result.shape)}"
        )
    # Autograd has one thread for each GPU, where a short call would wait for a long one.
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(result, leaves, grad.to(dtype), materialize_grads=True)


def _plan(call: KernelCall) -> _AnyPlan | None:
    """Check a call and plan its one kernel. Return None if it takes more than one."""
    options = _given(call.options)
    if not _is_one_kernel(call.op, len(call.inputs), options):
        return None
    plan = _PLANNERS[call.op](*call.inputs, **options)
    _check_buffers(call, plan)
    if not isinstance(plan, GatherPlan):
        return plan
    plan = antialias.simplified(plan).on_device()
    return None if plan.sampling.may_be_wide else plan  # Its steps would depend on its values.


def _plan_once(call: KernelCall) -> _AnyPlan | None:
    """Plan a call, or put its tensors into the plan of an earlier call with the same key."""
    if call.key is None:
        return _plan(call)
    if kept := _kept_under(call.key, call.out.device):
        return kept[0](call.inputs)
    plan = _plan(call)
    if replan := _for_other_inputs(plan, call.inputs):
        kept.append(replan)
    return plan


@plan_cache(256)
def _kept_under(key: Hashable, device: torch.device) -> list[_Replan]:
    """Return the list, empty at first, that holds the plan for a key."""
    return []


def _for_other_inputs(plan: _AnyPlan | None, inputs: Sequence[Tensor]) -> _Replan | None:
    """Make a function that repeats a plan for other inputs of the same layouts.

    Return None if the plan holds tensors that were computed from these inputs.
    """
    if plan is None:
        return lambda inputs: None
    pairs = list(zip(cast(Sequence[Tensor], plan), inputs, strict=False))
    if isinstance(plan, SplatPlan) or any(own.data_ptr() != each.data_ptr() for own, each in pairs):
        return None
    kind: Callable[..., _AnyPlan] = type(plan)
    rest = plan[len(inputs) :]
    # A plan may broadcast an input over the batch, or a disparity over the components.
    views = [None if own is each else (own.shape, own.stride()) for own, each in pairs]

    def replan(inputs: Sequence[Tensor]) -> _AnyPlan:
        pairs = zip(inputs, views, strict=True)
        return kind(*(each.as_strided(*view) if view else each for each, view in pairs), *rest)

    return replan


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _is_one_kernel(op: str, inputs: int, options: Mapping[str, Any]) -> bool:
    if options.get("padding") == rules.VOXEL_EDGES:
        return False
    if op not in _PLANNERS or not _OWN_STEPS.isdisjoint(options):
        return False
    return options.get("reduce") == "linear" if inputs > 2 else True


def _run_alone(call: KernelCall, options: Mapping[str, Any], backend: Backend) -> None:
    function = _FUNCTIONS[call.op]
    if call.op not in _PLANNERS:
        result = function(*call.inputs, **options, backend=backend).movedim(-1, 1)
    elif call.mask is None:
        result = function(*call.inputs, **options, backend=backend)
    else:
        result, mask = function(*call.inputs, **options, mask=True, backend=backend)
        call.mask.copy_(mask)
    call.out.copy_(result)


def _run_chain(call: KernelCall, samplers: dict[Hashable, Sampler], backend: Backend) -> None:
    """Move one target. `samplers` keeps the last route, for the next target of the same chain."""
    options, target = _given({**call.options, "mask": call.mask is not None}), call.inputs[0]

    def plan(route: Mapping[str, Any]) -> Route:
        steps = [
            step | {name: call.inputs[step[name]] for name in _FIELDS if name in step}
            for step in route["steps"]
        ]
        return Route.plan(**{**route, "steps": steps}, device=target.device, backend=backend)

    if call.op == "paste":
        layers = [(call.inputs[at], plan(route), own) for at, route, own in options.pop("layers")]
        results = paste(target, layers, out=call.out, **options)
    else:
        key = id(route := options.pop("route")), *(each.data_ptr() for each in call.inputs[1:])
        if key not in samplers:
            samplers.clear()
            samplers[key] = Sampler(plan(route))
        if call.op == "chain":
            results = with_value_options(samplers[key], {"image": target, "fill": 0.0} | options)
        else:
            moving = samplers[key].route
            move = moving.move_points if call.op == "points" else moving.move_boxes
            results = move(target[:, 0])[:, None]
    if call.mask is not None:
        results, mask = results
        call.mask.copy_(mask)
    if results is not call.out:
        call.out.copy_(results)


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
    """Refuse buffers of the wrong shape, dtype or device, which kernels would write beyond."""
    batch, channels = plan.image.shape[:2]
    needed = ((batch, channels, *plan.size), plan.dtype, plan.image.device)
    given = (tuple(call.out.shape), call.out.dtype, call.out.device)
    if given != needed:
        raise ValueError(f"{call.op} gives {needed}, but its buffer is {given}")
    if call.mask is not None and call.mask.shape != (batch, *plan.size):
        raise ValueError(f"{call.op}'s mask is {(batch, *plan.size)}, not {tuple(call.mask.shape)}")
