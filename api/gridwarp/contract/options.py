"""Every option, with its type, default and description. A backward takes its op's options.

Those of `Options` say how files are read and written. The server passes each of the others to the
kernel as the keyword argument of that name, unless the op's plan has consumed it.
"""

from typing import Annotated, Literal, Self, cast, get_args

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from gridwarp.contract.formats import FlowFormat, Format
from gridwarp.contract.schema import Schema
from gridwarp.contract.spelling import Angles, Matrices, Points, SmallArray, read_fill, read_list

Mode = Literal["bilinear", "nearest", "bicubic", "lanczos"]
ResizeMode = Literal[Mode, "area"]
Padding = Literal["zeros", "border", "reflection", "symmetric", "wrap", "constant"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "fp64"]
Layout = Literal[
    "HW", "HWC", "CHW", "NHW", "NHWC", "NCHW", "DHW", "DHWC", "CDHW", "NDHW", "NDHWC", "NCDHW"
]
Disparity = Literal["left", "right"]
VectorAxis = Literal["first", "last"]
FlowResize = Literal["scale", "keep"]
Reduce = Literal["average", "sum", "linear", "softmax", "max"]
SplatMode = Literal["bilinear", "nearest"]
VectorOrder = Literal["xy", "yx"]
Ties = Literal["even", "up"]
Subsampling = Literal["420", "422", "444"]
Estimate = Literal["similarity", "affine", "perspective"]
Fit = Literal["stretch", "contain", "cover", "pad"]
Flip = Literal["x", "y", "xy"]
CameraModel = Literal["pinhole", "fisheye"]
CameraResize = Literal["scale"]
StereoSide = Literal["left", "right"]
MapUnits = Literal["pixels", "st"]
Colorspace = Literal["srgb"]
Backend = Literal["auto", "triton", "cpu", "reference"]

MAX_SIDE = 2**29
MAX_FEATHER = 1024

Paddings = Annotated[tuple[Padding, ...], BeforeValidator(read_list)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(read_list)]
Fill = Annotated[tuple[float, ...] | str, BeforeValidator(read_fill)]
FiniteNumbers = Annotated[tuple[FiniteFloat, ...], BeforeValidator(read_list)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Channels = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(read_list), Field(min_length=1)]
Scales = Annotated[
    tuple[Annotated[FiniteFloat, Field(gt=0, le=MAX_SIDE)], ...],
    BeforeValidator(read_list),
    Field(min_length=1, max_length=3),
]

_NODATA = "A value, or nan: pixels whose channels all have it are left out. Default: a TIFF's own."
_SIZE_OR_SCALE = "Give `width`, `height`, `depth` or several of them, or else `scale`"
_ANTIALIAS = "Filters each pixel over its footprint where the image shrinks. `nearest` never does."
RETURN_MATRIX = "Adds the entry `matrix`: N×3×3, from the image's pixel centres to the result's."


class FieldOptions(Schema):
    """What settles how a flow, map or grid is read, where its file leaves doubt."""

    field_key: str | None = None
    """Which array of an npz, safetensors or HDF5 file is the flow, map or grid."""
    vector_axis: VectorAxis | None = None
    """Where a flow, map or grid has its vectors, needed where its shape leaves doubt."""
    vector_order: VectorOrder | None = None
    """`yx` if a field's components are reversed, as in scikit-image. Left out, it is `xy`."""
    field_nodata: float | None = None
    """A vector whose components all have this value is unknown."""
    map_units: MapUnits | None = None
    """`st` for an ST map: 0 to 1 between the image's outer edges, with t up. Left out, `pixels`."""


class FlowViewOptions(FieldOptions):
    """Options of `flow-view`: hue shows a vector's direction, and saturation its length."""

    max_flow: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The length, in pixels, that is drawn fully saturated. Left out, it is the longest."""
    disparity: Disparity | None = None
    """Reads a one-channel field as disparity: `left` is u = -d, `right` is u = d."""


class Options(FieldOptions):
    """What every op takes: how to read its files and how to write the result."""

    precision: Precision = "auto"
    """The dtype of a tensor, TIFF or EXR result; `auto` keeps the image's."""
    format: Format | None = None
    """The result's format. Left out: the image's, or PNG for HEIC, AVIF, BMP and a still GIF."""
    quality: Annotated[int, Field(ge=1, le=100)] = 95
    """JPEG or AVIF quality, 1 to 100. WebP is lossless unless this is given."""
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
    linear_light: bool = False
    """Filters light rather than coded values, by the file's transfer curve, or else sRGB's."""
    colorspace: Colorspace | None = None
    """`srgb` converts the image's colours from its profile or its colour tags."""
    image_key: str | None = None
    """Which array of an npz or safetensors file is the image, where it holds several."""
    subsampling: Subsampling | None = None
    """How coarse a JPEG's or an AVIF's chroma is. Left out, it is 420."""
    out_layout: Layout | None = None
    """The axes of a tensor result. Repeated images of one size are stacked along its N."""
    channels: Channels | None = None
    """Picks and orders the result's channels: 2,1,0 turns RGB into BGR."""
    mean: FiniteNumbers | None = None
    """Subtracted from the result, in the image's own scale: one value, or one per channel."""
    std: FiniteNumbers | None = None
    """Divides the result, after `mean`: one value, or one per channel."""

    @field_validator("std")
    @classmethod
    def _check_std(cls, value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if value and 0 in value:
            raise ValueError("it holds a 0, and the result is divided by it")
        return value

    @property
    def normalises(self) -> bool:
        return self.mean is not None or self.std is not None

    @property
    def returns_matrix(self) -> bool:
        """Whether the op has the option `return_matrix`, and it is set."""
        return False

    @property
    def tensor_format(self) -> Format | None:
        """The default `format`, where other options call for a tensor."""
        if self.returns_matrix:
            return "npz"
        if self.out_layout or self.normalises:
            return "npz" if self.mask else "npy"
        return None

    def result_format(self, image_format: str | None, is_animated: bool = False) -> Format:
        """Choose the result's format, which by default is the image's if that can be written.

        AVIF is slow to write and GIF has few colours, so their stills become PNG.
        """
        is_kept = image_format in get_args(Format) and image_format not in ("avif", "gif")
        own = cast(Format, image_format) if is_kept or is_animated else "png"
        return self.format or self.tensor_format or own

    @field_validator("range")
    @classmethod
    def _check_range(cls, value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if value is not None and not (len(value) == 2 and value[0] < value[1]):
            raise ValueError("give two numbers, lo,hi, with lo below hi")
        return value

    @property
    def copies_pixels(self) -> bool:
        """Whether each pixel of the result is one of the image's, never a mix of several."""
        return False

    @property
    def keeps_labels(self) -> bool:
        """Whether the result of a label map holds only its labels, never a blend of them."""
        return self.copies_pixels

    @property
    def adds_pixels(self) -> bool:
        """Whether the result is a plain sum, which may be beyond the range of the image."""
        return False

    @property
    def leaves_pages_open(self) -> bool:
        """Whether the call would fit a batch of pages as well as it fits a volume."""
        return False

    def nodata_or(self, in_file: float | None) -> float | None:
        """Give `nodata`, or else the file's own value. None for an op that has no holes."""
        return None


class PaddedOptions(Options):
    """What the ops whose coordinates may leave the image have in common."""

    padding: Annotated[Paddings, Field(min_length=1, max_length=3)] | None = None
    """What lies beyond the edge: one value, or one per axis with x first. Left out, `fill` does."""
    fill: Fill = (0.0,)
    """For unknown coordinates and beyond the edge: a value, one per channel, or like #ff0000."""
    deterministic: bool = False
    """Makes splats and gradients repeat bit for bit, at some cost in speed."""


class SamplingOptions(PaddedOptions):
    """What the ops that sample the image at computed coordinates have in common."""

    mode: Mode = "bilinear"
    """The interpolation filter. A NIfTI label map takes `nearest` unless told otherwise."""
    antialias: bool = False
    """Filters each pixel over its footprint where the field shrinks the image. Not for volumes."""
    ties: Ties = "even"
    """How `nearest` rounds a half: to `even` as PyTorch does, or `up` as ITK does."""
    nodata: float | None = Field(None, description=_NODATA)

    @property
    def copies_pixels(self) -> bool:
        return self.mode == "nearest"

    def nodata_or(self, in_file: float | None) -> float | None:
        return in_file if self.nodata is None else self.nodata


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

    fill: Fill = (0.0,)
    """For where nothing landed: a value, one per channel, or a colour like #ff0000."""
    mode: SplatMode = "bilinear"
    """How a pixel is shared among those around the place where it lands."""
    reduce: Reduce = "average"
    """How pixels that land together combine. `linear`, `softmax` and `max` need a `weight`."""

    @property
    def keeps_labels(self) -> bool:
        return self.reduce == "max"  # The others mix what lands together, even under `nearest`.

    @property
    def adds_pixels(self) -> bool:
        return self.reduce == "sum"


class RemapOptions(SamplingOptions):
    """Options of `remap`: the map holds each output pixel's (x, y[, z]) in the image."""


class GridSampleOptions(SamplingOptions):
    """Options of `grid_sample`: the grid holds (x, y[, z]) from -1 to 1, as in PyTorch."""

    align_corners: bool = False
    """Whether -1 and 1 are the centres of the edge pixels rather than their outer edges."""


class PastingOptions(SamplingOptions):
    """What the ops that can lay their result on the part `onto` have in common."""

    feather: Annotated[FiniteFloat, Field(ge=0, le=MAX_FEATHER)] = 0.0
    """With `onto`: over how many pixels each image's edges fade."""


class TransformOptions(PastingOptions):
    """Options of `transform`: an affine or perspective warp."""

    antialias: bool = Field(True, description=_ANTIALIAS)
    matrix: Matrices | None = None
    """2×3 or 3×3, from source to destination as in OpenCV; 3×4 or 4×4 for a volume; or N such."""
    points: Points | None = None
    """In place of `matrix`: [N×]K×2 points in the image, such as landmarks or a page's corners."""
    to_points: Points | None = None
    """[N×]K×2: where `points` go in the result."""
    estimate: Estimate | None = None
    """The kind of matrix that is fitted. Left out, 4 points mean perspective, others similarity."""
    rotate: Angles | None = None
    """In place of `matrix`: degrees counter-clockwise about the centre, or N such angles."""
    flip: Flip | None = None
    """In place of `matrix`: mirrors the image along these axes, before `rotate`."""
    expand: bool = False
    """With `rotate`: makes the result large enough to hold all of the image."""
    inverse: bool = False
    """Whether the matrix leads from destination to source instead."""
    width: Side | None = None
    """The result's width. Left out, it is the image's."""
    height: Side | None = None
    """The result's height. Left out, it is the image's."""
    depth: Side | None = None
    """The result's depth, for a volume. Left out, it is the volume's."""
    return_matrix: bool = Field(False, description=RETURN_MATRIX)

    @property
    def returns_matrix(self) -> bool:
        return self.return_matrix

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        ways = self.matrix is not None, self.points is not None, self.turns
        if sum(ways) != 1 or (self.points is None) != (self.to_points is None):
            raise ValueError(
                "Give `matrix`, or else `points` and `to_points`, or else `rotate` or `flip`"
            )
        if self.matrix is None and self.inverse:
            cure = "Negate `rotate`" if self.turns else "Swap `points` and `to_points`"
            raise ValueError(f"`inverse` is for a `matrix`. {cure} instead")
        if self.expand and not self.turns:
            raise ValueError("`expand` is for `rotate`. Give a `width` and a `height` instead")
        return self

    @property
    def turns(self) -> bool:
        return self.rotate is not None or self.flip is not None


class ReprojectOptions(PastingOptions):
    """Options of `reproject`: by default, the same camera without its distortion."""

    antialias: bool = Field(True, description=_ANTIALIAS)
    model: CameraModel | None = None
    """Whose four distortion coefficients a calibration has, if it does not say."""
    side: StereoSide | None = None
    """Which camera of a stereo calibration."""
    camera_name: Annotated[str, Field(max_length=256)] | None = None
    """Picks one of a file's cameras, such as `cam1`. A file with several needs it, or `side`."""
    camera_resize: CameraResize | None = None
    """`scale` if the calibration was made at another resolution, and states its size."""
    fov: Annotated[FiniteFloat, Field(gt=0, lt=180)] | None = None
    """Makes the view a pinhole's, of so many degrees across."""
    width: Side | None = None
    """The view's width. Given alone, it keeps the aspect."""
    height: Side | None = None
    """The view's height. Given alone, it keeps the aspect."""
    yaw: FiniteFloat = 0.0
    """Degrees by which the view turns right."""
    pitch: FiniteFloat = 0.0
    """Degrees by which it then turns up."""
    roll: FiniteFloat = 0.0
    """Degrees by which it then turns clockwise."""
    rotation: SmallArray | None = None
    """In place of those angles: 3×3, as OpenCV's R; or N such."""


class Sizes(Schema):
    """Give any of `width`, `height` and `depth`, or else `scale`."""

    width: Side | None = None
    """The result's width. Given alone, it keeps the aspect."""
    height: Side | None = None
    """The result's height. Given alone, it keeps the aspect."""
    depth: Side | None = None
    """The result's depth, for a volume. Given alone, it keeps the aspect."""
    scale: Scales | None = None
    """Multiplies the sides, in place of a size: one factor, or one per axis with x first."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.scale and any((self.width, self.height, self.depth)):
            raise ValueError(_SIZE_OR_SCALE)
        return self


class ResizeOptions(Sizes, Options):
    """Options of `resize`."""

    boxes: SmallArray | None = None
    """[N×]4: the left, top, right and bottom edges of what is resized, in pixels."""
    fit: Fit = "stretch"
    """For another shape than the image's: fit inside it, `cover` it with the middle, or `pad`."""
    fill: Fill = (0.0,)
    """For `fit=pad` and boxes beyond the edge: a value, one per channel, or like #ff0000."""
    upscale: bool = True
    """Whether a smaller image is enlarged. If not, it keeps its size."""
    mode: ResizeMode = "bilinear"
    """The interpolation filter. A NIfTI label map takes `nearest` unless told otherwise."""
    antialias: bool = True
    """Widens the filter when shrinking, as Pillow does."""
    align_corners: bool = False
    """Whether the centres of the corner pixels stay put rather than their outer edges."""
    deterministic: bool = False
    """Accepted as for the other ops. A resize and its gradient always repeat bit for bit."""
    shrink_on_load: bool = False
    """Decodes a JPEG at a fraction of its size: a quicker thumbnail, with slightly other pixels."""
    spacing: Scales | None = None
    """For a NIfTI image, in place of a size: millimetres between voxels, one or one per axis."""
    nodata: float | None = Field(None, description=_NODATA)
    return_matrix: bool = Field(False, description=RETURN_MATRIX)

    @property
    def copies_pixels(self) -> bool:
        return self.mode == "nearest"

    def nodata_or(self, in_file: float | None) -> float | None:
        return in_file if self.nodata is None else self.nodata

    @property
    def has_regions(self) -> bool:
        """Whether it takes or fills less than a whole image."""
        return self.boxes is not None or self.fit != "stretch"

    @property
    def leaves_pages_open(self) -> bool:
        return not (self.layout or self.depth or len(self.scale or ()) == 3)

    @property
    def returns_matrix(self) -> bool:
        return self.return_matrix

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if any((self.scale, self.width, self.height, self.depth)) == bool(self.spacing):
            raise ValueError(f"{_SIZE_OR_SCALE}, or for a scan `spacing`")
        if self.spacing and (self.align_corners or self.has_regions or not self.upscale):
            raise ValueError(
                "`spacing` is for the whole scan: leave out `align_corners`, `boxes`, `fit`, "
                "`upscale`"
            )
        if self.align_corners and self.mode in ("nearest", "area"):
            raise ValueError(f"`align_corners` needs bilinear, bicubic or lanczos, not {self.mode}")
        if self.align_corners and self.has_regions:
            raise ValueError("`align_corners` is for a whole image, without `boxes` or `fit`")
        return self


class FlowResultOptions(FieldOptions):
    """What the ops that give a flow take."""

    flow_scale: FiniteFloat = 1.0
    """Multiplies every vector that is read."""
    disparity: Disparity | None = None
    """Reads a one-channel field as disparity: `left` is u = -d, `right` is u = d."""
    format: FlowFormat | None = None
    """The result's format. Left out, it is npy, or NIfTI for a field in millimetres."""
    precision: Precision = "auto"
    """The dtype of a tensor result; `auto` is fp32, or fp64 for fp64."""
    store: bool = False
    """Stores the result as a field, and gives its id in place of a file."""

    @model_validator(mode="after")
    def _check_store(self) -> Self:
        if self.store and self.format:
            raise ValueError("`store` gives an id and no file. Leave `format` out")
        return self


class FlowResizeOptions(Sizes, FlowResultOptions):
    """Options of `flow_resize`. With no size, it only converts."""
