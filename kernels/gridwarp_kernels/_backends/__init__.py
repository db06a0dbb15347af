"""Hands tasks to a backend. All three compute the same, to rounding, at different speeds."""

import importlib
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from gridwarp_kernels._tasks.caches import MAX_CACHED_SIDE, clear_plan_caches
from gridwarp_kernels._tasks.dtypes import SUPPORTED
from gridwarp_kernels._tasks.flows import Follow, Linearise, Solve
from gridwarp_kernels._tasks.panoramas import PanoramaMap
from gridwarp_kernels._tasks.resampling import Resampling, Resize, plan_passes
from gridwarp_kernels._tasks.sampling import Blend, FieldGradient, Gather, Rank, Sampling, Scatter


class Kernels(Protocol):
    """What each backend package exports.

    Tasks are never empty, have no bool images, and share a device. They may differ in
    everything else, and a task's result never depends on the others.
    """

    def gather(self, sampling: Sampling, tasks: Sequence[Gather]) -> None: ...

    def antialias(self, sampling: Sampling, tasks: Sequence[Gather]) -> None:
        """Gather, over each pixel's footprint where the warp shrinks. 2-D, and never `nearest`."""

    def scatter(self, sampling: Sampling, tasks: Sequence[Scatter]) -> None:
        """Add each value to its taps.

        With `sampling.deterministic`, timing and threads change no bit.
        """

    def field_gradient(self, sampling: Sampling, tasks: Sequence[FieldGradient]) -> None:
        """Compute the field's gradient. This and `scatter` follow `sampling.antialias`."""

    def resize(self, tasks: Sequence[Resize]) -> None: ...

    def rank(self, sampling: Sampling, task: Rank) -> None: ...

    def follow(self, sampling: Sampling, task: Follow) -> None:
        """This and the next two take a bilinear `sampling` by a flow, with "border" or "wrap"."""

    def linearise(self, sampling: Sampling, task: Linearise) -> None: ...

    def solve(self, sampling: Sampling, task: Solve) -> None: ...


def gather(backend: str, sampling: Sampling, tasks: Sequence[Gather]) -> None:
    tasks = [task for task in tasks if task.out.numel()]
    if work := [
        Gather(_bytes(task.image), _readable(task.field), _bytes(task.out), task.mask)
        for task in tasks
    ]:
        kernels = _load(backend)
        (kernels.antialias if sampling.antialias else kernels.gather)(sampling, work)
    for task in tasks:
        _saturate_bool(task.out)


def scatter(backend: str, sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    # Nothing is filled here, and a splat's `fill` lacks a value for the channel of its weights.
    is_exact = sampling.deterministic or torch.are_deterministic_algorithms_enabled()
    sampling = sampling._replace(fill=(0.0,), deterministic=is_exact)
    for task in tasks:
        if not task.values.numel():
            task.out.zero_()
    if work := [
        task._replace(field=_readable(task.field)) for task in tasks if task.values.numel()
    ]:
        _load(backend).scatter(sampling, work)


def field_gradient(backend: str, sampling: Sampling, task: FieldGradient) -> None:
    if sampling.mode == "nearest" or not task.grad.numel():
        task.out.zero_()
    else:
        _load(backend).field_gradient(sampling, [task._replace(image=_bytes(task.image))])


def gradients(backend: str, sampling: Sampling, task: FieldGradient, for_image: Tensor) -> None:
    """Compute `field_gradient`, and `scatter` the same `grad` into `for_image`."""
    is_exact = sampling.deterministic or torch.are_deterministic_algorithms_enabled()
    is_plain = not (is_exact or sampling.antialias or sampling.mode == "nearest")
    if backend == "triton" and is_plain and task.grad.numel():
        cast(Any, _load(backend)).both_gradients(sampling, task, for_image)
    else:
        scatter(backend, sampling, [Scatter(task.grad, task.field, for_image)])
        field_gradient(backend, sampling, task)


def resize(backend: str, resampling: Resampling, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    pairs = [(image, out) for image, out in pairs if out.numel()]
    if work := [plan_passes(resampling, _bytes(image), _bytes(out)) for image, out in pairs]:
        _load(backend).resize(work)
    for image, out in pairs:
        _saturate_bool(out)
        if max(*image.shape[2:], *out.shape[2:]) > MAX_CACHED_SIDE:
            clear_plan_caches()


def rank(backend: str, sampling: Sampling, task: Rank) -> None:
    if task.records.numel():
        _load(backend).rank(
            sampling, Rank(_bytes(task.weight), _readable(task.field), task.records)
        )


def panorama_map(backend: str, task: PanoramaMap) -> None:
    """Run the kernel of "cpu" or "triton". What judges those is `geometry`."""
    cast(Any, _load(backend)).panorama_map(task)


def blend(task: Blend) -> None:
    top = None if task.top is None else _bytes(task.top)
    cpu_launches().blend(task._replace(out=_bytes(task.out), top=top, fill=_bytes(task.fill)))


def for_flows(backend: str) -> Kernels:
    """Load a backend for the tasks on flows, which need no preparing."""
    return _load(backend)


def cpu_launches() -> Any:
    """Load the CPU backend, the only one that can prepare a launch ahead of its use."""
    return _load("cpu")


@cache
def _load(backend: str) -> Kernels:
    # On first use, so that a GPU host never imports Numba, nor a CPU host Triton.
    return cast(Kernels, importlib.import_module(f"{__name__}.{backend}"))


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def _readable(field: Tensor) -> Tensor:
    return field if field.dtype in SUPPORTED else field.double()


def _saturate_bool(out: Tensor) -> None:
    if out.dtype == torch.bool:
        out.view(torch.uint8).clamp_(max=1)
