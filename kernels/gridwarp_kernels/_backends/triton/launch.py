"""Launches kernels: their programs' shapes, their arguments, and which tasks share a launch."""

import contextlib
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._tasks import progress
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.sampling import Sampling, unpack_fill
from gridwarp_kernels.rules import TAPS
from . import tiles
from .coordinates import pack_paddings
from .tiles import DescriptorTable, Operands

T = TypeVar("T")

# The interpreter's time goes with the number of programs, so it gets few and large ones.
_INTERPRETER_BLOCK = 2**16
# A kernel cannot be interrupted, so one launch of an observed call reads at most this many values.
_STEP_TAPS = 2**31

_launched: set[Hashable] = set()
_interpreter = threading.Lock()
# A captured CUDA graph reads its uploads' host side again on every replay.
_captured: list[Tensor] = []


class LaunchShape(NamedTuple):
    """How much one program of a kernel does. This changes speed, and never a gather's bits."""

    pixels_per_thread: int
    warps: int
    rounds: int
    """How many rows each thread walks down, which spreads the cost of reading the descriptor."""
    width: int
    """Of a tile: wide enough for whole cache lines, yet leaving rows that share their taps."""


# A "picture" has up to four channels and "features" more; "wide" filters have over two taps.
# From `benchmarks.gpu_shapes` on an H100: the fastest, or a near one that spills no registers.
SHAPES = {
    "gather picture": LaunchShape(2, 4, 1, 64),
    "gather features": LaunchShape(1, 4, 1, 32),
    "gather volume": LaunchShape(1, 1, 8, 32),
    "gather wide": LaunchShape(1, 1, 8, 32),
    "scatter picture": LaunchShape(1, 1, 8, 32),
    "scatter features": LaunchShape(2, 1, 8, 64),
    "scatter volume": LaunchShape(1, 1, 8, 32),
    "scatter wide": LaunchShape(1, 4, 8, 32),
    "field_gradient picture": LaunchShape(1, 2, 8, 64),
    "field_gradient features": LaunchShape(4, 4, 1, 32),
    "field_gradient volume": LaunchShape(1, 1, 8, 32),
    "field_gradient wide": LaunchShape(1, 1, 8, 32),
    "antialias": LaunchShape(1, 1, 1, 32),
    "resize": LaunchShape(2, 4, 1, 64),
}
# For the kernels that the tuner does not time: a pixel for each thread, which spills no registers.
PLAIN_SHAPE = LaunchShape(1, 4, 1, 32)


def shape_for(kernel: str, sampling: Sampling, channels: int) -> LaunchShape:
    """Choose a kernel's shape by its use of registers, which grows with taps, axes and channels."""
    if TAPS[sampling.mode] > 2:
        return SHAPES[f"{kernel} wide"]
    if len(sampling.padding) == 3:
        return SHAPES[f"{kernel} volume"]
    return SHAPES[f"{kernel} {'picture' if channels <= 4 else 'features'}"]


def register_limit(sampling: Sampling) -> int | None:
    """Choose `maxnreg`. Without it, ptxas for sm_89 spills a matrix's kernels to use 72 or 96."""
    light = TAPS[sampling.mode] <= 2 and len(sampling.padding) == 2
    return 128 if sampling.source == "matrix" and light else None


def kernel(function: Callable[..., None]) -> Any:
    """Apply `triton.jit`, specialising only on `tl.constexpr` parameters and pointers' dtypes.

    By default Triton also compiles new variants for the values and alignments of the others.
    """
    parameters = inspect.signature(function).parameters.values()
    at_run_time = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=at_run_time)


def channel_groups(channels: int) -> tuple[int, bool]:
    """Choose GROUP, how many channels are done at a time, and MULTIGROUP, whether there are more.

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
    if not progress.is_observed():
        _run(jitted, table, range(table.programs), bases, arguments)
        return
    form = _compiled_form(jitted, bases, arguments)
    if form not in _launched and not triton.knobs.runtime.interpret:
        progress.before_compiling()
    step = max(1, _STEP_TAPS // (block * rounds * taps * max(task.channels for task in tasks)))
    for start in range(0, table.programs, step):
        progress.between_steps()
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
    """List what `kernel` has Triton specialise on. Compile-time options are named in capitals."""
    pointers = (value for value in (*bases, *arguments.values()) if isinstance(value, Tensor))
    options = (value for name, value in arguments.items() if name.isupper())
    return id(jitted), bases[0].device, *(pointer.dtype for pointer in pointers), *options


def _base(views: Sequence[Tensor | None], like: Tensor) -> Tensor:
    """Pick the tensor that a view's offsets count from.

    Where no task has a mask, a dummy of the same dtype stands in, so that no variant is compiled.
    """
    found = next((view for view in views if view is not None), None)
    return uploaded(like.device, host_tensor, (0,), torch.uint8) if found is None else found


def _running_on(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.device(device) if device.type == "cuda" else _interpreting()


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    """Lock the interpreter's global state, and silence its warnings of discarded NaNs."""
    with _interpreter, np.errstate(all="ignore"):
        yield


def field_view(sampling: Sampling, field: Tensor) -> Tensor:
    """View the field with its components as channels."""
    return field[:, :, None] if sampling.source == "matrix" else field.movedim(-1, 1)


def position_arguments(sampling: Sampling, field: Tensor, sums: torch.dtype) -> dict[str, Any]:
    """Make the kernel arguments that say where taps fall."""
    scale = sampling.scale
    if sampling.source == "grid":
        scale = (float(sampling.align_corners),) * len(scale)
    dtype = sampling.coordinate_dtype(field.dtype, sums)
    return {
        "scale_ptr": uploaded(field.device, host_tensor, scale, dtype),
        "paddings": pack_paddings(sampling.padding, sampling.ties_up, sampling.may_be_wide),
        "SOURCE": sampling.source,
        "TAPS": TAPS[sampling.mode],
    }


def fill_arguments(sampling: Sampling, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    """Make the kernel arguments that give each channel its fill."""
    return {
        "fill_ptr": uploaded(device, unpack_fill, sampling.packed_fill, dtype),
        "fill_stride": int(len(sampling.fill) > 1),
    }


def uploaded(device: torch.device, build: Callable[..., Tensor], *key: Hashable) -> Tensor:
    """Put `build(*key)` on `device`, safe to read from the current stream, and cache it there."""
    if device.type != "cuda":
        return _upload(device, None, build, key)
    if torch.cuda.is_current_stream_capturing():
        _captured.append(host := build(*key).pin_memory())
        return host.to(device, non_blocking=True)
    stream = triton.runtime.driver.active.get_current_stream(device.index)
    return _upload(device, stream, build, key)


@plan_cache(1024)
def _upload(
    device: torch.device, stream: int | None, build: Callable[..., Tensor], key: tuple[Any, ...]
) -> Tensor:
    # One copy for each stream, since only stream order protects it from upload to eviction.
    host = build(*key)
    return host if stream is None else host.pin_memory().to(device, non_blocking=True)


def host_tensor(values: tuple[float, ...], dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")
