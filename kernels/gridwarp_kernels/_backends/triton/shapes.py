"""How much one program of each kernel does. Shapes change speed, and never a gather's bits."""

from typing import NamedTuple

from gridwarp_kernels._sampling import TAPS, Sampling


class Shape(NamedTuple):
    pixels_per_thread: int
    warps: int
    rounds: int
    """How many rows each thread walks down, which spreads the cost of reading the descriptor."""
    width: int
    """Of a tile: wide enough for whole cache lines, yet leaving rows that share their taps."""


# From `benchmarks.gpu_shapes` on an H100: the fastest, or a near one that spills no registers.
SHAPES = {
    "gather picture": Shape(2, 4, 1, 64),
    "gather features": Shape(1, 4, 1, 32),
    "gather volume": Shape(1, 1, 8, 32),
    "gather wide": Shape(1, 1, 8, 32),
    "scatter picture": Shape(1, 1, 8, 32),
    "scatter features": Shape(2, 1, 8, 64),
    "scatter volume": Shape(1, 1, 8, 32),
    "scatter wide": Shape(1, 4, 8, 32),
    "slope picture": Shape(1, 2, 8, 64),
    "slope features": Shape(4, 4, 1, 32),
    "slope volume": Shape(1, 1, 8, 32),
    "slope wide": Shape(1, 1, 8, 32),
    "antialias": Shape(1, 1, 1, 32),
    "resize": Shape(2, 4, 1, 64),
}


def shape_for(kernel: str, sampling: Sampling, channels: int) -> Shape:
    """Registers decide, and what takes them is taps, axes and a loop over channels."""
    if TAPS[sampling.mode] > 2:
        return SHAPES[f"{kernel} wide"]
    if len(sampling.padding) == 3:
        return SHAPES[f"{kernel} volume"]
    return SHAPES[f"{kernel} {'picture' if channels <= 4 else 'features'}"]
