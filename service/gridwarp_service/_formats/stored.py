"""What a format's reader reports about a file, and how it refuses one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gridwarp._errors import InvalidInputError, UnsupportedFormatError


@dataclass(frozen=True)
class Stored:
    """An array as a file holds it, known from the file's headers alone."""

    format: str
    dtype: np.dtype[Any]
    """In this machine's byte order, whatever the file's."""
    shape: tuple[int, ...]
    decode: Callable[[memoryview], None]
    """Writes the values, densely and in `order`, to a buffer of exactly `nbytes`."""
    layout: str | None = None
    """The axes' names, where the format fixes them."""
    order: Literal["C", "F"] = "C"
    offset: int | None = None
    """Where the file already holds the very bytes that `decode` would write."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def damaged(part: str, format: str, fault: object) -> InvalidInputError:
    """The refusal for a file that breaks its own format's rules."""
    return InvalidInputError(
        f"`{part}` is a damaged {format} file: {str(fault).rstrip('.')}. "
        "Check that the whole file was sent, or write it again.",
        code="damaged_file",
    )


def unsupported(part: str, what: str, cure: str) -> UnsupportedFormatError:
    """The refusal for a sound file that cannot be used."""
    return UnsupportedFormatError(f"`{part}` is {what}. {cure}.")
