"""Eager calls on the CPU, planned once for each layout and run without torch's dispatcher.

Planning and dispatching take tens of microseconds, which is all that torch needs for a small
image. A direct call runs the same launch as the op would, and so gives the same bits. A launch is
cut for a number of threads, which is therefore in the key of every cache of direct calls.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _has_torch_function,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

from gridwarp_kernels import _backends
from gridwarp_kernels._caches import MAX_CACHED_SIDE
from gridwarp_kernels._dtypes import SUPPORTED, sum_dtype
from gridwarp_kernels._ops.library import new_image
from gridwarp_kernels._plans import GatherPlan, ResizePlan
from gridwarp_kernels._progress import is_observed
from gridwarp_kernels._resampling import plan_passes
from gridwarp_kernels._sampling import FieldGradient, Gather, Sampling, Scatter

Layout = tuple[Sequence[int], Sequence[int], torch.dtype]
Direct = Callable[..., Any]

_ORDINARY = Tensor, torch.nn.Parameter
_NUMBERS = frozenset(SUPPORTED) - {torch.bool}


def layouts(*tensors: Tensor) -> list[Layout] | None:
    """What calls are planned by. None if torch must see the op, or memory is not what it seems."""
    if (
        is_dynamo_compiling()
        or _has_torch_function(tensors)
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
    ):
        return None
    found: list[Layout] = []
    for each in tensors:
        is_ordinary = type(each) in _ORDINARY and each.is_cpu and _has_storage(each)
        # Empty tensors have no address, and nor have autograd's lazy zeros.
        if not is_ordinary or each.is_neg() or not each.data_ptr() or each.dtype not in _NUMBERS:
            return None
        found.append((each.shape, each.stride(), each.dtype))
    return found


def is_eager(*tensors: Tensor) -> bool:
    """Whether a call may choose its steps by the tensors' values, with nothing recording them."""
    # An observer's dispatch mode only counts steps.
    is_watched = _len_torch_dispatch_stack() and not is_observed()
    if is_watched or _are_functorch_transforms_active() or _is_tracing():
        return False
    return all(type(each) in _ORDINARY and not each.is_meta for each in tensors)


def stand_in(layout: Layout) -> Tensor:
    """A tensor with no data, to plan with."""
    shape, strides, dtype = layout
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def gather(plan: GatherPlan, interleaved: bool, masked: bool) -> Direct | None:
    """What gives the plan's result, or that and its mask, from an image and a field."""
    image, field, size, sampling, dtype = plan
    if dtype not in _NUMBERS:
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

    return run_masked if masked else run


def gradients(
    sampling: Sampling, inputs: Sequence[Tensor], interleaved: bool, needs: Sequence[bool]
) -> Direct:
    """What gives those that are needed, from an image, a field and the result's gradient.

    The field's is for a dense one, without antialiasing.
    """
    (image, field, grad), cpu = inputs, _backends.cpu_launches()
    sums = new_image(image, image.shape[2:], sum_dtype(grad.dtype, image.dtype), interleaved)
    task = FieldGradient(image, field, grad, field.new_empty(field.shape))
    new_sums, new_slopes = _allocator(sums), _allocator(task.out)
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


def resize(plan: ResizePlan, interleaved: bool) -> Direct | None:
    """What gives the plan's result from an image."""
    image, size, resampling, dtype = plan
    if dtype not in _NUMBERS or max(*image.shape[2:], *size) > MAX_CACHED_SIDE:
        return None
    out = new_image(image, size, dtype, interleaved)
    launch = _backends.cpu_launches().resize_launch(plan_passes(resampling, image, out))
    new = _allocator(out)

    def run(image: Tensor) -> Tensor:
        launch(image, out := new(image))
        return out

    return run


def _allocator(like: Tensor) -> Callable[[Tensor], Tensor]:
    """Makes tensors of this layout, on the device of the one that it is given."""
    shape, strides = tuple(like.shape), like.stride()
    return partial(Tensor.new_empty_strided, size=shape, stride=strides, dtype=like.dtype)
