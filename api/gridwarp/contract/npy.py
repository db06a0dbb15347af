"""Reads npy files on any thread. Only the header goes through NumPy, so nothing is unpickled."""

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


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    length: int


def header_length(start: bytes | memoryview) -> int:
    """Give how many bytes precede the values of the file that begins so."""
    length_end = _PREFIX_BYTES + (2 if start[6:7] == b"\x01" else 4)
    return length_end + int.from_bytes(start[_PREFIX_BYTES:length_end], "little")


@functools.lru_cache(maxsize=256)
def header_for(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Write the header for values in C order."""
    described = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header := io.BytesIO(), described)
    return header.getvalue()


def read_header(start: bytes) -> Header:
    """The header is a Python literal, and a bad one can raise almost anything."""
    header = start[: header_length(start)]
    for _ in range(_RETRIES):
        # Before 3.11.8, Python's parser may raise this if another thread is parsing too.
        with suppress(SystemError):
            return _parse(header)
    return _parse(header)


def view(file: bytes) -> NDArray[Any]:
    """The array, read-only and where it lies."""
    shape, is_fortran, dtype, length = read_header(file)
    values = np.frombuffer(file, dtype, math.prod(shape), length)
    return values.reshape(shape, order="F" if is_fortran else "C")


@functools.lru_cache(maxsize=256)  # NumPy compiles the header, which a small request would notice.
def _parse(header: bytes) -> Header:
    stream = io.BytesIO(header)
    if npy_format.read_magic(stream) == (1, 0):
        return Header(*npy_format.read_array_header_1_0(stream), len(header))
    return Header(*npy_format.read_array_header_2_0(stream), len(header))
