"""What an op decides about one call of the kernel library."""

import math
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import FlowResultOptions, Options, PaddedOptions, SamplingOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_padding, wrong_axes
from gridwarp_service.ops._library import rules

# Under a field every footprint may be wide. Each then takes so many times the taps, and the pixels'
# places and order take so many arrays, beside the bytes for the chunk that is being worked on.
_WIDE_TAPS, _WIDE_ARRAYS, _WIDE_BYTES = 3, 6, 2**25


class Cost(NamedTuple):
    """What a kernel reads, and what it keeps beside its inputs and its result, for one image."""

    taps: float
    """How many pixels its filter reads in all."""
    footprint_taps: tuple[float, float] = (0, 0)
    """How many more antialiasing is expected to read, and the most that it can."""
    sum_arrays: int = 0
    """Arrays of running sums, each for all pixels of the image and the result."""
    extra_pixels: int = 0
    """Further pixels in each of those."""
    result_arrays: int = 0
    """Such arrays for the result's pixels alone."""
    passes: int = 0
    """Plain torch ops over all values of the image and the result."""
    pixel_bytes: int = 0
    """What those keep for each pixel of the image, whatever its channels."""
    table_bytes: int = 0
    scatters: bool = False
    """Whether it adds pixels and their shares into place, which takes several such arrays."""
    has_wide_sums: bool = False
    """Whether those sums take 64 bits whatever the dtypes, as repeatable ones do."""


class Plan(NamedTuple):
    kernel: str
    """The name of the library's function."""
    keywords: dict[str, Any]
    size: tuple[int, ...]
    """The result's ([depth,] height, width)."""
    cost: Cost
    dtype: np.dtype[Any] | None = None
    """What `precision=auto` means, where that is not the image's dtype."""
    matrix_shape: tuple[int, ...] | None = None
    """The shape of the keyword `matrix`, which has a gradient as the parts do."""
    matrices: NDArray[np.float64] | None = None
    """From the image to each result, if the caller asked for them or the image is a scan."""


Planner = Callable[..., Plan]


def kernel_options(options: Options, used: Container[str] = ()) -> dict[str, Any]:
    """Every option that is not about files, nor `used` up by the op. So none can be forgotten."""
    own = vars(options).keys() - Options.model_fields.keys()
    return {name: getattr(options, name) for name in own if name not in used}


def vector_options(*fields: Input) -> dict[str, Any]:
    """How fields are read, which their files or the store may have said, as well as the options."""
    marks = (field.encoded.nodata for field in fields if field.encoded.nodata is not None)
    return {"vector_order": fields[0].encoded.vector_order, "field_nodata": next(marks, None)}


def flow_options(options: FlowResultOptions, *flows: Input) -> dict[str, Any]:
    return vector_options(*flows) | {
        "flow_scale": options.flow_scale,
        "disparity": options.disparity,
    }


def padded_options(
    options: PaddedOptions, image: Input, used: Container[str] = ()
) -> dict[str, Any]:
    check_padding(options, image)
    return kernel_options(options, used) | {"fill": image.fill(options.fill)}


def filter_taps(mode: str, size: tuple[int, ...]) -> int:
    return math.prod(rules.TAPS[mode] * side for side in size)


def plan_sampling(
    kernel: str,
    options: SamplingOptions,
    image: Input,
    size: tuple[int, ...],
    used: Container[str] = (),
    shrink: float | None = None,
) -> Plan:
    """The plan of an op that samples the image at computed coordinates.

    `shrink` is the most that it shrinks the image, where that is known without reading a field.
    """
    if options.antialias and len(image.size) == 3 and shrink is None:
        raise wrong_axes("`antialias` by a field is for 2-D images", image, "Leave it out")
    cost = Cost(filter_taps(options.mode, size), has_wide_sums=options.deterministic)
    if options.antialias and options.mode != "nearest":
        cost = _with_antialias(cost, options.mode, image, size, shrink)
    return Plan(kernel, padded_options(options, image, used), size, cost)


def _with_antialias(
    cost: Cost, mode: str, image: Input, size: tuple[int, ...], shrink: float | None
) -> Cost:
    greatest = math.inf if shrink is None else shrink
    if not (need := rules.antialias_for(greatest, mode)):
        return cost
    taps, copying = rules.TAPS[mode], rules.TAPS[mode] * math.prod(image.size)
    if len(size) == 3:  # A blur along each axis, and perhaps a second pass for the mask.
        blur = 3 * copying * (min(greatest, rules.VOLUME_SHRINK) + 1)
        return cost._replace(taps=2 * cost.taps + blur, sum_arrays=3)
    most = math.prod(size) * min(math.sqrt(2) * taps * greatest + 1, rules.MAX_TAPS) ** 2
    # Footprints tend to cover the image between them.
    cost = cost._replace(footprint_taps=(min(filter_taps(mode, image.size), most), most))
    if need == rules.NARROW_FOOTPRINTS:
        return cost
    cost = cost._replace(taps=cost.taps + 2 * copying, sum_arrays=1, result_arrays=1)
    if shrink is not None:
        return cost
    footprint_taps = cost.footprint_taps[0], _WIDE_TAPS * most
    return cost._replace(
        footprint_taps=footprint_taps, result_arrays=_WIDE_ARRAYS, table_bytes=_WIDE_BYTES
    )
