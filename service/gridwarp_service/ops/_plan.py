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

# A resize's weight tables take up to this much for each pixel of an axis, and working them out
# takes as long as so many taps.
TABLE_BYTES_PER_PIXEL, TABLE_TAPS_PER_PIXEL = 300, 500
# Under a field every footprint may be wide. Each then takes so many times the taps, and the pixels'
# places and order take so many arrays, beside the bytes for the chunk that is being worked on.
_WIDE_TAPS, _WIDE_ARRAYS, _WIDE_BYTES = 3, 6, 2**25


class Cost(NamedTuple):
    """What a kernel reads, and what it keeps beside its inputs and its result, for one image."""

    taps: float
    """How many pixels its filter reads in all."""
    footprint_taps: tuple[float, float] = (0, 0)
    """How many more antialiasing is expected to read, and the most that it can."""
    sum_arrays: float = 0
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
    share: float = 1,
) -> Plan:
    """The plan of an op that samples the image at computed coordinates.

    `shrink` is the most that it shrinks the image, where that is known without reading a field.
    `share` is the most of the image's pixels that one result reads.
    """
    if options.antialias and len(image.size) == 3 and shrink is None:
        raise wrong_axes("`antialias` by a field is for 2-D images", image, "Leave it out")
    cost = Cost(filter_taps(options.mode, size), has_wide_sums=options.deterministic)
    if options.antialias and options.mode != "nearest":
        cost = _with_antialias(cost, options.mode, image.size, size, shrink, share)
    return Plan(kernel, padded_options(options, image, used), size, cost)


def _with_antialias(
    cost: Cost,
    mode: str,
    old: tuple[int, ...],
    new: tuple[int, ...],
    shrink: float | None,
    share: float,
) -> Cost:
    greatest, taps = math.inf if shrink is None else shrink, rules.TAPS[mode]
    if not (need := rules.antialias_for(greatest, mode)):
        return cost
    if len(new) == 2:
        most = math.prod(new) * min(math.sqrt(2) * taps * greatest + 1, rules.MAX_TAPS) ** 2
        expected = min(filter_taps(mode, old), most)  # They tend to cover the image between them.
        cost = cost._replace(footprint_taps=(expected, most if shrink else _WIDE_TAPS * most))
        if need == rules.NARROW_FOOTPRINTS:
            return cost

    # The reduced copy is a resize. A volume's has three passes, with filters up to so much longer.
    passes, length = (3, min(greatest, 2 * rules.VOLUME_SHRINK)) if len(new) == 3 else (1, 1)
    copying = passes * taps * (length + 1) * share * math.prod(old)
    tables = math.ceil(length) * sum(old)
    return cost._replace(
        taps=2 * cost.taps + copying + TABLE_TAPS_PER_PIXEL * tables,
        sum_arrays=passes * share,
        result_arrays=passes if shrink else _WIDE_ARRAYS,
        table_bytes=TABLE_BYTES_PER_PIXEL * tables + (0 if shrink else _WIDE_BYTES),
    )
