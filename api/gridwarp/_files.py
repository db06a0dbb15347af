"""Read the files that a server replies with, and write the ones that a caller asks for."""

import io
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gridwarp._pictures import to_pil
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import BY_SUFFIX, FILE_TYPES, Format

if TYPE_CHECKING:
    import PIL.Image

_SAFETENSORS_KINDS = {"F": "f", "I": "i", "U": "u"}
_PNG_DEPTH = 24
_WEBP_MAX_SIDE = 16383


def format_of(path: Path) -> Format:
    """The format that a file's name asks for."""
    try:
        return BY_SUFFIX[path.suffix.lower()]
    except KeyError:
        suffixes = ", ".join(kind.suffix for kind in FILE_TYPES.values())
        detail = f"{path.name!r} names no format. End it in one of {suffixes}."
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


def read_entries(content: bytes) -> dict[str, NDArray[Any]]:
    """Read the arrays of an npz or safetensors file."""
    if content.startswith(b"PK\x03\x04"):
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            return dict(archive)
    import safetensors

    entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    return {name: _from_safetensors(**entry) for name, entry in entries}


def read_image(format: Format, content: bytes) -> NDArray[Any]:
    """Read a tensor in its own layout, or a picture as [D×]H×W[×C]."""
    match format:
        case "npy":
            return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
        case "npz" | "safetensors":
            return read_entries(content)["image"]
        case "tiff":
            import tifffile

            return tifffile.imread(io.BytesIO(content))
    image = open_picture(format, content)
    return _read_deep_png(content) if image is None else np.array(image)


def open_picture(format: Format, content: bytes) -> "PIL.Image.Image | None":
    """Open a PNG, JPEG or WebP with its palette and profile, unless it is too deep for Pillow."""
    from PIL import JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    # Not `Image.open`, which takes a result of 180 megapixels for a decompression bomb.
    match format:
        case "jpeg":
            return JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        case "webp":
            return WebPImagePlugin.WebPImageFile(io.BytesIO(content))
    image = PngImagePlugin.PngImageFile(io.BytesIO(content))
    return None if content[_PNG_DEPTH] == 16 and len(image.getbands()) > 1 else image


def encode_tensor(format: Format, entries: Mapping[str, NDArray[Any]]) -> bytes:
    if format == "safetensors":
        import safetensors.numpy

        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in entries.items()})
    file = io.BytesIO()
    if format == "npy":
        np.save(file, entries["image"])
    else:
        np.savez(file, **entries)  # type: ignore[arg-type]
    return file.getvalue()


def encode_tiff(pixels: NDArray[Any], profile: bytes | None) -> bytes:
    """Write [D×]H×W×C values of any dtype, a page for each step in depth."""
    import tifffile

    channels = pixels.shape[-1]
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        pixels[..., 0] if channels == 1 else pixels,
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        iccprofile=profile,
    )
    return file.getvalue()


def encode_picture(
    format: Format, pixels: NDArray[Any], quality: int | None = None, profile: bytes | None = None
) -> bytes:
    """Write H×W×C pixels of 8 bits, or of 16 as a PNG. WebP is lossless without a `quality`."""
    if pixels.dtype == np.uint16:
        return _encode_deep_png(pixels)
    if format == "jpeg" and pixels.shape[2] not in (1, 3):
        detail = f"JPEG cannot hold {pixels.shape[2]} channels. Save the result as .png."
        raise InvalidInputError(detail, code="unwritable_result")
    if format == "webp" and max(pixels.shape[:2]) > _WEBP_MAX_SIDE:
        detail = f"WebP cannot hold a side above {_WEBP_MAX_SIDE:,}. Save the result as .png."
        raise InvalidInputError(detail, code="unwritable_result")
    settings: dict[str, Any] = {"compress_level": 1, "lossless": quality is None, "exact": True}
    file = io.BytesIO()
    to_pil(pixels).save(file, format, quality=quality or 95, icc_profile=profile, **settings)
    return file.getvalue()


def _from_safetensors(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    """safetensors' own NumPy reader refuses bf16, which is the upper half of a float32."""
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    code = "?" if dtype == "BOOL" else f"<{_SAFETENSORS_KINDS[dtype[0]]}{int(dtype[1:]) // 8}"
    return np.frombuffer(data, code).reshape(shape).copy()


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
