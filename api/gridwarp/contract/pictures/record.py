"""What is known of a picture beside its values, and what a format can hold of that."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures.scan import LPS_TO_RAS as LPS_TO_RAS
from gridwarp.contract.pictures.scan import Scan as Scan

EIGHT_BITS = ("uint8",)


class Panorama(NamedTuple):
    """The part of the sphere that the upright picture shows, in fractions of the full panorama."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Picture:
    """What a file says about its pixels, beyond their values."""

    alpha: bool = False
    """Whether the last channel is opacity, not multiplied into the others."""
    orientation: int = 1
    """EXIF's number, 1 to 8, for the turn that sets the pixels upright."""
    profile: bytes | None = None
    """The ICC profile."""
    png_colour: bytes = b""
    """The whole chunks in which a PNG names its gamma and primaries."""
    palette: bytes | None = None
    """RGBA entries, where the values are indices and not colours."""
    nodata: float | None = None
    """The value that marks holes, for a format that can say so."""
    white: int | None = None
    """The value of white, where the dtype does not tell: 4095 for 12 bits, or 255 among floats."""
    scan: Scan | None = None
    panorama: Panorama | None = None
    layout: str = "HWC"
    """The axes of a result."""
    is_series: bool = False
    """Whether its batch belongs in one file, as a time-lapse or a document's pages do."""
    has_plain_pages: bool = False
    """Whether its depth is only a run of pages, which may not be slices at all."""


Encoder = Callable[[NDArray[Any], Picture, Options], bytes]
"""Takes [N×][D×]H×W×C pixels that the format can hold."""


class Writer(NamedTuple):
    encode: Encoder
    channels: Container[int]
    max_side: int
    dtypes: tuple[str, ...] | None = EIGHT_BITS
    """None for a format that holds any data: every dtype, volumes, series and channels."""
    holds_mask: bool = True
    holds_palette: bool = False
    holds_grey: bool = True
    is_for_viewing: bool = True
    """Whether an integer's greatest value is taken for white."""
    heap_per_pixel: int = 0
    """The bytes that its library takes, beyond a few copies of the result."""
    draft: Encoder | None = None
    """Writes the same picture without compressing it."""

    @property
    def holds_data(self) -> bool:
        return self.dtypes is None
