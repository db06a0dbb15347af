"""Read a video's frames as upright RGB, and write new frames with its times, tags and sound.

This is the only module that imports PyAV, which the `video` extra installs.
"""

import os
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import numpy as np
from av.codec.codec import find_best_pix_fmt_of_list
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray

from gridwarp._cli.output import OutputError, spell_warning
from gridwarp._results.saving import draft_for
from gridwarp.contract.errors import InvalidInputError, RequestWarning

# FFmpeg's default rounds down and repeats chroma, which shifts colours at every conversion.
_ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND
_ACCURATE |= Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
# Containers round their duration, and some count an audio encoder's padding in it.
_SPARE_SECONDS, _SPARE_FRAMES = 0.1, 1.5

# A result keeps these codecs. Any other is replaced by the first that the container can hold.
_ENCODERS = {
    "h264": "libx264",
    "vp9": "libvpx-vp9",
    "hevc": "libx265",
    "av1": "libsvtav1",
    "ffv1": "ffv1",
}
_SOUND_ENCODERS = ("aac", "libopus")
_DEFAULT_CRF = 18
_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_RGB_SPACE, _UNSPECIFIED_SPACE = 0, 2
_OPUS_RATE = 48_000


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
    """An input video. Opening it reads every packet, so a truncated file is refused at once."""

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
        """Yield the frames in display order, and pass the other streams' packets to `carry`."""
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
        """Convert a frame to H×W×C RGB of 8 bits, or of 16 if the video has more than 8."""
        converted = VideoReformatter().reformat(
            frame,
            format=_rgb_format(frame),
            interpolation=_ACCURATE,
            src_color_range=frame.color_range,
            dst_color_range="JPEG",
            threads=1,
        )
        pixels, turn = converted.to_ndarray(), self.turn_of(frame)
        return np.ascontiguousarray(turn.upright(pixels) if turn else pixels)

    def turn_of(self, frame: av.VideoFrame) -> Turn | None:
        """Give the rotation or mirroring that `pixels_of` applies to a frame, if any."""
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
        """Count the frames, and refuse a file that is damaged or shorter than it declares."""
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


def _rgb_format(frame: av.VideoFrame) -> str:
    components = frame.format.components
    has_alpha = any(component.is_alpha for component in components)
    if max(component.bits for component in components) > 8:
        return "rgba64le" if has_alpha else "rgb48le"
    return "rgba" if has_alpha else "rgb24"


class Recording:
    """An output video, as a context manager. The file appears only if the block does not raise."""

    def __init__(self, path: Path, clip: Clip, codec: str | None, crf: int | None) -> None:
        self._path, self._clip, self._codec = path, clip, codec
        self._crf = _DEFAULT_CRF if crf is None else crf
        self._video: av.VideoStream | None = None
        self._others: dict[int, Any] = {}
        self._converted: set[int] = set()
        self._waiting: list[av.Packet[Any]] = []
        self._durations: dict[int | None, int] = {}
        self._last_pts: int | None = None

    def __enter__(self) -> Self:
        suffix = self._path.suffix.lower()
        kind = {".mkv": "matroska", ".m4v": "mp4"}.get(suffix, suffix[1:])
        with self._blaming_the_output(), ExitStack() as stack:
            draft = stack.enter_context(draft_for(self._path))
            self._container = av.open(str(draft.absolute()), "w", format=kind)
            stack.push(self._close)
            self._encoder = self._choose_encoder(self._codec)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *raised: Any) -> None:
        with self._blaming_the_output():
            self._cleanup.__exit__(*raised)

    def frame_of(self, pixels: NDArray[Any], like: av.VideoFrame) -> av.VideoFrame:
        """Convert a result into a frame for the encoder. Any thread may call this."""
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype.kind != "u":
            detail = f"a video cannot hold {pixels.dtype} of shape {pixels.shape}."
            raise InvalidInputError(detail, code="unwritable_result")
        turn = self._clip.turn_of(like)
        pixels = np.ascontiguousarray(turn.stored(pixels) if turn else pixels)
        names = ("rgb24", "rgba") if pixels.itemsize == 1 else ("rgb48le", "rgba64le")
        rgb = av.VideoFrame.from_ndarray(pixels, names[pixels.shape[2] - 3])
        for tag in _TAGS:
            setattr(rgb, tag, getattr(like, tag))
        format = self._pixel_format(like, rgb.width, rgb.height)
        if like.colorspace == _RGB_SPACE and not format.is_rgb:
            rgb.colorspace, rgb.color_range = _UNSPECIFIED_SPACE, ColorRange.MPEG
        frame = VideoReformatter().reformat(
            rgb,
            format=format.name,
            interpolation=_ACCURATE,
            src_color_range="JPEG",
            dst_color_range=rgb.color_range or ("JPEG" if format.is_rgb else "MPEG"),
            threads=1,
        )
        frame.color_range = rgb.color_range
        frame.pts, frame.duration, frame.opaque = like.pts, like.duration, Turn.of(like)
        return frame

    def add(self, frame: av.VideoFrame) -> None:
        with self._blaming_the_output():
            video = self._video or self._start(frame)
            if (frame.width, frame.height) != (video.width, video.height):
                detail = "The frames change their size. Give the result a --width and a --height."
                raise InvalidInputError(detail, code="unwritable_result")
            # Some containers give no times, or give them in the order of decoding.
            if self._last_pts is not None and (frame.pts or 0) <= self._last_pts:
                frame.pts = self._last_pts + (frame.duration or 1)
            self._last_pts = frame.pts = frame.pts or 0
            self._durations[frame.pts] = frame.duration
            frame.time_base, frame.opaque = self._clip.video.time_base or Fraction(1), None
            self._mux_video(video.encode(frame))

    def carry(self, packet: "av.Packet[Any]") -> None:
        """Copy a sound or subtitle packet. Those before the first frame are held back until it."""
        if self._video is None:
            self._waiting.append(packet)
        elif packet.stream.index in self._converted:
            stream = self._others[packet.stream.index]
            frames = packet.decode()
            with self._blaming_the_output():
                for frame in frames:
                    self._container.mux(stream.encode(frame))
        elif packet.size and packet.stream.index in self._others:
            packet.stream = self._others[packet.stream.index]
            with self._blaming_the_output():
                self._container.mux(packet)

    def _start(self, first: av.VideoFrame) -> av.VideoStream:
        source, is_avi = self._clip.video, self._container.format.name == "avi"
        rate = source.average_rate or source.guessed_rate or Fraction(25)
        settings = {"crf": str(self._crf), "x265-params": "log-level=error"}
        os.environ.setdefault("SVT_LOG", "1")  # It would list its settings on stderr.
        video = self._container.add_stream(self._encoder.name, rate, settings)
        assert isinstance(video, av.VideoStream)
        video.width, video.height, video.pix_fmt = first.width, first.height, first.format.name
        # AVI counts frames, and has no room for times or for another order of decoding.
        video.time_base = video.codec_context.time_base = (
            1 / rate if is_avi else source.time_base or 1 / rate
        )
        if is_avi:
            video.max_b_frames = 0
        video.thread_type = "AUTO"
        for tag in _TAGS:
            setattr(video.codec_context, tag, getattr(first, tag))
        if source.sample_aspect_ratio:
            video.codec_context.sample_aspect_ratio = source.sample_aspect_ratio
        if self._encoder.name == "libx265" and self._container.format.name in ("mp4", "mov"):
            video.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
        if isinstance(first.opaque, Turn):
            video.set_display_matrix(first.opaque.matrix)
        self._container.metadata.update(self._clip.container.metadata)
        for stream in self._clip.container.streams:
            if stream.index != source.index:
                self._add_other(stream)
        self._video = video
        for packet in self._waiting:
            self.carry(packet)
        self._waiting.clear()
        return video

    def _add_other(self, stream: av.stream.Stream) -> None:
        """Add a sound or subtitle stream. Sound that the container cannot hold is re-encoded."""
        fitting, context = self._container.supported_codecs, stream.codec_context
        if (
            stream.type in ("audio", "subtitle")
            and context
            and context.codec.canonical_name in fitting
        ):
            self._others[stream.index] = self._container.add_stream_from_template(
                stream, opaque=True
            )
        elif isinstance(stream, av.AudioStream) and context:
            name = next(name for name in _SOUND_ENCODERS if name in fitting)
            rate = (
                stream.rate
                if stream.rate in (av.Codec(name, "w").audio_rates or ())
                else _OPUS_RATE
            )
            layout = {1: "mono", 2: "stereo"}.get(stream.channels, stream.layout.name)
            self._others[stream.index] = self._container.add_stream(name, rate, layout=layout)
            self._converted.add(stream.index)
        elif stream.type != "data":  # Those are timecodes and sensors' logs.
            detail = f"Stream {stream.index} ({stream.type}) is left out of {self._path.name}."
            print(spell_warning(RequestWarning("stream_dropped", detail)), file=sys.stderr)
        if stream.index in self._others and stream.language:
            self._others[stream.index].metadata["language"] = stream.language

    def _mux_video(self, packets: "list[av.Packet[Any]]") -> None:
        for packet in packets:
            # Without a duration, the container would cut the last frame short.
            if self._container.format.name != "avi":
                packet.duration = self._durations.pop(packet.pts, 0) or packet.duration
            self._container.mux(packet)

    def _close(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self._finish()
        finally:
            with suppress(av.FFmpegError):
                self._container.close()

    def _finish(self) -> None:
        if self._video is None:
            raise InvalidInputError(
                "The video has no frame that can be decoded.", code="damaged_file"
            )
        self._mux_video(self._video.encode(None))
        for index in self._converted:
            self._container.mux(self._others[index].encode(None))
        self._container.close()

    def _choose_encoder(self, asked: str | None) -> av.Codec:
        fitting = self._container.supported_codecs
        own = _ENCODERS.get(self._clip.video.codec_context.codec.canonical_name)
        for name in [asked] if asked else [own or "", *_ENCODERS.values()]:
            with suppress(ValueError):
                if (codec := av.Codec(name, "w")).type == "video" and codec.name in fitting:
                    return codec
        known = ", ".join(name for name in _ENCODERS.values() if name in fitting)
        detail = f"--codec {asked} is no encoder for {self._path.name}. Try one of {known}."
        raise InvalidInputError(detail, code="invalid_option")

    def _pixel_format(self, like: av.VideoFrame, width: int, height: int) -> av.VideoFormat:
        """Choose the encoder's format nearest to the source's. Odd sides rule out 4:2:0."""
        formats = [
            each
            for each in self._encoder.video_formats or [like.format]
            if width % (4 // each.chroma_width(4)) == height % (4 // each.chroma_height(4)) == 0
        ]
        if not formats:
            detail = f"{self._encoder.name} cannot encode {width}×{height}. Give even sides."
            raise InvalidInputError(detail, code="unwritable_result")
        # Grey may have been filled with a colour, and few players take it.
        own = like.format if len(like.format.components) > 2 else av.VideoFormat(_rgb_format(like))
        best = find_best_pix_fmt_of_list(formats, own, has_alpha=len(own.components) == 4)[0]
        return best or formats[0]

    @contextmanager
    def _blaming_the_output(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise OutputError(f"Cannot write {self._path}: {error.strerror}.") from None
