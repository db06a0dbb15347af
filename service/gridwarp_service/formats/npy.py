"""NumPy's .npy, and .npz, which is a ZIP archive of npy files."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract import npy
from gridwarp.contract.calls import bytes_in
from gridwarp_service.formats._format import (
    DEFLATE_MAX_RATIO,
    ArrayWriter,
    BufferFile,
    Encoded,
    Entries,
    FileFormat,
    Header,
    blaming_the_file,
    damaged,
    unsupported,
    without_bfloat16,
)

_MAX_HEADER_BYTES = 16_384
_MAX_EXTENT = 2**63

_CHUNK_BYTES = 1 << 20


def _probe_npy(data: memoryview, part: str) -> Encoded:
    return _read_header(bytes(data[:_MAX_HEADER_BYTES]), len(data), part).describe(data, "npy")


def _read_header(start: bytes, file_length: int, part: str) -> Header:
    """Parse and check the header of a file of `file_length` bytes that begins with `start`."""
    try:
        shape, fortran_order, dtype, length = npy.read_header(start)
    except Exception:
        raise damaged(part, "npy", "its header cannot be read") from None
    if any(abs(extent) >= _MAX_EXTENT for extent in shape):
        raise damaged(part, "npy", "its header gives an impossible shape")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        cure = "Send bool, integers or floats of up to 64 bits (bf16 as safetensors)"
        raise unsupported(part, f"an array of {dtype.name}", cure)
    shape = tuple(map(int, shape))
    header = Header(dtype, shape, "F" if fortran_order else "C", length)
    header.check(file_length, part, "npy")
    return header


def _encode_npy(array: NDArray[Any]) -> tuple[bytes, memoryview]:
    """Write an npy file as two pieces, header and values. Dense values are not copied."""
    array = np.asarray(without_bfloat16(array), order="C")
    return npy.header_for(array.dtype, array.shape), bytes_in(array)


def _probe_npz(data: memoryview, part: str) -> Entries:
    with _open(data, part) as archive:
        files = archive.infolist()
    if any(file.filename.endswith("/data.pkl") for file in files):
        cure = "Nothing is unpickled here: send the tensor as safetensors or npy"
        raise unsupported(part, "a torch.save file, which is a pickle", cure)
    return {
        file.filename.removesuffix(".npy"): partial(_probe_entry, data, file, part)
        for file in files
        if file.filename.endswith(".npy")
    }


def _encode_npz(arrays: Mapping[str, NDArray[Any]]) -> list[bytes]:
    """Write the arrays uncompressed and undated, so that equal arrays give equal bytes."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                stream.writelines(_encode_npy(array))
    return [file.getvalue()]


def _probe_entry(data: memoryview, entry: zipfile.ZipInfo, part: str) -> Encoded:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        cure = "Write it with numpy.savez or numpy.savez_compressed"
        raise unsupported(part, "an archive with a compression that NumPy does not use", cure)
    ratio = DEFLATE_MAX_RATIO if entry.compress_type == zipfile.ZIP_DEFLATED else 1
    if entry.file_size > len(data) * ratio:
        raise damaged(part, "npz", f"it is too short to hold {entry.file_size:,} bytes")
    with _open(data, part) as archive, archive.open(entry) as stream:
        header = _read_header(stream.read(_MAX_HEADER_BYTES), entry.file_size, part)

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


NPY = FileFormat(
    "npy",
    npy.SIGNATURE,
    _probe_npy,
    ArrayWriter(lambda arrays: _encode_npy(*arrays.values()), holds_mask=False),
    holds_fields=True,
    header_length=npy.header_length,
)
NPZ = FileFormat(
    "npz", rb"PK", _probe_npz, ArrayWriter(_encode_npz, is_in_place=False), holds_fields=True
)
