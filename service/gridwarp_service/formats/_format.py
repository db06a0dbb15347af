"""What every format's module builds on.

A format declares a `FileFormat`. Its `probe` reads a file's headers and returns an `Encoded`, which
describes the array and can decode it later, or raises one of the errors at the end of this module.
"""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gridwarp import GridwarpError, InvalidInputError, UnsupportedFormatError
from gridwarp.contract.calls import Arrays
from gridwarp.contract.pictures import Picture, Writer
from gridwarp_service.protocol import name_of

DEFLATE_MAX_RATIO = 1032
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Encoded:
    """Describes the array in a file from the file's headers alone, and can decode it later."""

    format: str
    dtype: np.dtype[Any]
    """In this machine's byte order, whatever the file's."""
    shape: tuple[int, ...]
    decode: Callable[[memoryview], None]
    """Writes the values, densely and in `order`, to a buffer of exactly `nbytes`."""
    layout: str | None = None
    """The names of the axes, such as `HWC`, if the file gives them."""
    order: Literal["C", "F"] = "C"
    offset: int | None = None
    """Where the values start in the file, if they can be used there without decoding."""
    picture: Picture | None = None
    indices: "Encoded | None" = None
    """For a palette picture, its indices in place of its colours."""
    shrunk: "Callable[[int], Encoded] | None" = None
    """Describes the picture at 1/2, 1/4 or 1/8 of its size, rounded up, if that decodes faster."""
    nodata: float | None = None
    """The value that marks holes, or unknown vectors."""
    valid: "Callable[[], Encoded] | None" = None
    """Probes the array in the same archive that says which of this field's vectors are known."""
    vector_order: str = "xy"
    convention: str = ""
    """For a NIfTI field, its axes (`LPS` or `RAS`), or else words for an error to quote."""
    map_units: str | None = None
    """`st` for an ST map, and `pixels` for a map that the caller has said is none."""
    coded_bytes: int = 0
    """The size of all that its library decodes, where that may be more than the array."""
    overscan: "tuple[int, int, Encoded] | None" = None
    """If the file has pixels beyond its frame: the frame's left and top among all, and all."""
    with_holes: "Encoded | None" = None
    """The same array with NaN wherever the file has no pixels."""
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


Entries = Mapping[str, Callable[[], Encoded]]
"""An archive's arrays by name, each as its probe. Only those that are chosen need to be usable."""
WHOLE = ""
"""The name of the entry to take by default, in a file whose other entries are parts of it."""
Pieces = Sequence[bytes | memoryview]


class ArrayWriter(NamedTuple):
    """How to write a format that holds arrays as they are: `image` and `mask`, or gradients."""

    encode: Callable[[Arrays], Pieces]
    holds_mask: bool = True
    holds_bfloat16: bool = False
    is_in_place: bool = True
    """Whether it only puts a header before the arrays' own memory."""


@dataclass(frozen=True)
class FileFormat:
    """How a format is recognised, read and written. `_registry.FORMATS` lists them all."""

    title: str
    """What messages call it."""
    signature: bytes | None = None
    """A pattern for a file's first bytes. None for KITTI, whose files are recognised as PNG."""
    probe: Callable[[memoryview, str], Encoded | Entries] | None = None
    """Reads the headers, given the file and what errors call it."""
    writer: Writer | ArrayWriter | None = None
    holds_images: bool = True
    holds_fields: bool = False
    as_field: Callable[[Encoded, str], Encoded | None] = lambda encoded, part: None
    """Decodes vectors that are stored as a picture. None where the values are taken as they are."""
    suggests_layout: bool = False
    """Whether the axes that a file names are only a guess, which `layout` may overrule."""
    holds_series: bool = False
    """Whether a batch in such a file is a time-lapse or a document, and should stay one."""
    header_length: Callable[[memoryview], int] | None = None
    """For a file that is a header and then plain values: how many bytes `probe` reads of it."""
    heap_per_pixel: int = 0
    """The bytes that its library takes to decode, beyond a few copies of the values."""
    subprocess_bytes: int = 0
    """If a child process reads it, that process's memory before it reads anything."""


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
    """Return a picture's shape and layout. A grey picture has no channel axis."""
    return ((height, width), "HW") if channels == 1 else ((height, width, channels), "HWC")


@dataclass(frozen=True)
class Header:
    """The header of a file of plain values, which start at byte `length` and need no decoding."""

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

    def describe(self, data: memoryview, format: str, layout: str | None = None) -> Encoded:
        """Describe the values that follow this header in `data`. Call `check` first."""

        def decode(out: memoryview) -> None:
            # NumPy lets go of the GIL while it copies, which a memoryview assignment does not.
            np.frombuffer(out, np.uint8)[:] = np.frombuffer(data, np.uint8, len(out), self.length)
            self.make_native(out)

        address = np.frombuffer(data, np.uint8).ctypes.data + self.length
        offset = self.length if address % self.dtype.itemsize == 0 and self.dtype.isnative else None
        return Encoded(format, self.native_dtype, self.shape, decode, layout, self.order, offset)


def without_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Widen bf16 to float32, for the formats that have no name for it."""
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array


class BufferFile(io.RawIOBase):
    """A read-only file over a buffer. Unlike `io.BytesIO`, it does not copy the buffer."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def close(self) -> None:
        # A library's reference cycles may keep this object, and must not keep shared memory too.
        self._data = memoryview(b"")
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = max(0, origin[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        # The inherited one allocates `size` bytes, however few are left.
        return bytes(self._take(len(self._data) if size < 0 else size))

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        chunk = self._take(len(out))
        out[: len(chunk)] = chunk
        return len(chunk)

    def _take(self, size: int) -> memoryview:
        chunk = self._data[self._position : self._position + size]
        self._position += len(chunk)
        return chunk


def damaged(part: str, format: str, fault: object) -> InvalidInputError:
    """Build the error for a file that breaks its own format's rules."""
    return InvalidInputError(
        f"`{part}` is a damaged {format} file: {str(fault)[:200].rstrip('.')}. "
        "Check that the whole file was sent, or write it again.",
        code="damaged_file",
    )


def unsupported(part: str, what: str, cure: str) -> UnsupportedFormatError:
    """Build the error for a valid file that cannot be used."""
    return UnsupportedFormatError(f"`{part}` is {what}. {cure}.")


def not_read(part: str, format: str, reason: object) -> UnsupportedFormatError:
    """Build the error for a feature of a format that its library does not support."""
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
