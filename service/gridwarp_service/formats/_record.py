"""The record by which a format's file says how that format is recognised, read and written."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gridwarp.contract.calls import Arrays
from gridwarp.contract.options import Options
from gridwarp_service.formats._encoded import Encoded, Picture

Entries = Mapping[str, Callable[[], Encoded]]
"""An archive's arrays by name, each as its probe. Only those that are chosen need to be usable."""
Pieces = Sequence[bytes | memoryview]

EIGHT_BITS = ("bool", "uint8")


class PictureWriter(NamedTuple):
    """For a format that holds one image as [D×]H×W×C pixels, with a mask as alpha."""

    encode: Callable[[NDArray[Any], Picture, Options], bytes]
    channels: Container[int]
    max_side: int
    dtypes: tuple[str, ...] | None = EIGHT_BITS
    """None for all of them; `precision` then applies."""
    holds_mask: bool = True
    holds_volume: bool = False
    holds_palette: bool = False
    holds_grey: bool = True
    heap_per_pixel: int = 0
    """The bytes that its library takes, beyond a few copies of the result."""


class ArrayWriter(NamedTuple):
    """For a format that holds arrays as they are: `image` and `mask`, or gradients."""

    encode: Callable[[Arrays], Pieces]
    holds_mask: bool = True
    holds_bfloat16: bool = False
    is_in_place: bool = True
    """Whether it only puts a header before the arrays' own memory."""


@dataclass(frozen=True)
class FileFormat:
    """Any module of this package without an underscore is a format, and has one as `FORMAT`.

    The module's name is the format's, in `Encoded.format` and in the option `format`.
    """

    title: str
    """What messages call it."""
    signature: bytes | None = None
    """A pattern for a file's first bytes. None where the file is of another format."""
    probe: Callable[[memoryview, str], Encoded | Entries] | None = None
    """Reads the headers, given the file and what errors call it."""
    writer: PictureWriter | ArrayWriter | None = None
    holds_images: bool = True
    holds_fields: bool = False
    as_field: Callable[[Encoded, str], Encoded | None] = lambda encoded, part: None
    """Decodes vectors that are stored as a picture. None where the values are taken as they are."""
    suggests_layout: bool = False
    """Whether the axes that a file names are only a guess, which `layout` may overrule."""
    is_quick: bool = False
    """Whether reading it is at most a copy."""
    heap_per_pixel: int = 0
    """The bytes that its library takes to decode, beyond a few copies of the values."""
    subprocess_bytes: int = 0
    """The memory of a process that reads it, before that has read anything."""
