"""Read the files that a server replies with, and encode the ones that a caller asks for."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract import npy
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import FILE_TYPES, AnyFormat, FlowFormat, Format, format_named
from gridwarp.contract.pictures import Picture, avif, exr, nifti
from gridwarp.contract.pictures.png import GREY, read_chunks

if TYPE_CHECKING:
    import PIL.Image

_SAFETENSORS_KINDS = {"F": "f", "I": "i", "U": "u"}
_PNG_DEPTH = 24


def format_of(path: Path, *, is_flow: bool = False) -> AnyFormat:
    """Give the format that a file's name asks for, or raise `InvalidInputError`."""
    formats: tuple[AnyFormat, ...] = get_args(FlowFormat if is_flow else Format)
    if format := format_named(path.name, formats):
        return format
    suffixes = ", ".join(dict.fromkeys(FILE_TYPES[each].suffix for each in formats))
    detail = f"{path.name!r} names no format. End it in one of {suffixes}."
    raise InvalidInputError(detail, code="unwritable_result")


def as_named(path: Path, format: AnyFormat, content: bytes) -> bytes:
    """Gzip or unzip a NIfTI file, as its name asks. Other formats are returned unchanged."""
    if format != "nifti" or not format_named(path.name, [format]):
        return content
    return nifti.packed(content, is_gzipped=path.suffix.lower() == ".gz")


def read_entries(content: bytes) -> dict[str, NDArray[Any]]:
    """Read the arrays of an npz or safetensors file."""
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = archive.namelist()
            return {
                each.removesuffix(".npy"): npy.view(archive.read(each)).copy() for each in names
            }
    import safetensors

    entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    return {name: _from_safetensors(**entry) for name, entry in entries}


def read_image(format: AnyFormat, content: bytes, entry: str = "image") -> NDArray[Any]:
    """Read a tensor in its own layout, or a picture as [N×][D×]H×W[×C]."""
    match format:
        case "npy":
            return npy.view(content).copy()
        case "npz" | "safetensors":
            return read_entries(content)[entry]
        case "tiff":
            import tifffile

            return tifffile.imread(io.BytesIO(content))
        case "nifti":
            return nifti.decode(content)
        case "avif":
            return avif.decode(content)
        case "exr":
            return exr.decode(content)
        case "png" if is_deep_colour(content) or _is_animated(content):
            import imagecodecs

            return imagecodecs.apng_decode(content)
    from PIL import ImageSequence

    image = open_picture(format, content)
    mode = ("RGBA" if image.has_transparency_data else "RGB") if format == "gif" else image.mode
    pages = ImageSequence.Iterator(image)
    first, *later = (np.array(each if each.mode == mode else each.convert(mode)) for each in pages)
    return np.stack([first, *later]) if later else first


def _is_animated(png: bytes) -> bool:
    kinds = (chunk.kind for chunk in read_chunks(memoryview(png)))
    return next(kind for kind in kinds if kind in (b"acTL", b"IDAT")) == b"acTL"


def is_deep_colour(png: bytes) -> bool:
    """Tell whether a PNG has 16 bits with colour or alpha, which Pillow would cut to 8."""
    depth, colour = png[_PNG_DEPTH : _PNG_DEPTH + 2]
    return depth == 16 and colour != GREY


def open_picture(format: AnyFormat, content: bytes) -> "PIL.Image.Image":
    """Open a PNG, JPEG, WebP or GIF without `Image.open`, which refuses over 180 megapixels."""
    from PIL import GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    match format:
        case "gif":
            return GifImagePlugin.GifImageFile(io.BytesIO(content))
        case "jpeg":
            return JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        case "webp":
            return WebPImagePlugin.WebPImageFile(io.BytesIO(content))
    return PngImagePlugin.PngImageFile(io.BytesIO(content))


def describe_picture(image: "PIL.Image.Image", known: Picture) -> Picture:
    """Add an image's alpha, profile and palette to what is known. The image may be changed."""
    palette = None
    if image.mode == "P":
        image.apply_transparency()
        palette = bytes(image.getpalette("RGBA") or ())
    has_alpha = "A" in image.getbands()
    return replace(known, alpha=has_alpha, profile=image.info.get("icc_profile"), palette=palette)


def as_its_writer_left_it(image: "PIL.Image.Image", known: Picture) -> Picture:
    """Update a GIF's or a WebP's tags. Its writer may add or drop alpha, and merge equal frames."""
    from PIL import ImageSequence

    known = replace(known, alpha=image.has_transparency_data, has_data_channels=False)
    if not known.timing:
        return known
    delays = [page.copy().info.get("duration", 0) for page in ImageSequence.Iterator(image)]
    if len(delays) == 1:
        return replace(known, timing=None, layout="HWC")
    return replace(known, timing=known.timing._replace(milliseconds=tuple(delays)))


def encode_tensor(format: AnyFormat, entries: Mapping[str, NDArray[Any]]) -> bytes:
    if format == "safetensors":
        import safetensors.numpy

        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in entries.items()})
    file = io.BytesIO()
    if format == "npy":
        np.save(file, next(iter(entries.values())))
    else:
        np.savez(file, **entries)  # type: ignore[arg-type]
    return file.getvalue()


def _from_safetensors(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    """Read one entry, with bf16 widened to float32. safetensors' NumPy reader refuses bf16."""
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    code = "?" if dtype == "BOOL" else f"<{_SAFETENSORS_KINDS[dtype[0]]}{int(dtype[1:]) // 8}"
    return np.frombuffer(data, code).reshape(shape).copy()
