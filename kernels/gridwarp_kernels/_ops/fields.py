"""Checks a warp's field (flow, map or grid) and its options, and plans the gather.

Each `plan_` function takes those arguments of the public function that concern its one kernel.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    broadcast_batch,
    check_field,
    check_image,
    check_scalars,
    check_size,
    one_of,
    one_or_each,
    result_dtype,
    shape_text,
)
from gridwarp_kernels._options import (
    Disparity,
    FlowResize,
    MapUnits,
    Mode,
    Padding,
    Ties,
    VectorOrder,
)
from gridwarp_kernels._tasks.dtypes import gradient_dtype, matches, sum_dtype
from gridwarp_kernels._tasks.sampling import Sampling, Source


class GatherPlan(NamedTuple):
    image: Tensor
    field: Tensor
    """Matrices may still be on the host, where reading them does not wait for a GPU."""
    size: tuple[int, ...]
    sampling: Sampling
    dtype: torch.dtype

    def on_device(self) -> "GatherPlan":
        if self.field.device == self.image.device:
            return self
        return self._replace(
            field=self.field.to(self.image.device, non_blocking=self.image.is_cuda)
        )

    def with_antialias(self, antialias: bool | str) -> "GatherPlan":
        """Set `antialias` to true, false, `NARROW_FOOTPRINTS` or `SLIGHT_FOOTPRINTS`."""
        is_on = bool(antialias) and self.sampling.mode != "nearest"
        is_slight = is_on and antialias == rules.SLIGHT_FOOTPRINTS
        may_be_wide = is_on and not is_slight and antialias != rules.NARROW_FOOTPRINTS
        sampling = self.sampling._replace(
            antialias=is_on, may_be_wide=may_be_wide, is_slight=is_slight
        )
        return self._replace(sampling=sampling)


def plan_warp(
    image: Tensor,
    flow: Tensor,
    *,
    flow_scale: float = 1.0,
    flow_resize: FlowResize | None = None,
    disparity: Disparity | None = None,
    **options: Any,
) -> GatherPlan:
    axes = check_image(image)
    if not math.isfinite(flow_scale):
        raise ArgumentError(f"flow_scale must be finite; got {flow_scale}")
    scale = (float(flow_scale),) * axes
    if disparity is not None:
        sign = -1.0 if one_of("disparity", disparity, Disparity) == "left" else 1.0
        scale = (sign * scale[0],) + (0.0,) * (axes - 1)
        flow = check_scalars("disparity", flow, image)
        flow = flow.expand(*flow.shape[:-1], axes)
    elif isinstance(flow, Tensor) and flow.shape[-1:] == (1,):
        raise ArgumentError('a one-channel flow is a disparity: pass disparity="left" or "right"')
    size, flow_size = image.shape[2:], check_field("flow", flow, image, axes).shape[1:-1]
    check_flow_size("flow", flow_size, size, flow_resize)
    if flow_size == size:
        return plan_gather("flow", image, flow, size, scale=scale, **options)
    check_size(flow_size, "the flow's sides")
    if flow_resize == "scale":
        sides = zip(scale, size[::-1], flow_size[::-1], strict=True)
        scale = tuple(factor * int(new) / int(old) for factor, new, old in sides)
    return plan_gather("coarse", image, flow, size, scale=scale, **options)


def plan_remap(
    image: Tensor, map: Tensor, *, map_units: MapUnits = "pixels", **options: Any
) -> GatherPlan:
    size = check_field("map", map, image, check_image(image)).shape[1:-1]
    if one_of("map_units", map_units, MapUnits) == "st":
        if len(size) != 2:
            raise ArgumentError('map_units="st" is for 2-D images')
        st = read_vectors(map, options.pop("vector_order", "xy"), options.pop("field_nodata", None))
        (height, width), st = image.shape[2:], st.to(sum_dtype(st.dtype))
        # The flat form lets torch work on whole rows, and not on two numbers at a time.
        gains, shifts = st.new_tensor([[width, -height], [-0.5, height - 0.5]]).repeat(1, size[1])
        map = torch.addcmul(shifts, st.flatten(2), gains).unflatten(2, (-1, 2))
    return plan_gather("map", image, map, size, **options)


def plan_grid_sample(image: Tensor, grid: Tensor, **options: Any) -> GatherPlan:
    size = check_field("grid", grid, image, check_image(image)).shape[1:-1]
    return plan_gather("grid", image, grid, size, **options)


def plan_gather(
    source: Source,
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    *,
    scale: tuple[float, ...] | None = None,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    align_corners: bool = False,
    antialias: bool | str = False,
    deterministic: bool = False,
    ties: Ties = "even",
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    out_dtype: torch.dtype | None = None,
) -> GatherPlan:
    axes = len(size)
    if antialias and axes == 3 and source != "matrix":
        raise ArgumentError("antialias by a field is for 2-D warps; resize the volume first")
    fills = tuple(map(float, one_or_each("fill", fill, image.shape[1], "channel")))
    if padding is None:
        padding = "constant" if any(fills) else "zeros"  # The same values, from quicker loops.
    paddings: tuple[Padding, ...] = one_or_each("padding", padding, axes, "axis")
    paddings = tuple(one_of("padding", each, Padding) for each in paddings)
    if source == "grid" and not align_corners:
        paddings = tuple("symmetric" if each == "reflection" else each for each in paddings)
    sampling = Sampling(
        source,
        one_of("mode", mode, Mode),
        paddings,
        fills if len(set(fills)) > 1 else fills[:1],
        scale or (1.0,) * axes,
        bool(align_corners),
        deterministic=bool(deterministic),
        ties_up=one_of("ties", ties, Ties) == "up" and mode == "nearest",
    )
    field = read_vectors(field, vector_order, field_nodata)
    image, field = broadcast_batch(image, field, source)
    plan = GatherPlan(image, field, tuple(size), sampling, result_dtype(image, mode, out_dtype))
    return plan.with_antialias(antialias) if antialias else plan


def check_flow_size(
    name: str, own: Sequence[int], size: Sequence[int], flow_resize: FlowResize | None
) -> None:
    if flow_resize is not None:
        one_of("flow_resize", flow_resize, FlowResize)
    elif own != size:
        raise ArgumentError(
            f"{name} is {shape_text(own)} but image is {shape_text(size)}; "
            'pass flow_resize="scale" if the vectors are in the flow\'s own pixels, '
            'or "keep" if they are in the image\'s'
        )


def read_vectors(field: Tensor, vector_order: VectorOrder, field_nodata: float | None) -> Tensor:
    """Return the field with x first, and NaN for the vectors that are marked as unknown."""
    if field_nodata is not None:
        is_marked = matches(field, field_nodata).all(dim=-1, keepdim=True)
        field = field.to(gradient_dtype(field.dtype)).where(~is_marked, torch.nan)
    if one_of("vector_order", vector_order, VectorOrder) == "xy":
        return field
    return (field if field.is_floating_point() else field.double()).flip(-1)
