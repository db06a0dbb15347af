"""`resize`: its boxes and fits, its plan, its op with derivatives, and its direct call."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from gridwarp_kernels import _backends, rules
from gridwarp_kernels._ops import direct
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    as_array,
    check_image,
    check_size,
    choose_backend,
    one_of,
    one_or_each,
    result_dtype,
    shape_text,
)
from gridwarp_kernels._ops.registration import (
    differentiable,
    image_like,
    is_interleaved,
    new_image,
    op,
    pack,
    traceable,
    unpack,
)
from gridwarp_kernels._ops.values import Sampled, with_matrices, with_value_options, without
from gridwarp_kernels._options import Backend, Fit, ResizeMode
from gridwarp_kernels._tasks.caches import MAX_CACHED_SIDE, plan_cache
from gridwarp_kernels._tasks.dtypes import convert
from gridwarp_kernels._tasks.resampling import Resampling, plan_passes
from gridwarp_kernels._tasks.sampling import MAX_SIDE
from gridwarp_kernels.geometry import Region, matrix_of, plan_regions
from gridwarp_kernels.geometry.regions import CENTRED


@traceable
def resize(
    image: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    boxes: ArrayLike | None = None,
    fit: Fit = "stretch",
    upscale: bool = True,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    align_corners: bool = False,
    deterministic: bool = False,
    nodata: float | None = None,
    linear_light: bool = False,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    return_matrix: bool = False,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Resize to `size=([d,] h, w)`, or by `scale` (one factor, or one per axis in the same order).

    A scale gives `max(1, floor(side · scale + 0.5))` pixels. With `antialias` the filters are
    Pillow's; "nearest" and "area" ignore it. `align_corners` lines up the centres of the corner
    pixels in place of their outer edges. A resize and its gradient are always `deterministic`.

    `boxes` is [N×]4: the left, top, right and bottom edges of what is resized. Where that has
    another shape than `size`, `fit` says whether to "stretch" it, "contain" it in a smaller result,
    "cover" the result with its middle, or "pad" it with `fill`, where the mask is then false. So it
    is where a box reaches beyond the image. With `upscale=False`, what is smaller keeps its size.
    `return_matrix` is as in `transform`, and the other options as in `warp`.

    Example:
        >>> resize(torch.tensor([[[[0.0, 10.0, 20.0, 30.0]]]]), (1, 2), mode="area")
        tensor([[[[ 5., 25.]]]])
    """
    arguments = without(locals(), "return_matrix")
    results = with_value_options(_resize_regions, arguments)
    if not return_matrix:
        return results
    framing = plan_framing(image, size, scale, boxes, fit, upscale, align_corners)
    return with_matrices(results, torch.from_numpy(framing.matrices))


class ResizePlan(NamedTuple):
    image: Tensor
    size: tuple[int, ...]
    resampling: Resampling
    dtype: torch.dtype


def plan_resize(
    image: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    align_corners: bool = False,
    deterministic: bool = False,  # A resize and its gradient always are.
    out_dtype: torch.dtype | None = None,
) -> ResizePlan:
    axes = check_image(image)
    if (size is None) == (scale is None):
        raise ArgumentError("resize takes either size or scale")
    if scale is not None:
        factors = one_or_each("scale", scale, axes, "axis")
        if not all(0 < factor <= MAX_SIDE for factor in factors):
            raise ArgumentError(f"scale must be above 0 and finite; got {scale}")
        sides = zip(image.shape[2:], factors, strict=True)
        size = [rules.scaled_side(side, factor) for side, factor in sides]
    assert size is not None
    if one_of("mode", mode, ResizeMode) in ("nearest", "area") and align_corners:
        raise ArgumentError(f"align_corners needs bilinear, bicubic or lanczos; mode is {mode}")
    resampling = Resampling(mode, bool(antialias), bool(align_corners))
    size = check_size(one_or_each("size", size, axes, "axis"))
    return ResizePlan(image, size, resampling, result_dtype(image, mode, out_dtype))


def _resize_regions(
    image: Tensor,
    size: int | Sequence[int] | None,
    scale: float | Sequence[float] | None,
    boxes: ArrayLike | None,
    fit: Fit,
    upscale: bool,
    fill: float | Sequence[float],
    mask: bool,
    backend: Backend,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    if boxes is None and fit in ("stretch", CENTRED):
        result = run(_plan_whole(image, size, scale, fit, upscale, **options), backend)
        return (result, torch.ones_like(result[:, 0], dtype=torch.bool)) if mask else result
    whole = plan_resize(image, size, scale=scale, **options)
    regions, canvas = _regions_of(whole, scale, boxes, fit, upscale)
    fills = one_or_each("fill", fill, image.shape[1], "channel")
    shown = [region.within((image.shape[2], image.shape[3])) for region in regions]
    # One box serves the whole batch in one launch.
    images = [image] * len(regions) if 1 in (len(image), len(regions)) else image.unsqueeze(1)
    pieces = [
        _placed(whole._replace(image=each), region, canvas, fills, backend)
        for each, region in zip(images, shown, strict=True)
    ] or [new_image(image[:0], canvas, whole.dtype, False)]
    result = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
    if not mask:
        return result
    inside = result.new_zeros((len(regions), *canvas), dtype=torch.bool)
    for each, region in zip(inside, shown, strict=True):
        if region:
            each[_window(region)] = True
    return result, inside.expand(len(result), *canvas).contiguous()


class Framing(NamedTuple):
    """Where a resize puts the image."""

    matrices: NDArray[np.float64]
    """From the image to each result."""
    size: tuple[int, ...]
    windows: NDArray[np.float64] | None = None
    """With `fit="pad"`, the N×4 edges of what is not padding."""


def plan_framing(
    image: Tensor,
    size: int | Sequence[int] | None,
    scale: float | Sequence[float] | None,
    boxes: ArrayLike | None,
    fit: Fit,
    upscale: bool,
    align_corners: bool,
) -> Framing:
    """Work out the geometry of `resize`, without resizing anything."""
    if boxes is None and fit in ("stretch", CENTRED):
        whole = _plan_whole(image, size, scale, fit, upscale, align_corners=align_corners)
        spans = whole.resampling.spans or [edge for old in image.shape[2:] for edge in (0, old)]
        starts, extents = spans[::2], np.subtract(spans[1::2], spans[::2]).tolist()
        matrix = matrix_of(extents, whole.size, starts, align_corners=align_corners)
        return Framing(matrix[None], whole.size)
    whole = plan_resize(image, size, scale=scale, align_corners=align_corners)
    regions, canvas = _regions_of(whole, scale, boxes, fit, upscale)
    matrices = np.reshape([region.matrix for region in regions], (-1, 3, 3))
    corners = np.reshape([[region.offset, region.size] for region in regions], (-1, 2, 2))
    windows = corners.cumsum(axis=1, dtype=np.float64)[..., ::-1].reshape(-1, 4)
    return Framing(matrices, canvas, windows if fit == "pad" else None)


def _plan_whole(
    image: Tensor,
    size: int | Sequence[int] | None,
    scale: float | Sequence[float] | None,
    fit: Fit,
    upscale: bool,
    **options: Any,
) -> ResizePlan:
    if fit == CENTRED:
        return _centred(plan_resize(image, size, **options), scale or 1)
    plan = plan_resize(image, size, scale=scale, **options)
    return plan if upscale else plan._replace(size=tuple(map(min, plan.size, image.shape[2:])))


def _regions_of(
    whole: ResizePlan,
    scale: float | Sequence[float] | None,
    boxes: ArrayLike | None,
    fit: Fit,
    upscale: bool,
) -> tuple[list[Region], tuple[int, ...]]:
    image = whole.image
    if image.ndim != 4 or whole.resampling.align_corners:
        raise ArgumentError("boxes and fit are for 2-D images, without align_corners")
    sides = whole.size if scale is None else (None, None)
    factors = None if scale is None else one_or_each("scale", scale, 2, "axis")
    own, fit = (image.shape[2], image.shape[3]), one_of("fit", fit, Fit)
    regions, canvas = plan_regions(own, as_array(boxes), sides, factors, fit, upscale)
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


def _cropped(whole: ResizePlan, region: Region) -> ResizePlan:
    """Plan the resize of one box, from a view with a margin for the taps beyond the box."""
    image, (left, top, right, bottom) = whole.image, region.box
    spans: list[float] = []
    for dim, start, end, new in zip((2, 3), (top, left), (bottom, right), region.size, strict=True):
        reach = rules.TAPS.get(whole.resampling.mode, 0) / 2 * max((end - start) / new, 1)
        first = max(math.floor(start - reach) - 1, 0)
        image = image.narrow(dim, first, min(math.ceil(end + reach) + 1, image.shape[dim]) - first)
        spans += start - first, end - first
    return ResizePlan(image, region.size, whole.resampling._replace(spans=(*spans,)), whole.dtype)


def _placed(
    whole: ResizePlan,
    region: Region | None,
    canvas: Sequence[int],
    fills: Sequence[float],
    backend: Backend,
) -> Tensor:
    """Resize one region, if there is any, and surround it with `fills`."""
    if region and region.size == canvas:
        return run(_cropped(whole, region), backend)
    placed = new_image(whole.image, canvas, whole.dtype, False)
    values = torch.tensor(fills, dtype=torch.float64, device="cpu")
    for channel, fill in enumerate(convert(values, whole.dtype)):
        placed[:, channel] = fill
    if region:
        placed[slice(None), slice(None), *_window(region)] = run(_cropped(whole, region), backend)
    return placed


def _window(region: Region) -> tuple[slice, ...]:
    return tuple(slice(at, at + side) for at, side in zip(region.offset, region.size, strict=True))


def run(plan: ResizePlan, backend: Backend) -> Tensor:
    return _run(*plan, is_interleaved(plan.image), backend)


def _run(
    image: Tensor,
    size: tuple[int, ...],
    resampling: Resampling,
    dtype: torch.dtype,
    interleaved: bool,
    backend: Backend,
) -> Tensor:
    if backend in ("auto", "cpu") and (layouts := direct.layouts(image)):
        options = tuple(size), resampling, dtype, interleaved, torch.get_num_threads()
        if call := _planned(layouts[0], *options):
            result: Tensor = call(image)
            return result
    backend = choose_backend(backend, image.device)
    return _apply(image, torch.Size(size), pack(resampling), dtype, interleaved, backend)


@op(fake=image_like)
def resize_op(
    image: Tensor,
    size: Sequence[int],
    resampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    out = new_image(image, size, dtype, interleaved)
    _backends.resize(backend, unpack(Resampling, resampling), [(image, out)])
    return out


class _ResizeFunction(torch.autograd.Function):
    """Resizing is linear, so every derivative is this op again."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        image, *ctx.options = inputs
        ctx.size, ctx.dtype = image.shape[2:], image.dtype

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, packed, _, interleaved, backend = ctx.options
        resampling = unpack(Resampling, packed)
        adjoint = pack(resampling._replace(adjoint=not resampling.adjoint))
        return _apply(grad, ctx.size, adjoint, ctx.dtype, interleaved, backend), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _apply(tangent, *ctx.options)


_apply = differentiable(resize_op, _ResizeFunction)


class DirectResize:
    """A resize that skips the dispatcher, with its derivatives. Call it with an image."""

    def __init__(self, forward: direct.Direct, plan: ResizePlan, interleaved: bool) -> None:
        image, _, resampling, _ = plan
        adjoint = resampling._replace(adjoint=not resampling.adjoint)
        self.forward = forward
        self.adjoint = tuple(image.shape[2:]), adjoint, image.dtype, interleaved

    def __call__(self, image: Tensor) -> Any:
        if image.requires_grad and torch.is_grad_enabled():
            return _DirectFunction.apply(image, self)
        return self.forward(image)


class _DirectFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, call: DirectResize) -> Any:
        ctx.adjoint = call.adjoint
        return call.forward(image)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        size, adjoint, dtype, interleaved = ctx.adjoint
        return _run(grad, size, adjoint, dtype, interleaved, "cpu"), None


def make_direct(plan: ResizePlan, interleaved: bool) -> DirectResize | None:
    """Prepare the plan's direct call. Return None for a result that only the op can make."""
    image, size, resampling, dtype = plan
    if dtype not in direct.DTYPES or max(*image.shape[2:], *size) > MAX_CACHED_SIDE:
        return None
    out = new_image(image, size, dtype, interleaved)
    launch = _backends.cpu_launches().resize_launch(plan_passes(resampling, image, out))
    new = direct.allocator(out)

    def forward(image: Tensor) -> Tensor:
        launch(image, out := new(image))
        return out

    return DirectResize(forward, plan, interleaved)


@plan_cache(64)
def _planned(
    image: direct.Layout,
    size: tuple[int, ...],
    resampling: Resampling,
    dtype: torch.dtype,
    interleaved: bool,
    threads: int,
) -> DirectResize | None:
    return make_direct(ResizePlan(direct.stand_in(image), size, resampling, dtype), interleaved)
