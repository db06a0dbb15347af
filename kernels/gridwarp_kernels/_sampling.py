"""What a gather does: a coordinate source × a filter × a padding. Every backend reads this."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._options import Mode, Padding

Source = Literal["flow", "map", "grid", "matrix"]

TAPS: dict[Mode, int] = {"nearest": 1, "bilinear": 2, "bicubic": 4, "lanczos": 6}
CUBIC_A = -0.75
# sinc(d / 3) as a power series in d². Over a Lanczos window 9 terms reach fp32, and all 14 fp64.
LANCZOS_WINDOW = tuple((-((math.pi / 3) ** 2)) ** n / math.factorial(2 * n + 1) for n in range(14))

# A flow component beyond this is unknown, as in .flo files.
UNKNOWN_FLOW = 1e9
# Positions are clamped to ±FAR, which with MAX_SIDE keeps every tap's index within 32 bits.
FAR = 2.0**30
MAX_SIDE = 2**29
# Grids and matrices count as inside the image up to this share of its size beyond the edge.
MARGIN = 2.0**-22


class Sampling(NamedTuple):
    """A gather's options, checked and spelt out. Per-axis values have x first."""

    source: Source
    mode: Mode
    padding: tuple[Padding, ...]
    fill: tuple[float, ...]
    """One value if all channels share it, else one for each."""
    scale: tuple[float, ...]
    """What a flow's vectors are multiplied by."""
    align_corners: bool = False

    def coordinate_dtype(self, field: torch.dtype, sums: torch.dtype) -> torch.dtype:
        """fp32 where its rounding cannot show in the result, else fp64."""
        rounds = self.source == "matrix" or any(abs(s) not in (0, 1) for s in self.scale)
        # With `nearest`, the smallest rounding error may pick another label.
        return torch.float64 if rounds or self.mode == "nearest" else sum_dtype(field, sums)


class Gather(NamedTuple):
    """One image batch to sample. The tensors share a device and N, and may have any strides."""

    image: Tensor
    field: Tensor
    """N×H×W×2 vectors, or N×3×3 fp64 matrices from destination to source."""
    out: Tensor
    mask: Tensor | None
