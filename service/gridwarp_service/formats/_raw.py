"""Files that are a header followed by plain values, and so rarely need a copy."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gridwarp_service.formats._encoded import Encoded, damaged
from gridwarp_service.protocol import name_of

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Header:
    """What a file claims about the values that follow its first `length` bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    length: int

    @property
    def native_dtype(self) -> np.dtype[Any]:
        return np.dtype(name_of(self.dtype))

    def check(self, file_length: int, part: str, format: str) -> None:
        """Refuse a file that holds more or less than its header promises."""
        if min(self.shape, default=0) < 0:
            raise damaged(part, format, f"its header gives the shape {self.shape}")
        promised = math.prod(self.shape) * self.dtype.itemsize
        present = file_length - self.length
        if promised != present:
            fault = f"shape {self.shape} takes {promised:,} bytes, but it holds {present:,}"
            raise damaged(part, format, fault)

    def make_native(self, values: memoryview) -> None:
        """Bring values that were copied from the file into this machine's byte order."""
        if not self.dtype.isnative:
            np.frombuffer(values, self.dtype).byteswap(inplace=True)


def describe(data: memoryview, header: Header, format: str, layout: str | None = None) -> Encoded:
    """Describe the values behind a checked header."""

    def decode(out: memoryview) -> None:
        # NumPy lets go of the GIL while it copies, which a memoryview assignment does not.
        np.frombuffer(out, np.uint8)[:] = np.frombuffer(data, np.uint8, len(out), header.length)
        header.make_native(out)

    aligned = (
        np.frombuffer(data, np.uint8).ctypes.data + header.length
    ) % header.dtype.itemsize == 0
    offset = header.length if aligned and header.dtype.isnative else None
    return Encoded(format, header.native_dtype, header.shape, decode, layout, header.order, offset)


def without_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Widen bf16 to float32, for the formats that have no name for it."""
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array
