"""`linear_light`: runs a kernel on the light that an sRGB image stands for.

White is an integer's greatest value, or 1 among floats. A second or fourth channel is alpha.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._ops import direct
from gridwarp_kernels._ops.checks import ArgumentError, check_dtype, check_image, one_or_each
from gridwarp_kernels._ops.colours import Conversion
from gridwarp_kernels._ops.registration import is_interleaved, new_image
from gridwarp_kernels._tasks.dtypes import convert, default_result_dtype, sum_dtype

_WHITES = {torch.uint8: 2**8 - 1, torch.uint16: 2**16 - 1}
# sRGB's curve is a power, which starts as a straight line.
_POWER, _OFFSET, _SLOPE, _KNEE = 2.4, 0.055, 12.92, 0.04045


def in_light(kernel: Callable[..., Any], image: Tensor, **arguments: Any) -> Any:
    """Call a kernel on the image's light, and give its result in the image's own levels."""
    is_flat, white = check_image(image) == 2, _WHITES.get(image.dtype, 1)
    is_pasted = "fill" not in arguments  # Then it is the canvas, and its layers are floats.
    usual = image.dtype if is_pasted else default_result_dtype(image, arguments["mode"])
    dtype = check_dtype("out_dtype", arguments["out_dtype"] or usual)
    is_plain = image.dtype == dtype == torch.uint8 and image.shape[1] in (1, 3) and is_flat
    tables = (
        _srgb_tables(image.shape[1])
        if is_plain and not is_pasted and direct.layouts(image)
        else None
    )
    light, scale = (
        (tables.convert(image, "cpu"), _WHITES[torch.uint16]) if tables else (to_light(image), 1)
    )
    if not is_pasted:
        fills = one_or_each("fill", arguments["fill"], image.shape[1], "channel")
        shares, count = [each / white for each in fills], _count_colours(image)
        arguments["fill"] = [
            *(scale * _light_of_share(each) for each in shares[:count]),
            *shares[count:],
        ]
    arguments["out_dtype"] = light.dtype if tables else sum_dtype(light.dtype, dtype)
    results = kernel(image=light, **arguments)
    result, *mask = results if arguments["mask"] else (results,)
    if tables:
        levels = new_image(result, result.shape[2:], dtype, is_interleaved(image))
        order = torch.channels_last if is_interleaved(image) else torch.contiguous_format
        tables.to_levels(result.contiguous(memory_format=order), levels, "cpu")
    else:
        levels = convert(_with_alpha(_levels_of(result), result) * white, dtype)
    return (levels, *mask) if mask else levels


@cache
def _srgb_tables(channels: int) -> Conversion:
    """Describe the way from 8 bits to light of 16, which on the CPU is far quicker than a power."""
    curve = np.array([_light_of_share(level / 255) for level in range(256)], np.float32).tobytes()
    return Conversion(curve, (*np.eye(channels).ravel().tolist(),), curve, "uint16")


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
