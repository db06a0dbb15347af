"""The steps around a kernel that the ops on images share.

Pixels that hold `nodata` are left out before the kernel. `channels`, `mean` and `std` apply after.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.checks import ArgumentError, check_dtype, check_image, one_or_each
from gridwarp_kernels._ops.light import in_light
from gridwarp_kernels._tasks.dtypes import (
    as_indexable,
    convert,
    default_result_dtype,
    matches,
    name_of,
    sum_dtype,
)
from gridwarp_kernels._tasks.sampling import LEAST_DATA, is_blank, sums_around_holes

# An image, or a tuple that adds the mask and the matrices if they were asked for. Any
# spares callers from narrowing a union.
Sampled = Tensor | Any

VALUE_OPTIONS = "nodata", "channels", "mean", "std"
Kernel = Callable[..., Any]
"""Takes an op's other arguments by name, and gives its image, or with `mask` that and the mask."""


def with_value_options(
    kernel: Kernel, arguments: dict[str, Any], around_holes: Kernel | None = None
) -> Any:
    """Call a kernel, and apply `linear_light` and those of `VALUE_OPTIONS` that it is given.

    `around_holes` also takes `nodata`, and leaves the holes out by itself. It gives the result and
    its mask, or None for a call that it does not serve.
    """
    rest = arguments.copy()
    nodata, channels, mean, std = [rest.pop(name, None) for name in VALUE_OPTIONS]
    if rest.pop("linear_light", False):
        if nodata is not None:
            raise ArgumentError("linear_light is for pictures, which have no nodata")
        kernel = partial(in_light, kernel)
    if nodata is channels is mean is std is None:
        return kernel(**rest)
    check_image(image := rest["image"])
    order = _check_channels(channels, image.shape[1])
    means = one_or_each("mean", 0.0 if mean is None else mean, len(order), "channel")
    stds = one_or_each("std", 1.0 if std is None else std, len(order), "channel")
    if not all(map(math.isfinite, (*means, *stds))) or not all(stds):
        raise ArgumentError(f"mean and std must be finite, and std not 0; got {mean} and {std}")

    is_normalised, dtype = mean is not None or std is not None, rest["out_dtype"]
    if is_normalised:
        dtype = check_dtype("out_dtype", dtype or torch.float32)
        rest["out_dtype"] = sum_dtype(image.dtype, dtype)
    elif nodata is not None:
        dtype = dtype or default_result_dtype(image, rest["mode"])
        rest["out_dtype"] = check_dtype("out_dtype", dtype)
    if nodata is not None and not rules.holds(name_of(dtype), nodata):
        raise ArgumentError(f"nodata is {nodata}, which a result of {dtype} cannot hold")
    has_data: Tensor | None = None
    if nodata is None:
        result, mask = kernel(**rest) if rest["mask"] else (kernel(**rest), None)
    elif around_holes and not is_normalised and (found := around_holes(**_marked(rest, nodata))):
        result, mask = found
    else:
        result, mask, has_data = _around_holes(kernel, rest, nodata)

    # Channel by channel: torch is slow to broadcast over interleaved ones.
    if is_normalised:
        planes = ((result[:, c] - m) / s for c, m, s in zip(order, means, stds, strict=True))
        result = torch.stack([convert(plane, dtype) for plane in planes], dim=1)
    elif channels is not None:
        planes = (as_indexable(result)[:, channel] for channel in order)
        result = _viewed_as(torch.stack(list(planes), dim=1), result.dtype)
    if nodata is not None and has_data is not None:
        result = filled(result, has_data, [nodata])
    return (result, mask) if rest["mask"] else result


def _around_holes(
    kernel: Kernel, arguments: dict[str, Any], nodata: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Filter only the pixels that hold data.

    Return the result, its mask, and where those pixels have at least half of the weight.
    """
    image, dtype, fill = arguments["image"], arguments["out_dtype"], arguments["fill"]
    has_data = ~matches(image, nodata).all(dim=1, keepdim=True)
    fill_is_data, wide = _is_fill_data(arguments, nodata), sums_around_holes(image.dtype, dtype)
    arguments = arguments | {"out_dtype": wide, "mask": True}
    share, mask = kernel(**arguments | {"image": has_data, "fill": float(fill_is_data)})
    is_enough = share >= LEAST_DATA
    if arguments["mode"] == "nearest":
        result = kernel(**arguments | {"out_dtype": dtype})[0]
    else:
        known = {"image": image.to(wide).where(has_data, 0), "fill": fill if fill_is_data else 0.0}
        result = convert(kernel(**arguments | known)[0] / share.where(is_enough, 1), dtype)
    return result, mask & is_enough[:, 0], is_enough


def _marked(arguments: dict[str, Any], nodata: float) -> dict[str, Any]:
    """Add `nodata` to a kernel's arguments, and make it the `fill` unless that is data."""
    fill = arguments["fill"] if _is_fill_data(arguments, nodata) else nodata
    return arguments | {"fill": fill, "nodata": float(nodata)}


def _is_fill_data(arguments: dict[str, Any], nodata: float) -> bool:
    """Tell whether `fill` blends in. A default of 0 beyond the edge is no measurement."""
    fills = one_or_each("fill", arguments["fill"], arguments["image"].shape[1], "channel")
    is_given = any(fills) or "constant" in (arguments.get("padding") or ())
    return is_given and not is_blank(fills, nodata)


def filled(result: Tensor, is_kept: Tensor, fill: Sequence[float]) -> Tensor:
    """Put `fill`, one value or one for each channel, wherever `is_kept` is false."""
    values = torch.tensor(fill, dtype=torch.float64, device=result.device)
    blank = convert(values.view(-1, *[1] * (result.ndim - 2)), result.dtype)
    return _viewed_as(as_indexable(result).where(is_kept, as_indexable(blank)), result.dtype)


def _viewed_as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.view(dtype)  # A view would end the graph.


def _check_channels(channels: int | Sequence[int] | None, count: int) -> Sequence[int]:
    order = range(count) if channels is None else channels
    order = [order] if isinstance(order, int) else order
    if len(order) == 0 or not all(0 <= channel < count for channel in order):
        raise ArgumentError(f"channels must be from 0 to {count - 1}; got {channels}")
    return order


def without(arguments: dict[str, Any], *used: str) -> dict[str, Any]:
    """Drop the names that a function has used. The rest go on together, so none is forgotten."""
    return {name: value for name, value in arguments.items() if name not in used}


def with_matrices(results: Sampled, matrices: Tensor) -> tuple[Tensor, ...]:
    image, *others = results if isinstance(results, tuple) else (results,)
    return image, *others, matrices.to(image.device).expand(len(image), -1, -1)
