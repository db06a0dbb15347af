"""Each op's own options."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from gridwarp._schemas.common import (
    MAX_SIDE,
    Disparity,
    FiniteNumbers,
    Mode,
    Numbers,
    Options,
    Paddings,
    ResizeMode,
    Side,
)

__all__ = [
    "GridSampleOptions",
    "RemapOptions",
    "ResizeOptions",
    "SamplingOptions",
    "TransformOptions",
    "WarpOptions",
]


class SamplingOptions(Options):
    """What the ops that sample the image at computed coordinates have in common."""

    mode: Mode = "bilinear"
    """The interpolation filter."""
    padding: Annotated[Paddings, Field(min_length=1, max_length=2)] = ("zeros",)
    """What lies beyond the edge: one value, or one per axis with x first."""
    fill: Annotated[Numbers, Field(min_length=1)] = (0.0,)
    """The value at unknown coordinates and under `constant` padding: one, or one per channel."""


class WarpOptions(SamplingOptions):
    """Options of `warp`: `out[y, x] = image[y + v, x + u]`."""

    flow_scale: FiniteFloat = 1.0
    """Multiplies every vector of the flow."""
    disparity: Disparity | None = None
    """Reads a one-channel field as disparity: `left` is u = -d, `right` is u = d."""


class RemapOptions(SamplingOptions):
    """Options of `remap`: the map holds each output pixel's (x, y) in the image."""


class GridSampleOptions(SamplingOptions):
    """Options of `grid_sample`: the grid holds (x, y) from -1 to 1, as in PyTorch."""

    align_corners: bool = False
    """Whether -1 and 1 are the centres of the edge pixels rather than their outer edges."""


class TransformOptions(SamplingOptions):
    """Options of `transform`: an affine or perspective warp."""

    matrix: FiniteNumbers
    """6 or 9 numbers, row-major, from source to destination as in OpenCV."""
    inverse: bool = False
    """Whether the matrix leads from destination to source instead."""
    width: Side | None = None
    """The result's width. Left out, it is the image's."""
    height: Side | None = None
    """The result's height. Left out, it is the image's."""

    @field_validator("matrix")
    @classmethod
    def _check_matrix(cls, value: tuple[float, ...]) -> tuple[float, ...]:
        if len(value) not in (6, 9):
            raise ValueError(f"give 6 numbers (affine) or 9 (perspective), not {len(value)}")
        return value


class ResizeOptions(Options):
    """Options of `resize`: give `width`, `height` or both, or else `scale`."""

    width: Side | None = None
    """The result's width. Without `height`, the aspect is kept."""
    height: Side | None = None
    """The result's height. Without `width`, the aspect is kept."""
    scale: Annotated[FiniteFloat, Field(gt=0, le=MAX_SIDE)] | None = None
    """Multiplies both sides, in place of `width` and `height`."""
    mode: ResizeMode = "bilinear"
    """The interpolation filter."""
    antialias: bool = True
    """Widens the filter when shrinking, as Pillow does."""
    align_corners: bool = False
    """Whether the centres of the corner pixels stay put rather than their outer edges."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (self.scale is None) == (self.width is None and self.height is None):
            raise ValueError("Give `width`, `height` or both, or else `scale`")
        return self
