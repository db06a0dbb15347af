"""Drop-ins for `torch.nn.functional`: the same signatures, defaults and values.

They differ from torch where it fails its users. Input dtypes may be mixed, and the result has the
widest, under autocast too. A non-finite coordinate gives 0. A NaN pixel spoils only the results
that give it weight. They give way to torch's own ops in a model that is being exported.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gridwarp_kernels import _checks, _dtypes, _plans, _torch_ops
from gridwarp_kernels._ops import gather as _gather
from gridwarp_kernels._ops import resize as _resize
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
    if _torch_ops.are_needed(input, grid):
        options = mode, padding_mode, align_corners
        return _torch_ops.call(_torch_ops.torch_grid_sample, input, grid, *options)
    plan = _plans.grid_sample(
        input,
        grid,
        mode=mode,
        padding=padding_mode,
        align_corners=bool(align_corners),
        out_dtype=_dtypes.wider(input.dtype, grid.dtype),
    )
    if mode == "nearest":
        plan = plan._replace(sampling=plan.sampling._replace(rounds_as_torch=True))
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
    if _torch_ops.are_needed(input):
        options = mode, align_corners, recompute_scale_factor, antialias
        return _torch_ops.call(_torch_ops.torch_interpolate, input, size, scale_factor, *options)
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
    result = _resize.run(_plans.ResizePlan(input, sides, resampling, input.dtype), "auto")
    return result[:, :, 0] if axes == 1 else result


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
