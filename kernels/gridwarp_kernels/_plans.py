"""Checks each op's arguments and turns them into a plan: its tensors, options and result."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._dtypes import check_dtype, result_dtype
from gridwarp_kernels._matrices import Matrix, destination_to_source
from gridwarp_kernels._options import Disparity, Mode, Padding, ResizeMode, one_of, one_or_each
from gridwarp_kernels._resampling import Resampling
from gridwarp_kernels._sampling import MAX_SIDE, Sampling, Source


class GatherPlan(NamedTuple):
    image: Tensor
    field: Tensor
    size: tuple[int, ...]
    sampling: Sampling
    dtype: torch.dtype


class ResizePlan(NamedTuple):
    image: Tensor
    size: tuple[int, ...]
    resampling: Resampling
    dtype: torch.dtype


def warp(
    image: Tensor,
    flow: Tensor,
    *,
    flow_scale: float = 1.0,
    disparity: Disparity | None = None,
    **options: Any,
) -> GatherPlan:
    axes = _axes(image)
    if not math.isfinite(flow_scale):
        raise ValueError(f"flow_scale must be finite; got {flow_scale}")
    scale = (float(flow_scale),) * axes
    if disparity is not None:
        sign = -1.0 if one_of("disparity", disparity, Disparity) == "left" else 1.0
        scale = (sign * scale[0],) + (0.0,) * (axes - 1)
        flow = flow[..., None] if flow.ndim == axes + 1 else flow
        flow = _field("disparity", flow, image, 1).expand(*flow.shape[:-1], axes)
    elif isinstance(flow, Tensor) and flow.shape[-1:] == (1,):
        raise ValueError('a one-channel flow is a disparity: pass disparity="left" or "right"')
    size = _field("flow", flow, image, axes).shape[1:-1]
    if size != image.shape[2:]:
        raise ValueError(f"flow is {_by(size)} but image is {_by(image.shape[2:])}")
    return _gather("flow", image, flow, size, scale=scale, **options)


def remap(image: Tensor, map: Tensor, **options: Any) -> GatherPlan:
    size = _field("map", map, image, _axes(image)).shape[1:-1]
    return _gather("map", image, map, size, **options)


def grid_sample(image: Tensor, grid: Tensor, **options: Any) -> GatherPlan:
    size = _field("grid", grid, image, _axes(image)).shape[1:-1]
    return _gather("grid", image, grid, size, **options)


def transform(
    image: Tensor,
    matrix: Matrix,
    *,
    inverse: bool = False,
    width: int | None = None,
    height: int | None = None,
    **options: Any,
) -> GatherPlan:
    axes = _axes(image)
    size = [
        own if side is None else side
        for side, own in zip((height, width), image.shape[2:], strict=True)
    ]
    field = destination_to_source(matrix, axes, inverse).to(
        image.device, non_blocking=image.is_cuda
    )
    return _gather("matrix", image, field, _size(size), **options)


def resize(
    image: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    align_corners: bool = False,
    out_dtype: torch.dtype | None = None,
) -> ResizePlan:
    axes = _axes(image)
    if (size is None) == (scale is None):
        raise ValueError("resize takes either size or scale")
    if scale is not None:
        factors = one_or_each("scale", scale, axes, "axis")
        if not all(0 < factor <= MAX_SIDE for factor in factors):
            raise ValueError(f"scale must be above 0 and finite; got {scale}")
        sides = zip(image.shape[2:], factors, strict=True)
        size = [torch.sym_max(1, math.floor(side * factor + 0.5)) for side, factor in sides]
    assert size is not None
    if one_of("mode", mode, ResizeMode) in ("nearest", "area") and align_corners:
        raise ValueError(f"align_corners needs bilinear, bicubic or lanczos; mode is {mode}")
    resampling = Resampling(mode, bool(antialias), bool(align_corners))
    size = _size(one_or_each("size", size, axes, "axis"))
    return ResizePlan(image, size, resampling, result_dtype(image, out_dtype))


def _gather(
    source: Source,
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    *,
    scale: tuple[float, ...] | None = None,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] = "zeros",
    fill: float | Sequence[float] = 0.0,
    align_corners: bool = False,
    out_dtype: torch.dtype | None = None,
) -> GatherPlan:
    axes = len(size)
    paddings: tuple[Padding, ...] = one_or_each("padding", padding, axes, "axis")
    paddings = tuple(one_of("padding", each, Padding) for each in paddings)
    if source == "grid" and not align_corners:
        paddings = tuple("symmetric" if each == "reflection" else each for each in paddings)
    fills = tuple(map(float, one_or_each("fill", fill, image.shape[1], "channel")))
    sampling = Sampling(
        source,
        one_of("mode", mode, Mode),
        paddings,
        fills if len(set(fills)) > 1 else fills[:1],
        scale or (1.0,) * axes,
        bool(align_corners),
    )
    image, field = _same_batch(image, field, source)
    return GatherPlan(image, field, tuple(size), sampling, result_dtype(image, out_dtype))


def _axes(image: Tensor) -> int:
    """Check an image and count its spatial axes."""
    if not isinstance(image, Tensor):
        raise TypeError(f"image must be a torch.Tensor; got {type(image).__name__}")
    if image.ndim != 4:
        raise ValueError(f"image must be N×C×H×W; got {_by(image.shape)}")
    check_dtype("image", image.dtype)
    _size(image.shape[2:], "the image's sides")
    return image.ndim - 2


def _field(name: str, field: Tensor, image: Tensor, components: int) -> Tensor:
    if not isinstance(field, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor; got {type(field).__name__}")
    if field.ndim != image.ndim or field.shape[-1] != components:
        shape = f"N×{'D×H×W' if image.ndim == 5 else 'H×W'}×{components}"
        first = field.ndim == image.ndim and field.shape[1] == components
        cure = f"; {name}.movedim(1, -1) costs no copy" if first else ""
        raise ValueError(f"{name} must be {shape}; got {_by(field.shape)}{cure}")
    if field.device != image.device:
        raise ValueError(f"{name} is on {field.device} but image is on {image.device}")
    if any(side > MAX_SIDE for side in field.shape[1:-1]):
        raise ValueError(f"the {name}'s sides must be at most {MAX_SIDE}; got {_by(field.shape)}")
    if field.is_complex() or field.dtype == torch.bool:
        raise ValueError(f"{name} must hold real numbers; got {field.dtype}")
    return field


def _same_batch(image: Tensor, field: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Let a single field serve every image, or a single image every field."""
    images, fields = image.shape[0], field.shape[0]
    if images == fields:
        return image, field
    if fields == 1:
        return image, field.expand(images, *field.shape[1:])
    if images == 1:
        return image.expand(fields, *image.shape[1:]), field
    raise ValueError(f"image has N={images} but {name} has N={fields}; they must match or be 1")


def _size(sides: Sequence[int], name: str = "the result's sides") -> tuple[int, ...]:
    size = tuple(s if isinstance(s, torch.SymInt) else operator.index(s) for s in sides)
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise ValueError(f"{name} must be from 1 to {MAX_SIDE}; got {_by(size)}")
    return size


def _by(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "a scalar"
