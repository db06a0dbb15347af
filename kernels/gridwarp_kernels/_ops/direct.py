"""Decides when an eager call on the CPU may skip torch's dispatcher.

Planning and dispatching take tens of microseconds, which is all that torch needs for a small
image. A direct call is planned once for each layout. It runs the same launch as the op would, and
so gives the same bits. A launch is cut for a number of threads, which is therefore in the key of
every cache of direct calls.

Only private flags of torch tell whether anything must see the op. Where a version of torch lacks
one, the answer is taken to be yes, and every call goes through the dispatcher.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from gridwarp_kernels._tasks.dtypes import SUPPORTED
from gridwarp_kernels._tasks.progress import is_observed

Layout = tuple[Sequence[int], Sequence[int], torch.dtype]
Direct = Callable[..., Any]

_ORDINARY = Tensor, torch.nn.Parameter
DTYPES = frozenset(SUPPORTED) - {torch.bool}


def _private_flag(name: str, if_missing: bool) -> Callable[..., Any]:
    return getattr(torch._C, name, lambda *_: if_missing)


may_be_transformed = _private_flag("_are_functorch_transforms_active", True)
"""Tells whether a `torch.func` transform, such as `vmap` or `grad`, may be running."""
_len_torch_dispatch_stack = _private_flag("_len_torch_dispatch_stack", True)
_is_tracing = _private_flag("_is_tracing", True)
_has_storage = _private_flag("_has_storage", False)
_LACKS_VARIABLES = not (
    hasattr(forward_ad, "_current_level") and hasattr(profiler, "_is_profiler_enabled")
)


def layouts(*tensors: Tensor) -> list[Layout] | None:
    """Return each tensor's shape, strides and dtype, under which direct calls are cached.

    Return None if torch must see the op, or if a tensor is not plain numbers in the CPU's memory.
    """
    if (
        is_dynamo_compiling()
        or has_torch_function(tensors)
        or _len_torch_dispatch_stack()
        or may_be_transformed()
        or _is_tracing()
        or _LACKS_VARIABLES
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
    ):
        return None
    found: list[Layout] = []
    for each in tensors:
        is_ordinary = type(each) in _ORDINARY and each.is_cpu and _has_storage(each)
        # Empty tensors have no address, and nor have autograd's lazy zeros.
        if not is_ordinary or each.is_neg() or not each.data_ptr() or each.dtype not in DTYPES:
            return None
        found.append((each.shape, each.stride(), each.dtype))
    return found


def is_eager(*tensors: Tensor) -> bool:
    """Tell whether a call may branch on the tensors' values, because nothing traces or maps it."""
    # An observer's dispatch mode only counts steps.
    is_watched = _len_torch_dispatch_stack() and not is_observed()
    if is_watched or may_be_transformed() or _is_tracing():
        return False
    return not tensors or all(type(each) in _ORDINARY and not each.is_meta for each in tensors)


def stand_in(layout: Layout) -> Tensor:
    """Make a tensor of this layout with no data, to plan with."""
    shape, strides, dtype = layout
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def allocator(like: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that allocates tensors like this one, on the device of its argument."""
    shape, strides = tuple(like.shape), like.stride()
    return partial(Tensor.new_empty_strided, size=shape, stride=strides, dtype=like.dtype)
