"""Drop-ins for `torch.nn.functional`: the same signatures, defaults and values.

They differ from torch where it fails its users. Input dtypes may be mixed, and the result has the
widest, under autocast too. A non-finite coordinate gives 0. A NaN pixel spoils only the results
that give it weight. They give way to torch's own ops in a model that is being exported.
"""

# mypy: allow-untyped-calls

import functools
import math
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.nn.functional import grid_sample as torch_grid_sample
from torch.nn.functional import interpolate as torch_interpolate
from torch.overrides import handle_torch_function

from gridwarp_kernels._ops import direct, gather, resize, small_calls
from gridwarp_kernels._ops.checks import check_image, check_size, one_or_each
from gridwarp_kernels._ops.fields import GatherPlan, plan_grid_sample
from gridwarp_kernels._ops.registration import is_interleaved, traceable
from gridwarp_kernels._ops.resize import ResizePlan
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import SUPPORTED, wider
from gridwarp_kernels._tasks.resampling import Resampling

__all__ = ["Patch", "grid_sample", "interpolate", "patch_torch"]

# Each of torch's modes: the filter it means, and the ranks of input that it is for.
_MODES: dict[str, tuple[Any, tuple[int, ...]]] = {
    "nearest": ("nearest", (3, 4, 5)),
    "nearest-exact": ("nearest-exact", (3, 4, 5)),
    "area": ("area", (3, 4, 5)),
    "linear": ("bilinear", (3,)),
    "bilinear": ("bilinear", (4,)),
    "trilinear": ("bilinear", (5,)),
    "bicubic": ("bicubic", (4,)),
    "lanczos": ("lanczos", (4,)),
}


@traceable
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Sample as `torch.nn.functional.grid_sample` does, and also with "bicubic" in volumes."""
    if type(padding_mode) is str and not is_dynamo_compiling():
        small = small_calls.grid_sample(input, grid, mode, padding_mode, align_corners)
        if small is not None:
            return small
        if layouts := direct.layouts(input, grid):
            key = mode, padding_mode, bool(align_corners), torch.get_num_threads()
            if call := _direct_grid_sample(*key, *layouts):
                return call(input, grid)  # type: ignore[no-any-return]
    options = mode, padding_mode, align_corners
    if _needs_torchs_op(input, grid):
        tensors = _in_one_dtype(input, grid)
        return _call_torch(torch_grid_sample, *tensors, *options)
    plan = _plan_grid_sample(input, grid, *options)
    return gather.sample(plan, interleaved=False, masked=False, backend="auto")[0]


@traceable
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize N×C×W, N×C×H×W or N×C×D×H×W as `torch.nn.functional.interpolate` does."""
    options = mode, align_corners, recompute_scale_factor, antialias
    if (layouts := direct.layouts(input)) and (numbers := _frozen(size, scale_factor)):
        threads = torch.get_num_threads()
        if call := _direct_interpolate(layouts[0], threads, *numbers, *options):
            return call(input)  # type: ignore[no-any-return]
    if _needs_torchs_op(input):
        return _call_torch(torch_interpolate, input, size, scale_factor, *options)
    result = resize.run(_plan_interpolate(input, size, scale_factor, *options), "auto")
    return result[:, :, 0] if input.ndim == 3 else result


class Patch:
    """What `patch_torch` did. It is undone by `undo`, or at the end of a `with` block."""

    def __init__(self, *drop_ins: Callable[..., Any]) -> None:
        self._swaps = {
            each.__name__: (getattr(torch.nn.functional, each.__name__), _twin(each))
            for each in drop_ins
        }
        for name, (before, patched) in self._swaps.items():
            _rebind(name, before, patched)

    def undo(self) -> None:
        for name, (before, patched) in self._swaps.items():
            _rebind(name, patched, before)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch_torch() -> Patch:
    """Put both drop-ins in torch's place, for every thread, so that no model needs an edit.

    Example:
        >>> import torch
        >>> with patch_torch():
        ...     torch.nn.functional.grid_sample.__module__
        'gridwarp_kernels.functional'
    """
    return Patch(grid_sample, interpolate)


def _twin(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a drop-in in a new function, so that `undo` spares modules that imported it directly."""

    @functools.wraps(function)
    def twin(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return twin


def _rebind(name: str, old: Callable[..., Any], new: Callable[..., Any]) -> None:
    """Replace a function in every module, since some, like torchvision's, import it by name."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):  # cffi's libraries only claim to be modules.
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            if names.get(name) is old:
                names[name] = new


def _plan_grid_sample(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool | None
) -> GatherPlan:
    plan = plan_grid_sample(
        input,
        grid,
        mode=mode,
        padding=padding_mode,
        align_corners=bool(align_corners),
        out_dtype=wider(input.dtype, grid.dtype),
    )
    return plan._replace(sampling=plan.sampling._replace(rounds_as_torch=mode == "nearest"))


def _plan_interpolate(
    input: Tensor,
    size: int | Sequence[int] | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> ResizePlan:
    """Check `interpolate`'s arguments and plan the resize. N×C×W becomes an image of one row."""
    kind, ranks = _MODES.get(mode, (None, ()))
    if input.ndim not in ranks:
        fitting = ", ".join(name for name, (_, ranks) in _MODES.items() if input.ndim in ranks)
        raise ValueError(
            f"mode {mode!r} does not fit {input.ndim}-D input; these do: {fitting or 'none'}"
        )
    if kind in ("nearest", "nearest-exact", "area") and (align_corners is not None or antialias):
        raise ValueError(f"mode {mode!r} takes neither align_corners nor antialias")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes either size or scale_factor")

    axes = input.ndim - 2
    scales: tuple[float | None, ...] = (None,) * axes
    if scale_factor is not None:
        factors = tuple(map(float, one_or_each("scale_factor", scale_factor, axes, "axis")))
        size = [math.floor(side * f) for side, f in zip(input.shape[2:], factors, strict=True)]
        scales = scales if recompute_scale_factor else factors
    assert size is not None
    sides = check_size(one_or_each("size", size, axes, "axis"))
    if axes == 1:
        input, sides, scales = input[:, :, None], (1, *sides), (None, *scales)
    check_image(input)
    resampling = Resampling(kind, bool(antialias), bool(align_corners), scales)
    return ResizePlan(input, sides, resampling, input.dtype)


@plan_cache(256)
def _direct_grid_sample(
    mode: str, padding: str, align: bool, threads: int, *layouts: direct.Layout
) -> gather.DirectGather | None:
    image, field = map(direct.stand_in, layouts)
    plan = _plan_grid_sample(image, field, mode, padding, align)
    return gather.make_direct(plan, False, False) if len(image) == len(field) else None


@plan_cache(64)
def _direct_interpolate(
    input: direct.Layout, threads: int, *arguments: Any
) -> resize.DirectResize | None:
    plan = _plan_interpolate(image := direct.stand_in(input), *arguments)
    return resize.make_direct(plan, is_interleaved(image)) if plan.image is image else None


def _frozen(size: Any, scale_factor: Any) -> tuple[Any, Any] | None:
    """Turn a size or scale factor into a cache key.

    Return None unless it is plain Python numbers.
    """
    given, kinds = (size, {int}) if scale_factor is None else (scale_factor, {int, float})
    numbers = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not kinds.issuperset(map(type, numbers)) or not (size is None or scale_factor is None):
        return None
    return (numbers, None) if scale_factor is None else (None, numbers)


def _needs_torchs_op(*tensors: Any) -> bool:
    """Tell whether a graph is being exported, or the input's device or dtype has no kernel here."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return True
    onnx = sys.modules.get("torch.onnx")  # Importing it is slow, and an exporter has done so.
    if onnx and onnx.is_in_onnx_export():
        return True
    if any(isinstance(tensor, Proxy) for tensor in tensors):
        return True
    image = tensors[0]
    return not (image.is_cpu or image.is_cuda) or image.dtype not in SUPPORTED


def _call_torch(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Call one of torch's functions, and have fx record that very function.

    Otherwise fx would record whatever holds its name at the time, which may be a patch.
    """
    proxies = [each for each in arguments if isinstance(each, Proxy)]
    return handle_torch_function(function, proxies, *arguments) if proxies else function(*arguments)


def _in_one_dtype(input: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Widen mixed dtypes, which torch would export without complaint and then fail to run."""
    if isinstance(input, Proxy) or isinstance(grid, Proxy) or input.dtype not in SUPPORTED:
        return input, grid
    if input.dtype == grid.dtype:  # A trace would record the casts, and so fix the dtype.
        return input, grid
    dtype = wider(input.dtype, grid.dtype)
    return input.to(dtype), grid.to(dtype)


def _scripted_grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    return torch_grid_sample(input, grid, mode, padding_mode, align_corners)


def _scripted_interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Call torch's `interpolate` from TorchScript, with any type of size or factor.

    torch's own has an overload for each of those types, which only torch can declare.
    """
    sides: list[int] | None = None
    factors: list[float] | None = None
    given_sides, given_factors = _numbers(size, input), _numbers(scale_factor, input)
    if len(given_sides) > 0:
        sides = [int(side) for side in given_sides]
    if len(given_factors) > 0:
        factors = given_factors
    result: Tensor = torch_interpolate(
        input, sides, factors, mode, align_corners, recompute_scale_factor, antialias
    )
    return result


def _numbers(value: Any, input: Tensor) -> list[float]:
    """List a size or factor for each axis, or nothing for None.

    TorchScript recognises a tuple only by its whole type, hence a test for each length.
    """
    count = input.dim() - 2
    numbers: list[float] = []
    if isinstance(value, int):
        numbers = [float(value)] * count
    if isinstance(value, float):
        numbers = [value] * count
    if torch.jit.isinstance(value, list[int]):
        numbers = [float(each) for each in value]
    if torch.jit.isinstance(value, list[float]):
        numbers = [float(each) for each in value]
    if torch.jit.isinstance(value, tuple[int]):
        numbers = [float(each) for each in list(value)]
    if torch.jit.isinstance(value, tuple[int, int]):
        numbers = [float(each) for each in list(value)]
    if torch.jit.isinstance(value, tuple[int, int, int]):
        numbers = [float(each) for each in list(value)]
    if torch.jit.isinstance(value, tuple[float]):
        numbers = [float(each) for each in list(value)]
    if torch.jit.isinstance(value, tuple[float, float]):
        numbers = [float(each) for each in list(value)]
    if torch.jit.isinstance(value, tuple[float, float, float]):
        numbers = [float(each) for each in list(value)]
    return numbers


# TorchScript compiles these in the drop-ins' place.
vars(grid_sample)["__prepare_scriptable__"] = lambda: _scripted_grid_sample
vars(interpolate)["__prepare_scriptable__"] = lambda: _scripted_interpolate
