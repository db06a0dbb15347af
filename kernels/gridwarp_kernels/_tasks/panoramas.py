"""The task that makes the maps of a panorama's views, and the arctangent that it needs."""

import math
from typing import NamedTuple

from torch import Tensor

# A tangent above this is turned back by 45°, which leaves none greater.
EIGHTH_TURN = math.tan(math.pi / 8)
# arctan(t) / t as a power series in t². Up to that tangent, it is off by under 1e-13.
ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in range(15))


class PanoramaMap(NamedTuple):
    """Find where each pixel of N views lies in one panorama, as `geometry.source_positions` does.

    A pixel's ray is `gain · column + shift`. All tensors are N×H×W×components, and the inputs are
    fp64 views of the few numbers in a `geometry.PanoramaRays`.
    """

    out: Tensor
    columns: Tensor
    rows: Tensor
    frame: Tensor
