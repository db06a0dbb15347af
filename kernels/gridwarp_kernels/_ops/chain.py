"""`chain`: several warps sampled once, for an image, its labels, its points and its boxes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.checks import ArgumentError, check_image, one_or_each, shape_text
from gridwarp_kernels._ops.paste import paste
from gridwarp_kernels._ops.reproject import reproject
from gridwarp_kernels._ops.resize import resize
from gridwarp_kernels._ops.route import Route, Sampler
from gridwarp_kernels._ops.steps import blaming_step, read_step, resize_arguments
from gridwarp_kernels._ops.transform import transform
from gridwarp_kernels._ops.values import Sampled, with_value_options, without
from gridwarp_kernels._ops.warp import grid_sample, remap, warp
from gridwarp_kernels._options import Backend, Mode, Padding, Ties
from gridwarp_kernels._tasks.dtypes import name_of


class Moved(NamedTuple):
    """What `chain` gives for several targets. What was not asked for is None."""

    image: Any = None
    labels: Any = None
    """A tensor, or a list if a list was given."""
    points: Any = None
    boxes: Any = None
    mask: Any = None
    matrix: Any = None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def chain(
    image: Tensor | None,
    steps: Sequence[Mapping[str, Any]],
    *,
    labels: Tensor | Sequence[Tensor] | None = None,
    points: ArrayLike | None = None,
    boxes: ArrayLike | None = None,
    label_fill: float | Sequence[float] = 0.0,
    source_size: Sequence[int] | None = None,
    reverse: bool = False,
    onto: Tensor | None = None,
    feather: float = 0.0,
    alpha: bool = False,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    fill: float | Sequence[float] = 0.0,
    mask: bool = False,
    antialias: bool | None = None,
    deterministic: bool = False,
    ties: Ties | None = None,
    nodata: float | None = None,
    linear_light: bool = False,
    channels: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    return_matrix: bool = False,
    out_dtype: torch.dtype | None = None,
    backend: Backend = "auto",
) -> Sampled:
    """Give the picture that the steps would give one after another, but sample it only once.

    With an image alone, the result is as `transform`'s. With any other target it is a `Moved`.

    Args:
        image: N×C×[D×]H×W, or None.
        steps: Dicts. Each has an "op", which is "warp", "remap", "grid_sample", "transform",
            "resize" or "reproject", and that op's field and geometric options. A resize has
            `width`, `height` and `depth`, or a `scale` with x first, as in the service.
        labels: One or more tensors of the image's size, which are sampled with "nearest".
        points: [N×]K×2|3 positions, with pixel centres at integers. They come back in fp64, also
            from outside the frame, and are NaN where no pixel could show them.
        boxes: [N×]K×4|6 pixel edges: the least x, y[, z], and then the greatest. Each comes back as
            the bounds of its moved outline.
        label_fill: The `fill` of the labels: one value, or one for each tensor.
        source_size: (width, height[, depth]) of the source, where no image or labels show it.
        reverse: Take the targets from the result's frame back to the source's, whose size is that
            of `onto` or `source_size`.
        onto: The image to lay the results on, in order. It is one for all, or one for each.
        feather: Over how many pixels of `onto` their edges fade.
        alpha: Whether the image and `onto` end in an alpha channel, if they have equally many. If
            one has a channel more than the other's colours, that is alpha anyway.
        padding: What lies beyond the edge of each step's source, except a resize's.
        antialias: By default it is on, unless all steps are fields.
        ties: By default "up" if there is a resize, and else "even".

    The other options are those of `transform`.

    Example:
        >>> image = torch.arange(8.0).view(1, 1, 2, 4)
        >>> steps = [{"op": "transform", "flip": "x"}, {"op": "resize", "width": 8}]
        >>> chain(image, steps, points=[[0, 0]]).points
        tensor([[6.5000, 0.5000]], dtype=torch.float64)
    """
    listed = [labels] if isinstance(labels, Tensor) else list(labels or ())
    shared: dict[str, Any] = {"padding": padding, "ties": ties}
    for_image: dict[str, Any] = shared | {
        **{"mode": mode, "fill": fill, "mask": mask, "antialias": antialias, "nodata": nodata},
        **{"channels": channels, "mean": mean, "std": std, "out_dtype": out_dtype},
        **{"deterministic": deterministic, "linear_light": linear_light},
    }
    if feather and onto is None:
        raise ArgumentError("feather is for laying the image on another; give that as onto")
    rasters = [each for each in (image, *listed) if each is not None]
    size = _source_size([onto] if reverse else rasters, source_size, reverse)
    device = next((each.device for each in (*rasters, *_tensors_in(steps, points))), None)
    device = device or torch.device("cpu")
    is_one_op = len(steps) == 1 and onto is None and not reverse
    sample = _as_own_op(steps[0], size, backend) if is_one_op and rasters else None
    if sample and not (listed or return_matrix or points is not None or boxes is not None):
        return sample(image, **for_image)

    canvas = None if onto is None else onto.shape[2:]
    route = Route.plan(steps, size, device, backend, reverse=reverse, canvas=canvas)
    sampler = Sampler(route)
    sample = sample or (lambda image, **how: with_value_options(sampler, {"image": image} | how))
    moved: dict[str, Any] = {}
    if image is not None:
        if onto is None:
            results = sample(image, **for_image)
        else:
            results = paste(onto, [(image, route, {})], feather=feather, alpha=alpha, **for_image)
        moved["image"], moved["mask"] = results if mask else (results, None)
    if return_matrix:
        count = len(route) if image is None else route.count_with("image", image)
        moved["matrix"] = route.matrices().to(device).expand(count, -1, -1)
    if labels is None and points is None and boxes is None:
        if image is None:
            raise ArgumentError("chain needs a target: an image, labels, points or boxes")
        given = tuple(each for each in moved.values() if each is not None)
        return given if len(given) > 1 else given[0]

    if listed:
        fills = one_or_each("label_fill", label_fill, len(listed), "tensor of labels")
        for each, value in zip(listed, fills, strict=True):
            route.check("labels", each)
            if not rules.holds(name_of(each.dtype), value):
                raise ArgumentError(f"label_fill is {value}, which {each.dtype} cannot hold")
        pairs = zip(listed, fills, strict=True)
        found = [sample(each, **shared, mode="nearest", fill=value) for each, value in pairs]
        moved["labels"] = found[0] if isinstance(labels, Tensor) else found
    if points is not None:
        moved["points"] = _move("points", points, len(size), route.move_points, device)
    if boxes is not None:
        moved["boxes"] = _move("boxes", boxes, 2 * len(size), route.move_boxes, device)
    return Moved(**moved)


def _source_size(
    rasters: Sequence[Tensor | None], given: Sequence[int] | None, reverse: bool
) -> tuple[int, ...]:
    """Find the source's size, x last: that of the first of the rasters, or else the given one."""
    first = next(iter(rasters), None)
    if first is None and (given is None or len(given) not in (2, 3)):
        shown_by = "onto" if reverse else "an image or labels"
        raise ArgumentError(f"give the source's (width, height) as source_size, or give {shown_by}")
    if first is None:
        return tuple(given or ())[::-1]
    check_image(first)
    if given is not None and tuple(given)[::-1] != first.shape[2:]:
        found = tuple(first.shape[:1:-1])
        raise ArgumentError(f"source_size is {tuple(given)}, but the source is {found}")
    return tuple(first.shape[2:])


def _tensors_in(steps: Sequence[Mapping[str, Any]], points: object) -> list[Tensor]:
    """List the steps' fields, and the points if they are a tensor: these tell the device."""
    dicts = [step for step in steps if isinstance(step, Mapping)]
    values = [step.get(name) for step in dicts for name in ("flow", "map", "grid")]
    return [value for value in (*values, points) if isinstance(value, Tensor)]


_FUNCTIONS: Mapping[str, Callable[..., Sampled]] = {
    function.__name__: function for function in (warp, remap, grid_sample, transform, reproject)
}


def _as_own_op(
    step: Mapping[str, Any], size: tuple[int, ...], backend: Backend
) -> Callable[..., Sampled] | None:
    """Give a function that runs a lone step as its own op, at that one's cost and with its bits."""
    with blaming_step(0):
        op, geometry = read_step(step)
        if op == "resize":
            if geometry.get("align_corners"):  # `resize` has none with "nearest".
                return None
            sizes = resize_arguments(size, **without(geometry, "upscale", "align_corners"))
            geometry = without(geometry, "width", "height", "depth")
            geometry["size"], geometry["scale"] = sizes
    ignored = ("padding", "ties") if op == "resize" else ()

    def sample(image: Tensor, **options: Any) -> Sampled:
        given = {k: v for k, v in options.items() if v is not None and k not in ignored}
        with blaming_step(0):
            return _FUNCTIONS.get(op, resize)(image, **geometry, **given, backend=backend)

    return sample


def _move(
    name: str, given: ArrayLike, width: int, move: Callable[[Tensor], Tensor], device: torch.device
) -> Tensor:
    """Move [N×]K rows of `width` numbers. They get an N if the steps have one."""
    rows = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given, np.float64))
    rows = rows.reshape(0, width) if rows.shape == (0,) else rows
    if rows.ndim not in (2, 3) or rows.shape[-1] != width:
        raise ArgumentError(
            f"{name} must be K×{width} or N×K×{width}; got {shape_text(rows.shape)}"
        )
    with torch.no_grad():
        moved = move((rows if rows.ndim == 3 else rows[None]).to(device))
    return moved[0] if rows.ndim == 2 and len(moved) == 1 else moved
