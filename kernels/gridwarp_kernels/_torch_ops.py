"""torch's own `grid_sample` and `interpolate`, and when the drop-ins give way to them."""

# mypy: allow-untyped-calls

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn.functional import grid_sample as torch_grid_sample
from torch.nn.functional import interpolate as torch_interpolate
from torch.overrides import handle_torch_function

from gridwarp_kernels._dtypes import SUPPORTED, wider

__all__ = ["are_needed", "call", "in_one_dtype", "torch_grid_sample", "torch_interpolate"]


def are_needed(*tensors: Any) -> bool:
    """For a graph that must run without gridwarp, and for tensors that have no kernel here."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return True
    onnx = sys.modules.get("torch.onnx")  # Importing it is slow, and an exporter has done so.
    if onnx and onnx.is_in_onnx_export():
        return True
    if any(isinstance(tensor, Proxy) for tensor in tensors):
        return True
    image = tensors[0]
    return not (image.is_cpu or image.is_cuda) or image.dtype not in SUPPORTED


def call(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Left to itself, `function` has fx record whatever holds its name, which may be a patch."""
    proxies = [each for each in arguments if isinstance(each, Proxy)]
    return handle_torch_function(function, proxies, *arguments) if proxies else function(*arguments)


def in_one_dtype(input: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Widen mixed dtypes, which torch would export without complaint and then fail to run."""
    if isinstance(input, Proxy) or isinstance(grid, Proxy) or input.dtype not in SUPPORTED:
        return input, grid
    if input.dtype == grid.dtype:  # A trace would record the casts, and so fix the dtype.
        return input, grid
    dtype = wider(input.dtype, grid.dtype)
    return input.to(dtype), grid.to(dtype)


def scripted_grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    return torch_grid_sample(input, grid, mode, padding_mode, align_corners)


def scripted_interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """torch's has an overload for each type of size and factor, which only it can declare."""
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
    """One for each axis, or none for None. TorchScript knows a tuple only by its whole type."""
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
