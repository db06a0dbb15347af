"""Each op's keyword arguments, spelled out for editors and type checkers.

`_schemas` defines, documents and validates the options; a test keeps the two in step.
"""

from collections.abc import Sequence
from typing import TypedDict

from gridwarp._schemas import (
    Disparity,
    FlowResize,
    Format,
    Layout,
    Mode,
    Padding,
    Precision,
    Reduce,
    ResizeMode,
    SplatMode,
    VectorAxis,
)


class FieldKeywords(TypedDict, total=False):
    field_key: str | None
    vector_axis: VectorAxis | None


class _Common(FieldKeywords, total=False):
    precision: Precision
    format: Format | None
    quality: int
    range: tuple[float, float] | None
    mask: bool
    layout: Layout | None
    exif_orientation: bool
    premultiply: bool
    image_key: str | None
    deterministic: bool


class _Padded(_Common, total=False):
    padding: Padding | Sequence[Padding]
    fill: float | Sequence[float]


class _Flow(_Padded, total=False):
    flow_scale: float
    flow_resize: FlowResize | None
    disparity: Disparity | None


class _Sized(_Common, total=False):
    width: int | None
    height: int | None
    depth: int | None


class SamplingKeywords(_Padded, total=False):
    mode: Mode
    antialias: bool


class WarpKeywords(SamplingKeywords, _Flow):
    pass


class SplatKeywords(_Flow, total=False):
    mode: SplatMode
    reduce: Reduce


class GridSampleKeywords(SamplingKeywords, total=False):
    align_corners: bool


class TransformKeywords(SamplingKeywords, _Sized, total=False):
    inverse: bool


class ResizeKeywords(_Sized, total=False):
    scale: float | None
    mode: ResizeMode
    antialias: bool
    align_corners: bool


class AnyOpKeywords(_Flow, _Sized, total=False):
    """For the methods that take an op's name. What that op lacks is refused when they run."""

    mode: ResizeMode
    antialias: bool
    align_corners: bool
    inverse: bool
    scale: float | None
    reduce: Reduce
