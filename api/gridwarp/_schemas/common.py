"""The options that every op takes, and the types from which each op builds its own."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from gridwarp._errors import InvalidInputError
from gridwarp._schemas.spelling import choices_of, read_choice, read_list, read_name, spell, suggest

__all__ = [
    "MAX_SIDE",
    "Disparity",
    "FieldOptions",
    "FlowViewOptions",
    "Format",
    "Layout",
    "Mode",
    "Options",
    "Padding",
    "Precision",
    "ResizeMode",
    "Schema",
    "VectorAxis",
    "spell",
    "suggest",
]

Mode = Literal["bilinear", "nearest", "bicubic", "lanczos"]
ResizeMode = Literal[Mode, "area"]
Padding = Literal["zeros", "border", "reflection", "symmetric", "wrap", "constant"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "fp64"]
Format = Literal["png", "jpeg", "webp", "tiff", "npy", "npz", "safetensors"]
Layout = Literal["HW", "HWC", "CHW", "NHWC", "NCHW", "DHW", "DHWC", "CDHW", "NDHWC", "NCDHW"]
Disparity = Literal["left", "right"]
VectorAxis = Literal["first", "last"]

MAX_SIDE = 2**29

Paddings = Annotated[tuple[Padding, ...], BeforeValidator(read_list)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(read_list)]
FiniteNumbers = Annotated[tuple[FiniteFloat, ...], BeforeValidator(read_list)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Schema(BaseModel):
    """A set of options that is read from a form, however its author spelt them."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def takes(cls, name: str) -> bool:
        """Whether `parse` knows an option by this name."""
        return read_name(name) in cls.model_fields

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate form fields or keyword arguments. `None` and blank text count as left out.

        Raises:
            InvalidInputError: Its detail names each option at fault.
        """
        given: dict[str, Any] = {}
        for typed, value in values.items():
            if _is_blank(value):
                continue
            name = read_name(typed)
            if name not in cls.model_fields:
                raise InvalidInputError(
                    f"Unknown option {typed[:80]!r}.{suggest(typed, cls.model_fields)} "
                    f"The options here are: {', '.join(sorted(cls.model_fields))}.",
                    code="unknown_field",
                )
            if name in given:
                detail = f"Option `{name}` is given twice, once as {typed!r}. Keep one."
                raise InvalidInputError(detail, code="invalid_option")
            given[name] = value
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InvalidInputError(_explain(error), code="invalid_option") from None

    def to_form(self) -> dict[str, str]:
        """Spell the options that were given as form fields, which `parse` reads back."""
        given = self.model_dump(exclude_unset=True, exclude_none=True)
        return {name: spell(value) for name, value in given.items()}

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if choices := tuple(choices_of(annotation)):
            words = [read_choice(word, choices) for word in read_list(value)]
            return words[0] if len(words) == 1 else words
        return value.strip() if isinstance(value, str) else value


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


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _explain(error: ValidationError) -> str:
    # A list with a bad item also fails its length check; the first complaint is the useful one.
    sentences: dict[object, str] = {}
    for fault in error.errors():
        option = fault["loc"][0] if fault["loc"] else None
        message = fault["msg"].removeprefix("Value error, ")
        sentences.setdefault(option, f"Option `{option}`: {message}." if option else f"{message}.")
    return " ".join(sentences.values())
