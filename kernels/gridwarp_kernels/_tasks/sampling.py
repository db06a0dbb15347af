"""A warp's options and tasks, which every backend reads.

A *field* (flow, map, grid or matrix) gives each result pixel a *position* in the image. The *taps*
are the image's pixels that the filter reads around that position.
"""

import math
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._options import Mode, Padding
from gridwarp_kernels._tasks.dtypes import as_stored, convert, name_of, sum_dtype
from gridwarp_kernels.rules import TAPS, holds

# A coarse flow is one of another size than the result, interpolated as it is read.
Source = Literal["flow", "coarse", "map", "grid", "matrix"]

CUBIC_A = -0.75
# sinc(d / 3) as a power series in d². Over a Lanczos window 10 terms reach fp32, and all 14 fp64.
LANCZOS_WINDOW = tuple((-((math.pi / 3) ** 2)) ** n / math.factorial(2 * n + 1) for n in range(14))

# Positions are clamped to ±FAR, which with MAX_SIDE keeps every tap's index within 32 bits.
FAR = 2.0**30
MAX_SIDE = 2**29
# Grids and matrices count as inside the image up to this share of its size beyond the edge.
MARGIN = 2.0**-22

# Added to a mask's byte where a footprint is too wide for the kernels.
WIDE = 2
# The share of a filter's weight that must fall on data: half, less a margin for rounding.
LEAST_DATA = 0.5 - 2.0**-20
# A kernel holds all of a pixel's channels at once to find a hole, and so takes at most so many.
MAX_HOLE_CHANNELS = 4
# What a `Rank` record holds until something lands. It puts the winner outside every image.
NO_ARRIVAL = -(2**63)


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
    antialias: bool = False
    deterministic: bool = False
    ties_up: bool = False
    """Whether `nearest` rounds a half up, and not to even."""
    rounds_as_torch: bool = False
    """Whether `nearest` places a grid in the grid's own precision, and so breaks the same ties."""
    may_be_wide: bool = False
    """Whether the kernels mark as `WIDE` the pixels whose footprint is beyond them. Those are
    filtered again, so their values do not matter. Otherwise the footprint is cut down."""
    is_slight: bool = False
    """Whether nothing shrinks by over `SLIGHT_SHRINK`. It bounds the work, and changes no bit."""
    nodata: float | None = None
    """Marks the holes, in the image and in `fill`, that a plain gather leaves out. Only the
    backends with kernels take it, and it has no gradient."""

    @property
    def is_relative(self) -> bool:
        """Whether vectors count from each pixel's own position, as a flow's do."""
        return self.source in ("flow", "coarse")

    @property
    def taps(self) -> int:
        """How many pixels the plain filter reads for each of the result's."""
        return int(TAPS[self.mode] ** len(self.padding))

    @property
    def packed_fill(self) -> bytes:
        """`fill` as a cache key. As floats, -0.0 would match 0.0 and NaN would match nothing."""
        return struct.pack(f"{len(self.fill)}d", *self.fill)

    def coordinate_dtype(self, field: torch.dtype, sums: torch.dtype) -> torch.dtype:
        """Choose fp32 where its rounding cannot show in the result, else fp64."""
        rounds = self.source in ("matrix", "coarse") or any(
            abs(s) not in (0, 1) for s in self.scale
        )
        if self.rounds_as_torch:
            return sum_dtype(field)
        # With `nearest`, the smallest rounding error may pick another label.
        return torch.float64 if rounds or self.mode == "nearest" else sum_dtype(field, sums)


def unpack_fill(packed_fill: bytes, dtype: torch.dtype) -> Tensor:
    return convert(torch.frombuffer(bytearray(packed_fill), dtype=torch.float64), dtype)


def fill_and_marks(
    sampling: Sampling, channels: int, image: torch.dtype, dtype: torch.dtype
) -> Tensor:
    """List each channel's fill, the value that marks a hole in the image, and then `nodata`."""
    fills, nodata = sampling.fill * (channels // len(sampling.fill)), sampling.nodata
    assert nodata is not None
    mark = as_stored(nodata, image).item() if holds(name_of(image), nodata) else math.nan
    fills = (mark,) * channels if is_blank(fills, nodata) else fills
    return torch.tensor([*fills, mark, nodata], dtype=torch.float64, device="cpu").to(dtype)


def is_blank(fills: Sequence[float], nodata: float) -> bool:
    return all(each == nodata or (math.isnan(each) and math.isnan(nodata)) for each in fills)


def sums_around_holes(image: torch.dtype, out: torch.dtype) -> torch.dtype:
    # The quotient of two fp32 sums would not give a level surface its own value back.
    return torch.float64 if out == torch.float32 else sum_dtype(image, out)


class Gather(NamedTuple):
    """One image batch to sample. The tensors share a device and N, and may have any strides."""

    image: Tensor
    field: Tensor
    """N×[D×]H×W×2|3 vectors, or N square fp64 matrices from destination to source."""
    out: Tensor
    mask: Tensor | None


class Scatter(NamedTuple):
    """Gather's adjoint: `out[tap] += weight · values[p]` for each tap of each pixel p.

    Taps of zero weight, taps that the padding fills and unknown positions add nothing.
    """

    values: Tensor
    field: Tensor
    out: Tensor
    """fp32 or fp64, which is the sums' dtype; dense. The backend zeroes it first."""


class Rank(NamedTuple):
    """Push pixels along a flow, and find which one wins each pixel that they land on.

    The winner has the greatest weight, then the greatest share, and then comes last in the image.
    A tap of no share never lands, nor a pixel whose weight is NaN or -∞.
    """

    weight: Tensor
    """N×1×[D×]H×W."""
    field: Tensor
    records: Tensor
    """Dense N×[D×]H×W×words in int64, which the backend first fills with `NO_ARRIVAL`. As int32,
    each starts with the winner's (x, y[, z]). Then come a word for its share, unless the mode is
    `nearest`, and one for its weight. So the greatest record wins, read from its last word."""

    @staticmethod
    def new_records(sampling: Sampling, weight: Tensor) -> Tensor:
        batch, _, *size = weight.shape
        words = len(size) + (sampling.mode != "nearest")
        return weight.new_empty((batch, *size, words), dtype=torch.int64)


class Blend(NamedTuple):
    """One C×H×W image to blend in place: `under + (top - under) · cover`. Only the CPU has this.

    A pixel's cover is the least of its `ramps` and its value in `cover`, clamped to 0..1.
    """

    out: Tensor
    top: Tensor | None
    """What goes over `out`. If None, `out` goes over `fill`."""
    fill: Tensor
    """One value or one for each channel, in the dtype of `out`."""
    ramps: Tensor
    """E×3 linear functions of (x, y, 1), in fp64."""
    cover: Tensor | None
    least: float | None
    """If given, the cover is 1 where it is at least this, and else 0."""


class FieldGradient(NamedTuple):
    """A gather's gradient with respect to its field, which is a flow, map or grid.

    The mode is never `nearest`. Sums are in `sum_dtype(image.dtype, grad.dtype, field.dtype)`.
    """

    image: Tensor
    field: Tensor
    grad: Tensor
    out: Tensor
    """Like `field`, and of a float dtype."""


def new_shares(task: FieldGradient) -> Tensor:
    """Allocate the N×H×W×10 zeros in which kernels leave an antialiased warp's field gradient.

    A footprint follows from the positions of a pixel and of its neighbours. So each pixel gets five
    vectors: for itself, and for the pixels to its right, to its left, below and above. Each
    component has a plane of its own. `add_up_shares` then sums them, with no atomics.
    """
    batch, height, width, _ = task.out.shape
    dtype = sum_dtype(task.image.dtype, task.grad.dtype, task.field.dtype)
    return task.out.new_zeros((batch, 10, height, width), dtype=dtype).movedim(1, -1)


def add_up_shares(shares: Tensor, out: Tensor) -> None:
    own, right, left, below, above = shares.unflatten(-1, (5, 2)).unbind(-2)
    own[:, :, 1:] += right[:, :, :-1]
    own[:, :, :-1] += left[:, :, 1:]
    own[:, 1:] += below[:, :-1]
    own[:, :-1] += above[:, 1:]
    for component in range(2):  # torch is slow to interleave them at once.
        out[..., component] = own[..., component]


class Recolouring(NamedTuple):
    """An 8-bit image whose colours are converted to light, in which white is 65,535, or beyond."""

    image: Tensor
    """N×C×H×W, with one or three channels and any strides."""
    tables: Tensor
    """C×256×4 in fp32: the light that each channel's level adds to each channel of the result."""
    levels: Tensor
    """The level of each whole number of light, for an `out` of uint8."""
    out: Tensor
    """Dense, with its channels last: light as uint16 or fp32, or else its levels."""
