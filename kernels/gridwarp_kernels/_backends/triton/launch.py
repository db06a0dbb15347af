"""Runs a kernel over tasks, with one launch for all those that share its compiled form."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._backends.triton import descriptors
from gridwarp_kernels._backends.triton.descriptors import Task
from gridwarp_kernels._backends.triton.shapes import Shape
from gridwarp_kernels._backends.triton.uploads import numbers, uploaded

T = TypeVar("T")

# The interpreter pays for each program and hardly for its size.
_INTERPRETER_BLOCK = 2**16


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, without new variants for the values or alignments that arguments have."""
    names = [name for name in function.__annotations__ if name.islower() and name != "return"]
    return triton.jit(function, do_not_specialize=names)


def channel_groups(channels: int) -> tuple[int, bool]:
    """GROUP, the channels in flight at once, and MORE, whether a loop over groups is needed.

    Pictures get no loop: the compiler would hold every tap's 64-bit address across it.
    """
    group = next(group for group in (4, 3, 2, 1) if channels % group == 0)
    return group, channels > group


def groups(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found.values()


def alike(tasks: Iterable[Task]) -> Iterable[list[Task]]:
    """Group tasks that one compiled kernel serves. A missing mask goes with any mask."""

    def variant(task: Task) -> Hashable:
        dtypes = (torch.uint8 if tensor is None else tensor.dtype for tensor in task.tensors)
        return channel_groups(task.channels), *dtypes

    return groups(tasks, variant)


def launch(jitted: Any, tasks: Sequence[Task], shape: Shape, **arguments: Any) -> None:
    """Call `jitted(table_ptr, tasks, *one pointer per view, **arguments)`."""
    first = tasks[0].tensors[0]
    bases = [_base(views, first) for views in zip(*(task.tensors for task in tasks), strict=True)]
    block, rounds = 32 * shape.warps * shape.pixels_per_thread, shape.rounds
    if triton.knobs.runtime.interpret:
        largest = max(task.tensors[0].shape[-2:].numel() for task in tasks)
        block = min(4 * descriptors.power_of_two(largest), _INTERPRETER_BLOCK)
        rounds = rounds if largest > block else 1
    group, more = channel_groups(tasks[0].channels)
    rows, programs, wide = descriptors.describe(tasks, bases, block, rounds, shape.width)
    with _running_on(first.device):
        jitted[(programs,)](
            uploaded(first.device, numbers, rows, torch.int64),
            len(tasks),
            *bases,
            **arguments,
            GROUP=group,
            MORE=more,
            AXES=first.ndim - 2,
            INDEX=tl.int64 if wide else tl.int32,
            BLOCK=block,
            ROUNDS=rounds,
            num_warps=shape.warps,
            num_stages=1,
        )


def _base(views: Sequence[Tensor | None], like: Tensor) -> Tensor:
    """Only masks may be missing. Their pointer keeps its type, so that no variant is compiled."""
    found = next((view for view in views if view is not None), None)
    return uploaded(like.device, numbers, (0,), torch.uint8) if found is None else found


def _running_on(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if device.type == "cuda":
        return torch.cuda.device(device)
    # The interpreter computes with NumPy, which warns of NaNs that the kernels go on to discard.
    return np.errstate(all="ignore")
