"""Read and write npy headers, on any thread. NumPy parses only the header, so nothing unpickles."""

import functools
import io
import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

SIGNATURE = b"\x93NUMPY"

_PREFIX_BYTES = 8
_RETRIES = 3


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    length: int


def header_length(start: bytes | memoryview) -> int:
    """Give the length of an npy file's header, from the file's first 12 bytes."""
    length_end = _PREFIX_BYTES + (2 if start[6:7] == b"\x01" else 4)
    return length_end + int.from_bytes(start[_PREFIX_BYTES:length_end], "little")


@functools.lru_cache(maxsize=256)
def header_for(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Write the header for values in C order."""
    described = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header := io.BytesIO(), described)
    return header.getvalue()


def read_header(start: bytes) -> NpyHeader:
    """Parse the header at the start of a file. A damaged one can raise almost any exception."""
    header = start[: header_length(start)]
    for _ in range(_RETRIES):
        # Before 3.11.8, Python's parser may raise this if another thread is parsing too.
        with suppress(SystemError):
            return _parse(header)
    return _parse(header)


def view(file: bytes) -> NDArray[Any]:
    """Give a read-only view of an npy file's array, without a copy."""
    shape, is_fortran, dtype, length = read_header(file)
    values = np.frombuffer(file, dtype, math.prod(shape), length)
    return values.reshape(shape, order="F" if is_fortran else "C")


@functools.lru_cache(maxsize=256)  # NumPy parses it as Python source, which is slow.
def _parse(header: bytes) -> NpyHeader:
    stream = io.BytesIO(header)
    if npy_format.read_magic(stream) == (1, 0):
        return NpyHeader(*npy_format.read_array_header_1_0(stream), len(header))
    return NpyHeader(*npy_format.read_array_header_2_0(stream), len(header))
