"""`flow_compose`, `flow_invert` and `flow_resize`, which run kernels on a flow as their image."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._backends.reference.coordinates import pixels
from gridwarp_kernels._ops import gather, resize, splat
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    broadcast_batch,
    check_dtype,
    check_size,
    one_of,
    shape_text,
)
from gridwarp_kernels._ops.fields import check_flow_size, plan_warp, read_vectors
from gridwarp_kernels._ops.registration import traceable
from gridwarp_kernels._ops.resize import plan_resize
from gridwarp_kernels._ops.splat import plan_splat
from gridwarp_kernels._options import Backend, Disparity, Padding, VectorOrder
from gridwarp_kernels._tasks.dtypes import sum_dtype

# Sundaram, Brox and Keutzer (ECCV 2010): how far two flows may disagree, in pixels squared.
_SHARE_OF_MOTION, _ALLOWANCE = 0.01, 0.5
_NEWTON_STEPS, _MOST_MISS = 8, 0.005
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
    onward, is_inside = _sample(second, first, backend)
    composed = (first + onward).where(is_inside, torch.nan)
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
    size, axes = forward.shape[1:-1], forward.shape[-1]
    own = pixels(size, flow.device).to(forward.dtype)
    least, most = -own, own.flip(list(range(axes)))
    with torch.no_grad():
        table = torch.cat([forward, _inverse_jacobian(forward)], dim=-1)
        back = _first_guess(forward, backend).clamp(least, most)
        for _ in range(_NEWTON_STEPS):
            found = _sample(table, back, backend)[0]
            step = _times(found[..., axes:], back + found[..., :axes])
            back = (back - step.nan_to_num(0.0, 0.0, 0.0)).clamp(least, most)
    miss = back + _sample(forward, back, backend)[0]
    is_found = _square_length(miss.detach()) <= _MOST_MISS**2
    if miss.requires_grad:  # One more Newton step, of zero length, carries the derivative.
        inverse = found[..., axes:].nan_to_num(0.0, 0.0, 0.0)
        back = back - _times(inverse, (miss - miss.detach()).where(is_found, 0))
    return _written(back.where(is_found, torch.nan), vector_order, out_dtype, flow)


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
    vectors = in_pixels("flow", flow, *reading, may_be_scalar=True)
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
            vectors = resized(vectors, size, backend, scales=how == "scale")
        flows.append(vectors)
    forward, backward = flows
    with torch.no_grad():
        padding = rest["padding"] or "constant"
        paddings = [padding] if isinstance(padding, str) else padding
        edges: list[Padding] = ["wrap" if each == "wrap" else "border" for each in paddings]
        back = _sample(backward, forward, backend, edges)[0]
        motion = _square_length(forward) + _square_length(back)
        is_seen = _square_length(forward + back) <= _SHARE_OF_MOTION * motion + _ALLOWANCE
    return rest | {"flow": forward.where(is_seen, torch.nan)}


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
    """Check a flow and convert it to float vectors in pixels, x first. Unknown ones are all NaN."""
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
    is_known = (vectors.abs() <= rules.UNKNOWN_FLOW).all(dim=-1, keepdim=True)
    vectors = vectors * flow_scale
    if disparity is not None:
        u = -vectors if one_of("disparity", disparity, Disparity) == "left" else vectors
        vectors = torch.nn.functional.pad(u, (0, flow.ndim - 3))
    return vectors.where(is_known, torch.nan)


def _written(
    vectors: Tensor, vector_order: VectorOrder, out_dtype: torch.dtype | None, *inputs: Tensor
) -> Tensor:
    if out_dtype is not None and not out_dtype.is_floating_point:
        raise ArgumentError(f"out_dtype must be a float, to hold NaN; got {out_dtype}")
    dtype = out_dtype or sum_dtype(*(each.dtype for each in inputs))
    return (vectors.flip(-1) if vector_order == "yx" else vectors).to(dtype)


def _sample(
    values: Tensor, flow: Tensor, backend: Backend, padding: Sequence[Padding] = ("border",)
) -> tuple[Tensor, Tensor]:
    """Sample `values`, components last, where `flow` leads. Also return where that is inside."""
    image, flow = broadcast_batch(values.movedim(-1, 1), flow, "the other flow")
    dtype = sum_dtype(values.dtype, flow.dtype)
    plan = plan_warp(image, flow, padding=padding, fill=math.nan, out_dtype=dtype)
    sampled, is_inside = gather.sample(plan, True, True, backend)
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


def _first_guess(forward: Tensor, backend: Backend) -> Tensor:
    """Guess the inverse by splatting each reversed vector. Gaps take the mean of those around."""
    size, motion = forward.shape[1:-1], _square_length(forward)
    plan = plan_splat(-forward.movedim(-1, 1), forward, motion, reduce="max", mode="nearest")
    back: Tensor
    back, has_landed = splat.run(plan, True, backend)
    blocks = [-(-side // _HOLE_BLOCK) for side in size]
    sums = _resize(torch.cat([back, has_landed[:, None]], dim=1), blocks, backend, mode="area")
    around = _resize(sums, size, backend)
    means = (around[:, :-1] / around[:, -1:]).nan_to_num(0.0)
    return back.where(has_landed[:, None], means).movedim(1, -1)


def _inverse_jacobian(forward: Tensor) -> Tensor:
    """Invert the Jacobian of x + forward(x) at each pixel. The last axis holds it row by row."""
    axes = forward.shape[-1]
    columns = [_slope(forward, dim=axes - axis) for axis in range(axes)]
    for axis, column in enumerate(columns):
        column[..., axis] += 1
    if axes == 2:
        (a, c), (b, d) = (column.unbind(-1) for column in columns)
        adjugate, determinant = torch.stack([d, -b, -c, a], dim=-1), a * d - b * c
    else:
        rows = [torch.linalg.cross(columns[k - 2], columns[k - 1]) for k in range(3)]
        adjugate, determinant = torch.cat(rows, dim=-1), (rows[0] * columns[0]).sum(dim=-1)
    return (adjugate / determinant[..., None]).nan_to_num(0.0, 0.0, 0.0)


def _slope(flow: Tensor, dim: int) -> Tensor:
    """Differentiate by the smaller one-sided difference, which crosses no motion boundary."""
    edge = torch.full_like(flow.narrow(dim, 0, 1), torch.nan)
    steps = flow.diff(dim=dim, prepend=edge, append=edge)
    lengths = _square_length(steps).nan_to_num(math.inf)
    before, after = (lengths.narrow(dim, start, flow.shape[dim]) for start in (0, 1))
    backward, forward = (steps.narrow(dim, start, flow.shape[dim]) for start in (0, 1))
    return backward.where(before < after, forward).nan_to_num(0.0)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Multiply each pixel's matrix and vector, term by term: torch sums short axes slowly."""
    components = vectors.unbind(-1)
    rows = matrices.split(len(components), dim=-1)
    return torch.stack([_dot(row.unbind(-1), components) for row in rows], dim=-1)


def _square_length(vectors: Tensor) -> Tensor:
    return _dot(vectors.unbind(-1), vectors.unbind(-1))[..., None]


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    total = first[0] * second[0]
    for a, b in zip(first[1:], second[1:], strict=True):
        total = total.addcmul(a, b)
    return total
