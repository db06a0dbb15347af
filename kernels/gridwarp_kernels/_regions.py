"""A resize of boxes, or one that fits the image to the result's shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import _plans, rules
from gridwarp_kernels._checks import (
    ArgumentError,
    as_array,
    check_size,
    one_of,
    one_or_each,
    shape_text,
)
from gridwarp_kernels._dtypes import convert
from gridwarp_kernels._ops import resize as resize_op
from gridwarp_kernels._options import Backend, Fit
from gridwarp_kernels._plans import ResizePlan
from gridwarp_kernels.geometry.regions import CENTRED, Region, matrix_of, plan_regions


def resize(
    image: Tensor,
    size: int | Sequence[int] | None,
    scale: float | Sequence[float] | None,
    boxes: ArrayLike | None,
    fit: Fit,
    fill: float | Sequence[float],
    mask: bool,
    backend: Backend,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    if fit == CENTRED:
        whole = _centred(_plans.resize(image, size, **options), scale or 1)
    else:
        whole = _plans.resize(image, size, scale=scale, **options)
    if boxes is None and fit in ("stretch", CENTRED):
        result = resize_op.run(whole, backend)
        return (result, torch.ones_like(result[:, 0], dtype=torch.bool)) if mask else result
    regions, canvas = _plan(whole, scale, boxes, fit)
    fills = one_or_each("fill", fill, image.shape[1], "channel")
    # One box serves the whole batch in one launch.
    images = [image] * len(regions) if 1 in (len(image), len(regions)) else image.unsqueeze(1)
    pieces = [
        _placed(resize_op.run(_cropped(whole, each, region), backend), region, canvas, fills)
        for each, region in zip(images, regions, strict=True)
    ]
    result = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
    if not mask:
        return result
    inside = result.new_zeros((len(regions), *canvas), dtype=torch.bool)
    for each, region in zip(inside, regions, strict=True):
        each[_window(region)] = True
    return result, inside.expand(len(result), *canvas).contiguous()


def matrices(
    image: Tensor,
    size: int | Sequence[int] | None,
    scale: float | Sequence[float] | None,
    boxes: ArrayLike | None,
    fit: Fit,
    align_corners: bool,
    **_: Any,
) -> Tensor:
    """From the image to each result of that resize."""
    whole = _plans.resize(image, size, scale=scale, align_corners=align_corners)
    if boxes is None and fit == "stretch":
        each = [matrix_of(image.shape[2:], whole.size, align_corners=align_corners)]
    else:
        each = [region.matrix for region in _plan(whole, scale, boxes, fit)[0]]
    return torch.from_numpy(np.stack(each))


def _plan(
    whole: ResizePlan, scale: float | Sequence[float] | None, boxes: ArrayLike | None, fit: Fit
) -> tuple[list[Region], tuple[int, ...]]:
    image = whole.image
    if image.ndim != 4 or whole.resampling.align_corners:
        raise ArgumentError("boxes and fit are for 2-D images, without align_corners")
    sides = whole.size if scale is None else (None, None)
    factors = None if scale is None else one_or_each("scale", scale, 2, "axis")
    own, fit = (image.shape[2], image.shape[3]), one_of("fit", fit, Fit)
    regions, canvas = plan_regions(own, as_array(boxes), sides, factors, fit)
    if rules.common_batch(len(image), len(regions)) is None:
        raise ArgumentError(
            f"image is {shape_text(image.shape)} but there are {len(regions)} boxes; "
            "give one image, one box, or a box for each image"
        )
    return regions, check_size(canvas)


def _centred(whole: ResizePlan, scale: float | Sequence[float]) -> ResizePlan:
    factors = one_or_each("scale", scale, len(whole.size), "axis")
    spans: list[float] = []
    for old, new, factor in zip(whole.image.shape[2:], whole.size, factors, strict=True):
        spans += (old - new / factor) / 2, (old + new / factor) / 2
    return whole._replace(resampling=whole.resampling._replace(spans=(*spans,)))


def _cropped(whole: ResizePlan, image: Tensor, region: Region) -> ResizePlan:
    """The filter reads beyond a box, so the view keeps a margin around it."""
    left, top, right, bottom = region.box
    spans: list[float] = []
    for dim, start, end, new in zip((2, 3), (top, left), (bottom, right), region.size, strict=True):
        reach = rules.TAPS.get(whole.resampling.mode, 0) / 2 * max((end - start) / new, 1)
        first = max(math.floor(start - reach) - 1, 0)
        image = image.narrow(dim, first, min(math.ceil(end + reach) + 1, image.shape[dim]) - first)
        spans += start - first, end - first
    return ResizePlan(image, region.size, whole.resampling._replace(spans=(*spans,)), whole.dtype)


def _placed(piece: Tensor, region: Region, canvas: Sequence[int], fills: Sequence[float]) -> Tensor:
    if piece.shape[2:] == canvas:
        return piece
    placed = piece.new_empty((*piece.shape[:2], *canvas))
    values = torch.tensor(fills, dtype=torch.float64, device="cpu")
    for channel, fill in enumerate(convert(values, piece.dtype)):
        placed[:, channel] = fill
    placed[slice(None), slice(None), *_window(region)] = piece
    return placed


def _window(region: Region) -> tuple[slice, ...]:
    return tuple(slice(at, at + side) for at, side in zip(region.offset, region.size, strict=True))
