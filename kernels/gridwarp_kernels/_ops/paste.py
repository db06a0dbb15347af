"""`onto`: lays warped images over a canvas, and works only on the part that each one covers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.checks import ArgumentError, check_image, shape_text
from gridwarp_kernels._ops.edges import is_at_most
from gridwarp_kernels._ops.places import Window
from gridwarp_kernels._ops.route import Route, is_wide, paddings_of
from gridwarp_kernels._ops.steps import Matrices, Views
from gridwarp_kernels._ops.values import Sampled, with_value_options
from gridwarp_kernels._options import Backend, Mode, Padding, Ties
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import convert, name_of, sum_dtype
from gridwarp_kernels.geometry import View

# An edge fades over half a pixel outwards, and a feather needs a pixel of nothing beyond that.
_MARGIN = 2


def paste_by(
    steps: Sequence[Mapping[str, Any]],
    image: Tensor,
    onto: Tensor | None,
    *,
    reverse: bool = False,
    return_matrix: bool = False,
    backend: Backend = "auto",
    **options: Any,
) -> Sampled:
    """Lay an image over a copy of `onto` by these steps. The options are those of `chain`."""
    if onto is None:
        raise ArgumentError("feather is for laying the image on another; give that as onto")
    check_image(image), check_image(onto)
    source, canvas = (onto if reverse else image).shape[2:], onto.shape[2:]
    route = Route.plan(steps, source, onto.device, backend, reverse=reverse, canvas=canvas)
    results = paste(onto, [(image, route, {})], **options)
    if not return_matrix:
        return results
    matrices = route.matrices().to(onto.device).expand(route.count_with("image", image), -1, -1)
    return *(results if isinstance(results, tuple) else (results,)), matrices


def paste(
    onto: Tensor,
    layers: Sequence[tuple[Tensor, Route, Mapping[str, Any]]],
    *,
    out: Tensor | None = None,
    mask: bool = False,
    out_dtype: torch.dtype | None = None,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    **options: Any,
) -> Sampled:
    """Lay images over a copy of `onto`, in order, each with its route and its own options.

    The copy is made in `out`, if that has the right shape and dtype.
    """

    def kernel(image: Tensor, out_dtype: torch.dtype | None, mask: bool) -> Sampled:
        dtype = out_dtype or image.dtype
        if out is not None and (out.shape, out.dtype) == (image.shape, dtype) and not channels:
            canvas = out.copy_(image if dtype == image.dtype else convert(image.double(), dtype))
        else:
            canvas = image.clone() if dtype == image.dtype else convert(image.double(), dtype)
        covered = torch.zeros_like(canvas[:, 0], dtype=torch.bool) if mask else None
        for layer, route, own in layers:
            _lay(canvas, image.dtype, covered, layer, route, **{**options, **own})
        return (canvas, covered) if mask else canvas

    values = {"channels": channels, "mean": mean, "std": std}
    return with_value_options(
        kernel, {"image": onto, "out_dtype": out_dtype, "mask": mask} | values
    )


def _lay(
    canvas: Tensor,
    canvas_dtype: torch.dtype,
    covered: Tensor | None,
    image: Tensor,
    route: Route,
    *,
    feather: float = 0.0,
    alpha: bool = False,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,  # What would be filled shows the canvas.
    antialias: bool | None = None,
    ties: Ties | None = None,
    deterministic: bool = False,
    nodata: float | None = None,
) -> None:
    """Lay a batch of images over the canvas, in place, and mark where they show in `covered`."""
    count = route.check("image", image)
    if (
        route.size != canvas.shape[2:]
        or len(canvas) not in (1, count)
        or image.device != canvas.device
    ):
        raise ArgumentError(
            f"onto is {shape_text(canvas.shape)} on {canvas.device}, but the steps give {count} of "
            f"{shape_text(route.size)} on {image.device}"
        )
    if not 0 <= feather <= rules.MAX_FEATHER:
        raise ArgumentError(f"feather must be from 0 to {rules.MAX_FEATHER}; got {feather}")
    try:
        mixing = rules.Mixing.of(
            image.shape[1], name_of(image.dtype), canvas.shape[1], name_of(canvas_dtype), alpha
        )
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    sums, paddings = sum_dtype(image.dtype, canvas.dtype), paddings_of(padding, len(route.size))
    if mixing.has_alpha and nodata is None:
        opacity = image[:, -1:].to(sums) / mixing.white
        image = torch.cat([image[:, :-1].to(sums) * opacity, opacity], dim=1)
    image = image.contiguous()  # So that each channel's samples lie together, as the cover's do.

    need = route.antialias_for(mode, antialias, paddings) if count else False
    how: dict[str, Any] = {"mode": mode, "deterministic": deterministic, "out_dtype": sums}
    for index in range(count):
        own, layer = route.pick(index), image[index % len(image)][None]
        if (window := _window_of(own, image.device)) is None:
            continue
        located = own.locate(layer, paddings, is_wide(layer, own, canvas.dtype), True, window)
        inside = located.inside()
        if inside and (mode == "nearest" or padding == rules.VOXEL_EDGES):
            inside = inside.hardened()
        located = located.as_map() if need else located
        sample = partial(own.filter, located=located, antialias=need, ties=ties)
        if nodata is None:
            values, has_data = sample(layer, **how), None
        else:
            values, has_data = _around_holes(sample, layer, nodata, how)
        cover = inside.spelt_out(sums) if inside else torch.ones_like(values[:, 0])
        cover = _feathered(cover if has_data is None else cover * has_data, round(feather))[0]
        part = canvas[index % len(canvas)][(slice(None), *window)]
        under = part.to(sums, memory_format=torch.contiguous_format, copy=True)
        blend = _over(values[0], cover, under, mixing)
        if not part.is_floating_point():
            blend = blend.round_().clamp_(*rules.range_of(name_of(part.dtype)))
        for channel, plane in enumerate(blend):  # torch is slow to interleave them at once.
            part[channel] = plane
        if covered is not None:
            covered[index % len(canvas)][window] |= ~is_at_most(cover, 0)


def _around_holes(
    sample: Any, image: Tensor, nodata: float, options: Mapping[str, Any]
) -> tuple[Tensor, Tensor]:
    """Sample only the pixels that hold data. Also return where there were enough of those."""

    def kernel(mask: bool, **arguments: Any) -> tuple[Tensor, Tensor]:
        values = sample(**arguments)
        return values, torch.ones_like(values[:, 0], dtype=torch.bool)

    arguments = {**options, "image": image, "nodata": nodata, "fill": 0.0, "mask": True}
    values, has_data = with_value_options(kernel, arguments)
    return values, has_data


def _over(values: Tensor, cover: Tensor, under: Tensor, mixing: rules.Mixing) -> Tensor:
    """Compose C×[D×]H×W values over what is under them. With alpha, theirs are premultiplied."""
    colours = values[:-1] if mixing.has_alpha else values
    colours = colours if mixing.gain == 1 else colours * mixing.gain
    below = under[:-1] if mixing.is_under_alpha else under
    if not (mixing.has_alpha or mixing.is_under_alpha):
        if mixing.may_hold_nan:  # A weight of 0 would not hide it.
            colours, below = colours.where(cover > 0, below), below.where(cover < 1, colours)
        return below.lerp(colours, cover)
    opacity = cover * values[-1].clamp(0, 1) if mixing.has_alpha else cover
    change = colours * cover - below * opacity
    if not mixing.is_under_alpha:
        return below + change
    total = opacity + under[-1] / mixing.under_white * (1 - opacity)
    colours = below + change / total.where(total > 0, 1)
    return torch.cat([colours, total[None] * mixing.under_white])


def _feathered(cover: Tensor, radius: int) -> Tensor:
    """Fade the cover in over `radius` pixels from its edges. The canvas's own border is no edge.

    The mean over a box rises from a half at an edge to 1 at `radius` from it.
    """
    if not radius:
        return cover
    mean = cover.double()
    for dim, side in enumerate(cover.shape[1:], start=1):
        index = torch.arange(-radius - 1, side + radius, device=cover.device).clamp_(0, side - 1)
        sums = mean.index_select(dim, index).cumsum(dim)
        mean = sums.narrow(dim, 2 * radius + 1, side) - sums.narrow(dim, 0, side)
    share = mean.to(cover.dtype) * (2 / (2 * radius + 1) ** (cover.ndim - 1)) - 1
    return torch.mul(cover, (share * (1 + 2.0**-20)).clamp(0, 1))


def _window_of(route: Route, device: torch.device) -> Window | None:
    """Find the part of the last frame that one image may cover. None if that is nothing."""
    low, high = np.zeros(len(route.size)), np.array(route.size[::-1], np.float64)
    last = route.steps[-1]
    if isinstance(last, Views):
        low, high = _bounds_of_view(last, device)
    to_frame = np.eye(len(route.size) + 1)
    for step in reversed(route.steps):
        if not isinstance(step, Matrices):
            break
        to_frame = step.to_source.numpy(force=True)[0] @ to_frame
        if not abs(np.linalg.det(to_frame)) > 0:
            break
        corners = np.indices((2,) * len(low)).reshape(len(low), -1)
        corners = corners * np.array(step.source_size[::-1])[:, None] - 0.5
        moved = np.linalg.solve(to_frame, np.vstack([corners, np.ones(corners.shape[1])]))
        if (moved[-1] > 0).all():  # Or else the frame reaches to a horizon.
            outline = moved[:-1] / moved[-1]
            low, high = np.fmax(low, outline.min(axis=1)), np.fmin(high, outline.max(axis=1))
    if (low - _MARGIN >= high).any():
        return None
    spans = zip(low[::-1].tolist(), high[::-1].tolist(), route.size, strict=True)
    window = tuple(
        slice(max(math.floor(start) - _MARGIN, 0), min(math.ceil(end) + _MARGIN + 1, side))
        for start, end, side in spans
    )
    return window if all(each.start < each.stop for each in window) else None


def _bounds_of_view(step: Views, device: torch.device) -> tuple[Any, Any]:
    """Find the least and greatest (x, y) of the pixels in which one view shows its image."""
    if not (kept := _kept_bounds(step.views[0])):
        (x, y), (height, width) = step.table(False, device)[0], step.source_size
        shows = (x > -1) & (x < width) & (y > -1) & (y < height)
        lines = [shows.any(dim=dim).nonzero()[:, 0].tolist() for dim in (0, 1)]
        ends = [(line[0], line[-1]) if line else (math.inf, 0) for line in lines]
        kept[:] = np.array(ends, np.float64).T
    return kept[0], kept[1]


@plan_cache(64)
def _kept_bounds(view: View) -> list[Any]:
    """Return the list, empty at first, that holds a view's bounds."""
    return []
