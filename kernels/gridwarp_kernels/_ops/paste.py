"""`onto`: lays warped images over a canvas, and works only on the part that each one covers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.antialias import run_each
from gridwarp_kernels._ops.checks import ArgumentError, check_image, shape_text
from gridwarp_kernels._ops.edges import ANY, HALF, Cover
from gridwarp_kernels._ops.light import to_light
from gridwarp_kernels._ops.places import STEEPNESS, Window, corners_of
from gridwarp_kernels._ops.route import Located, Route, is_wide, paddings_of
from gridwarp_kernels._ops.steps import CUT, Matrices, Paddings, Views
from gridwarp_kernels._ops.values import Sampled, with_value_options
from gridwarp_kernels._options import Backend, Mode, Padding, Ties
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import convert, name_of, sum_dtype
from gridwarp_kernels.geometry import View

# An edge fades over half a pixel outwards, and a feather needs a pixel of nothing beyond that.
_MARGIN = 2
# A window's sides are multiples of this, since a kernel's launch is prepared for each size.
_GRAIN = 16


class _Spot(NamedTuple):
    """One result of a batch: the window of the canvas that it may cover, and that one's places."""

    number: int
    window: Window
    located: Located


def paste_by(
    steps: Sequence[Mapping[str, Any]],
    image: Tensor,
    onto: Tensor | None,
    *,
    return_matrix: bool = False,
    backend: Backend = "auto",
    **options: Any,
) -> Sampled:
    """Lay an image over a copy of `onto` by these steps. The options are those of `paste`."""
    if onto is None:
        raise ArgumentError("feather is for laying the image on another; give that as onto")
    check_image(image), check_image(onto)
    route = Route.plan(steps, image.shape[2:], onto.device, backend, canvas=onto.shape[2:])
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
    linear_light: bool = False,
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
        canvas = image if dtype == image.dtype else convert(image.double(), dtype)
        if out is not None and (out.shape, out.dtype) == (image.shape, dtype) and not channels:
            canvas = out.copy_(canvas)
        elif canvas is image:
            canvas = image.clone()
        covered = torch.zeros_like(canvas[:, 0], dtype=torch.bool) if mask else None
        for layer, route, own in layers:
            layer = to_light(layer) if linear_light else layer
            _lay(canvas, image.dtype, covered, layer, route, **{**options, **own})
        return (canvas, covered) if mask else canvas

    values = {"linear_light": linear_light, "channels": channels, "mean": mean, "std": std}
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
    sums = sum_dtype(image.dtype, canvas.dtype)
    if mixing.has_alpha and nodata is None:
        opacity = image[:, -1:].to(sums) / mixing.white
        image = torch.cat([image[:, :-1].to(sums) * opacity, opacity], dim=1)
    # What lies beyond an edge has no mask, unless the image wraps.
    asked = paddings_of(padding, len(route.size))
    paddings = tuple("wrap" if each == "wrap" else CUT[0] for each in asked)
    is_hard = feather < 1 and (mode == "nearest" or padding == rules.VOXEL_EDGES)
    least = HALF if is_hard else None
    need = route.antialias_for(mode, antialias, paddings) if count else False
    how = {"mode": mode, "ties": ties, "deterministic": deterministic, "out_dtype": sums}

    sampled = _sample_each(route, image, canvas.dtype, paddings, need, nodata, how)
    for (index, window, _), values, cover in sampled:
        cover = _feathered(cover, round(feather), values)
        part = canvas[index % len(canvas)][None, :, *window]
        if mixing.has_alpha or mixing.is_under_alpha:
            blend = _over(
                values[0],
                cover.spelt_out(values, least)[0],
                part[0].to(sums, copy=True),
                mixing,
            )
            part.copy_(convert(blend, part.dtype))
        else:
            values = values if mixing.gain == 1 else values * mixing.gain
            cover.lay(values.expand_as(part), part, least)
        if covered is not None:
            covered[index % len(canvas)][window] |= cover.mask(values, least or ANY)[0]


def _locate_each(
    route: Route, image: Tensor, dtype: torch.dtype, paddings: Paddings
) -> Iterator[_Spot]:
    """Find where each result that shows at all lies in the canvas."""
    count = route.count_with("image", image)
    windows = _windows_of(route, image.device, wraps="wrap" in paddings) if count else []
    windows = windows * count if len(windows) == 1 else windows
    locate = partial(
        Route.locate,
        image=image,
        padding=paddings,
        is_wide=is_wide(image, route, dtype),
        is_masked=False,
    )
    if "wrap" in paddings or not (count and route.is_straight):
        for index, window in enumerate(windows):
            if window:
                yield _Spot(index, window, locate(route.pick(index), window=window))
        return
    # Matrices are followed for all results at once, and then counted from each window's corner.
    whole = locate(route)
    places, shifts = whole.places, np.tile(np.eye(len(route.size) + 1), (count, 1, 1))
    for shift, window in zip(shifts, windows, strict=True):
        shift[:-1, -1] = [each.start for each in window[::-1]] if window else 0
    matrices, ramps = (
        each @ torch.from_numpy(shifts) for each in (places.matrix, places.cover.ramps)
    )
    for index, (window, matrix, own) in enumerate(
        zip(windows, matrices.split(1), ramps.split(1), strict=True)
    ):
        if window:
            size = tuple(each.stop - each.start for each in window)
            cover = places.cover._replace(size=size, ramps=own)
            located = whole._replace(places=places._replace(cover=cover, matrix=matrix))
            yield _Spot(index, window, located)


def _sample_each(
    route: Route,
    image: Tensor,
    canvas_dtype: torch.dtype,
    paddings: Paddings,
    antialias: bool | str,
    nodata: float | None,
    options: Mapping[str, Any],
) -> Iterator[tuple[_Spot, Tensor, Cover]]:
    """Give each result's values and cover. Small ones by matrices are sampled in one launch."""
    layers, spots = image.split(1), _locate_each(route, image, canvas_dtype, paddings)
    if nodata is None and route.is_straight and "wrap" not in paddings:
        for group in _in_groups(spots):
            plans = [
                route.plan_filter(layers[n % len(layers)], located, **options).with_antialias(
                    antialias
                )
                for n, _, located in group
            ]
            covers = (spot.located.places.cover for spot in group)
            yield from zip(group, run_each(plans, route.backend), covers, strict=True)
        return
    for spot in spots:
        layer, located = layers[spot.number % len(layers)], spot.located
        cover = located.places.cover
        located = located.skipping() if antialias and located.places.base is not None else located
        sample = partial(route.filter, located=located, antialias=antialias)
        if nodata is None:
            yield spot, sample(layer, **options), cover
        else:
            values, has_data = _around_holes(sample, layer, nodata, options)
            yield spot, values, cover.with_values(has_data.to(values.dtype))


def _in_groups(spots: Iterator[_Spot]) -> Iterator[list[_Spot]]:
    group, pixels = [], 0
    for spot in spots:
        group.append(spot)
        if (pixels := pixels + math.prod(spot.located.places.size)) > rules.PASTED_AT_ONCE:
            yield group
            group, pixels = [], 0
    yield group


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
    """Compose C×[D×]H×W values over others. Theirs are premultiplied if they have alpha."""
    colours = (values[:-1] if mixing.has_alpha else values) * (cover * mixing.gain)
    opacity = cover * values[-1].clamp(0, 1) if mixing.has_alpha else cover
    below = under[:-1] if mixing.is_under_alpha else under
    change = colours - below * opacity
    if not mixing.is_under_alpha:
        return below + change
    total = opacity + under[-1] / mixing.under_white * (1 - opacity)
    colours = below + change / total.where(total > 0, 1)
    return torch.cat([colours, total[None] * mixing.under_white])


def _feathered(cover: Cover, radius: int, like: Tensor) -> Cover:
    """Fade the cover in over `radius` pixels from its edges. The canvas's own border is no edge."""
    if not radius:
        return cover
    half = cover.ramps.new_tensor([0] * len(cover.size) + [0.5])
    cover = cover._replace(ramps=(cover.ramps - half) / (STEEPNESS * (radius + 0.5)))
    if cover.values is None:
        return cover
    # The mean over a box rises likewise, from a half at an edge to 1 at `radius` from it.
    mean = own = cover.values.clamp(0, 1).double()
    for dim, side in enumerate(cover.size, start=1):
        index = torch.arange(-radius - 1, side + radius, device=like.device).clamp_(0, side - 1)
        sums = mean.index_select(dim, index).cumsum(dim)
        mean = (sums.narrow(dim, 2 * radius + 1, side) - sums.narrow(dim, 0, side)) / (
            2 * radius + 1
        )
    return cover._replace(values=(own * (2 * mean - 1)).to(cover.values.dtype))


@np.errstate(all="ignore")
def _windows_of(route: Route, device: torch.device, wraps: bool) -> list[Window | None]:
    """Find the part of the last frame that each result may cover. None where that is nothing."""
    sides, last = np.array(route.size[::-1]), route.steps[-1]
    lows, highs = np.zeros((len(route), len(sides))), np.tile(sides * 1.0, (len(route), 1))
    if isinstance(last, Views) and not wraps:
        for index in range(len(route)):
            lows[index], highs[index] = _bounds_of_view(last.pick(index), device, route.backend)
    to_canvas = np.eye(len(sides) + 1)
    for step in () if wraps else reversed(route.steps):
        if not isinstance(step, Matrices):
            break
        to_source = step.to_source.numpy(force=True)
        if not (abs(np.linalg.det(to_source)) > 0).all():
            break
        to_canvas = to_canvas @ np.linalg.inv(to_source)
        moved = to_canvas @ corners_of([(-0.5, side - 0.5) for side in step.source_size[::-1]])
        # A frame with a corner beyond the horizon has no bounds.
        outline = np.where(
            (moved[:, -1:] > 0).all(axis=2, keepdims=True), moved[:, :-1] / moved[:, -1:], math.nan
        )
        lows, highs = np.fmax(lows, outline.min(axis=2)), np.fmin(highs, outline.max(axis=2))
    starts, stops = (
        (np.floor(lows) - _MARGIN).clip(0, sides),
        (np.ceil(highs) + _MARGIN + 1).clip(0, sides),
    )
    lengths = np.minimum(np.ceil((stops - starts) / _GRAIN) * _GRAIN, sides)
    spans = np.stack([np.minimum(starts, sides - lengths), lengths], axis=-1).astype(int).tolist()
    return [
        tuple(slice(start, start + length) for start, length in each[::-1]) if is_seen else None
        for each, is_seen in zip(spans, (lengths > 0).all(axis=1), strict=True)
    ]


def _bounds_of_view(step: Views, device: torch.device, backend: Backend) -> tuple[Any, Any]:
    """Find the least and greatest (x, y) of the pixels in which one view shows its image."""
    if not (kept := _kept_bounds(step.views[0])):
        (x, y), (height, width) = step.table(False, device, backend)[0], step.source_size
        shows = (x > -1) & (x < width) & (y > -1) & (y < height)
        lines = [shows.any(dim=dim).nonzero()[:, 0].tolist() for dim in (0, 1)]
        ends = [(line[0], line[-1]) if line else (math.inf, 0) for line in lines]
        kept[:] = np.array(ends, np.float64).T
    return kept[0], kept[1]


@plan_cache(64)
def _kept_bounds(view: View) -> list[Any]:
    """Return the list, empty at first, that holds a view's bounds."""
    return []
