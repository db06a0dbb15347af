"""Writes a clip's new frames with its own times, colour tags, rotation and sound, through PyAV."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.codec.codec import find_best_pix_fmt_of_list
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from gridwarp._cli.output import OutputError, spell_warning
from gridwarp._cli.video_reading import ACCURATE, Clip, Turn, rgb_format
from gridwarp._saving import draft_for
from gridwarp.contract.errors import InvalidInputError, RequestWarning

# The codecs that a result keeps, with their encoders. Any other gives way to the first that fits.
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


class Recording:
    """The file appears when the block ends well, and not otherwise."""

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
        """A result as the encoder takes it. Any thread may call this."""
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
            interpolation=ACCURATE,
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
        """Take a packet of sound or subtitles. They wait until the first frame tells its size."""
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
        """Copy it. Sound that the container cannot hold as it is gets another codec."""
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
            # Without it, a container would cut the last frame short.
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
        """The encoder's nearest to the source's own. Odd sides rule out halved chroma."""
        formats = [
            each
            for each in self._encoder.video_formats or [like.format]
            if width % (4 // each.chroma_width(4)) == height % (4 // each.chroma_height(4)) == 0
        ]
        if not formats:
            detail = f"{self._encoder.name} cannot encode {width}×{height}. Give even sides."
            raise InvalidInputError(detail, code="unwritable_result")
        # Grey may have been filled with a colour, and few players take it.
        own = like.format if len(like.format.components) > 2 else av.VideoFormat(rgb_format(like))
        best = find_best_pix_fmt_of_list(formats, own, has_alpha=len(own.components) == 4)[0]
        return best or formats[0]

    @contextmanager
    def _blaming_the_output(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise OutputError(f"Cannot write {self._path}: {error.strerror}.") from None
