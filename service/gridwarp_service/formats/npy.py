"""NumPy's .npy. Only the header goes through NumPy's reader, so nothing is ever unpickled."""

import functools
import io
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from gridwarp.contract.calls import bytes_in
from gridwarp_service.formats import _raw
from gridwarp_service.formats._encoded import Encoded, damaged, unsupported
from gridwarp_service.formats._record import ArrayWriter, FileFormat

PICKLE_CURE = "Nothing is unpickled here: send the tensor as safetensors or npy"
MAX_HEADER_BYTES = 16_384
_PREFIX_BYTES = 8
_MAX_EXTENT = 2**63


def probe(data: memoryview, part: str) -> Encoded:
    return _raw.describe(data, read_header(bytes(data[:MAX_HEADER_BYTES]), len(data), part), "npy")


def read_header(start: bytes, file_length: int, part: str) -> _raw.Header:
    """Parse and check the header of a file of `file_length` bytes that begins with `start`."""
    length_end = _PREFIX_BYTES + (2 if start[6:7] == b"\x01" else 4)
    length = length_end + int.from_bytes(start[_PREFIX_BYTES:length_end], "little")
    try:
        shape, fortran_order, dtype = _parse(start[:length])
    except Exception:  # The header is a Python literal, and a bad one can raise almost anything.
        raise damaged(part, "npy", "its header cannot be read") from None
    if any(abs(extent) >= _MAX_EXTENT for extent in shape):
        raise damaged(part, "npy", "its header gives an impossible shape")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        cure = "Send bool, integers or floats of up to 64 bits (bf16 as safetensors)"
        raise unsupported(part, f"an array of {dtype.name}", cure)
    shape = tuple(map(int, shape))
    header = _raw.Header(dtype, shape, "F" if fortran_order else "C", length)
    header.check(file_length, part, "npy")
    return header


def pieces(array: NDArray[Any]) -> tuple[bytes, memoryview]:
    """An array's npy file as header and values; dense values are not copied."""
    array = np.asarray(_raw.without_bfloat16(array), order="C")
    header = io.BytesIO()
    npy_format.write_array_header_1_0(header, npy_format.header_data_from_array_1_0(array))
    return header.getvalue(), bytes_in(array)


@functools.lru_cache(maxsize=256)
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Cached because NumPy compiles the header, which a small request would notice."""
    stream = io.BytesIO(header)
    if npy_format.read_magic(stream) == (1, 0):
        return npy_format.read_array_header_1_0(stream)
    return npy_format.read_array_header_2_0(stream)


FORMAT = FileFormat(
    "npy",
    rb"\x93NUMPY",
    probe,
    ArrayWriter(lambda arrays: pieces(arrays["image"]), holds_mask=False),
    holds_fields=True,
    is_quick=True,
)
