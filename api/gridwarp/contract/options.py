"""Every option, with its type, default and description. An op's backward takes the op's own.

Those of `Options` say how files are read and written. The server hands each of the others to the
kernels, as the keyword argument of that name.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, field_validator, model_validator

from gridwarp.contract.formats import Format
from gridwarp.contract.schema import Schema
from gridwarp.contract.spelling import read_list

Mode = Literal["bilinear", "nearest", "bicubic", "lanczos"]
ResizeMode = Literal[Mode, "area"]
Padding = Literal["zeros", "border", "reflection", "symmetric", "wrap", "constant"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "fp64"]
Layout = Literal["HW", "HWC", "CHW", "NHWC", "NCHW", "DHW", "DHWC", "CDHW", "NDHWC", "NCDHW"]
Disparity = Literal["left", "right"]
VectorAxis = Literal["first", "last"]
FlowResize = Literal["scale", "keep"]
Reduce = Literal["average", "sum", "linear", "softmax"]
SplatMode = Literal["bilinear", "nearest"]

MAX_SIDE = 2**29

Paddings = Annotated[tuple[Padding, ...], BeforeValidator(read_list)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(read_list)]
FiniteNumbers = Annotated[tuple[FiniteFloat, ...], BeforeValidator(read_list)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class FieldOptions(Schema):
    """What settles how a flow, map or grid is read, where its file leaves doubt."""

    field_key: str | None = None
    """Which array of an npz, safetensors or HDF5 file is the flow, map or grid."""
    vector_axis: VectorAxis | None = None
    """Where a flow, map or grid has its vectors, needed where its shape leaves doubt."""


class FlowViewOptions(FieldOptions):
    """Options of `flow-view`: hue shows a vector's direction, and saturation its length."""

    max_flow: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The length, in pixels, that is drawn fully saturated. Left out, it is the longest."""
    disparity: Disparity | None = None
    """Reads a one-channel field as disparity: `left` is u = -d, `right` is u = d."""


class Options(FieldOptions):
    """What every op takes: how to read its files and how to write the result."""

    precision: Precision = "auto"
    """The dtype of a tensor or TIFF result; `auto` keeps the image's."""
    format: Format | None = None
    """The result's format. Left out, it is the image's where that can be written, else PNG."""
    quality: Annotated[int, Field(ge=1, le=100)] = 95
    """JPEG quality, 1 to 100. WebP is lossless unless this is given."""
    range: FiniteNumbers | None = None
    """`lo,hi`: the values that become black and white when a float image becomes a picture."""
    mask: bool = False
    """Also return which pixels came from inside the image: an entry `mask`, or alpha."""
    layout: Layout | None = None
    """The axes of a tensor image, needed for volumes and where its shape leaves doubt."""
    exif_orientation: bool = True
    """Turn a picture upright as its EXIF orientation says, before anything else."""
    premultiply: bool = True
    """Weigh a picture's colours by its alpha while filtering, so hidden colour leaves no halo."""
    image_key: str | None = None
    """Which array of an npz or safetensors file is the image, where it holds several."""

    @field_validator("range")
    @classmethod
    def _check_range(cls, value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if value is not None and not (len(value) == 2 and value[0] < value[1]):
            raise ValueError("give two numbers, lo,hi, with lo below hi")
        return value

    @property
    def copies_pixels(self) -> bool:
        """Whether each pixel of the result is one of the image's, never a mix of several."""
        return getattr(self, "mode", None) == "nearest"

    @property
    def adds_pixels(self) -> bool:
        """Whether the result is a plain sum, which may be beyond the range of the image."""
        return False


class PaddedOptions(Options):
    """What the ops whose coordinates may leave the image have in common."""

    padding: Annotated[Paddings, Field(min_length=1, max_length=3)] = ("zeros",)
    """What lies beyond the edge: one value, or one per axis with x first."""
    fill: Annotated[Numbers, Field(min_length=1)] = (0.0,)
    """The value at unknown coordinates and under `constant` padding: one, or one per channel."""
    deterministic: bool = False
    """Makes splats and gradients repeat bit for bit, at some cost in speed."""


class SamplingOptions(PaddedOptions):
    """What the ops that sample the image at computed coordinates have in common."""

    mode: Mode = "bilinear"
    """The interpolation filter."""
    antialias: bool = False
    """Filters each pixel over its footprint where the warp shrinks the image. Not for volumes."""


class FlowOptions(PaddedOptions):
    """How the ops that take a flow read it."""

    flow_scale: FiniteFloat = 1.0
    """Multiplies every vector of the flow."""
    flow_resize: FlowResize | None = None
    """For a flow of another size: `scale` if its vectors count its own pixels, else `keep`."""
    disparity: Disparity | None = None
    """Reads a one-channel field as disparity: `left` is u = -d, `right` is u = d."""


class WarpOptions(FlowOptions, SamplingOptions):
    """Options of `warp`: `out[y, x] = image[y + v, x + u]`."""


class SplatOptions(FlowOptions):
    """Options of `splat`: `image[y, x]` moves to `out[y + v, x + u]`."""

    fill: Annotated[Numbers, Field(min_length=1)] = (0.0,)
    """The value where nothing landed: one, or one per channel."""
    mode: SplatMode = "bilinear"
    """How a pixel is shared among those around the place where it lands."""
    reduce: Reduce = "average"
    """How pixels that land together combine. `linear` and `softmax` need a `weight`."""

    @property
    def copies_pixels(self) -> bool:
        return False  # Pixels that land together mix, even under `nearest`.

    @property
    def adds_pixels(self) -> bool:
        return self.reduce == "sum"


class RemapOptions(SamplingOptions):
    """Options of `remap`: the map holds each output pixel's (x, y[, z]) in the image."""


class GridSampleOptions(SamplingOptions):
    """Options of `grid_sample`: the grid holds (x, y[, z]) from -1 to 1, as in PyTorch."""

    align_corners: bool = False
    """Whether -1 and 1 are the centres of the edge pixels rather than their outer edges."""


class TransformOptions(SamplingOptions):
    """Options of `transform`: an affine or perspective warp."""

    matrix: FiniteNumbers
    """6 or 9 numbers, or 12 for a volume: row-major, from source to destination as in OpenCV."""
    inverse: bool = False
    """Whether the matrix leads from destination to source instead."""
    width: Side | None = None
    """The result's width. Left out, it is the image's."""
    height: Side | None = None
    """The result's height. Left out, it is the image's."""
    depth: Side | None = None
    """The result's depth, for a volume. Left out, it is the volume's."""

    @field_validator("matrix")
    @classmethod
    def _check_matrix(cls, value: tuple[float, ...]) -> tuple[float, ...]:
        if len(value) not in (6, 9, 12):
            raise ValueError(
                f"give 6 numbers (affine), 9 (perspective) or 12 (a volume), not {len(value)}"
            )
        return value


class ResizeOptions(Options):
    """Options of `resize`: give any of `width`, `height` and `depth`, or else `scale`."""

    width: Side | None = None
    """The result's width. Given alone, it keeps the aspect."""
    height: Side | None = None
    """The result's height. Given alone, it keeps the aspect."""
    depth: Side | None = None
    """The result's depth, for a volume. Given alone, it keeps the aspect."""
    scale: Annotated[FiniteFloat, Field(gt=0, le=MAX_SIDE)] | None = None
    """Multiplies every side, in place of `width`, `height` and `depth`."""
    mode: ResizeMode = "bilinear"
    """The interpolation filter."""
    antialias: bool = True
    """Widens the filter when shrinking, as Pillow does."""
    align_corners: bool = False
    """Whether the centres of the corner pixels stay put rather than their outer edges."""
    deterministic: bool = False
    """Accepted as for the other ops. A resize and its gradient always repeat bit for bit."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.scale is not None) == any((self.width, self.height, self.depth)):
            raise ValueError("Give `width`, `height`, `depth` or several of them, or else `scale`")
        if self.align_corners and self.mode in ("nearest", "area"):
            raise ValueError(f"`align_corners` needs bilinear, bicubic or lanczos, not {self.mode}")
        return self
