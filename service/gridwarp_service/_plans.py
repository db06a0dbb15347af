"""Turns each op's options and headers into a kernel call, or says why they do not fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from gridwarp import _schemas as schemas
from gridwarp._errors import InvalidInputError, TooLargeError
from gridwarp_service._formats import Input, check_orientation

# A resize's weight tables take up to about 300 bytes for each pixel of an axis.
_MAX_RESIZE_SIDE = 2**20
_MATRIX_LENGTHS = {2: (6, 9), 3: (12,)}


class Plan(NamedTuple):
    """What the headers and options decide about one kernel call."""

    size: tuple[int, ...]
    """The result's ([depth,] height, width)."""
    keywords: dict[str, Any]
    dtype: np.dtype[Any] | None = None
    """What `precision=auto` means, where that is not the image's dtype."""


def warp(options: schemas.WarpOptions, image: Input, flow: Input) -> Plan:
    return Plan(image.size, _flow(options, image, flow) | _sampling(options, image))


def remap(options: schemas.RemapOptions, image: Input, map: Input) -> Plan:
    _need_vectors(map)
    return Plan(map.size, _sampling(options, image))


def grid_sample(options: schemas.GridSampleOptions, image: Input, grid: Input) -> Plan:
    _need_vectors(grid)
    return Plan(grid.size, _sampling(options, image) | _pick(options, "align_corners"))


def transform(options: schemas.TransformOptions, image: Input) -> Plan:
    if len(options.matrix) not in (lengths := _MATRIX_LENGTHS[len(image.size)]):
        cure = f"Give {' or '.join(map(str, lengths))}"
        raise _misfit(f"`matrix` has {len(options.matrix)} numbers", image, cure)
    given = _given_sides(options, image)
    size = tuple(new or old for new, old in zip(given, image.size, strict=True))
    sides = dict(zip(("width", "height", "depth"), reversed(size), strict=False))
    return Plan(size, _sampling(options, image) | _pick(options, "matrix", "inverse") | sides)


def resize(options: schemas.ResizeOptions, image: Input) -> Plan:
    sides = list(zip(_given_sides(options, image), image.size, strict=True))
    ratios = [new / old for new, old in sides if new]
    scale = options.scale or (ratios[0] if len(ratios) == 1 else 1)
    size = tuple(new or max(1, math.floor(old * scale + 0.5)) for new, old in sides)
    if max(*size, *image.size) > _MAX_RESIZE_SIDE:
        raise TooLargeError(
            f"This resizes {spell_size(image.size)} to {spell_size(size)}, and a resize takes no "
            f"side over {_MAX_RESIZE_SIDE:,}. Work on something smaller."
        )
    keywords = _pick(options, "mode", "antialias", "align_corners", "deterministic")
    return Plan(size, keywords | {"size": size})


def splat(
    options: schemas.SplatOptions, image: Input, flow: Input, weight: Input | None = None
) -> Plan:
    is_weighted = options.reduce in ("linear", "softmax")
    if is_weighted and weight is None:
        detail = f"`weight` is missing, and `reduce={options.reduce}` needs it. Send it as a file."
        raise InvalidInputError(detail, code="missing_part")
    if weight and not is_weighted:
        raise InvalidInputError(
            f"`reduce={options.reduce}` does not use `weight`. Leave that out, or set `reduce` to "
            "linear or softmax.",
            code="invalid_option",
        )
    if weight and weight.size != image.size:
        raise _size_mismatch(weight, image, "Send a weight for each pixel of the image")
    keywords = _flow(options, image, flow) | _padding(options, image)
    dtype = _wider(image.dtype, weight.dtype) if weight else image.dtype
    if options.reduce == "sum":
        dtype = sum_dtype(dtype)
    return Plan(image.size, keywords | _pick(options, "mode", "reduce"), dtype)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Also true of bf16, which NumPy does not count among its floats."""
    return "float" in dtype.name


def sum_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which the kernels add up such values."""
    is_wide = any(dtype.itemsize > (4 if is_float(dtype) else 2) for dtype in dtypes)
    return np.dtype(np.float64 if is_wide else np.float32)


def spell_size(size: tuple[int, ...]) -> str:
    """Width first, as people say it."""
    return "×".join(map(str, reversed(size)))


def _flow(options: schemas.FlowOptions, image: Input, flow: Input) -> dict[str, Any]:
    if flow.size != image.size and options.flow_resize is None:
        check_orientation(image, flow, options)
        raise _size_mismatch(
            flow,
            image,
            "Send a flow of the image's size, or set `flow_resize` to scale (its vectors count "
            "its own pixels) or keep (they count the image's)",
        )
    if options.disparity is None:
        _need_vectors(flow, "Set `disparity` to left or right if it is a disparity")
    elif flow.channels != 1:
        raise InvalidInputError(
            f"`disparity` is for one-channel fields; `{flow.part}` holds vectors. Leave it out.",
            code="invalid_option",
        )
    return _pick(options, "flow_scale", "flow_resize", "disparity")


def _sampling(options: schemas.SamplingOptions, image: Input) -> dict[str, Any]:
    if options.antialias and len(image.size) == 3:
        raise _misfit("`antialias` is for 2-D warps", image, "Leave it out, or resize first")
    return _padding(options, image) | _pick(options, "mode", "antialias")


def _padding(options: schemas.PaddedOptions, image: Input) -> dict[str, Any]:
    if len(options.padding) not in (1, len(image.size)):
        cure = "Give one value, or one for each axis"
        raise _misfit(f"`padding` has {len(options.padding)} values", image, cure)
    if len(options.fill) not in (1, image.channels):
        raise InvalidInputError(
            f"`fill` has {len(options.fill)} values, but `{image.part}` has {image.channels} "
            "channels. Give one value, or one for each channel.",
            code="invalid_option",
        )
    return _pick(options, "padding", "deterministic") | {"fill": image.fill(options.fill)}


def _given_sides(
    options: schemas.TransformOptions | schemas.ResizeOptions, image: Input
) -> tuple[int | None, ...]:
    if options.depth and len(image.size) == 2:
        raise _misfit("`depth` is for volumes", image, "Leave it out")
    return (options.depth, options.height, options.width)[-len(image.size) :]


def _pick(options: schemas.Options, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _wider(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    """The kernel library's promotion, which the front cannot import."""
    floats = [dtype for dtype in (first, second) if is_float(dtype)]
    if first == second or not floats:
        return np.promote_types(first, second)
    if min(first.itemsize, second.itemsize) == 1:
        return floats[0]
    return sum_dtype(first, second)


def _need_vectors(field: Input, cure: str = "Send one component for each axis") -> None:
    if field.channels != len(field.size):
        detail = f"`{field.part}` has one value for each pixel, not a vector. {cure}."
        raise InvalidInputError(detail, code="invalid_field")


def _misfit(fault: str, image: Input, cure: str) -> InvalidInputError:
    """The refusal of an option that suits another number of axes than the image has."""
    kind = "a volume" if len(image.size) == 3 else "2-D (a volume names its `layout`)"
    detail = f"{fault}, but `{image.part}` is {kind}. {cure}."
    return InvalidInputError(detail, code="invalid_option")


def _size_mismatch(field: Input, image: Input, cure: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{field.part}` is {spell_size(field.size)} but `{image.part}` is "
        f"{spell_size(image.size)}. {cure}.",
        code="size_mismatch",
    )
