"""What a format's reader reports about a file, and how it refuses one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gridwarp import GridwarpError, InvalidInputError, UnsupportedFormatError
from gridwarp.contract.pictures import Picture

DEFLATE_MAX_RATIO = 1032


@dataclass(frozen=True)
class Encoded:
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
    picture: Picture | None = None
    indices: "Encoded | None" = None
    """A palette picture's other reading: its indices, in place of its colours."""
    shrunk: "Callable[[int], Encoded] | None" = None
    """The picture with its sides divided by 2, 4 or 8 and rounded up, where that decodes sooner."""
    nodata: float | None = None
    """The value that marks holes, or unknown vectors."""
    valid: "Callable[[], Encoded] | None" = None
    """Probes the array beside it in an archive that says which of its vectors are known."""
    vector_order: str = "xy"
    convention: str = ""
    """Whose kind of field it is, in a format that several tools fill in different ways."""
    depends_on_values: bool = False
    """Whether its values were read to describe it, so that its header alone would not do."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def load(self) -> NDArray[Any]:
        """Decode into a new array."""
        buffer = np.empty(self.nbytes, np.uint8)
        self.decode(buffer.data)
        return np.ndarray(self.shape, self.dtype, buffer.data, order=self.order)


def filled_by(
    fill: Callable[[NDArray[Any]], object],
    format: str,
    dtype: np.dtype[Any] | type[np.generic],
    shape: tuple[int, ...],
    layout: str | None = None,
    picture: Picture | None = None,
) -> Encoded:
    """Describe the array that `fill` writes when it is handed one of this dtype and shape.

    That array is cleared first: its memory has held other callers' pixels, and on a damaged file
    a library may leave some of it unwritten. For the same reason, `fill` should have its library
    decode into that array or into `numpy.zeros`, and not into memory of the library's own.
    """

    def decode(out: memoryview) -> None:
        np.frombuffer(out, np.uint8).fill(0)
        fill(np.ndarray(shape, dtype, out))

    return Encoded(format, np.dtype(dtype), shape, decode, layout, picture=picture)


def picture_axes(height: int, width: int, channels: int) -> tuple[tuple[int, ...], str]:
    """A picture's shape and layout; grey has no channel axis."""
    return ((height, width), "HW") if channels == 1 else ((height, width, channels), "HWC")


def damaged(part: str, format: str, fault: object) -> InvalidInputError:
    """The refusal for a file that breaks its own format's rules."""
    return InvalidInputError(
        f"`{part}` is a damaged {format} file: {str(fault)[:200].rstrip('.')}. "
        "Check that the whole file was sent, or write it again.",
        code="damaged_file",
    )


def unsupported(part: str, what: str, cure: str) -> UnsupportedFormatError:
    """The refusal for a sound file that cannot be used."""
    return UnsupportedFormatError(f"`{part}` is {what}. {cure}.")


def not_read(part: str, format: str, reason: object) -> UnsupportedFormatError:
    """The refusal for a part of a format that its library says it lacks."""
    what = f"a kind of {format} that is not read here: {str(reason)[:200].rstrip('.')}"
    return unsupported(part, what, "Send it as PNG or npy")


def animated(part: str, format: str) -> UnsupportedFormatError:
    return unsupported(part, f"an animated {format}", "Send each frame as an image of its own")


@contextmanager
def blaming_the_file(part: str, format: str) -> Iterator[None]:
    """Refuse the file for whatever a library raises: on bad data, that can be almost anything."""
    try:
        yield
    except GridwarpError:
        raise
    except NotImplementedError as error:
        raise not_read(part, format, error) from None
    except Exception as error:
        raise damaged(part, format, str(error) or "it cannot be read") from None
