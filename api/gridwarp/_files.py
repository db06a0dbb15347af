"""Read the files that a server replies with, and write the ones that a caller asks for."""

import io
import secrets
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp._errors import InvalidInputError
from gridwarp._pictures import to_pil
from gridwarp._schemas import Format

_SUFFIXES: dict[str, Format] = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".npy": "npy",
    ".npz": "npz",
}
_PNG_DEPTH = 24


def format_of(path: Path) -> Format:
    """The format that a file's name asks for."""
    try:
        return _SUFFIXES[path.suffix.lower()]
    except KeyError:
        detail = f"{path.name!r} names no format. End it in one of {', '.join(_SUFFIXES)}."
        raise InvalidInputError(detail, code="unwritable_result") from None


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that nobody ever finds half of it."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read_tensor(content: bytes, entry: str = "image") -> NDArray[Any]:
    """Read an npy file, or one entry of an npz file."""
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        return np.asarray(loaded[entry])


def read_picture(content: bytes) -> NDArray[Any]:
    """Read a PNG or a JPEG as H×W or H×W×C."""
    from PIL import JpegImagePlugin, PngImagePlugin

    # Not `Image.open`, which takes a result of 180 megapixels for a decompression bomb.
    if not content.startswith(b"\x89PNG"):
        return np.array(JpegImagePlugin.JpegImageFile(io.BytesIO(content)))
    image = PngImagePlugin.PngImageFile(io.BytesIO(content))
    if content[_PNG_DEPTH] == 16 and len(image.getbands()) > 1:
        return _read_deep_png(content)
    return np.array(image)


def encode_tensor(format: Format, image: NDArray[Any], mask: NDArray[Any] | None) -> bytes:
    file = io.BytesIO()
    if format == "npy":
        np.save(file, image)
    elif mask is None:
        np.savez(file, image=image)
    else:
        np.savez(file, image=image, mask=mask)
    return file.getvalue()


def encode_picture(format: Format, pixels: NDArray[Any], quality: int) -> bytes:
    """Write H×W×C pixels of 8 bits, or of 16 as a PNG."""
    if pixels.dtype == np.uint16:
        return _encode_deep_png(pixels)
    if format == "jpeg" and pixels.shape[2] not in (1, 3):
        detail = f"JPEG cannot hold {pixels.shape[2]} channels. Save the result as .png."
        raise InvalidInputError(detail, code="unwritable_result")
    file = io.BytesIO()
    to_pil(pixels).save(file, format, quality=quality, compress_level=1)
    return file.getvalue()


# Pillow cuts colour PNGs of 16 bits down to 8, so pypng handles those.


def _read_deep_png(content: bytes) -> NDArray[np.uint16]:
    import png

    width, height, rows, _ = png.Reader(bytes=content).read()
    return np.array(list(rows), np.uint16).reshape(height, width, -1)


def _encode_deep_png(pixels: NDArray[np.uint16]) -> bytes:
    import png

    height, width, channels = pixels.shape
    writer = png.Writer(
        width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=16, compression=1
    )
    file = io.BytesIO()
    writer.write_packed(file, (row.astype(">u2").tobytes() for row in pixels))
    return file.getvalue()
