"""Drop-ins for `torch.nn.functional`: the same signatures, defaults and values.

They differ from torch where it fails its users. Input dtypes may be mixed, and the result has the
widest, under autocast too. A non-finite coordinate gives 0. A NaN pixel spoils only the results
that give it weight. They give way to torch's own ops in a model that is being exported.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import _checks, _dtypes, _plans, _torch_ops
from gridwarp_kernels._caches import plan_cache
from gridwarp_kernels._ops import antialias as _antialias  # noqa: F401 (it registers an op)
from gridwarp_kernels._ops import direct as _direct
from gridwarp_kernels._ops import gather as _gather
from gridwarp_kernels._ops import resize as _resize
from gridwarp_kernels._ops.library import is_interleaved
from gridwarp_kernels._ops.registration import traceable
from gridwarp_kernels._patching import Patch
from gridwarp_kernels._resampling import Resampling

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
    """`torch.nn.functional.grid_sample`, which here also has "bicubic" for volumes."""
    if type(padding_mode) is str and (layouts := _direct.layouts(input, grid)):
        threads = torch.get_num_threads()
        if call := _direct_grid_sample(mode, padding_mode, bool(align_corners), threads, *layouts):
            return call(input, grid)  # type: ignore[no-any-return]
    options = mode, padding_mode, align_corners
    if _torch_ops.are_needed(input, grid):
        tensors = _torch_ops.in_one_dtype(input, grid)
        return _torch_ops.call(_torch_ops.torch_grid_sample, *tensors, *options)
    plan = _plan_grid_sample(input, grid, *options)
    return _gather.sample(plan, interleaved=False, masked=False, backend="auto")[0]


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
    """`torch.nn.functional.interpolate`, for N×C×W, N×C×H×W and N×C×D×H×W."""
    options = mode, align_corners, recompute_scale_factor, antialias
    if (layouts := _direct.layouts(input)) and (numbers := _frozen(size, scale_factor)):
        threads = torch.get_num_threads()
        if call := _direct_interpolate(layouts[0], threads, *numbers, *options):
            return call(input)  # type: ignore[no-any-return]
    if _torch_ops.are_needed(input):
        return _torch_ops.call(_torch_ops.torch_interpolate, input, size, scale_factor, *options)
    result = _resize.run(_plan_interpolate(input, size, scale_factor, *options), "auto")
    return result[:, :, 0] if input.ndim == 3 else result


# TorchScript compiles these in their place.
vars(grid_sample)["__prepare_scriptable__"] = lambda: _torch_ops.scripted_grid_sample
vars(interpolate)["__prepare_scriptable__"] = lambda: _torch_ops.scripted_interpolate


def patch_torch() -> Patch:
    """Put both drop-ins in torch's place, for every thread, so that no model needs an edit.

    Example:
        >>> import torch
        >>> with patch_torch():
        ...     torch.nn.functional.grid_sample.__module__
        'gridwarp_kernels.functional'
    """
    return Patch(grid_sample, interpolate)


def _plan_grid_sample(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool | None
) -> _plans.GatherPlan:
    plan = _plans.grid_sample(
        input,
        grid,
        mode=mode,
        padding=padding_mode,
        align_corners=bool(align_corners),
        out_dtype=_dtypes.wider(input.dtype, grid.dtype),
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
) -> _plans.ResizePlan:
    """A line is planned as an image of one row."""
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
        factors = tuple(map(float, _checks.one_or_each("scale_factor", scale_factor, axes, "axis")))
        size = [math.floor(side * f) for side, f in zip(input.shape[2:], factors, strict=True)]
        scales = scales if recompute_scale_factor else factors
    assert size is not None
    sides = _checks.check_size(_checks.one_or_each("size", size, axes, "axis"))
    if axes == 1:
        input, sides, scales = input[:, :, None], (1, *sides), (None, *scales)
    _checks.check_image(input)
    resampling = Resampling(kind, bool(antialias), bool(align_corners), scales)
    return _plans.ResizePlan(input, sides, resampling, input.dtype)


@plan_cache(256)
def _direct_grid_sample(
    mode: str, padding: str, align: bool, threads: int, *layouts: _direct.Layout
) -> _gather.DirectGather | None:
    image, field = map(_direct.stand_in, layouts)
    plan = _plan_grid_sample(image, field, mode, padding, align)
    return _gather.make_direct(plan, False, False) if len(image) == len(field) else None


@plan_cache(64)
def _direct_interpolate(
    input: _direct.Layout, threads: int, *arguments: Any
) -> _resize.DirectResize | None:
    plan = _plan_interpolate(image := _direct.stand_in(input), *arguments)
    return _resize.make_direct(plan, is_interleaved(image)) if plan.image is image else None


def _frozen(size: Any, scale_factor: Any) -> tuple[Any, Any] | None:
    """Both as a cache's key, if they hold Python's own numbers. Tensors could change."""
    given, kinds = (size, {int}) if scale_factor is None else (scale_factor, {int, float})
    numbers = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not kinds.issuperset(map(type, numbers)) or not (size is None or scale_factor is None):
        return None
    return (numbers, None) if scale_factor is None else (None, numbers)
