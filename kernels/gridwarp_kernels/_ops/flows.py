"""`flow_compose`, `flow_invert` and `flow_resize`, and the check of a flow by its backward one.

The kernels that compose, check and invert have no derivatives. Where one is wanted, it comes from
gathers that take a flow as their image.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._backends.reference.coordinates import with_nans
from gridwarp_kernels._backends.reference.flows import times
from gridwarp_kernels._ops import gather, resize, splat
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    broadcast_batch,
    check_dtype,
    check_size,
    choose_backend,
    one_of,
    one_or_each,
    shape_text,
)
from gridwarp_kernels._ops.fields import GatherPlan, check_flow_size, plan_warp, read_vectors
from gridwarp_kernels._ops.registration import is_differentiated, op, pack, traceable, unpack
from gridwarp_kernels._ops.resize import plan_resize
from gridwarp_kernels._ops.splat import plan_splat
from gridwarp_kernels._options import Backend, Disparity, Padding, VectorOrder
from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.flows import Follow, Following, Linearise, Solve
from gridwarp_kernels._tasks.resampling import Resampling
from gridwarp_kernels._tasks.sampling import Gather, Sampling

# An inverse's first guess fills its gaps from the means of blocks of this side.
_HOLE_BLOCK = 8


@traceable
def flow_compose(
    flow: Tensor,
    then: Tensor,
    *,
    flow_scale: float = 1.0,
    disparity: Disparity | None = None,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Compose `flow`, from frame 1 to 2, and `then`, from 2 to 3, into the flow from 1 to 3.

    Both are N×[D×]H×W×2|3, and are read as `warp` reads a flow. The result is NaN where `flow` is
    unknown, leaves the frame, or lands beside an unknown vector. It keeps their `vector_order`, and
    is fp32 unless an input is fp64 or `out_dtype` is given.

    Example:
        >>> right = torch.tensor([1.0, 0.0]).expand(1, 1, 3, 2)
        >>> flow_compose(right, right)[..., 0]
        tensor([[[2., 2., nan]]])
    """
    reading = flow_scale, disparity, vector_order, field_nodata
    first, second = in_pixels("flow", flow, *reading), in_pixels("then", then, *reading)
    if first.shape[1:] != second.shape[1:] or first.device != second.device:
        raise ArgumentError(
            f"flow is {shape_text(flow.shape)} on {flow.device} but then is "
            f"{shape_text(then.shape)} on {then.device}; they must match"
        )
    if is_differentiated(first, second):
        onward, is_inside = _sample(with_nans(second), first, backend)
        composed = (first + onward).where(is_inside, torch.nan)
    else:
        composed = _follow("compose", first, second, backend)
    return _written(composed, vector_order, out_dtype, flow, then)


@traceable
def flow_invert(
    flow: Tensor,
    *,
    flow_scale: float = 1.0,
    disparity: Disparity | None = None,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Turn the flow from frame 1 to 2 into the flow from frame 2 to 1.

    Each vector leads to a position from which `flow` leads back to within 0.005 pixels. It is NaN
    where none is found. Of several, as behind a moving object, the one that moves most is sought.
    The options are those of `flow_compose`.

    Example:
        >>> flow_invert(torch.tensor([1.0, 0.0]).expand(1, 1, 3, 2))[..., 0]
        tensor([[[nan, -1., -1.]]])
    """
    forward = in_pixels("flow", flow, flow_scale, disparity, vector_order, field_nodata)
    back, inverses = invert_op(forward.detach(), choose_backend(backend, flow.device))
    if is_differentiated(forward):  # One more Newton step, of zero length, carries the derivative.
        is_found, back = ~back.isnan(), back.nan_to_num(0.0)
        miss = _sample(with_nans(forward), back, backend)[0]
        step = times(_sample(inverses, back, backend)[0], (miss - miss.detach()).where(is_found, 0))
        back = (back - step).where(is_found, torch.nan)
    return _written(back, vector_order, out_dtype, flow)


@traceable
def flow_resize(
    flow: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    flow_scale: float = 1.0,
    disparity: Disparity | None = None,
    vector_order: VectorOrder = "xy",
    field_nodata: float | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Resize a flow for frames of another `size` or `scale`, which are as in `resize`.

    Known vectors are interpolated linearly and scaled with their axes. A pixel is NaN if its
    nearest vector is unknown. Without `disparity`, an N×H×W×1 disparity stays one. The other
    options are those of `flow_compose`.

    Example:
        >>> flow_resize(torch.ones(1, 2, 2, 2), (1, 4))[0, 0, 0]
        tensor([2.0000, 0.5000])
    """
    reading = flow_scale, disparity, vector_order, field_nodata
    vectors = with_nans(in_pixels("flow", flow, *reading, may_be_scalar=True))
    if size is not None or scale is not None:
        new = plan_resize(vectors.movedim(-1, 1), size, scale=scale).size
        vectors = resized(vectors, new, backend, scales=True)
    return _written(vectors, vector_order, out_dtype, flow)


def without_occluded(size: Sequence[int], arguments: dict[str, Any]) -> dict[str, Any]:
    """Replace `warp`'s two flows by one, which is NaN where `backward_flow` does not lead back."""
    rest = dict(arguments)
    names = "flow_scale", "disparity", "vector_order", "field_nodata"
    flow_scale, disparity, *reading = map(rest.pop, names)
    how, backend = rest.pop("flow_resize"), rest["backend"]
    # The other view's disparity leads the other way.
    views = {"flow": disparity, "backward_flow": {"left": "right", "right": "left"}.get(disparity)}
    flows = []
    for name, view in views.items():
        given = rest.pop(name)
        is_plain = abs(flow_scale) == 1 and how is None
        vectors = in_pixels(name, given if is_plain else given.double(), flow_scale, view, *reading)
        check_flow_size(name, vectors.shape[1:-1], size, how)
        if vectors.shape[1:-1] != size:
            vectors = resized(with_nans(vectors), size, backend, scales=how == "scale")
        flows.append(vectors)
    forward, backward = flows
    padding = rest["padding"] or "constant"
    paddings = one_or_each("padding", padding, len(size), "axis")
    edges: list[Padding] = ["wrap" if each == "wrap" else "border" for each in paddings]
    seen = _follow("check", forward.detach(), backward.detach(), backend, edges)
    if is_differentiated(forward):
        seen = forward.where(~seen.isnan(), torch.nan)
    return rest | {"flow": seen}


def in_pixels(
    name: str,
    flow: Tensor,
    flow_scale: float,
    disparity: Disparity | None,
    vector_order: VectorOrder,
    field_nodata: float | None,
    *,
    may_be_scalar: bool = False,
) -> Tensor:
    """Check a flow and convert it to float vectors in pixels, x first. Unknown ones stay so."""
    if not isinstance(flow, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor; got {type(flow).__name__}")
    if not math.isfinite(flow_scale):
        raise ArgumentError(f"flow_scale must be finite; got {flow_scale}")
    flow = flow[..., None] if flow.ndim == 3 and (disparity or may_be_scalar) else flow
    components = (1,) if disparity else (flow.ndim - 2, 1) if may_be_scalar else (flow.ndim - 2,)
    if flow.ndim not in (4, 5) or flow.shape[-1] not in components:
        raise ArgumentError(
            f"{name} must be N×H×W×2 or N×D×H×W×3, or N×H×W with disparity; "
            f"got {shape_text(flow.shape)}"
        )
    check_size(flow.shape[1:-1], f"the sides of {name}")
    vectors = read_vectors(flow, vector_order, field_nodata)
    vectors = vectors.to(sum_dtype(check_dtype(name, flow.dtype)))
    if flow_scale != 1:
        vectors = with_nans(vectors) * flow_scale
    if disparity is None:
        return vectors
    u = (-vectors if one_of("disparity", disparity, Disparity) == "left" else vectors)[..., 0]
    # In planes, since torch is slow to interleave.
    return torch.stack([u, *[u.new_zeros(()).expand_as(u)] * (flow.ndim - 3)], 1).movedim(1, -1)


def _written(
    vectors: Tensor, vector_order: VectorOrder, out_dtype: torch.dtype | None, *inputs: Tensor
) -> Tensor:
    if out_dtype is not None and not out_dtype.is_floating_point:
        raise ArgumentError(f"out_dtype must be a float, to hold NaN; got {out_dtype}")
    dtype = out_dtype or sum_dtype(*(each.dtype for each in inputs))
    return (vectors.flip(-1) if vector_order == "yx" else vectors).to(dtype)


def _follow(
    kind: Following,
    flow: Tensor,
    other: Tensor,
    backend: Backend,
    padding: Sequence[Padding] = ("border",),
) -> Tensor:
    dtype = sum_dtype(flow.dtype, other.dtype)
    plan = _plan_sample(other.to(dtype), flow.to(dtype), padding)
    backend = choose_backend(backend, flow.device)
    return follow_op(plan.field, plan.image.movedim(1, -1), kind, pack(plan.sampling), backend)


def _new_flow(flow: Tensor, *_: Any) -> Tensor:
    return flow.new_empty(flow.shape)


@op(fake=_new_flow)
def follow_op(flow: Tensor, other: Tensor, kind: str, sampling: str, backend: str) -> Tensor:
    task = Follow(cast(Following, kind), flow, other, _new_flow(flow))
    if len(flow):
        _backends.for_flows(backend).follow(unpack(Sampling, sampling), task)
    return task.out


def _new_inverse(flow: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _new_flow(flow), flow.new_empty((*flow.shape[:-1], flow.shape[-1] ** 2))


@op(fake=_new_inverse)
def invert_op(flow: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """Compute a flow's inverse, and the inverse of its Jacobian at each pixel.

    The first guess is a splat of the flow itself, in which the vector that moves most wins.
    """
    (back, inverses), motion = _new_inverse(flow), flow.new_empty((*flow.shape[:-1], 1))
    if not len(flow):
        return back, inverses
    kernels, sampling = _backends.for_flows(backend), _plan_sample(flow, flow).sampling
    kernels.linearise(sampling, Linearise(flow, inverses, motion))
    plan = plan_splat(flow.movedim(-1, 1), flow, motion, reduce="max", mode="nearest")
    picking = splat.plan_z_buffer(plan, backend)
    has_landed = torch.empty_like(motion, dtype=torch.uint8)
    task = Gather(*picking[:2], back.movedim(-1, 1), has_landed[..., 0].view(torch.bool))
    _backends.gather(backend, picking.sampling, [task])
    sides = (-(-side // _HOLE_BLOCK) for side in plan.size)
    blocks = flow.new_empty((len(flow), flow.shape[-1] + 1, *sides))
    pairs = (task.out, blocks[:, :-1]), (has_landed.movedim(-1, 1), blocks[:, -1:])
    _backends.resize(backend, Resampling("area", False, False), pairs)
    kernels.solve(sampling, Solve(flow, inverses, back, has_landed, blocks.movedim(1, -1)))
    return back, inverses


def _plan_sample(
    values: Tensor, flow: Tensor, padding: Sequence[Padding] = ("border",)
) -> GatherPlan:
    image, flow = broadcast_batch(values.movedim(-1, 1), flow, "the other flow")
    dtype = sum_dtype(values.dtype, flow.dtype)
    return plan_warp(image, flow, padding=padding, fill=math.nan, out_dtype=dtype)


def _sample(values: Tensor, flow: Tensor, backend: Backend) -> tuple[Tensor, Tensor]:
    """Sample `values`, components last, where `flow` leads. Also return where that is inside."""
    sampled, is_inside = gather.sample(_plan_sample(values, flow), True, True, backend)
    return sampled.movedim(1, -1), is_inside[..., None]


def resized(vectors: Tensor, size: Sequence[int], backend: Backend, *, scales: bool) -> Tensor:
    """Interpolate the known vectors for another size. `scales` stretches them with their axes."""
    image = vectors.movedim(-1, 1)
    is_known = ~image[:, :1].isnan()
    sums = _resize(torch.cat([image.where(is_known, 0), is_known], dim=1), size, backend)
    is_known = _resize(is_known, size, backend, mode="nearest")
    means = sums[:, :-1] / sums[:, -1:].where(is_known, 1)
    sides = zip(means.unbind(1), size[::-1], image.shape[:1:-1], strict=False)
    components = [each * (new / old if scales else 1) for each, new, old in sides]
    return torch.stack(components, dim=-1).where(is_known.movedim(1, -1), torch.nan)


def _resize(image: Tensor, size: Sequence[int], backend: Backend, **options: Any) -> Tensor:
    plan = plan_resize(image, size, antialias=False, out_dtype=image.dtype, **options)
    return resize.run(plan, backend)
