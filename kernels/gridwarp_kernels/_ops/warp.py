"""`warp`, `remap` and `grid_sample`: sample an image where a dense field points."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops import antialias, direct, gather
from gridwarp_kernels._ops.checks import check_image, choose_backend
from gridwarp_kernels._ops.fields import GatherPlan, plan_grid_sample, plan_remap, plan_warp
from gridwarp_kernels._ops.flows import without_occluded
from gridwarp_kernels._ops.registration import is_differentiated, is_interleaved, traceable
from gridwarp_kernels._ops.values import VALUE_OPTIONS, Sampled, filled, with_value_options
from gridwarp_kernels._options import (
    Backend,
    Disparity,
    FlowResize,
    MapUnits,
    Mode,
    Padding,
    Ties,
    VectorOrder,
)
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.sampling import MAX_HOLE_CHANNELS

Planner = Callable[..., GatherPlan]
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
    linear_light: bool = False,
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
        linear_light: Filter the light of an sRGB image, and not its levels. White is an integer's
            greatest value, or 1 among floats. A second or fourth channel is alpha.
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
    return by_field(plan_warp, arguments)


@traceable
def remap(
    image: Tensor,
    map: Tensor,
    *,
    map_units: MapUnits = "pixels",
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
    linear_light: bool = False,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Sample at pixel coordinates: `out[i, j] = image[y, x]` where `map[i, j] = (x, y)`.

    `map` is N×[D×]H×W×2|3 and sets the result's size. With `map_units="st"` it is an ST map:
    0 to 1 between the image's outer edges, with t running up. The rest is as in `warp`.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0]]]])
        >>> remap(image, torch.tensor([[[[2.0, 0.0], [0.25, 0.0]]]]))
        tensor([[[[20.0000,  2.5000]]]])
    """
    return by_field(plan_remap, locals())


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
    linear_light: bool = False,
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
    return by_field(plan_grid_sample, locals())


def by_field(planner: Planner, arguments: dict[str, Any]) -> Sampled:
    """Run a warp, directly if it can be. `arguments` begin with the image and its field."""
    (_, image), (_, field), *options = arguments.items()
    layouts = direct.layouts(image, field)
    if layouts and _CONSTANTS.issuperset([type(value) for _, value in options]):
        state = str(arguments["fill"]), torch.get_num_threads()  # As a key, -0.0 equals 0.0.
        call = _direct(planner, tuple(options), state, *layouts)
        # An input that serves the other's batch needs its gradients summed, which the op does.
        is_summed = layouts[0][0][0] != layouts[1][0][0] and is_differentiated(image, field)
        if call and not (is_summed or torch.is_autocast_enabled("cpu")):
            return call(image, field)
    kernel, around_holes = partial(_sample_by, planner), partial(_sample_around_holes, planner)
    return with_value_options(kernel, arguments, around_holes)


@plan_cache(256)
def _direct(
    planner: Planner, options: tuple[tuple[str, Any], ...], state: object, *layouts: direct.Layout
) -> gather.DirectGather | None:
    """Prepare a direct call. Return None unless it is one CPU kernel on the tensors as they are."""
    rest, (image, field) = dict(options), map(direct.stand_in, layouts)
    extras = {rest.pop(name, None) for name in (*VALUE_OPTIONS, "field_nodata", "disparity")}
    mask, backend = bool(rest.pop("mask")), rest.pop("backend")
    is_plain = rest["padding"] != rules.VOXEL_EDGES and rest.get("vector_order", "xy") == "xy"
    is_plain &= not rest.pop("linear_light") and rest.get("map_units", "pixels") == "pixels"
    if extras != {None} or not is_plain or backend not in ("auto", "cpu"):
        return None
    plan = planner(image, field, **rest)
    if plan.sampling.may_be_wide:
        return None
    return gather.make_direct(plan, is_interleaved(plan.image), mask)


def _sample_around_holes(
    planner: Planner, mask: bool, backend: Backend, nodata: float, **arguments: Any
) -> tuple[Tensor, Tensor] | None:
    """Leave the holes out in one kernel. Return None for a warp that it does not serve."""
    image = arguments["image"]
    if (
        arguments["padding"] == rules.VOXEL_EDGES
        or choose_backend(backend, image.device) == "reference"
        or image.shape[1] > MAX_HOLE_CHANNELS
        or image.dtype in (torch.int64, torch.bool)  # The kernels compare pixels as floats.
        or is_differentiated(*arguments.values())
    ):
        return None
    plan = planner(**arguments)
    plan = antialias.simplified(plan) if direct.is_eager(plan.field) else plan
    if plan.sampling.antialias:
        return None
    plan = plan._replace(sampling=plan.sampling._replace(nodata=nodata))
    return gather.sample(plan, is_interleaved(plan.image), bool(mask), backend)


def _sample_by(planner: Planner, mask: bool, backend: Backend, **arguments: Any) -> Sampled:
    if arguments["padding"] != rules.VOXEL_EDGES:
        return antialias.run(planner(**arguments), mask, backend)
    # A position counts as inside the image if its nearest pixel is in the image.
    plan = planner(**arguments | {"padding": "border"})
    everywhere = plan.image.new_ones((), dtype=torch.bool).expand_as(plan.image[:, :1])
    asked = {"mode": "nearest", "ties": "up", "padding": "zeros", "fill": 0.0, "antialias": False}
    nearest = planner(**arguments | asked | {"image": everywhere, "out_dtype": torch.bool})
    inside = cast(Tensor, antialias.run(nearest, False, backend))
    sampled = cast(Tensor, antialias.run(plan, False, backend))
    result = filled(sampled, inside, plan.sampling.fill)
    return (result, inside[:, 0]) if mask else result
