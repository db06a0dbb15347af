"""Each op's keyword arguments, spelled out for editors and type checkers.

`_schemas` defines, documents and validates the options; a test keeps the two in step.
"""

from collections.abc import Sequence
from typing import TypedDict

from gridwarp._schemas import Disparity, Format, Layout, Mode, Padding, Precision, ResizeMode


class Keywords(TypedDict, total=False):
    precision: Precision
    format: Format | None
    quality: int
    range: tuple[float, float] | None
    mask: bool
    layout: Layout | None


class SamplingKeywords(Keywords, total=False):
    mode: Mode
    padding: Padding | Sequence[Padding]
    fill: float | Sequence[float]


class WarpKeywords(SamplingKeywords, total=False):
    flow_scale: float
    disparity: Disparity | None


class GridSampleKeywords(SamplingKeywords, total=False):
    align_corners: bool


class TransformKeywords(SamplingKeywords, total=False):
    inverse: bool
    width: int | None
    height: int | None


class ResizeKeywords(Keywords, total=False):
    width: int | None
    height: int | None
    scale: float | None
    mode: ResizeMode
    antialias: bool
    align_corners: bool
