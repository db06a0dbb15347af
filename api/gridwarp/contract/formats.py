"""The formats in which a result can be asked for."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Format = Literal[
    "png", "jpeg", "webp", "avif", "gif", "tiff", "exr", "npy", "npz", "safetensors", "nifti"
]
FlowFormat = Literal["npy", "npz", "safetensors", "flo", "pfm", "kitti", "nifti"]
AnyFormat = Format | FlowFormat

GZIP = b"\x1f\x8b"


class FileType(NamedTuple):
    """The media type and the file suffixes of one format."""

    media_type: str
    suffix: str
    other_suffixes: tuple[str, ...] = ()


# Add at the end: the numbers of the `.proto`'s `Format` are generated from this order.
FILE_TYPES: dict[AnyFormat, FileType] = {
    "png": FileType("image/png", ".png"),
    "jpeg": FileType("image/jpeg", ".jpg", (".jpeg",)),
    "webp": FileType("image/webp", ".webp"),
    "tiff": FileType("image/tiff", ".tiff", (".tif",)),
    "npy": FileType("application/x-npy", ".npy"),
    "npz": FileType("application/x-npz", ".npz"),
    "safetensors": FileType("application/x-safetensors", ".safetensors"),
    "flo": FileType("application/x-flo", ".flo"),
    "pfm": FileType("image/x-portable-floatmap", ".pfm"),
    "kitti": FileType("image/png", ".png"),
    "nifti": FileType("application/x-nifti", ".nii", (".nii.gz",)),
    "avif": FileType("image/avif", ".avif"),
    "exr": FileType("image/x-exr", ".exr"),
    "gif": FileType("image/gif", ".gif"),
}
# png and kitti share a media type. Reversing lets the first one, png, win.
BY_MEDIA_TYPE = {kind.media_type: format for format, kind in reversed(FILE_TYPES.items())}
PICTURE_FORMATS: tuple[Format, ...] = ("png", "jpeg", "webp", "avif", "gif", "tiff", "exr", "nifti")
ARCHIVE_FORMATS: tuple[Format, ...] = ("npz", "safetensors")
"""Those that hold several arrays, each under a name."""


def suffix_of(format: AnyFormat, is_gzipped: bool) -> str:
    """Give the suffix for a result's file. Only NIfTI has a gzipped form."""
    return FILE_TYPES[format].suffix + ".gz" * (is_gzipped and format == "nifti")


def format_named(name: str, among: Iterable[AnyFormat] = FILE_TYPES) -> AnyFormat | None:
    """Find the format whose suffix a file's name ends in, if any."""
    suffixes = {each: (FILE_TYPES[each].suffix, *FILE_TYPES[each].other_suffixes) for each in among}
    return next((each for each, ends in suffixes.items() if name.lower().endswith(ends)), None)
