"""Converts opaque 8-bit pictures by tables, for `linear_light` and the service's `colorspace`.

The caller has read any profile. Here light has a white of 65,535.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._tasks.caches import plan_cache
from gridwarp_kernels._tasks.dtypes import convert
from gridwarp_kernels._tasks.sampling import Recolouring

_WHITE = 2**16 - 1


class Conversion(NamedTuple):
    curve: bytes
    """The light of each of the image's 256 levels, in fp32 from 0 to 1."""
    matrix: tuple[float, ...]
    """C×C, which takes a row of that light to the result's primaries."""
    result_curve: bytes
    dtype: str
    """What the kernel filters: "uint8" for the result's levels, or "uint16" or "float32" light."""

    def convert(self, image: Tensor, backend: str) -> Tensor:
        """Convert an N×C×H×W image of one or three channels."""
        tables, levels = _tabulate(self, image.device)
        if backend == "cpu":
            # NumPy asks for huge pages, so a large photo takes fewer page faults.
            out = torch.from_numpy(np.empty(image.movedim(1, -1).shape, self.dtype)).movedim(-1, 1)
            _backends.cpu_launches().recolour(Recolouring(image, tables, levels, out))
            return out
        light = image.new_zeros(image.movedim(1, -1).shape, dtype=torch.float32)
        for table, plane in zip(tables, image.unbind(1), strict=True):
            light += table[:, : len(tables)][plane.int()]
        light = light.clamp_(0, _WHITE).movedim(-1, 1)
        if self.dtype == "uint8":
            return levels[light.round_().int()]
        return convert(light, getattr(torch, self.dtype))

    def to_levels(self, light: Tensor, out: Tensor, backend: str) -> None:
        """Write the levels of a result of uint16 light. Both are dense, with the same strides."""
        _, levels = _tabulate(self, out.device)
        if backend == "cpu":
            _backends.cpu_launches().look_up(light, levels, out)
        else:
            out.copy_(levels[light.int()])


@plan_cache(16)
def _tabulate(conversion: Conversion, device: torch.device) -> tuple[Tensor, Tensor]:
    """Give a `Recolouring`'s tables and levels."""
    channels = math.isqrt(len(conversion.matrix))
    curve, result_curve = (
        np.frombuffer(each, np.float32) * _WHITE
        for each in (conversion.curve, conversion.result_curve)
    )
    tables = np.zeros((channels, len(curve), 4), np.float32)
    tables[..., :channels] = curve[:, None] * np.reshape(conversion.matrix, (channels, 1, channels))
    levels = np.interp(np.arange(_WHITE + 1), result_curve, np.arange(len(result_curve)))
    return torch.from_numpy(tables).to(device), torch.from_numpy(
        np.rint(levels).astype(np.uint8)
    ).to(device)
