"""The formats in which a result can be asked for."""

from typing import Literal, NamedTuple

Format = Literal["png", "jpeg", "webp", "tiff", "npy", "npz", "safetensors"]


class FileType(NamedTuple):
    """What files of one format are called."""

    media_type: str
    suffix: str
    other_suffixes: tuple[str, ...] = ()


# Add at the end: the numbers of the `.proto`'s `Format` are generated from this order.
FILE_TYPES: dict[Format, FileType] = {
    "png": FileType("image/png", ".png"),
    "jpeg": FileType("image/jpeg", ".jpg", (".jpeg",)),
    "webp": FileType("image/webp", ".webp"),
    "tiff": FileType("image/tiff", ".tiff", (".tif",)),
    "npy": FileType("application/x-npy", ".npy"),
    "npz": FileType("application/x-npz", ".npz"),
    "safetensors": FileType("application/x-safetensors", ".safetensors"),
}
BY_MEDIA_TYPE = {kind.media_type: format for format, kind in FILE_TYPES.items()}
BY_SUFFIX = {
    suffix: format
    for format, kind in FILE_TYPES.items()
    for suffix in (kind.suffix, *kind.other_suffixes)
}
GRADIENT_FORMATS: tuple[Format, ...] = ("npz", "safetensors")
