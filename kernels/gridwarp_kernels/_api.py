"""The public functions. Each has its arguments checked into a plan, and runs that plan's op."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import _plans, _regions, _values, rules
from gridwarp_kernels._caches import plan_cache
from gridwarp_kernels._checks import ArgumentError, as_array, check_image, one_of
from gridwarp_kernels._flows import without_occluded
from gridwarp_kernels._matrices import Matrix, source_to_destination
from gridwarp_kernels._ops import antialias as _antialias
from gridwarp_kernels._ops import direct
from gridwarp_kernels._ops import gather as _gather
from gridwarp_kernels._ops import splat as _splat
from gridwarp_kernels._ops.library import is_interleaved
from gridwarp_kernels._ops.registration import traceable
from gridwarp_kernels._options import (
    Backend,
    Disparity,
    Estimate,
    Fit,
    FlowResize,
    Mode,
    Padding,
    Reduce,
    ResizeMode,
    SplatMode,
    Ties,
    VectorOrder,
)
from gridwarp_kernels.geometry import estimate_matrices

# An image, or a tuple that adds the mask and the matrices if they were asked for. Any
# spares callers from narrowing a union.
Sampled = Tensor | Any
Planner = Callable[..., _plans.GatherPlan]
# Options of these types cannot change, and so can be a cache's key.
_CONSTANTS = frozenset({str, bool, int, float, type(None), torch.dtype})


@traceable
def warp(
    image: Tensor,
    flow: Tensor,
    backward_flow: Tensor | None = None,
    *,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
    flow_scale: float = 1.0,
    flow_resize: FlowResize | None = None,
    disparity: Disparity | None = None,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    ties: Ties = "even",
    nodata: float | None = None,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Warp backward along a flow in pixels: `out[y, x] = image[y + v, x + u]`.

    So `warp(frame2, flow_1_to_2)` resembles frame 1. A vector that is NaN, infinite or beyond
    ±1e9 is unknown, and gives `fill`.

    Args:
        image: N×C×[D×]H×W, with any strides. The result is interleaved if the image is.
        flow: N×H×W×2 as (u, v), or N×D×H×W×3. Either tensor may have N = 1 to serve the
            other's batch.
        backward_flow: The flow the other way. Pixels from which it does not lead back are
            occluded, and count as unknown.
        mode: The filter.
        padding: What lies beyond the edge: one value, or one per axis with x first. Left out, it
            is "constant", which is `fill`.
        fill: The value for unknown coordinates, and beyond the edge unless `padding` says
            otherwise: one value, or one per channel.
        mask: Return `(image, mask)`. The mask, a bool N×[D×]H×W, is true where the coordinate
            is known and inside the image on every axis that does not wrap.
        antialias: Where a 2-D warp shrinks the image, filter over each pixel's whole footprint.
            "nearest" ignores it.
        deterministic: Make the gradient repeat bit for bit, as does torch's global switch.
        flow_scale: Multiplies the vectors.
        flow_resize: Needed for a flow of another size than the image: "scale" if its vectors are
            in its own pixels, "keep" if they are in the image's.
        disparity: Read `flow` as an N×H×W or N×H×W×1 disparity d: u = -d for "left" and
            u = d for "right".
        vector_order: "yx" for vectors whose components are reversed, as in scikit-image.
        field_nodata: A vector whose components all have this value is unknown.
        ties: Whether "nearest" rounds a half to "even", as torch does, or "up", as ITK does.
        nodata: A pixel whose channels all have this value, or NaN, is left out of the filter.
            Where the rest have under half of the weight, the result has it and the mask is false.
        channels: Picks and orders the result's channels.
        mean: With `std`, gives `(value - mean) / std` in fp32: one value, or one per channel.
        out_dtype: By default the image's, or under autocast the autocast dtype for fp32, fp16
            and bf16 images, except with "nearest". Coordinates and sums are fp32 or wider.
        backend: By default Triton on CUDA and Numba on the CPU.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0]]]])
        >>> warp(image, torch.tensor([0.5, 0.0]).expand(1, 1, 3, 2), padding="border")
        tensor([[[[ 5., 15., 20.]]]])
    """
    arguments = dict(locals())
    if backward_flow is None:
        del arguments["backward_flow"]
    else:
        check_image(image)
        arguments = without_occluded(image.shape[2:], arguments)
    return _by_field(_plans.warp, arguments)


@traceable
def remap(
    image: Tensor,
    map: Tensor,
    *,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    ties: Ties = "even",
    nodata: float | None = None,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Sample at pixel coordinates: `out[i, j] = image[y, x]` where `map[i, j] = (x, y)`.

    `map` is N×[D×]H×W×2|3 and sets the result's size. The options are those of `warp`.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0]]]])
        >>> remap(image, torch.tensor([[[[2.0, 0.0], [0.25, 0.0]]]]))
        tensor([[[[20.0000,  2.5000]]]])
    """
    return _by_field(_plans.remap, locals())


@traceable
def grid_sample(
    image: Tensor,
    grid: Tensor,
    *,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
    align_corners: bool = False,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    ties: Ties = "even",
    nodata: float | None = None,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Sample at (x, y) coordinates that run from -1 to 1 across the image.

    `grid` is N×[D×]H×W×2|3 and sets the result's size. With `align_corners`, ±1 are the centres
    of the edge pixels; without it, their outer edges. As in torch, "reflection" mirrors about ±1.
    The other options are those of `warp`.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0]]]])
        >>> grid_sample(image, torch.tensor([[[[1.0, 0.0], [-0.5, 0.0]]]]), align_corners=True)
        tensor([[[[20.,  5.]]]])
    """
    return _by_field(_plans.grid_sample, locals())


@traceable
def transform(
    image: Tensor,
    matrix: Matrix | None = None,
    *,
    points: ArrayLike | None = None,
    to_points: ArrayLike | None = None,
    estimate: Estimate | None = None,
    inverse: bool = False,
    in_front: ArrayLike | None = None,
    width: int | None = None,
    height: int | None = None,
    depth: int | None = None,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = True,
    deterministic: bool = False,
    ties: Ties = "even",
    nodata: float | None = None,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    return_matrix: bool = False,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Apply an affine or perspective matrix that takes source (x, y, 1) to the destination.

    `matrix` is 2×3 or 3×3, N of those, or their 6 or 9 numbers row by row; for a volume, 3×4 or
    4×4. With `inverse` it takes destination to source instead. The result has the image's size
    unless `width`, `height` or `depth` says otherwise. It is antialiased where it shrinks, in a
    volume too; `antialias=False` gives OpenCV's pixels.

    In place of `matrix`, [N×]K×2|3 `points` and `to_points` give the least-squares `estimate` that
    takes the one to the other: by default "perspective" for four points in 2-D, and otherwise
    "similarity". They have no gradient.

    What lies beyond a perspective's horizon is unknown. The side that is kept holds the points, or
    else `in_front`, which is [N×]2|3 in the result, or else is the one that is not mirrored.

    `return_matrix` adds the N square matrices from source to destination as a last result. The
    other options are those of `warp`.

    Example:
        >>> image = torch.tensor([[[[5.0, 10.0, 20.0]]]])
        >>> transform(image, [[1, 0, 1], [0, 1, 0]])  # one pixel to the right
        tensor([[[[ 0.,  5., 10.]]]])
    """
    arguments = _without(locals(), "points", "to_points", "estimate", "return_matrix")
    if matrix is None and points is not None and to_points is not None and not inverse:
        kind = None if estimate is None else one_of("estimate", estimate, Estimate)
        axes = check_image(image)
        targets = as_array(to_points)
        arguments["matrix"] = estimate_matrices(as_array(points), targets, kind, axes)
        arguments["in_front"] = np.mean(targets, axis=-2) if in_front is None else in_front
    elif matrix is None or points is not None or to_points is not None:
        raise ArgumentError(
            "transform takes a matrix, or else points and to_points without inverse"
        )
    results = _values.run(partial(_sample, _plans.transform), arguments)
    if not return_matrix:
        return results
    return _with_matrices(
        results, source_to_destination(arguments["matrix"], image.ndim - 2, inverse)
    )


@traceable
def resize(
    image: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    boxes: ArrayLike | None = None,
    fit: Fit = "stretch",
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    align_corners: bool = False,
    deterministic: bool = False,
    nodata: float | None = None,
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
    "cover" the result with its middle, or "pad" it with `fill`, where the mask is then false.
    `return_matrix` is as in `transform`, and the other options as in `warp`.

    Example:
        >>> resize(torch.tensor([[[[0.0, 10.0, 20.0, 30.0]]]]), (1, 2), mode="area")
        tensor([[[[ 5., 25.]]]])
    """
    arguments = _without(locals(), "return_matrix")
    results = _values.run(_regions.resize, arguments)
    return _with_matrices(results, _regions.matrices(**arguments)) if return_matrix else results


@traceable
def splat(
    image: Tensor,
    flow: Tensor,
    weight: Tensor | None = None,
    *,
    reduce: Reduce = "average",
    mode: SplatMode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    deterministic: bool = False,
    flow_scale: float = 1.0,
    flow_resize: FlowResize | None = None,
    disparity: Disparity | None = None,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Warp forward along a flow: `image[y, x]` lands at `(y + v, x + u)`.

    So `splat(frame1, flow_1_to_2)` resembles frame 2. `reduce` says how what lands on one pixel
    combines: its "sum", its "average", or its average weighted by `weight` ("linear") or by
    `exp(weight)` ("softmax"), with `weight` N×[D×]H×W; under "max" the pixel of greatest weight
    wins. Where nothing lands the result is `fill` and the mask false. What lands beyond the edge
    is dropped under "zeros" and "constant", and folded back under the other paddings.

    The result has the wider dtype of `image` and `weight`, at least fp32 for "sum" and the image's
    for "max", under autocast too. `deterministic` makes it repeat bit for bit. The rest is as in
    `warp`.

    Example:
        >>> image = torch.tensor([[[[2.0, 4.0, 8.0]]]])
        >>> splat(image, torch.tensor([[[[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]]]]))
        tensor([[[[0., 3., 8.]]]])
    """
    return _values.run(_push, locals())


def _by_field(planner: Planner, arguments: dict[str, Any]) -> Sampled:
    """The arguments begin with the image and its field."""
    (_, image), (_, field), *options = arguments.items()
    layouts = direct.layouts(image, field)
    if layouts and _CONSTANTS.issuperset([type(value) for _, value in options]):
        state = str(arguments["fill"]), torch.get_num_threads()  # As a key, -0.0 equals 0.0.
        call = _direct(planner, tuple(options), state, *layouts)
        if call and not torch.is_autocast_enabled("cpu"):
            return call(image, field)
    return _values.run(partial(_sample, planner), arguments)


@plan_cache(256)
def _direct(
    planner: Planner, options: tuple[tuple[str, Any], ...], state: object, *layouts: direct.Layout
) -> _gather.DirectGather | None:
    """None unless the call is one CPU kernel on the tensors as they are."""
    rest, (image, field) = dict(options), map(direct.stand_in, layouts)
    extras = {rest.pop(name, None) for name in (*_values.OPTIONS, "field_nodata", "disparity")}
    mask, backend = bool(rest.pop("mask")), rest.pop("backend")
    is_plain = rest["padding"] != rules.VOXEL_EDGES and rest["vector_order"] == "xy"
    if extras != {None} or not is_plain or backend not in ("auto", "cpu"):
        return None
    plan = planner(image, field, **rest)
    is_one_launch = len(image) == len(field) and not plan.sampling.may_be_wide
    return _gather.make_direct(plan, is_interleaved(image), mask) if is_one_launch else None


def _sample(planner: Planner, mask: bool, backend: Backend, **arguments: Any) -> Sampled:
    if arguments["padding"] != rules.VOXEL_EDGES:
        return _antialias.run(planner(**arguments), mask, backend)
    # A position is inside where its nearest pixel is.
    plan = planner(**arguments | {"padding": "border"})
    everywhere = plan.image.new_ones((), dtype=torch.bool).expand_as(plan.image[:, :1])
    asked = {"mode": "nearest", "ties": "up", "padding": "zeros", "fill": 0.0, "antialias": False}
    nearest = planner(**arguments | asked | {"image": everywhere, "out_dtype": torch.bool})
    inside = cast(Tensor, _antialias.run(nearest, False, backend))
    sampled = cast(Tensor, _antialias.run(plan, False, backend))
    result = _values.filled(sampled, inside, plan.sampling.fill)
    return (result, inside[:, 0]) if mask else result


def _push(mask: bool, backend: Backend, **arguments: Any) -> Sampled:
    return _splat.run(_plans.splat(**arguments), mask, backend)


def _without(arguments: dict[str, Any], *used: str) -> dict[str, Any]:
    """The rest of a function's arguments go on together, so that none can be forgotten."""
    return {name: value for name, value in arguments.items() if name not in used}


def _with_matrices(results: Sampled, matrices: Tensor) -> tuple[Tensor, ...]:
    image, *others = results if isinstance(results, tuple) else (results,)
    return image, *others, matrices.to(image.device).expand(len(image), -1, -1)
