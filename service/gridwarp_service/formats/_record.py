"""The record by which a format's file says how that format is recognised, read and written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gridwarp.contract.calls import Arrays
from gridwarp.contract.pictures import Writer
from gridwarp_service.formats._encoded import Encoded

Entries = Mapping[str, Callable[[], Encoded]]
"""An archive's arrays by name, each as its probe. Only those that are chosen need to be usable."""
Pieces = Sequence[bytes | memoryview]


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
    """The memory of a process that reads it, before that has read anything."""
