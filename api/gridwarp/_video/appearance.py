"""All that tells a player how to show a video's stored pixels: colours, turn, shape and more."""

import math
import re
import struct
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

import av
import av.logging
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from gridwarp.contract.errors import UnsupportedFormatError
from gridwarp.contract.pictures.colour import SRGB_CODES, UNSPECIFIED

RGB, BT709, BT601_625, BT601_525, BT2020 = 0, 1, 5, 6, 9
"""Numbers from ITU-T H.273. All but the first name both a matrix and primaries."""
_, _SRGB_CURVE = SRGB_CODES
_UNSPECIFIED = (0, UNSPECIFIED, 3)
_CONVERTIBLE_MATRICES = (RGB, BT709, 4, BT601_625, BT601_525, 7, BT2020)

SITINGS = {
    "left": (0, 0.5),
    "center": (0.5, 0.5),
    "topleft": (0, 0),
    "top": (0.5, 0),
    "bottomleft": (0, 1),
    "bottom": (0.5, 1),
}
"""Where a chroma sample lies between the first and the last pixel that it serves, in x and y."""

_FLAT_VIEW = {"SPHERICAL": 4, "STEREO3D": 0}
"""The first field of such side data, when it says that the picture is an ordinary one."""
_log_level_lock = threading.Lock()


class Colours(NamedTuple):
    """A video's colour tags, under the names that PyAV gives them."""

    colorspace: int
    """The matrix between RGB and YUV."""
    color_range: int
    color_primaries: int
    color_trc: int

    @classmethod
    def assumed(cls, frame: av.VideoFrame) -> Self:
        """Give a frame's tags, and guess each that it lacks from its size, as players do."""
        is_hd = frame.width >= 1280 or frame.height > 576
        is_yuv = not (frame.format.is_rgb or frame.format.has_palette)
        matrix = BT709 if is_hd else BT601_525
        matrix = matrix if frame.colorspace in _UNSPECIFIED else frame.colorspace
        by_lines = {576: BT601_625, 480: BT601_525, 486: BT601_525}.get(frame.height, BT709)
        primaries = matrix if matrix in (BT709, BT2020) else BT709 if is_hd else by_lines
        if not is_yuv:
            return cls(RGB, ColorRange.JPEG, BT709, BT709).overruled_by(frame)
        is_grey = len(frame.format.components) < 3
        levels = ColorRange.JPEG if is_grey else ColorRange.MPEG
        return cls(matrix, levels, primaries, BT709).overruled_by(frame)

    def overruled_by(self, frame: av.VideoFrame) -> Self:
        own = {name: getattr(frame, name) for name in self._fields}
        given = {name: code for name, code in own.items() if code not in _UNSPECIFIED}
        return self._replace(**given)._replace(color_range=frame.color_range or self.color_range)

    def coded_like(self, other: "Colours") -> Self:
        """Take the other's matrix and range, which say how colours are stored and not which."""
        return self._replace(colorspace=other.colorspace, color_range=other.color_range)

    def tag(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        for name, code in self._asdict().items():
            setattr(target, name, code)

    @property
    def is_like_srgb(self) -> bool:
        """Whether its RGB is ordinary video's, which screens show much as they do sRGB."""
        is_narrow = self.color_primaries in (BT709, BT601_625, BT601_525)
        return is_narrow and self.color_trc in (BT709, 4, 5, BT601_525, _SRGB_CURVE, 14, 15)


class Turn(NamedTuple):
    """A display matrix, by which a player turns or mirrors the stored pixels."""

    a: int
    b: int
    c: int
    d: int

    @classmethod
    def of(cls, matrix: bytes) -> Self:
        """Read FFmpeg's matrix, less any stretch, which FFmpeg also gives as the pixels' aspect."""
        a, b, c, d = struct.unpack_from("=2i4x2i", matrix)
        x, y = (math.hypot(*column) / 2**16 or 1 for column in ((a, c), (b, d)))
        return cls(round(a / x), round(b / y), round(c / x), round(d / y))

    @property
    def matrix(self) -> list[int]:
        return [self.a, self.b, 0, self.c, self.d, 0, 0, 0, 1 << 30]

    @property
    def swaps_sides(self) -> bool:
        return abs(self.b) > abs(self.a)

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return self._flipped(pixels.swapaxes(0, 1) if self.swaps_sides else pixels)

    def stored(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return self._flipped(pixels).swapaxes(0, 1) if self.swaps_sides else self._flipped(pixels)

    def _flipped(self, pixels: NDArray[Any]) -> NDArray[Any]:
        x, y = (self.c, self.b) if self.swaps_sides else (self.a, self.d)
        return pixels[:: -1 if y < 0 else 1, :: -1 if x < 0 else 1]


NO_TURN = Turn(1 << 16, 0, 0, 1 << 16)


@dataclass(frozen=True)
class Appearance:
    """How frames are stored, and how a player shows them."""

    size: tuple[int, int]
    """The stored width and height, after `crop`."""
    format: str
    colours: Colours
    siting: str = "left"
    """One of `SITINGS`."""
    pixel_aspect: Fraction = Fraction(1)
    """How many times wider than tall a stored pixel is shown."""
    turn: Turn = NO_TURN
    crop: tuple[int, ...] = (0, 0, 0, 0)
    """The pixels that the container hides at the left, right, top and bottom."""
    side_data: Mapping[str, bytes] = field(default_factory=dict)
    """FFmpeg's structures by their names, such as SPHERICAL."""

    @classmethod
    def of(cls, stream: av.VideoStream, first: av.VideoFrame) -> Self:
        """Describe a stream, given the first frame from its own decoder."""
        colours, side_data = Colours.assumed(first), side_data_of(first)
        is_untagged_dolby = "DOVI_METADATA" in side_data and first.color_trc in _UNSPECIFIED
        if colours.colorspace not in _CONVERTIBLE_MATRICES or is_untagged_dolby:
            raise UnsupportedFormatError(
                "The video's colours are in ICtCp, YCgCo or Dolby Vision's profile 5, which "
                "cannot be converted to RGB. Convert it to BT.709 or BT.2020 first."
            )
        siting, crop = _siting_and_crop(stream)
        size = first.width - crop[0] - crop[1], first.height - crop[2] - crop[3]
        if min(size) < 1:
            size, crop = (first.width, first.height), (0, 0, 0, 0)
        matrix = side_data.pop("DISPLAYMATRIX", None)
        format = "yuva420p" if has_alpha_apart(stream) else first.format.name
        aspect = stream.sample_aspect_ratio or Fraction(1)
        turn = Turn.of(matrix) if matrix else NO_TURN
        return cls(size, format, colours, siting, aspect, turn, crop, side_data)

    @property
    def has_alpha(self) -> bool:
        format = av.VideoFormat(self.format)
        return format.has_palette or any(each.is_alpha for each in format.components)

    @property
    def bits(self) -> int:
        return max(each.bits for each in av.VideoFormat(self.format).components)

    @property
    def is_grey(self) -> bool:
        format = av.VideoFormat(self.format)
        return len(format.components) < 3 and not format.has_palette

    @property
    def shape(self) -> Fraction:
        """The width over the height, as it is shown."""
        stored = self.pixel_aspect * Fraction(*self.size)
        return 1 / stored if self.turn.swaps_sides else stored

    @property
    def square_width(self) -> int:
        """The stored width that would show the same picture in square pixels. A new one is even."""
        exact = self.size[0] * self.pixel_aspect
        return self.size[0] if abs(exact - self.size[0]) < 1 else max(2 * round(exact / 2), 2)

    @property
    def shown_size(self) -> tuple[int, int]:
        return self.turned((self.square_width, self.size[1]))

    def turned(self, size: tuple[int, int]) -> tuple[int, int]:
        """Convert a width and a height between the stored picture and the upright one."""
        return size[::-1] if self.turn.swaps_sides else size

    def in_420(self, has_alpha: bool, bits: int) -> Self:
        depth = "" if bits <= 8 else "10le" if bits <= 10 else "16le"
        return replace(self, format=f"yuv{'a' * has_alpha}420p{depth}")

    def in_rgb(self, format: str) -> Self:
        colours = self.colours._replace(colorspace=RGB, color_range=ColorRange.JPEG)
        return replace(self, format=format, colours=colours)

    def upright(self) -> Self:
        """Describe the same picture, stored the way up that it is shown."""
        aspect = 1 / self.pixel_aspect if self.turn.swaps_sides else self.pixel_aspect
        return replace(self, size=self.turned(self.size), pixel_aspect=aspect, turn=NO_TURN)

    def unstretched(self) -> Self:
        return replace(self, pixel_aspect=Fraction(1))

    def as_stored(self) -> Self:
        return replace(self.unstretched(), turn=NO_TURN)


def side_data_of(frame: av.VideoFrame) -> dict[str, bytes]:
    found = {each.type.name: bytes(each) for each in frame.side_data.values()}
    for name, flat in _FLAT_VIEW.items():
        if name in found and struct.unpack_from("=i", found[name])[0] == flat:
            del found[name]
    return found


def has_alpha_apart(stream: av.VideoStream) -> bool:
    """Tell whether Matroska holds a VP8 or VP9 stream's alpha beside it, for libvpx to decode."""
    is_marked = any((k.lower(), v) == ("alpha_mode", "1") for k, v in stream.metadata.items())
    return is_marked and stream.codec_context.codec.canonical_name in ("vp8", "vp9")


def _siting_and_crop(stream: av.VideoStream) -> tuple[str, tuple[int, ...]]:
    """Read these from FFmpeg's verbose summary of the file, since PyAV has no attribute for them.

    Chroma whose siting is not stated is centred, as FFmpeg takes it to be. But where it has every
    row, as in 4:2:2, studio formats all put it at the left.
    """
    with _log_level_lock:
        before = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        av.logging.set_libav_level(av.logging.VERBOSE)
        try:
            summary = stream.container.dumps_format()  # type: ignore[attr-defined]
        finally:
            av.logging.set_level(before)
            av.logging.set_libav_level(av.logging.INFO)
    own = re.search(rf"^  Stream #0:{stream.index}\b(.*)((?:\n    .*)*)", summary, re.MULTILINE)
    line, details = own.groups() if own else ("", "")
    siting = re.search(rf"[( ]({'|'.join(SITINGS)})\)", line)
    crop = re.search(r"\n +Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)", details, re.IGNORECASE)
    format = stream.codec_context.format
    unstated = "left" if format and format.chroma_height(2) == 2 else "center"
    return siting[1] if siting else unstated, tuple(map(int, crop.groups() if crop else "0000"))
