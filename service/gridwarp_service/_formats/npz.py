"""NumPy's .npz: a ZIP archive of npy files."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from gridwarp_service._formats import npy
from gridwarp_service._formats.stored import Stored, damaged, unsupported

SIGNATURE = b"PK"
_CHUNK_BYTES = 1 << 20
_DEFLATE_MAX_RATIO = 1032
# zipfile reports encrypted entries and unknown versions as RuntimeError.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError)


def probe(data: memoryview, part: str) -> Stored:
    with _open(data, part) as archive:
        entry = _choose_entry(archive, part)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            cure = "Write it with numpy.savez or numpy.savez_compressed"
            raise unsupported(part, "an archive with a compression that NumPy does not use", cure)
        if entry.file_size > len(data) * _DEFLATE_MAX_RATIO:
            raise damaged(part, "npz", f"it is too short to hold {entry.file_size:,} bytes")
        with archive.open(entry) as stream:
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

    return Stored("npz", header.native_dtype, header.shape, decode, order=header.order)


def encode(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Write the arrays uncompressed and undated, so that equal arrays give equal bytes."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                stream.writelines(npy.pieces(array))
    return file.getvalue()


def _choose_entry(archive: zipfile.ZipFile, part: str) -> zipfile.ZipInfo:
    arrays = {
        entry.filename.removesuffix(".npy"): entry
        for entry in archive.infolist()
        if entry.filename.endswith(".npy")
    }
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    name = part.partition("[")[0]  # One of several parts is labelled like `image[2]`.
    if name not in arrays:
        cure = f"Send an npz with one array, or with one named `{name}`"
        raise unsupported(part, f"a ZIP archive with {len(arrays)} arrays", cure)
    return arrays[name]


@contextmanager
def _open(data: memoryview, part: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(_BufferFile(data)) as archive:
            yield archive
    except _ZIP_FAULTS as error:
        raise damaged(part, "npz", str(error) or "it ends early") from None


class _BufferFile:
    """A buffer as a read-only file. `io.BytesIO` would copy all of it first."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = max(0, origin[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        chunk = self._data[self._position : None if size < 0 else self._position + size]
        self._position += len(chunk)
        return bytes(chunk)
