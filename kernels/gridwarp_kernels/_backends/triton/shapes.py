"""How much one program of each kernel does. This changes speed, and never a gather's bits."""

from typing import NamedTuple

from gridwarp_kernels._sampling import Sampling
from gridwarp_kernels.rules import TAPS


class LaunchShape(NamedTuple):
    pixels_per_thread: int
    warps: int
    rounds: int
    """How many rows each thread walks down, which spreads the cost of reading the descriptor."""
    width: int
    """Of a tile: wide enough for whole cache lines, yet leaving rows that share their taps."""


# A "picture" has up to four channels and "features" more; "wide" filters have over two taps.
# From `benchmarks.gpu_shapes` on an H100: the fastest, or a near one that spills no registers.
SHAPES = {
    "gather picture": LaunchShape(2, 4, 1, 64),
    "gather features": LaunchShape(1, 4, 1, 32),
    "gather volume": LaunchShape(1, 1, 8, 32),
    "gather wide": LaunchShape(1, 1, 8, 32),
    "scatter picture": LaunchShape(1, 1, 8, 32),
    "scatter features": LaunchShape(2, 1, 8, 64),
    "scatter volume": LaunchShape(1, 1, 8, 32),
    "scatter wide": LaunchShape(1, 4, 8, 32),
    "field_gradient picture": LaunchShape(1, 2, 8, 64),
    "field_gradient features": LaunchShape(4, 4, 1, 32),
    "field_gradient volume": LaunchShape(1, 1, 8, 32),
    "field_gradient wide": LaunchShape(1, 1, 8, 32),
    "antialias": LaunchShape(1, 1, 1, 32),
    "resize": LaunchShape(2, 4, 1, 64),
}


def shape_for(kernel: str, sampling: Sampling, channels: int) -> LaunchShape:
    """The best shape depends on register use, which grows with taps, axes and channels."""
    if TAPS[sampling.mode] > 2:
        return SHAPES[f"{kernel} wide"]
    if len(sampling.padding) == 3:
        return SHAPES[f"{kernel} volume"]
    return SHAPES[f"{kernel} {'picture' if channels <= 4 else 'features'}"]


def register_limit(sampling: Sampling) -> int | None:
    """With none stated, ptxas for sm_89 spills a matrix's kernels to keep to 72 or 96 registers."""
    light = TAPS[sampling.mode] <= 2 and len(sampling.padding) == 2
    return 128 if sampling.source == "matrix" and light else None
