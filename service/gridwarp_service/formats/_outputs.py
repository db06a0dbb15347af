"""Decide what a result will be before it is computed, then encode it."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Arrays, File
from gridwarp.contract.formats import Format
from gridwarp.contract.options import Options
from gridwarp_service.formats import _alpha, _layouts, _raw
from gridwarp_service.formats._encoded import Picture
from gridwarp_service.formats._inputs import Input
from gridwarp_service.formats._record import ArrayWriter, PictureWriter
from gridwarp_service.formats._registry import FORMATS

_PRECISIONS: dict[str, np.dtype[Any]] = {
    "fp16": np.dtype(np.float16),
    "bf16": _raw.BFLOAT16,
    "fp32": np.dtype(np.float32),
    "fp64": np.dtype(np.float64),
}
_FP16_MAX = 65_504
_PROFILE_SPACE = slice(16, 20)


@dataclass(frozen=True)
class Output(_layouts.Strided):
    """The N×C×[D×]H×W result that a kernel must produce, and the file that it will become.

    Any strides can be encoded; these are the ones that need no copy.
    """

    format: Format
    writer: PictureWriter | ArrayWriter
    layout: str
    options: Options
    source_dtype: np.dtype[Any]
    """The image's, as it was sent."""
    final_dtype: np.dtype[Any]
    """What a premultiplied result becomes once it is straight; otherwise `dtype`."""
    is_premultiplied: bool
    picture: Picture

    @property
    def is_widened(self) -> bool:
        """Whether its bf16 values are written as float32."""
        holds_bfloat16 = isinstance(self.writer, ArrayWriter) and self.writer.holds_bfloat16
        return self.dtype == _raw.BFLOAT16 and not holds_bfloat16

    @property
    def is_written_in_place(self) -> bool:
        """Whether encoding only puts a header before the values, and never touches them."""
        is_in_place = isinstance(self.writer, ArrayWriter) and self.writer.is_in_place
        return is_in_place and not (self.is_premultiplied or self.is_widened)

    @property
    def encoding_bytes(self) -> int:
        """The heap that the format's library takes, beyond a few copies of the result."""
        per_pixel = self.writer.heap_per_pixel if isinstance(self.writer, PictureWriter) else 0
        return per_pixel * self.shape[0] * math.prod(self.shape[2:])

    def check_values(self, image: NDArray[Any]) -> None:
        """Refuse a decoded image whose integers the result's dtype would turn into infinities."""
        is_wide = self.source_dtype.name in ("uint16", "int32", "int64")
        if self.final_dtype != np.float16 or not is_wide:
            return
        if self.is_premultiplied:
            image = _alpha.straight(np.moveaxis(image, 1, -1), _white(self.source_dtype))
        if image.max() > _FP16_MAX or image.min() < -_FP16_MAX:
            raise InvalidInputError(
                f"`precision=fp16` cannot hold the image's values beyond {_FP16_MAX:,}. Use fp32.",
                code="invalid_option",
            )

    def finish(self, result: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> Arrays:
        """What a kernel wrote as the caller gets it: `image` and `mask`, perhaps as views."""
        image = _layouts.to_layout(result, _layouts.image_axes(self.layout), self.layout)
        if self.is_premultiplied:
            image = _cast(_alpha.straight(image, _white(self.source_dtype)), self.final_dtype)
        if mask is None:
            return {"image": image}
        return {"image": image, "mask": mask if "N" in self.layout else mask[0]}

    def encode(self, arrays: Arrays) -> File:
        """Write a finished result, or gradients."""
        if isinstance(self.writer, ArrayWriter):
            return File(self.format, self.writer.encode(arrays))
        pixels, picture = self._as_picture(self.writer, arrays["image"], arrays.get("mask"))
        return File(self.format, [self.writer.encode(pixels, picture, self.options)])

    def _as_picture(
        self, writer: PictureWriter, pixels: NDArray[Any], mask: NDArray[np.bool_] | None
    ) -> tuple[NDArray[Any], Picture]:
        options, scale = self.options, self.source_dtype
        if options.range:
            pixels, scale = _stretch(pixels, *options.range), np.dtype(np.uint8)
        elif pixels.dtype == np.bool_ and (writer.dtypes or mask is not None):
            pixels, scale = pixels * np.uint8(255), np.dtype(np.uint8)

        # A TIFF can hold two or four channels of plain data; in the others the last is alpha.
        has_alpha = pixels.shape[-1] in (2, 4) and scale in (np.uint8, np.uint16)
        if mask is not None:
            pixels = _alpha.with_mask(pixels, mask, None if has_alpha else _white(scale))
        picture = replace(self.picture, alpha=has_alpha or mask is not None)
        return pixels, replace(picture, profile=_profile_for(picture, pixels.shape[-1], writer))


def plan_output(
    image: Input,
    options: Options,
    *,
    size: tuple[int, ...],
    batch: int | None = None,
    dtype: np.dtype[Any] | None = None,
) -> Output:
    """Choose the result's format, dtype and strides, or refuse what the format cannot hold.

    Args:
        image: The image that the result comes from.
        options: `format`, `precision`, `mask`, `range` and `quality` are read.
        size: The result's ([depth,] height, width).
        batch: The result's N, where a field's makes it larger than the image's.
        dtype: What `precision=auto` stands for, where that is not the image's dtype.
    """
    own = cast(Format, image.format) if FORMATS[image.format].writer else "png"
    format = options.format or own
    writer, batch = FORMATS[format].writer, batch or image.batch
    assert writer
    _check_writable(format, writer, image, options, size, batch)

    if options.range:
        # Values that `range` will stretch must not be rounded on their way there.
        final = np.promote_types(image.file_dtype, np.float32)
    elif isinstance(writer, PictureWriter) and writer.dtypes:
        final = image.file_dtype
    elif options.precision != "auto":
        final = _PRECISIONS[options.precision]
    else:
        final = image.file_dtype if dtype is None or dtype == image.dtype else dtype

    if isinstance(writer, PictureWriter):
        layout = f"{_layouts.spatial_axes(image.layout)}C"
    else:
        layout = image.layout if batch == 1 else f"N{image.layout.removeprefix('N')}"
    axes = _layouts.image_axes(layout)
    extents = dict(zip(axes, (batch, image.channels, *size), strict=True))
    shape, strides = _layouts.rearrange(tuple(extents[axis] for axis in layout), layout, axes)
    picture = image.encoded.picture or Picture()
    return Output(
        image.dtype if image.is_premultiplied else final,
        shape,
        strides,
        format,
        writer,
        layout,
        options,
        source_dtype=image.file_dtype,
        final_dtype=final,
        is_premultiplied=image.is_premultiplied,
        picture=picture if final == np.uint8 else replace(picture, palette=None),
    )


def _check_writable(
    format: str,
    writer: PictureWriter | ArrayWriter,
    image: Input,
    options: Options,
    size: tuple[int, ...],
    batch: int,
) -> None:
    if options.mask and not writer.holds_mask:
        other = "npz" if isinstance(writer, ArrayWriter) else "png"
        raise _refusal(format, "a mask", f"Use `format={other}`, or leave `mask` out")
    if isinstance(writer, ArrayWriter):
        if options.range:
            raise InvalidInputError(
                f"`range` scales values into a picture, and {format} keeps them as they are. "
                "Leave it out, or use `format=png`.",
                code="invalid_option",
            )
        return

    tensor = "`format=npz`" if options.mask else "`format=npy`"
    cure = f"Use {tensor}"
    if len(size) != 2 and not writer.holds_volume:
        raise _refusal(format, "a volume", f"{cure} or `format=tiff`")
    if batch != 1:
        raise _refusal(format, f"a batch of {batch} images", cure)
    if image.channels not in writer.channels:
        raise _refusal(format, f"{image.channels} channels", cure)
    if max(size) > writer.max_side:
        raise _refusal(format, f"a side above {writer.max_side:,} pixels", cure)
    if writer.dtypes and image.file_dtype.name not in writer.dtypes and not options.range:
        raise InvalidInputError(
            f"`{image.part}` holds {image.file_dtype}, which {format} does not. Give "
            f"`range=lo,hi`, the values that become black and white, or use {tensor}.",
            code="range_required",
        )


def _refusal(format: str, what: str, cure: str) -> InvalidInputError:
    detail = f"The result's `format`, {format}, cannot hold {what}. {cure}."
    return InvalidInputError(detail, code="unwritable_result")


def _white(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype in (np.uint8, np.uint16) else 1


def _cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Round floats, which may be overwritten, to `dtype`. Integers saturate, and NaN is 0."""
    if dtype.kind == "u":
        np.rint(np.minimum(np.fmax(values, 0, out=values), _white(dtype), out=values), out=values)
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def _stretch(values: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return _cast((values - low) * (255 / (high - low)), np.dtype(np.uint8))


def _profile_for(picture: Picture, channels: int, writer: PictureWriter) -> bytes | None:
    """The ICC profile, if it describes the kind of colours that are being written."""
    is_colour = picture.palette is not None or not writer.holds_grey
    space = {1: b"GRAY", 3: b"RGB "}.get(3 if is_colour else channels - picture.alpha)
    return picture.profile if picture.profile and picture.profile[_PROFILE_SPACE] == space else None
