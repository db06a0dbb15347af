"""NumPy's .npz: a ZIP archive of npy files."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from gridwarp_service.formats import npy
from gridwarp_service.formats._buffer_file import BufferFile
from gridwarp_service.formats._encoded import (
    DEFLATE_MAX_RATIO,
    Encoded,
    blaming_the_file,
    damaged,
    unsupported,
)
from gridwarp_service.formats._record import ArrayWriter, Entries, FileFormat

_CHUNK_BYTES = 1 << 20


def entries(data: memoryview, part: str) -> Entries:
    with _open(data, part) as archive:
        files = archive.infolist()
    if any(file.filename.endswith("/data.pkl") for file in files):
        raise unsupported(part, "a torch.save file, which is a pickle", npy.PICKLE_CURE)
    return {
        file.filename.removesuffix(".npy"): partial(_probe, data, file, part)
        for file in files
        if file.filename.endswith(".npy")
    }


def encode(arrays: Mapping[str, NDArray[Any]]) -> list[bytes]:
    """Write the arrays uncompressed and undated, so that equal arrays give equal bytes."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                stream.writelines(npy.pieces(array))
    return [file.getvalue()]


def _probe(data: memoryview, entry: zipfile.ZipInfo, part: str) -> Encoded:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        cure = "Write it with numpy.savez or numpy.savez_compressed"
        raise unsupported(part, "an archive with a compression that NumPy does not use", cure)
    ratio = DEFLATE_MAX_RATIO if entry.compress_type == zipfile.ZIP_DEFLATED else 1
    if entry.file_size > len(data) * ratio:
        raise damaged(part, "npz", f"it is too short to hold {entry.file_size:,} bytes")
    with _open(data, part) as archive, archive.open(entry) as stream:
        header = npy.read_header(stream.read(npy.MAX_HEADER_BYTES), entry.file_size, part)

    def decode(out: memoryview) -> None:
        with _open(data, part) as archive, archive.open(entry) as stream:
            stream.read(header.length)
            for start in range(0, len(out), _CHUNK_BYTES):
                chunk = out[start : start + _CHUNK_BYTES]
                values = stream.read(len(chunk))
                if len(values) < len(chunk):
                    raise damaged(part, "npz", "its array ends early")
                chunk[:] = values
        header.make_native(out)

    return Encoded("npz", header.native_dtype, header.shape, decode, order=header.order)


@contextmanager
def _open(data: memoryview, part: str) -> Iterator[zipfile.ZipFile]:
    with blaming_the_file(part, "npz"), zipfile.ZipFile(BufferFile(data)) as archive:
        yield archive


FORMAT = FileFormat(
    "npz", rb"PK", entries, ArrayWriter(encode, is_in_place=False), holds_fields=True
)
