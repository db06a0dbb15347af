"""Read the caller's images, fields and cameras into files or arrays, without loss."""

import io
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from gridwarp._results.files import describe_picture, encode_tensor
from gridwarp._results.result import Result, Traits
from gridwarp.contract.calls import TENSOR_DTYPES, TENSOR_MAX_RANK, UPRIGHT
from gridwarp.contract.chains import CAMERA_AS_TEXT, CAMERA_PARTS
from gridwarp.contract.errors import UnsupportedFormatError
from gridwarp.contract.options import FieldOptions, Options
from gridwarp.contract.pictures import Picture, Place, Resolution, tags, tiff, white_of
from gridwarp.contract.pictures.colour import PNG_UNIT
from gridwarp.contract.spelling import RANKS

if TYPE_CHECKING:
    import PIL.Image
    import torch

Source: TypeAlias = Union[
    str,
    os.PathLike[str],
    bytes,
    NDArray[Any],
    "PIL.Image.Image",
    "torch.Tensor",
    Result,
    "StoredField",
]
Calibration: TypeAlias = str | os.PathLike[str] | bytes | Mapping[str, Any]

_TENSOR_DTYPES = frozenset(np.dtype(name) for name in TENSOR_DTYPES if name != "bfloat16")
_ARRAY_FILES = (".npy", ".json", ".txt", ".csv", ".tsv")
_TIFF_WIDTH, _TIFF_HEIGHT = 256, 257
_PIL_PICTURE_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_PIL_ARRAY_MODES = ("F", "I", "I;16B", "I;16L")


@dataclass
class LoadedPart:
    """An image, field or camera that has been read, and is ready to send."""

    content: bytes | NDArray[Any]
    traits: Traits
    stored: "StoredField | None" = None
    """The handle that the caller gave for it, if any."""

    def as_file(self) -> "LoadedPart":
        if isinstance(self.content, bytes):
            return self
        return replace(self, content=encode_tensor("npy", {"image": self.content}))


class StoredField:
    """A flow, map or grid that a server holds, so that calls need not carry it.

    `store_field` creates these. The handle keeps a copy of the field, which any client uploads
    again when its server turns out not to have it.

    Attributes:
        id: The server's name for the field, a hash of its content: REST's `field_id`.
    """

    def __init__(self, id: str, file: LoadedPart, options: FieldOptions) -> None:
        self.id = id
        self._file = file
        self._options = options

    def __repr__(self) -> str:
        return f"<gridwarp.StoredField: {self.id}, {len(self._file.content):,} bytes>"


def is_source(value: object) -> bool:
    """Tell whether `value` is a single input, such as a path or an array, and not a series."""
    kinds = str, os.PathLike, bytes, bytearray, memoryview, np.ndarray, Result, StoredField, Mapping
    return (
        isinstance(value, kinds)
        or _is_instance(value, "torch", "Tensor")
        or _is_instance(value, "PIL.Image", "Image")
    )


def load_part(
    source: Source | Calibration | LoadedPart, part: str, *, copy: bool = True
) -> LoadedPart:
    """Read one input. With `copy`, the caller may change an array as soon as this returns."""
    if isinstance(source, LoadedPart):
        return source
    if isinstance(source, np.ndarray):
        return _from_array(source, part, copy)
    if isinstance(source, StoredField):
        return LoadedPart(source._file.content, source._file.traits, source)
    if isinstance(source, Result):
        return LoadedPart(*source._as_input())
    if part in CAMERA_PARTS and isinstance(source, Mapping):
        return _from_file(json.dumps(dict(source), default=lambda array: array.tolist()).encode())
    if part in CAMERA_PARTS and isinstance(source, str) and CAMERA_AS_TEXT.match(source):
        return _from_file(source.encode())
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).read_bytes())
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(bytes(source))
    if _is_instance(source, "torch", "Tensor"):
        return _from_tensor(source, part, copy)
    if _is_instance(source, "PIL.Image", "Image"):
        return _from_pil(source, part)
    raise TypeError(
        f"`{part}` must be a path, bytes, a PIL image, a NumPy array, a torch tensor or a result, "
        f"not {type(source).__name__}."
    )


def is_array_file(name: str, value: object) -> bool:
    """Tell whether an option such as `matrix` or `boxes` is given as the path of its file."""
    if name not in RANKS or not isinstance(value, str):
        return name in RANKS and isinstance(value, PurePath)
    return value.lower().endswith(_ARRAY_FILES) and "\n" not in value


def with_arrays_read(values: Mapping[str, Any]) -> dict[str, Any]:
    """Copy options, with the content of each file of matrices, points or boxes."""
    read = dict(values)
    for name in RANKS:
        if name in read and is_array_file(name, read[name]):
            read[name] = Path(read[name]).read_bytes()
    return read


def _is_instance(value: object, module: str, name: str) -> bool:
    # Whoever holds such a value has imported its module, so we never have to.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _from_file(content: bytes) -> LoadedPart:
    return LoadedPart(content, Traits.of_file(content))


def _from_array(
    array: NDArray[Any], part: str, copy: bool, *, bfloat16: bool = False
) -> LoadedPart:
    if array.dtype not in _TENSOR_DTYPES and array.dtype.name == "bfloat16":
        array, bfloat16 = array.astype(np.float32), True
    if array.dtype.hasobject:
        raise UnsupportedFormatError(f"`{part}` is an array of objects. Send one of numbers.")
    content: bytes | NDArray[Any]
    is_plain = array.dtype in _TENSOR_DTYPES and array.ndim <= TENSOR_MAX_RANK
    if is_plain and array.size and not np.isfortran(array):
        content = np.array(array, order="C", copy=copy or None)
    else:  # A gRPC `Tensor` cannot describe such an array, but an npy file can.
        content = encode_tensor("npy", {"image": array})
    traits = Traits(white=white_of(array.dtype), shape=array.shape, bfloat16=bfloat16)
    return LoadedPart(content, traits)


def _from_tensor(tensor: Any, part: str, copy: bool) -> LoadedPart:
    bfloat16 = str(tensor.dtype) == "torch.bfloat16"
    array = (tensor.float() if bfloat16 else tensor).numpy(force=True)
    return _from_array(array, part, copy, bfloat16=bfloat16)


def _from_pil(image: Any, part: str) -> LoadedPart:
    """Pack a PIL image's pixels as they are stored. Its orientation tag is kept for the result."""
    if image.mode not in (*_PIL_ARRAY_MODES, *_PIL_PICTURE_MODES):
        raise UnsupportedFormatError(
            f"`{part}` is a PIL image in mode {image.mode}. Convert it to RGB or RGBA."
        )
    image.load()  # That turns a TIFF upright, and takes its orientation away.
    orientation = image.getexif().get(tags.ORIENTATION)
    orientation = int(orientation) if orientation in range(2, 9) else UPRIGHT
    tagged = _read_tags_of_pil(image) if part in ("image", "labels", "onto") else Picture()
    needs_tiff = tagged.place or tagged.nodata is not None
    if needs_tiff or (image.mode in _PIL_ARRAY_MODES and tagged.resolution):
        picture = describe_picture(image.copy(), tagged)
        loaded = _from_file(tiff.encode(np.atleast_3d(image), picture, Options()))
    elif image.mode in _PIL_ARRAY_MODES:
        loaded = _from_array(np.asarray(image), part, copy=False)
    else:
        loaded = _from_file(_as_png(image, tagged.resolution))
    return replace(loaded, traits=loaded.traits._replace(orientation=orientation))


def _read_tags_of_pil(image: Any) -> Picture:
    x, y = map(float, np.broadcast_to(image.info.get("dpi", 1), 2))
    stored = getattr(image, "tag_v2", {})
    # `thumbnail` shrinks an image in place, and leaves its file's tags as they were.
    is_as_stored = image.size == (stored.get(_TIFF_WIDTH), stored.get(_TIFF_HEIGHT))
    return Picture(
        resolution=None if x == y == 1 else Resolution.of(x, y, 1),  # 1×1 means unknown.
        place=Place.read(stored.get) if is_as_stored else None,
        nodata=tiff.read_nodata(stored.get(tiff.GDAL_NODATA), is_fp32=image.mode == "F"),
    )


def _as_png(image: Any, resolution: Resolution | None) -> bytes:
    """Write a PNG, which unlike npy keeps a palette and transparency.

    It is left uncompressed, because compressing would take longer than sending.
    """
    from PIL import Image, PngImagePlugin

    info, chunks, exif = image.info, PngImagePlugin.PngInfo(), Image.Exif()
    for kind, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
        if key in info and "srgb" not in info:
            chunks.add(kind, np.rint(np.ravel(info[key]) * PNG_UNIT).astype(">u4").tobytes())
    if xmp := info.get("xmp"):
        chunks.add_itxt(tags.XMP_KEYWORD, xmp)
    exif.load(tags.exif_block(Picture(resolution=resolution), with_resolution=True))
    exif[tags.ORIENTATION] = 1  # This overrules any in the XMP.
    image.save(file := io.BytesIO(), "PNG", compress_level=0, pnginfo=chunks, exif=exif)
    return file.getvalue()
