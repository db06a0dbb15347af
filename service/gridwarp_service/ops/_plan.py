"""What an op decides about one call of the kernel library."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from gridwarp.contract.options import Options, PaddedOptions, SamplingOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_padding, wrong_axes


class Cost(NamedTuple):
    """What a kernel keeps beside its inputs and its result."""

    sum_arrays: int = 0
    """Arrays of running sums, each for all pixels of the image and the result."""
    extra_pixels: int = 0
    """Further pixels in each of those."""
    table_bytes: int = 0
    scatters: bool = False
    """Whether it adds pixels and their shares into place, which takes several such arrays."""
    has_exact_sums: bool = False
    """Whether those sums are 64-bit integers, so that they repeat bit for bit."""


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


def kernel_options(options: Options, used: Container[str] = ()) -> dict[str, Any]:
    """Every option that is not about files, nor `used` up by the op. So none can be forgotten."""
    own = vars(options).keys() - Options.model_fields.keys()
    return {name: getattr(options, name) for name in own if name not in used}


def padded_options(options: PaddedOptions, image: Input) -> dict[str, Any]:
    check_padding(options, image)
    return kernel_options(options) | {"fill": image.fill(options.fill)}


def plan_sampling(
    kernel: str, options: SamplingOptions, image: Input, size: tuple[int, ...]
) -> Plan:
    """The plan of an op that samples the image at computed coordinates."""
    if options.antialias and len(image.size) == 3:
        raise wrong_axes("`antialias` is for 2-D warps", image, "Leave it out, or resize first")
    cost = Cost(sum_arrays=int(options.antialias), has_exact_sums=options.deterministic)
    return Plan(kernel, padded_options(options, image), size, cost)
