"""`linear_light`: runs a kernel on the light that an sRGB image stands for.

White is an integer's greatest value, or 1 among floats. A second or fourth channel is alpha.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels._ops.checks import ArgumentError, check_dtype, check_image, one_or_each
from gridwarp_kernels._tasks.dtypes import convert, default_result_dtype, sum_dtype

_WHITES = {torch.uint8: 2**8 - 1, torch.uint16: 2**16 - 1}
# sRGB's curve is a power, which starts as a straight line.
_POWER, _OFFSET, _SLOPE, _KNEE = 2.4, 0.055, 12.92, 0.04045


def in_light(kernel: Callable[..., Any], image: Tensor, **arguments: Any) -> Any:
    """Call a kernel on the image's light, and give its result in the image's own levels."""
    light, white = to_light(image), _WHITES.get(image.dtype, 1)
    usual = default_result_dtype(image, arguments["mode"]) if "mode" in arguments else image.dtype
    dtype = check_dtype("out_dtype", arguments["out_dtype"] or usual)
    if "fill" in arguments:
        fills = one_or_each("fill", arguments["fill"], image.shape[1], "channel")
        shares = [each / white for each in fills]
        colours = _count_colours(image)
        arguments["fill"] = [*map(_light_of_share, shares[:colours]), *shares[colours:]]
    results = kernel(image=light, **arguments | {"out_dtype": sum_dtype(light.dtype, dtype)})
    result, *mask = results if arguments["mask"] else (results,)
    levels = convert(_with_alpha(_levels_of(result), result) * white, dtype)
    return (levels, *mask) if mask else levels


def to_light(image: Tensor) -> Tensor:
    """Undo sRGB's transfer curve, into floats whose white is 1."""
    check_image(image)
    if image.shape[1] > 4 or not (image.is_floating_point() or image.dtype in _WHITES):
        raise ArgumentError(
            "linear_light takes 1 to 4 channels of uint8, uint16, or floats from 0 to 1; "
            f"got {image.shape[1]} of {image.dtype}"
        )
    shares = image.to(sum_dtype(image.dtype)) / _WHITES.get(image.dtype, 1)
    curved = ((shares.clamp(min=_KNEE) + _OFFSET) / (1 + _OFFSET)) ** _POWER
    return _with_alpha(curved.where(shares > _KNEE, shares / _SLOPE), shares)


def _levels_of(light: Tensor) -> Tensor:
    # The power is kept from 0, where its gradient is infinite.
    curved = (1 + _OFFSET) * light.clamp(min=_KNEE / _SLOPE) ** (1 / _POWER) - _OFFSET
    return curved.where(light > _KNEE / _SLOPE, light * _SLOPE)


def _light_of_share(share: float) -> float:
    return float(((share + _OFFSET) / (1 + _OFFSET)) ** _POWER if share > _KNEE else share / _SLOPE)


def _count_colours(image: Tensor) -> int:
    return 1 if image.shape[1] < 3 else 3


def _with_alpha(colours: Tensor, source: Tensor) -> Tensor:
    """Put the source's alpha, which has no curve, in place of the last channel."""
    count = _count_colours(source)
    has_alpha = source.shape[1] > count
    return torch.cat([colours[:, :count], source[:, count:]], dim=1) if has_alpha else colours
