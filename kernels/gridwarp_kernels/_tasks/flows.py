"""The tasks on flows, and the constants that every backend works them out with.

Flows here are N×[D×]H×W×2|3 in pixels, with x first and any strides. All of a task's floats are
fp32, or all are fp64. A vector is unknown as in a warp, and an unknown result is all NaN.
"""

from typing import Literal, NamedTuple

from torch import Tensor

# Sundaram, Brox and Keutzer (ECCV 2010): how far two flows may disagree, in pixels squared.
SHARE_OF_MOTION, ALLOWANCE = 0.01, 0.5
# An inverse is sought in so many steps, and must lead back to within so many pixels.
NEWTON_STEPS, MOST_MISS = 8, 0.005

Following = Literal["compose", "check"]


class Follow(NamedTuple):
    """Follow `flow`, and interpolate `other` where it leads."""

    kind: Following
    """"compose" adds the two, where that place is inside the frame. "check" keeps `flow`, where
    `other` leads back."""
    flow: Tensor
    other: Tensor
    out: Tensor


class Linearise(NamedTuple):
    """Measure a flow at each pixel, for `Solve`.

    Slopes are the smaller one-sided differences, which cross no motion boundary.
    """

    flow: Tensor
    inverses: Tensor
    """The inverse of the Jacobian of x + flow(x), row by row in the last axis; 0 if it has none."""
    motion: Tensor
    """Each vector's squared length, in a last axis of 1."""


class Solve(NamedTuple):
    """Solve back + flow(x + back) = 0 by Newton's method, inside the frame."""

    flow: Tensor
    inverses: Tensor
    back: Tensor
    """The result. At first it holds the vector of `flow` that lands on each pixel."""
    has_landed: Tensor
    """Whether any does, as uint8 in a last axis of 1."""
    blocks: Tensor
    """The means of those two, over blocks of pixels. They give the first guess in the gaps."""
