"""`Picture`, a picture's metadata, and `Writer`, which says what a format can hold."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures.measures import Matrix, Panorama, Place, Resolution
from gridwarp.contract.pictures.scan import Scan

EIGHT_BITS = ("uint8",)


class Timing(NamedTuple):
    """How an animation is played."""

    milliseconds: tuple[float, ...]
    """How long each frame is shown."""
    plays: int = 0
    """How many times all of them are, or 0 for ever."""

    def in_ticks(self, tick: int, most: int) -> list[int]:
        """Round to whole ticks of so many milliseconds, without letting the errors add up."""
        ends = np.rint(np.cumsum(self.milliseconds) / tick)
        return [min(int(count), most) for count in np.diff(ends, prepend=0)]


class ExrTags(NamedTuple):
    """What only an OpenEXR file can say."""

    channels: tuple[str, ...] = ()
    chromaticities: tuple[float, ...] | None = None
    """The x and y of red, green, blue and white."""
    is_cropped: bool = False
    """Whether its data window leaves out the empty margins of its display window."""


@dataclass(frozen=True)
class Picture:
    """What a file says about its pixels, beyond their values."""

    alpha: bool = False
    """Whether the last channel is opacity."""
    is_premultiplied: bool = False
    """Whether that is multiplied into the others, as in an EXR."""
    orientation: int = 1
    """EXIF's number, 1 to 8, for the turn that sets the pixels upright."""
    profile: bytes | None = None
    """The ICC profile."""
    png_colour: bytes = b""
    """The whole chunks in which a PNG names its gamma, primaries and light levels."""
    palette: bytes | None = None
    """RGBA entries, where the values are indices and not colours."""
    nodata: float | None = None
    """The value that marks holes, for a format that can say so."""
    white: int | None = None
    """The value of white, where the dtype does not tell: 4095 for 12 bits, or 255 among floats."""
    scan: Scan | None = None
    resolution: Resolution | None = None
    place: Place | None = None
    panorama: Panorama | None = None
    timing: Timing | None = None
    exr: ExrTags | None = None
    layout: str = "HWC"
    """The axes of a result."""
    is_series: bool = False
    """Whether its batch belongs in one file, as an animation's frames or a document's pages do."""
    has_plain_pages: bool = False
    """Whether its depth is only a run of pages, which may not be slices at all."""
    has_data_channels: bool = False
    """Whether a result's last channel is known to be no opacity, which an array never says."""

    @property
    def has_measures(self) -> bool:
        return bool(self.resolution or self.place or self.panorama)

    def unmeasured(self) -> Self:
        return replace(self, resolution=None, place=None, panorama=None)

    def resized(self, matrix: Matrix, old: tuple[int, ...], new: tuple[int, ...]) -> Self:
        """Update resolution, place and panorama for a resize by `matrix`, from `old` to `new`."""
        kept = [0, 1, -1]
        flat = matrix[kept][:, kept]
        return replace(
            self,
            resolution=self.resolution and self.resolution.moved(matrix),
            place=self.place and self.place.moved(flat),
            panorama=self.panorama and self.panorama.moved(flat, old[-2:], new[-2:]),
        )


Encoder = Callable[[NDArray[Any], Picture, Options], bytes]
"""Takes [N×][D×]H×W×C pixels that the format can hold."""


class Writer(NamedTuple):
    encode: Encoder
    channels: Container[int]
    max_side: int
    dtypes: tuple[str, ...] | None = EIGHT_BITS
    """None for a format that holds data: floats, and channels that are no colours."""
    holds_stacks: bool = True
    """Whether such a format holds volumes and series too."""
    holds_animation: bool = False
    holds_mask: bool = True
    holds_palette: bool = False
    holds_grey: bool = True
    holds_png_colour: bool = False
    holds_hdr: bool = False
    holds_orientation: bool = True
    premultiplies: bool = False
    is_for_viewing: bool = True
    """Whether an integer's greatest value is taken for white."""
    heap_per_pixel: int = 0
    """The bytes that its library takes, beyond a few copies of the result."""
    draft: Encoder | None = None
    """Writes the same picture without compressing it."""
    orient: Callable[[bytes, Picture], bytes] | None = None
    """Adds the picture's orientation to a file that `encode` wrote, without decoding that."""
    check: Callable[[np.dtype[Any], Picture, int], None] | None = None
    """Refuses what only this format cannot hold, given a result's dtype, tags and channels."""

    @property
    def holds_data(self) -> bool:
        return self.dtypes is None

    @property
    def holds_volumes(self) -> bool:
        return self.holds_data and self.holds_stacks

    def holds_series(self, picture: Picture) -> bool:
        """Tell whether a batch of such pictures fits in one file."""
        return self.holds_volumes or (self.holds_animation and picture.timing is not None)
