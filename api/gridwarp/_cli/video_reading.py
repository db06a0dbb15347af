"""A video's frames as upright RGB, through PyAV."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError

# FFmpeg's default rounds down and repeats chroma, which shifts colours at every conversion.
ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND
ACCURATE |= Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
# Containers round their duration, and some count an audio encoder's padding in it.
_SPARE_SECONDS, _SPARE_FRAMES = 0.1, 1.5


class Turn(NamedTuple):
    """A display matrix, by which a player turns or mirrors the stored pixels."""

    a: int
    b: int
    c: int
    d: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self | None:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        return cls(*struct.unpack_from("=2i4x2i", bytes(matrix))) if matrix else None

    @property
    def matrix(self) -> list[int]:
        return [self.a, self.b, 0, self.c, self.d, 0, 0, 0, 1 << 30]

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return self._flipped(pixels.swapaxes(0, 1) if self._swaps_sides else pixels)

    def stored(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return self._flipped(pixels).swapaxes(0, 1) if self._swaps_sides else self._flipped(pixels)

    @property
    def _swaps_sides(self) -> bool:
        return abs(self.b) > abs(self.a)

    def _flipped(self, pixels: NDArray[Any]) -> NDArray[Any]:
        x, y = (self.c, self.b) if self._swaps_sides else (self.a, self.d)
        return pixels[:: -1 if y < 0 else 1, :: -1 if x < 0 else 1]


class Clip:
    """Opening one reads it through, so a file that is cut short is refused before any work."""

    def __init__(self, path: Path, is_turned_upright: bool) -> None:
        self._path = path
        self._is_turned_upright = is_turned_upright
        with self._blaming_the_file():
            with self._open() as container:
                self.count = self._survey(container)
            self.container = self._open()
        self.video = self._video_of(self.container)
        self.video.thread_type = "AUTO"

    def close(self) -> None:
        self.container.close()

    def frames(self, carry: Callable[["av.Packet[Any]"], None]) -> Iterator[av.VideoFrame]:
        """In the order of their times. The other streams' packets go to `carry`."""
        with self._blaming_the_file():
            for packet in self.container.demux():
                if packet.stream.index != self.video.index:
                    carry(packet)
                    continue
                for frame in self.video.decode(packet):
                    if frame.is_corrupt:
                        raise self._damaged(f"the frame at {frame.time or 0:.2f} s has errors")
                    yield frame

    def pixels_of(self, frame: av.VideoFrame) -> NDArray[Any]:
        """H×W×C of 8 bits, or of 16 if the video has more."""
        converted = VideoReformatter().reformat(
            frame,
            format=rgb_format(frame),
            interpolation=ACCURATE,
            src_color_range=frame.color_range,
            dst_color_range="JPEG",
            threads=1,
        )
        pixels, turn = converted.to_ndarray(), self.turn_of(frame)
        return np.ascontiguousarray(turn.upright(pixels) if turn else pixels)

    def turn_of(self, frame: av.VideoFrame) -> Turn | None:
        """What `pixels_of` does to a frame."""
        return Turn.of(frame) if self._is_turned_upright else None

    def _open(self) -> av.container.InputContainer:
        # An absolute path, so that FFmpeg takes no name with a colon for a URL.
        return av.open(str(self._path.absolute()), "r", metadata_errors="replace")

    def _video_of(self, container: av.container.InputContainer) -> av.VideoStream:
        is_cover = av.stream.Disposition.attached_pic
        for stream in container.streams.video:
            if stream.codec_context and not stream.disposition & is_cover:
                return stream
        detail = f"{self._path} holds no video that can be decoded. Give another file."
        raise InvalidInputError(detail, code="empty_input")

    def _survey(self, container: av.container.InputContainer) -> int:
        video, count, end = self._video_of(container), 0, 0.0
        for packet in container.demux():
            if packet.is_corrupt:
                raise self._damaged("a packet is incomplete")
            if packet.size and packet.time_base:
                count += packet.stream.index == video.index and not packet.is_discard
                last = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                end = max(end, float(last * packet.time_base))
        promised = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg cuts its duration down to the file's length.
            promised = float(video.frames * (video.time_base or 0))
        elif not container.format.name.startswith(("mov", "matroska")):  # These only estimate it.
            promised = 0
        if end < promised - _SPARE_SECONDS - _SPARE_FRAMES / float(video.average_rate or 1):
            raise self._damaged(f"it ends after {end:.2f} of {promised:.2f} s")
        if not count:
            raise self._damaged("it has no frames")
        return count

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise OSError(error.errno, error.strerror, str(self._path)) from None
            raise self._damaged(str(error.strerror).lower()) from None

    def _damaged(self, fault: str) -> InvalidInputError:
        detail = f"{self._path} is a damaged video: {fault}. Check that the whole file is there."
        return InvalidInputError(detail, code="damaged_file")


def rgb_format(frame: av.VideoFrame) -> str:
    components = frame.format.components
    has_alpha = any(component.is_alpha for component in components)
    if max(component.bits for component in components) > 8:
        return "rgba64le" if has_alpha else "rgb48le"
    return "rgba" if has_alpha else "rgb24"
