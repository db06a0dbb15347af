"""Decide what a result will be before it is computed, then encode it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp._errors import InvalidInputError
from gridwarp._schemas import Options
from gridwarp_service._formats import (
    alpha,
    bitmaps,
    jpeg,
    layouts,
    npy,
    npz,
    png,
    raw,
    safetensors,
    tiff,
    writable,
)
from gridwarp_service._formats.inputs import Input
from gridwarp_service._formats.stored import Picture
from gridwarp_service._formats.writable import WRITABLE

_PRECISIONS: dict[str, np.dtype[Any]] = {
    "fp16": np.dtype(np.float16),
    "bf16": raw.BFLOAT16,
    "fp32": np.dtype(np.float32),
    "fp64": np.dtype(np.float64),
}
_FP16_MAX = 65_504
_PROFILE_SPACE = slice(16, 20)


@dataclass(frozen=True)
class Output(layouts.Strided):
    """The N×C×[D×]H×W result that a kernel must produce, and the file that it will become.

    Any strides can be encoded; these are the ones that need no copy.
    """

    format: str
    layout: str
    options: Options
    source_dtype: np.dtype[Any]
    """The image's, as it was sent."""
    final_dtype: np.dtype[Any]
    """What a premultiplied result becomes once it is straight; otherwise `dtype`."""
    is_premultiplied: bool
    picture: Picture
    turned_by: int

    @property
    def media_type(self) -> str:
        return WRITABLE[self.format].media_type

    @property
    def extension(self) -> str:
        """The usual ending of a file's name, with its dot."""
        return WRITABLE[self.format].extension

    def check_values(self, image: NDArray[Any]) -> None:
        """Refuse a decoded image whose integers the result's dtype would turn into infinities."""
        is_wide = self.source_dtype.name in ("uint16", "int32", "int64")
        if self.final_dtype != np.float16 or not is_wide:
            return
        if self.is_premultiplied:
            image = alpha.straight(np.moveaxis(image, 1, -1), _white(self.source_dtype))
        if image.max() > _FP16_MAX or image.min() < -_FP16_MAX:
            raise InvalidInputError(
                f"`precision=fp16` cannot hold the image's values beyond {_FP16_MAX:,}. Use fp32.",
                code="invalid_option",
            )

    def encode(self, result: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> bytes:
        """Write the result, and its N×[D×]H×W mask if one was asked for, as one file."""
        return b"".join(self.pieces(result, mask))

    def pieces(
        self, result: NDArray[Any], mask: NDArray[np.bool_] | None = None
    ) -> Sequence[bytes | memoryview]:
        """The same file in consecutive pieces, which may be views of `result` and `mask`."""
        image = layouts.to_layout(result, layouts.image_axes(self.layout), self.layout)
        if self.is_premultiplied:
            image = _cast(alpha.straight(image, _white(self.source_dtype)), self.final_dtype)
        if mask is not None and "N" not in self.layout:
            mask = mask[0]
        if WRITABLE[self.format].pixels:
            return [self._encode_pixels(image, mask)]
        if self.format == "npy":
            return npy.pieces(image)
        arrays = {"image": image} if mask is None else {"image": image, "mask": mask}
        return _archive(self.format, arrays)

    def _encode_pixels(self, pixels: NDArray[Any], mask: NDArray[np.bool_] | None) -> bytes:
        options, scale = self.options, self.source_dtype
        if options.range:
            pixels, scale = _stretch(pixels, *options.range), np.dtype(np.uint8)
        elif pixels.dtype == np.bool_ and (self.format != "tiff" or mask is not None):
            pixels, scale = pixels * np.uint8(255), np.dtype(np.uint8)

        # A TIFF can hold two or four channels of plain data; in the others the last is alpha.
        has_alpha = pixels.shape[-1] in (2, 4) and scale in (np.uint8, np.uint16)
        if mask is not None:
            pixels = alpha.with_mask(pixels, mask, None if has_alpha else _white(scale))
        picture = replace(self.picture, alpha=has_alpha or mask is not None)
        picture = replace(picture, profile=_profile_for(picture, pixels.shape[-1], self.format))

        if self.format == "jpeg":
            return jpeg.encode(pixels, options.quality, picture.profile)
        if self.format == "webp":
            quality = options.quality if "quality" in options.model_fields_set else None
            return bitmaps.encode_webp(pixels, quality, picture.profile)
        return (png.encode if self.format == "png" else tiff.encode)(pixels, picture)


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
    format = options.format or (image.format if image.format in WRITABLE else "png")
    batch = batch or image.batch
    writable.check(format, image, options, size, batch)
    pixels = WRITABLE[format].pixels

    if options.range:
        # Values that `range` will stretch must not be rounded on their way there.
        final = np.promote_types(image.file_dtype, np.float32)
    elif pixels and pixels.dtypes:
        final = image.file_dtype
    elif options.precision != "auto":
        final = _PRECISIONS[options.precision]
    else:
        final = image.file_dtype if dtype is None or dtype == image.dtype else dtype

    if pixels:
        layout = f"{layouts.spatial_axes(image.layout)}C"
    else:
        layout = image.layout if batch == 1 else f"N{image.layout.removeprefix('N')}"
    axes = layouts.image_axes(layout)
    extents = dict(zip(axes, (batch, image.channels, *size), strict=True))
    shape, strides = layouts.rearrange(tuple(extents[axis] for axis in layout), layout, axes)
    picture = image.stored.picture or Picture()
    return Output(
        image.dtype if image.is_premultiplied else final,
        shape,
        strides,
        format,
        layout,
        options,
        source_dtype=image.file_dtype,
        final_dtype=final,
        is_premultiplied=image.is_premultiplied,
        picture=picture if final == np.uint8 else replace(picture, palette=None),
        turned_by=image.turned_by,
    )


def encode_arrays(format: str, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Write named arrays as `npz` or `safetensors`."""
    return b"".join(_archive(format, arrays))


def reply_headers(outputs: Iterable[Output]) -> dict[str, str]:
    """What a reply says about how its images were read."""
    turns = [output.turned_by for output in outputs]
    return {"X-Exif-Orientation": ",".join(map(str, turns))} if set(turns) - {1} else {}


def _archive(format: str, arrays: Mapping[str, NDArray[Any]]) -> Sequence[bytes | memoryview]:
    return safetensors.pieces(arrays) if format == "safetensors" else [npz.encode(arrays)]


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


def _profile_for(picture: Picture, channels: int, format: str) -> bytes | None:
    """The ICC profile, if it describes the kind of colours that are being written."""
    is_colour = picture.palette is not None or format == "webp"
    space = {1: b"GRAY", 3: b"RGB "}.get(3 if is_colour else channels - picture.alpha)
    return picture.profile if picture.profile and picture.profile[_PROFILE_SPACE] == space else None
