"""Runs a kernel over tasks, with one launch for all those that share its compiled form."""

import contextlib
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels import _progress
from . import tiles
from .arguments import host_tensor, uploaded
from .shapes import LaunchShape
from .tiles import DescriptorTable, Operands

T = TypeVar("T")

# The interpreter's time goes with the number of programs, so it gets few and large ones.
_INTERPRETER_BLOCK = 2**16
# A kernel cannot be interrupted, so one launch of an observed call reads at most this many values.
_STEP_TAPS = 2**31

_launched: set[Hashable] = set()
_interpreter = threading.Lock()


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, specialised on the `tl.constexpr` parameters and the pointers' dtypes alone.

    By default Triton also compiles new variants for the values and alignments of the others.
    """
    parameters = inspect.signature(function).parameters.values()
    at_run_time = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=at_run_time)


def channel_groups(channels: int) -> tuple[int, bool]:
    """GROUP, how many channels are done at a time, and MULTIGROUP, whether there are more.

    Up to four channels need no loop, across which every tap's 64-bit address would hold registers.
    """
    group = next(group for group in (4, 3, 2, 1) if channels % group == 0)
    return group, channels > group


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found.values()


def group_by_variant(tasks: Iterable[Operands]) -> Iterable[list[Operands]]:
    """Group tasks that one compiled kernel serves. A missing mask goes with any mask."""

    def variant(task: Operands) -> Hashable:
        dtypes = (torch.uint8 if tensor is None else tensor.dtype for tensor in task.tensors)
        return channel_groups(task.channels), *dtypes

    return group_by(tasks, variant)


def launch(
    jitted: Any, tasks: Sequence[Operands], shape: LaunchShape, taps: int, **arguments: Any
) -> None:
    """Call `jitted(table_ptr, tasks, *one pointer per view, **arguments)`.

    `taps` is the most that a pixel reads in each channel. INDEX is the dtype of offsets within a
    channel.
    """
    first = tasks[0].tensors[0]
    bases = [_base(views, first) for views in zip(*(task.tensors for task in tasks), strict=True)]
    block, rounds = 32 * shape.warps * shape.pixels_per_thread, shape.rounds
    if triton.knobs.runtime.interpret:
        largest = max(task.tensors[0].shape[-2:].numel() for task in tasks)
        block = min(4 * tiles.power_of_two(largest), _INTERPRETER_BLOCK)
        rounds = rounds if largest > block else 1
    group, multigroup = channel_groups(tasks[0].channels)
    table = tiles.describe(tasks, bases, block, rounds, shape.width)
    index = tl.int64 if table.needs_64_bits else tl.int32
    arguments |= {"GROUP": group, "MULTIGROUP": multigroup, "AXES": first.ndim - 2, "INDEX": index}
    arguments |= {"BLOCK": block, "ROUNDS": rounds, "num_warps": shape.warps}
    if not _progress.is_observed():
        _run(jitted, table, range(table.programs), bases, arguments)
        return
    form = _compiled_form(jitted, bases, arguments)
    if form not in _launched and not triton.knobs.runtime.interpret:
        _progress.before_compiling()
    step = max(1, _STEP_TAPS // (block * rounds * taps * max(task.channels for task in tasks)))
    for start in range(0, table.programs, step):
        _progress.between_steps()
        _run(jitted, table, range(table.programs)[start : start + step], bases, arguments)
    _launched.add(form)


def _run(
    jitted: Any,
    table: DescriptorTable,
    programs: range,
    bases: Sequence[Tensor],
    arguments: dict[str, Any],
) -> None:
    device, rows = bases[0].device, table.from_program(programs.start)
    with _running_on(device):
        table_ptr = uploaded(device, host_tensor, rows, torch.int64)
        jitted[(len(programs),)](table_ptr, table.tasks, *bases, **arguments, num_stages=1)


def _compiled_form(jitted: Any, bases: Sequence[Tensor], arguments: dict[str, Any]) -> Hashable:
    """What `kernel` has Triton specialise on. Compile-time options are named in capitals."""
    pointers = (value for value in (*bases, *arguments.values()) if isinstance(value, Tensor))
    options = (value for name, value in arguments.items() if name.isupper())
    return id(jitted), bases[0].device, *(pointer.dtype for pointer in pointers), *options


def _base(views: Sequence[Tensor | None], like: Tensor) -> Tensor:
    """Only masks may be missing. Their pointer keeps its type, so that no variant is compiled."""
    found = next((view for view in views if view is not None), None)
    return uploaded(like.device, host_tensor, (0,), torch.uint8) if found is None else found


def _running_on(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.device(device) if device.type == "cuda" else _interpreting()


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    """The interpreter's state is global, and its NumPy warns of NaNs that the kernels discard."""
    with _interpreter, np.errstate(all="ignore"):
        yield
