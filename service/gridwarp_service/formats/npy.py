"""NumPy's .npy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract import npy
from gridwarp.contract.calls import bytes_in
from gridwarp_service.formats import _raw
from gridwarp_service.formats._encoded import Encoded, damaged, unsupported
from gridwarp_service.formats._record import ArrayWriter, FileFormat

PICKLE_CURE = "Nothing is unpickled here: send the tensor as safetensors or npy"
MAX_HEADER_BYTES = 16_384
_MAX_EXTENT = 2**63


def probe(data: memoryview, part: str) -> Encoded:
    return _raw.describe(data, read_header(bytes(data[:MAX_HEADER_BYTES]), len(data), part), "npy")


def read_header(start: bytes, file_length: int, part: str) -> _raw.Header:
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
    header = _raw.Header(dtype, shape, "F" if fortran_order else "C", length)
    header.check(file_length, part, "npy")
    return header


def pieces(array: NDArray[Any]) -> tuple[bytes, memoryview]:
    """An array's npy file as header and values; dense values are not copied."""
    array = np.asarray(_raw.without_bfloat16(array), order="C")
    return npy.header_for(array.dtype, array.shape), bytes_in(array)


FORMAT = FileFormat(
    "npy",
    npy.SIGNATURE,
    probe,
    ArrayWriter(lambda arrays: pieces(*arrays.values()), holds_mask=False),
    holds_fields=True,
    header_length=npy.header_length,
)
