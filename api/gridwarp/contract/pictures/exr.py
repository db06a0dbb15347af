"""Writes OpenEXR, losslessly, and reads its pixels.

An EXR holds linear light in which white is 1, with its colours multiplied by its alpha. So a
picture's levels are converted to that, and values that have no white are written as they are.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import colour, light
from gridwarp.contract.pictures.record import ExrTags, Picture, Writer

Window = tuple[int, int, int, int]
"""The first column and row, and the last, as EXR counts them."""
MAX_CHANNELS = 1024

_USUAL_NAMES = {1: "Y", 2: "RG", 3: "RGB", 4: "RGBA"}
_LONG_NAMES = {"RED": "R", "GREEN": "G", "BLUE": "B", "ALPHA": "A"}
_RANKS = {name: rank for rank, name in enumerate("RGBXYAZ")}
_MASK = "mask"


@np.errstate(all="ignore")  # What half cannot hold becomes infinite.
def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import OpenEXR

    tags, (height, width, channels) = picture.exr or ExrTags(), pixels.shape
    is_half = pixels.dtype.char in "eB?"
    if picture.white:
        pixels, tags = _as_light(pixels, picture), tags._replace(chromaticities=None)
    if picture.alpha and not picture.is_premultiplied and channels in (2, 4):
        pixels = np.concatenate([pixels[..., :-1] * pixels[..., -1:], pixels[..., -1:]], axis=-1)
    dtype = np.uint32 if pixels.dtype == np.uint32 else np.float16 if is_half else np.float32

    left, top, right, bottom = (0, 0, width - 1, height - 1)
    header: dict[str, Any] = {"displayWindow": ((left, top), (right, bottom))}
    if tags.is_cropped and np.any(is_used := pixels.any(axis=-1)):
        (left, right), (top, bottom) = (
            np.flatnonzero(np.any(is_used, axis))[[0, -1]].tolist() for axis in (0, 1)
        )
    header |= {"dataWindow": ((left, top), (right, bottom)), "compression": OpenEXR.PIZ_COMPRESSION}
    if tags.chromaticities:
        header["chromaticities"] = tags.chromaticities
    if dots := picture.resolution:
        header["pixelAspectRatio"] = min(max(dots.y / dots.x, 1e-5), 1e5)
    planes = np.moveaxis(pixels[top : bottom + 1, left : right + 1], -1, 0)
    names = _names_for(channels, picture.alpha, tags.channels)
    named = {k: np.ascontiguousarray(v, dtype) for k, v in zip(names, planes, strict=True)}
    OpenEXR.File(header, named).write(file := io.BytesIO())
    return file.getvalue()


def as_written(picture: Picture) -> Picture:
    """Describe the file that `encode` makes of a picture that has a white."""
    picture = replace(picture, white=None, profile=None, png_colour=colour.LINEAR, exr=ExrTags())
    return replace(picture, is_premultiplied=picture.alpha)


def _as_light(levels: NDArray[Any], picture: Picture) -> NDArray[np.float32]:
    colours, count = light.colours_of(picture, levels.shape[-1]), levels.shape[-1] - picture.alpha
    assert colours
    assert picture.white
    opacity = np.divide(levels[..., count:], picture.white, dtype=np.float32)
    return np.concatenate([colours.to_srgb_light(levels[..., :count], picture.white), opacity], -1)


def _names_for(channels: int, has_alpha: bool, own: Sequence[str]) -> Sequence[str]:
    """Name the channels as their file did, or as usual. A mask may have added one."""
    if len(own) == channels:
        return own
    colours = own if len(own) == channels - 1 else _USUAL_NAMES.get(channels - 1, "")
    if has_alpha and colours and _MASK not in colours:
        return [*colours, "A" if "".join(colours) in ("Y", "RGB") else _MASK]
    return _USUAL_NAMES.get(channels) or [f"C{index:04}" for index in range(channels)]


def _check(dtype: np.dtype[Any], picture: Picture, channels: int) -> None:
    """Refuse integers that floats would round, and those that may be numbers and not colours."""
    is_untagged = picture.white == 2**16 - 1 and not (picture.profile or picture.png_colour)
    is_colour = channels in (1, 3) or (channels in (2, 4) and not picture.has_data_channels)
    if picture.white and (is_untagged or not is_colour):
        raise InvalidInputError(
            "An EXR holds light from 0 to 1, and the image's integers may be data and not colours. "
            "Set `linear_light=true` if they are sRGB, or `std=1` to keep the numbers.",
            code="unwritable_result",
        )
    if dtype.name in ("int32", "int64", "uint64"):
        detail = f"An EXR cannot hold {dtype}. Set `precision=fp32`, or use `format=tiff`."
        raise InvalidInputError(detail, code="unwritable_result")


def split_name(name: str) -> tuple[str, str]:
    """Split a channel's name into its layer and its kind, such as `diffuse` and `R`."""
    layer, _, kind = name.rpartition(".")
    return layer, _LONG_NAMES.get(kind.upper(), kind.upper())


def in_order(names: Iterable[str]) -> list[str]:
    """Sort channels by layer, and in each as R, G, B, A. A file lists them by the alphabet."""

    def rank(name: str) -> tuple[object, ...]:
        layer, kind = split_name(name)
        return name == _MASK, layer, _RANKS.get(kind, len(_RANKS)), name

    return sorted(names, key=rank)


def read_parts(file: BinaryIO | io.RawIOBase) -> list[Any]:
    """Decode every part. The library leaves out those that are damaged."""
    import OpenEXR

    return list(OpenEXR.File(file, separate_channels=True).parts)


def place(pixels: NDArray[Any], window: Window, out: NDArray[Any], frame: Window) -> None:
    """Copy the pixels of a data window into the array of a frame, as far as the two overlap."""
    left, top = max(window[0], frame[0]), max(window[1], frame[1])
    right, bottom = max(min(window[2], frame[2]) + 1, left), max(min(window[3], frame[3]) + 1, top)

    def overlap(within: Window) -> tuple[slice, slice]:
        return np.s_[top - within[1] : bottom - within[1], left - within[0] : right - within[0]]

    out[overlap(frame)] = pixels[overlap(window)]


def decode(file: bytes) -> NDArray[Any]:
    """Read a file that `encode` wrote, as H×W[×C]."""
    [part] = read_parts(io.BytesIO(file))
    window, frame = (np.ravel(part.header[k]).tolist() for k in ("dataWindow", "displayWindow"))
    pixels = np.stack([part.channels[name].pixels for name in in_order(part.channels)], axis=-1)
    out = np.zeros((frame[3] + 1, frame[2] + 1, pixels.shape[2]), pixels.dtype)
    place(pixels, window, out, frame)
    return out[..., 0] if out.shape[2] == 1 else out


WRITER = Writer(
    encode,
    range(1, MAX_CHANNELS + 1),
    max_side=2**24,
    dtypes=None,
    holds_stacks=False,
    holds_orientation=False,
    premultiplies=True,
    heap_per_pixel=64,
    check=_check,
)
