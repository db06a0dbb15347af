"""Turn whatever the caller holds into a file or an array, losing nothing on the way."""

import io
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from gridwarp._files import encode_tensor
from gridwarp.contract.calls import TENSOR_DTYPES, TENSOR_MAX_RANK
from gridwarp.contract.errors import UnsupportedFormatError
from gridwarp.contract.options import FieldOptions

if TYPE_CHECKING:
    import PIL.Image
    import torch

Source: TypeAlias = Union[
    str, os.PathLike[str], bytes, NDArray[Any], "PIL.Image.Image", "torch.Tensor"
]

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_DEPTH = slice(24, 25)
_JPEG_WEBP_GIF_OR_BMP = re.compile(rb"\xff\xd8\xff|RIFF....WEBP|GIF8|BM", re.DOTALL)
_PIL_PICTURE_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_PIL_ARRAY_MODES = ("F", "I", "I;16B", "I;16L")


@dataclass(frozen=True)
class Upload:
    """One part of a call, with what the result should remember about its source."""

    content: bytes | NDArray[Any]
    """A copy, so that the caller may go on using the source."""
    picture_dtype: type[np.uint8 | np.uint16] | None = None
    """The depth of a picture, which tells what is white in a float result."""
    shape: tuple[int, ...] | None = None
    """The shape of an array or tensor."""
    bfloat16: bool = False
    """Whether the values were bf16, which travel as float32."""

    def as_file(self) -> "Upload":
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

    def __init__(self, id: str, upload: Upload, options: FieldOptions) -> None:
        self.id = id
        self._upload = upload
        self._options = options

    def __repr__(self) -> str:
        return f"<gridwarp.StoredField: {self.id}, {len(self._upload.content):,} bytes>"


def is_source(value: object) -> bool:
    """Whether this is one image or field, although it may well be iterable."""
    return (
        isinstance(value, str | os.PathLike | bytes | bytearray | memoryview | np.ndarray)
        or _is_instance(value, "torch", "Tensor")
        or _is_instance(value, "PIL.Image", "Image")
    )


def to_upload(source: Source | Upload, part: str) -> Upload:
    if isinstance(source, Upload):
        return source
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).read_bytes())
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(bytes(source))
    if isinstance(source, np.ndarray):
        return _from_array(source, part)
    if _is_instance(source, "torch", "Tensor"):
        return _from_tensor(source, part)
    if _is_instance(source, "PIL.Image", "Image"):
        return _from_pil(source, part)
    raise TypeError(
        f"`{part}` must be a path, bytes, a PIL image, a NumPy array or a torch tensor, "
        f"not {type(source).__name__}."
    )


def _is_instance(value: object, module: str, name: str) -> bool:
    # Whoever holds such a value has imported its module, so we never have to.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _from_file(content: bytes) -> Upload:
    if content.startswith(_PNG_SIGNATURE):
        return Upload(content, np.uint16 if content[_PNG_DEPTH] == b"\x10" else np.uint8)
    return Upload(content, np.uint8 if _JPEG_WEBP_GIF_OR_BMP.match(content) else None)


def _from_array(array: NDArray[Any], part: str, *, bfloat16: bool = False) -> Upload:
    if array.dtype.name == "bfloat16":
        array, bfloat16 = array.astype(np.float32), True
    if array.dtype.hasobject:
        raise UnsupportedFormatError(f"`{part}` is an array of objects. Send one of numbers.")
    upload = Upload(array, shape=array.shape, bfloat16=bfloat16)
    is_plain = array.dtype.name in TENSOR_DTYPES and array.dtype.isnative
    if is_plain and array.ndim <= TENSOR_MAX_RANK and array.size and not np.isfortran(array):
        return replace(upload, content=np.array(array, order="C"))
    return upload.as_file()  # npy describes what a gRPC `Tensor` cannot.


def _from_tensor(tensor: Any, part: str) -> Upload:
    bfloat16 = str(tensor.dtype) == "torch.bfloat16"
    array = (tensor.float() if bfloat16 else tensor).numpy(force=True)
    return _from_array(array, part, bfloat16=bfloat16)


def _from_pil(image: Any, part: str) -> Upload:
    if image.mode in _PIL_ARRAY_MODES:
        return _from_array(np.asarray(image), part)
    if image.mode not in _PIL_PICTURE_MODES:
        raise UnsupportedFormatError(
            f"`{part}` is a PIL image in mode {image.mode}. Convert it to RGB or RGBA."
        )
    # PNG, unlike npy, keeps palette and transparency. Compressing would take longer than sending.
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=0)
    return _from_file(file.getvalue())
