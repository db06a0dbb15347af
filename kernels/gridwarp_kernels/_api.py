"""The public functions. Each has its arguments checked into a plan, and runs that plan's op."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import _plans
from gridwarp_kernels._matrices import Matrix
from gridwarp_kernels._ops import gather as _gather
from gridwarp_kernels._ops import resize as _resize
from gridwarp_kernels._ops import splat as _splat
from gridwarp_kernels._ops.registration import traceable
from gridwarp_kernels._options import (
    Backend,
    Disparity,
    FlowResize,
    Mode,
    Padding,
    Reduce,
    ResizeMode,
    SplatMode,
)

# An image, or (image, mask) when `mask=True`. Any spares callers from narrowing a union.
Sampled = Tensor | Any


@traceable
def warp(
    image: Tensor,
    flow: Tensor,
    *,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] = "zeros",
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
    flow_scale: float = 1.0,
    flow_resize: FlowResize | None = None,
    disparity: Disparity | None = None,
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
        mode: The filter.
        padding: What lies beyond the edge: one value, or one per axis with x first.
        fill: The value for unknown coordinates, and beyond the edge under "constant": one
            value, or one per channel.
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
        out_dtype: By default the image's, or under autocast the autocast dtype for fp32, fp16
            and bf16 images. Coordinates and sums are fp32 or wider in any case.
        backend: By default Triton on CUDA and Numba on the CPU.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0]]]])
        >>> warp(image, torch.tensor([0.5, 0.0]).expand(1, 1, 3, 2), padding="border")
        tensor([[[[ 5., 15., 20.]]]])
    """
    return _gather.run(_plans.warp(**_for_plan(locals())), mask, backend)


@traceable
def remap(
    image: Tensor,
    map: Tensor,
    *,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] = "zeros",
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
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
    return _gather.run(_plans.remap(**_for_plan(locals())), mask, backend)


@traceable
def grid_sample(
    image: Tensor,
    grid: Tensor,
    *,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] = "zeros",
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
    align_corners: bool = False,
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
    return _gather.run(_plans.grid_sample(**_for_plan(locals())), mask, backend)


@traceable
def transform(
    image: Tensor,
    matrix: Matrix,
    *,
    inverse: bool = False,
    width: int | None = None,
    height: int | None = None,
    depth: int | None = None,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] = "zeros",
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool = False,
    deterministic: bool = False,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Apply an affine or perspective matrix that takes source (x, y, 1) to the destination.

    `matrix` is 2×3 or 3×3, N of those, or their 6 or 9 numbers row by row; for a volume, 3×4 or
    4×4. With `inverse` it takes destination to source instead. The result has the image's size
    unless `width`, `height` or `depth` says otherwise. The other options are those of `warp`.

    Example:
        >>> image = torch.tensor([[[[5.0, 10.0, 20.0]]]])
        >>> transform(image, [[1, 0, 1], [0, 1, 0]])  # one pixel to the right
        tensor([[[[ 0.,  5., 10.]]]])
    """
    return _gather.run(_plans.transform(**_for_plan(locals())), mask, backend)


@traceable
def resize(
    image: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    align_corners: bool = False,
    deterministic: bool = False,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Resize to `size=([d,] h, w)`, or by `scale` (one factor, or one per axis in the same order).

    A scale gives `max(1, floor(side · scale + 0.5))` pixels. With `antialias` the filters are
    Pillow's; "nearest" and "area" ignore it. `align_corners` lines up the centres of the corner
    pixels in place of their outer edges. `out_dtype` and `backend` are as in `warp`. A resize
    and its gradient are always `deterministic`.

    Example:
        >>> resize(torch.tensor([[[[0.0, 10.0, 20.0, 30.0]]]]), (1, 2), mode="area")
        tensor([[[[ 5., 25.]]]])
    """
    return _resize.run(_plans.resize(**_for_plan(locals())), backend)


@traceable
def splat(
    image: Tensor,
    flow: Tensor,
    weight: Tensor | None = None,
    *,
    reduce: Reduce = "average",
    mode: SplatMode = "bilinear",
    padding: Padding | Sequence[Padding] = "zeros",
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    deterministic: bool = False,
    flow_scale: float = 1.0,
    flow_resize: FlowResize | None = None,
    disparity: Disparity | None = None,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Warp forward along a flow: `image[y, x]` lands at `(y + v, x + u)`.

    So `splat(frame1, flow_1_to_2)` resembles frame 2. `reduce` says how what lands on one pixel
    combines: its "sum", its "average", or its average weighted by `weight` ("linear") or by
    `exp(weight)` ("softmax"), with `weight` N×[D×]H×W. Where nothing lands the result is `fill`
    and the mask false. What lands beyond the edge is dropped under "zeros" and "constant", and
    folded back under the other paddings.

    The result has the wider dtype of `image` and `weight`, and at least fp32 for "sum", under
    autocast too. `deterministic` makes it repeat bit for bit. The rest is as in `warp`.

    Example:
        >>> image = torch.tensor([[[[2.0, 4.0, 8.0]]]])
        >>> splat(image, torch.tensor([[[[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]]]]))
        tensor([[[[0., 3., 8.]]]])
    """
    return _splat.run(_plans.splat(**_for_plan(locals())), mask, backend)


def _for_plan(arguments: dict[str, Any]) -> dict[str, Any]:
    """All of a public function's arguments that its plan takes, so that none can be forgotten."""
    arguments = arguments.copy()
    arguments.pop("mask", None)
    del arguments["backend"]
    return arguments
