"""What each result format can hold, and the refusals for what it cannot."""

from collections.abc import Mapping
from dataclasses import dataclass

from gridwarp._errors import InvalidInputError
from gridwarp._schemas import Options
from gridwarp_service._formats import bitmaps, jpeg, png, tiff
from gridwarp_service._formats.inputs import Input


@dataclass(frozen=True)
class _Pixels:
    """The limits of a format that holds one image as pixels, with a mask as alpha."""

    channels: tuple[int, ...] | range
    max_side: int
    dtypes: tuple[str, ...] | None
    """None for all of them; `precision` then applies."""
    holds_volume: bool = False


@dataclass(frozen=True)
class Writable:
    media_type: str
    extension: str
    holds_mask: bool
    pixels: _Pixels | None = None


_EIGHT_BITS = ("bool", "uint8")
WRITABLE: Mapping[str, Writable] = {
    "png": Writable(
        "image/png", ".png", True, _Pixels(range(1, 5), png.MAX_SIDE, (*_EIGHT_BITS, "uint16"))
    ),
    "jpeg": Writable("image/jpeg", ".jpg", False, _Pixels((1, 3), jpeg.MAX_SIDE, _EIGHT_BITS)),
    "webp": Writable(
        "image/webp", ".webp", True, _Pixels(range(1, 5), bitmaps.WEBP_MAX_SIDE, _EIGHT_BITS)
    ),
    "tiff": Writable(
        "image/tiff", ".tiff", True, _Pixels(range(1, tiff.MAX_CHANNELS), 2**32 - 1, None, True)
    ),
    "npy": Writable("application/x-npy", ".npy", False),
    "npz": Writable("application/x-npz", ".npz", True),
    "safetensors": Writable("application/x-safetensors", ".safetensors", True),
}


def media_type(format: str) -> str:
    return WRITABLE[format].media_type


def check(format: str, image: Input, options: Options, size: tuple[int, ...], batch: int) -> None:
    """Refuse a result that `format` cannot hold."""
    pixels = WRITABLE[format].pixels
    if options.mask and not WRITABLE[format].holds_mask:
        other = "png" if pixels else "npz"
        raise _refusal(format, "a mask", f"Use `format={other}`, or leave `mask` out")
    if pixels is None:
        if options.range:
            raise InvalidInputError(
                f"`range` scales values into a picture, and {format} keeps them as they are. "
                "Leave it out, or use `format=png`.",
                code="invalid_option",
            )
        return

    tensor = "`format=npz`" if options.mask else "`format=npy`"
    cure = f"Use {tensor}"
    if len(size) != 2 and not pixels.holds_volume:
        raise _refusal(format, "a volume", f"{cure} or `format=tiff`")
    if batch != 1:
        raise _refusal(format, f"a batch of {batch} images", cure)
    if image.channels not in pixels.channels:
        raise _refusal(format, f"{image.channels} channels", cure)
    if max(size) > pixels.max_side:
        raise _refusal(format, f"a side above {pixels.max_side:,} pixels", cure)
    if pixels.dtypes and image.file_dtype.name not in pixels.dtypes and not options.range:
        raise InvalidInputError(
            f"`{image.part}` holds {image.file_dtype}, which {format} does not. Give "
            f"`range=lo,hi`, the values that become black and white, or use {tensor}.",
            code="range_required",
        )


def _refusal(format: str, what: str, cure: str) -> InvalidInputError:
    detail = f"The result's `format`, {format}, cannot hold {what}. {cure}."
    return InvalidInputError(detail, code="unwritable_result")
