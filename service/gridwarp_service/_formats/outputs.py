"""Decide what a result will be before it is computed, then encode it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gridwarp._errors import InvalidInputError
from gridwarp._schemas import Options
from gridwarp_service._formats import jpeg, layouts, npy, npz, png
from gridwarp_service._formats.inputs import Input

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_PRECISIONS: dict[str, np.dtype[Any]] = {
    "fp16": np.dtype(np.float16),
    "bf16": _BFLOAT16,
    "fp32": np.dtype(np.float32),
    "fp64": np.dtype(np.float64),
}
_FP16_MAX = 65_504


@dataclass(frozen=True)
class _Picture:
    """What a picture format can hold."""

    dtypes: tuple[str, ...]
    channels: tuple[int, ...]
    max_side: int


@dataclass(frozen=True)
class _Writable:
    media_type: str
    extension: str
    holds_mask: bool
    picture: _Picture | None = None


_WRITABLE: Mapping[str, _Writable] = {
    "png": _Writable(
        "image/png", ".png", True, _Picture(("bool", "uint8", "uint16"), (1, 2, 3, 4), png.MAX_SIDE)
    ),
    "jpeg": _Writable(
        "image/jpeg", ".jpg", False, _Picture(("bool", "uint8"), (1, 3), jpeg.MAX_SIDE)
    ),
    "npy": _Writable("application/x-npy", ".npy", False),
    "npz": _Writable("application/x-npz", ".npz", True),
}


@dataclass(frozen=True)
class Output(layouts.Strided):
    """The N×C×[D×]H×W result that a kernel must produce, and the file that it will become.

    Any strides can be encoded; these are the ones that need no copy.
    """

    format: str
    layout: str
    options: Options

    @property
    def media_type(self) -> str:
        return _WRITABLE[self.format].media_type

    @property
    def extension(self) -> str:
        """The usual ending of a file's name, with its dot."""
        return _WRITABLE[self.format].extension

    def check_values(self, image: NDArray[Any]) -> None:
        """Refuse a decoded image whose integers the result's dtype would turn into infinities."""
        if self.dtype != np.float16 or image.dtype.name not in ("uint16", "int32", "int64"):
            return
        if image.max() > _FP16_MAX or image.min() < -_FP16_MAX:
            raise InvalidInputError(
                f"`precision=fp16` cannot hold the image's values beyond {_FP16_MAX:,}. Use fp32.",
                code="invalid_option",
            )

    def encode(self, result: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> bytes:
        """Write the result, and its N×[D×]H×W mask if one was asked for, as one file."""
        if _WRITABLE[self.format].picture:
            pixels = _to_pixels(layouts.to_layout(result, "HWC"), self.options.range)
            if self.format == "jpeg":
                return jpeg.encode(pixels, self.options.quality)
            return png.encode(pixels if mask is None else _mask_into_alpha(pixels, mask[0]))

        image = layouts.to_layout(result, self.layout)
        if image.dtype == _BFLOAT16:
            image = image.astype(np.float32)
        if self.format == "npy":
            return npy.encode(image)
        if mask is None:
            return npz.encode({"image": image})
        return npz.encode({"image": image, "mask": mask if "N" in self.layout else mask[0]})


def plan_output(
    image: Input, options: Options, *, size: tuple[int, ...], batch: int | None = None
) -> Output:
    """Choose the result's format, dtype and strides, or refuse what the format cannot hold.

    Args:
        image: The image that the result comes from.
        options: `format`, `precision`, `mask`, `range` and `quality` are read.
        size: The result's ([depth,] height, width).
        batch: The result's N, where a field's makes it larger than the image's.
    """
    format = options.format or (image.format if image.format in _WRITABLE else "png")
    writable = _WRITABLE[format]
    batch = batch or image.batch
    if options.mask and not writable.holds_mask:
        other = "png" if writable.picture else "npz"
        raise _refusal(format, "a mask", f"Use `format={other}`, or leave `mask` out")

    if writable.picture:
        _check_picture(format, writable.picture, image, options, size, batch)
        layout = "HWC"
        # Values that `range` will stretch must not be rounded on their way there.
        dtype = np.promote_types(image.dtype, np.float32) if options.range else image.dtype
    else:
        if options.range:
            raise InvalidInputError(
                f"`range` scales values into a picture, and {format} keeps them as they are. "
                "Leave it out, or use `format=png`.",
                code="invalid_option",
            )
        layout = image.layout if batch == 1 else f"N{image.layout.removeprefix('N')}"
        dtype = _PRECISIONS.get(options.precision, image.dtype)

    axes = layouts.image_axes(layout)
    extents = dict(zip(axes, (batch, image.channels, *size), strict=True))
    shape, strides = layouts.rearrange(tuple(extents[axis] for axis in layout), layout, axes)
    return Output(dtype, shape, strides, format, layout, options)


def _check_picture(
    format: str,
    picture: _Picture,
    image: Input,
    options: Options,
    size: tuple[int, ...],
    batch: int,
) -> None:
    tensor = "`format=npz`" if options.mask else "`format=npy`"
    cure = f"Use {tensor}"
    if len(size) != 2:
        raise _refusal(format, "a volume", cure)
    if batch != 1:
        raise _refusal(format, f"a batch of {batch} images", cure)
    if image.channels not in picture.channels:
        raise _refusal(format, f"{image.channels} channels", cure)
    if max(size) > picture.max_side:
        raise _refusal(format, f"a side above {picture.max_side:,} pixels", cure)
    if image.dtype.name not in picture.dtypes and not options.range:
        raise InvalidInputError(
            f"`{image.part}` holds {image.dtype}, which {format} does not. Give `range=lo,hi`, "
            f"the values that become black and white, or use {tensor}.",
            code="range_required",
        )


def _refusal(format: str, what: str, cure: str) -> InvalidInputError:
    detail = f"The result's `format`, {format}, cannot hold {what}. {cure}."
    return InvalidInputError(detail, code="unwritable_result")


def _to_pixels(values: NDArray[Any], value_range: tuple[float, ...] | None) -> NDArray[Any]:
    if value_range:
        low, high = value_range
        with np.errstate(all="ignore"):
            scaled = (values - low) * (255 / (high - low))
        np.nan_to_num(scaled, copy=False)
        pixels: NDArray[np.uint8] = np.rint(scaled.clip(0, 255, out=scaled)).astype(np.uint8)
        return pixels
    return values * np.uint8(255) if values.dtype == np.bool_ else values


def _mask_into_alpha(pixels: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    height, width, channels = pixels.shape
    has_alpha = channels in (2, 4)
    out = np.empty((height, width, channels + (not has_alpha)), pixels.dtype)
    out[..., :channels] = pixels
    opacity = pixels[..., -1] if has_alpha else pixels.dtype.type(np.iinfo(pixels.dtype).max)
    np.multiply(mask, opacity, out=out[..., -1])
    return out
