"""Writes GIF through Pillow. Each frame gets its own 256 colours, and alpha is all or none."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import light
from gridwarp.contract.pictures.record import Picture, Writer

if TYPE_CHECKING:
    import PIL.Image

TICK_MILLISECONDS = 10
_CLEAR_INDEX, _MOST = 255, 2**16 - 1
_KEEP, _CLEAR = 1, 2


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    frames = pixels.reshape(-1, *pixels.shape[-3:])
    has_holes = picture.alpha and bool(pixels[..., -1].min() < 128)
    settings: dict[str, Any] = {"transparency": _CLEAR_INDEX} if has_holes else {}
    if timing := picture.timing:
        ticks = timing.in_ticks(TICK_MILLISECONDS, _MOST)
        settings["duration"] = [count * TICK_MILLISECONDS for count in ticks]
        settings["disposal"] = _CLEAR if has_holes else _KEEP
        if timing.plays != 1:  # A GIF counts the repeats.
            settings["loop"] = min(max(timing.plays - 1, 0), _MOST)
    first, *rest = (_indexed(frame, picture.alpha, has_holes) for frame in frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, optimize=False, **settings)
    return file.getvalue()


def _indexed(frame: NDArray[Any], has_alpha: bool, has_holes: bool) -> "PIL.Image.Image":
    from PIL import Image

    colours = frame[..., [0, 1, 2] if frame.shape[2] - has_alpha == 3 else [0, 0, 0]]
    if has_holes:
        colours[is_clear := frame[..., -1] < 128] = 0  # Hidden colours get no entries.
    image = Image.fromarray(colours).quantize(256 - has_holes)
    image.putpalette(bytes(image.getpalette() or ()).ljust(3 * 256, b"\0"))
    if has_holes:
        image.paste(_CLEAR_INDEX, mask=Image.fromarray(is_clear))
    return image


def _check(dtype: np.dtype[Any], picture: Picture, channels: int) -> None:
    if light.colours_of(picture, channels) is not light.srgb():
        raise InvalidInputError(
            "The image's colours are not sRGB, which a GIF cannot say, so they would look wrong. "
            "Set `colorspace=srgb`, or use `format=webp`.",
            code="unwritable_result",
        )


WRITER = Writer(
    encode,
    range(1, 5),
    max_side=_MOST,
    holds_grey=False,
    holds_animation=True,
    holds_orientation=False,
    heap_per_pixel=48,
    check=_check,
)
