"""Each op's options: one definition for the SDK, the CLI and every transport."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from gridwarp._errors import InvalidInputError

Mode = Literal["bilinear", "nearest", "bicubic", "lanczos"]
ResizeMode = Literal[Mode, "area"]
Padding = Literal["zeros", "border", "reflection", "symmetric", "wrap", "constant"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "fp64"]
Format = Literal["png", "jpeg", "npy", "npz"]
Layout = Literal["HW", "HWC", "CHW", "NHWC", "NCHW"]
Disparity = Literal["left", "right"]

MAX_SIDE = 2**29


def _as_sequence(value: Any) -> Any:
    """Accept a list as a form spells it (`a,b`), a lone value, an array, or rows of a matrix."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return [value]
    return [item for row in value for item in (row if isinstance(row, list | tuple) else [row])]


_Paddings = Annotated[tuple[Padding, ...], BeforeValidator(_as_sequence)]
_Numbers = Annotated[tuple[float, ...], BeforeValidator(_as_sequence)]
_FiniteNumbers = Annotated[tuple[FiniteFloat, ...], BeforeValidator(_as_sequence)]
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Options(BaseModel):
    """What every op takes: how to read the image and how to write the result."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    precision: Precision = "auto"
    """The dtype of a tensor result; `auto` keeps the image's. Pictures are not affected."""
    format: Format | None = None
    """The result's format. Left out, it is the image's."""
    quality: Annotated[int, Field(ge=1, le=100)] = 95
    """JPEG quality, 1 to 100."""
    range: _FiniteNumbers | None = None
    """`lo,hi`: the values that become black and white when a float image becomes a picture."""
    mask: bool = False
    """Also return which pixels came from inside the image: an npz entry, or PNG alpha."""
    layout: Layout | None = None
    """The axes of a tensor image, needed where its shape leaves doubt."""

    @field_validator("range")
    @classmethod
    def _check_range(cls, value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if value is not None and not (len(value) == 2 and value[0] < value[1]):
            raise ValueError("give two numbers, lo,hi, with lo below hi")
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate form fields or keyword arguments. `None` and `""` count as left out.

        Raises:
            InvalidInputError: Its detail names each option at fault.
        """
        given = {name: value for name, value in values.items() if not _is_blank(value)}
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            known = ", ".join(sorted(cls.model_fields))
            raise InvalidInputError(
                f"Unknown option {unknown[0]!r}. The options here are: {known}.",
                code="unknown_field",
            )
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InvalidInputError(_explain(error), code="invalid_option") from None

    def to_form(self) -> dict[str, str]:
        """Spell the options that were given as form fields, which `parse` reads back."""
        given = self.model_dump(exclude_unset=True, exclude_none=True)
        return {name: spell(value) for name, value in given.items()}


class SamplingOptions(Options):
    """What the ops that sample the image at computed coordinates have in common."""

    mode: Mode = "bilinear"
    """The interpolation filter."""
    padding: Annotated[_Paddings, Field(min_length=1, max_length=2)] = ("zeros",)
    """What lies beyond the edge: one value, or one per axis with x first."""
    fill: Annotated[_Numbers, Field(min_length=1)] = (0.0,)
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

    matrix: _FiniteNumbers
    """6 or 9 numbers, row-major, from source to destination as in OpenCV."""
    inverse: bool = False
    """Whether the matrix leads from destination to source instead."""
    width: _Side | None = None
    """The result's width. Left out, it is the image's."""
    height: _Side | None = None
    """The result's height. Left out, it is the image's."""

    @field_validator("matrix")
    @classmethod
    def _check_matrix(cls, value: tuple[float, ...]) -> tuple[float, ...]:
        if len(value) not in (6, 9):
            raise ValueError(f"give 6 numbers (affine) or 9 (perspective), not {len(value)}")
        return value


class ResizeOptions(Options):
    """Options of `resize`: give `width`, `height` or both, or else `scale`."""

    width: _Side | None = None
    """The result's width. Without `height`, the aspect is kept."""
    height: _Side | None = None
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


def spell(value: object) -> str:
    """Write an option's value as a form field holds it."""
    if isinstance(value, tuple):
        return ",".join(map(spell, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value)


def _explain(error: ValidationError) -> str:
    # A list with a bad item also fails its length check; the first complaint is the useful one.
    sentences: dict[object, str] = {}
    for fault in error.errors():
        option = fault["loc"][0] if fault["loc"] else None
        message = fault["msg"].removeprefix("Value error, ")
        sentences.setdefault(option, f"Option `{option}`: {message}." if option else f"{message}.")
    return " ".join(sentences.values())
