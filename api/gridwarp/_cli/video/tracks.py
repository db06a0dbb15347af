"""Carry a clip's sound, subtitles, fonts, chapters and titles over to its result."""

import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av

from gridwarp._cli.output import OutputError, spell_warning
from gridwarp._cli.video.encoding import Encoder, codecs_of
from gridwarp._cli.video.flags import Drop
from gridwarp._video.clip import Clip
from gridwarp.contract.errors import RequestWarning

_SOUND_ENCODERS = ("aac", "libopus")
_OPUS_RATE = 48_000
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_TEXT_SUBTITLES = ("ass", "mov_text", "ssa", "subrip", "text", "webvtt")
_SUBTITLE_ENCODERS = {"mp4": "mov_text", "mov": "mov_text", "webm": "webvtt", "matroska": "ass"}
# The others describe how a stream was stored, as Matroska's statistics do.
_KEPT_TAGS = ("language", "title", "handler_name", "name")
_DROPS = {"audio": Drop.SOUND, "subtitle": Drop.SUBTITLES}


@contextmanager
def blaming_the_output(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from None


def lost_tracks(clip: Clip, container: str) -> list[Drop]:
    """List what the output cannot hold. One sound is enough, as phones add others to it."""
    with clip.open() as source:
        has_sound = [bool(each.codec_context) for each in source.streams.audio]
        subtitles = [_can_hold_subtitles(each, container) for each in source.streams.subtitles]
    lost = [Drop.SOUND] * (bool(has_sound) and not any(has_sound))
    return lost + [Drop.SUBTITLES] * (not all(subtitles))


class Tracks:
    """An output's streams, in the order of its source's."""

    def __init__(self, container: av.container.OutputContainer, encoder: Encoder) -> None:
        self._container, self._encoder = container, encoder
        self._lock = threading.Lock()
        self._streams: dict[int, Any] = {}
        self._converted: set[int] = set()
        self._resamplers: dict[object, av.AudioResampler] = {}
        # A trimmed MP4 still holds some sound from before the cut, which only an edit list hides.
        self._can_hide = encoder.container in ("mp4", "mov")

    def add_all(
        self,
        source: av.container.InputContainer,
        clip: Clip,
        add_video: Callable[[], av.VideoStream],
    ) -> None:
        self._container.metadata.update(source.metadata)
        self._container.set_chapters([_shifted(each, clip.start) for each in source.chapters()])
        for stream in source.streams:
            what = _DROPS.get(stream.type)
            if stream.type == "data" or (what and self._encoder.flags.drops(what)):
                continue  # Data are timecodes, chapters and sensors' logs.
            added = add_video() if stream.index == clip.index else self._add(stream)
            if added is None:
                name = self._encoder.output.name
                detail = f"Stream {stream.index} ({stream.type}) is left out of {name}."
                print(spell_warning(RequestWarning("stream_dropped", detail)), file=sys.stderr)
                continue
            tags = (*_KEPT_TAGS, *["timecode"] * (not clip.is_interlaced))
            added.metadata.update({k: v for k, v in stream.metadata.items() if k.lower() in tags})
            added.disposition, self._streams[stream.index] = stream.disposition, added

    def carry(self, packet: "av.Packet[Any]") -> None:
        """Copy or convert a packet of the source's. A fault in decoding it is the source's."""
        index, stream = packet.stream.index, self._streams.get(packet.stream.index)
        if stream and index in self._converted and stream.type == "audio":
            for frame in packet.decode():
                for resampled in self._resampler(frame, stream).resample(frame):
                    self.mux(stream.encode(resampled))
        elif stream and packet.size and index in self._converted:
            if (lines := packet.stream.codec_context.decode2(packet)) and len(lines):
                converted = stream.codec_context.encode_subtitle(lines)
                converted.stream, converted.time_base = stream, packet.time_base
                converted.pts = converted.dts = packet.pts
                converted.duration = packet.duration
                self.mux([converted])
        elif stream and packet.size and (self._can_hide or not packet.is_discard):
            packet.stream = stream
            self.mux([packet])

    def mux(self, packets: "list[av.Packet[Any]]") -> None:
        """Write packets of any stream. Any thread may call this."""
        with self._lock, blaming_the_output(self._encoder.output):
            self._container.mux(packets)

    def finish(self) -> None:
        for stream in map(self._streams.__getitem__, self._converted):
            if stream.type == "audio":
                self.mux(stream.encode(None))

    def _resampler(self, frame: av.AudioFrame, stream: av.AudioStream) -> av.AudioResampler:
        """Keep one for each kind of frame, since a broadcast may go from stereo to 5.1."""
        kind = stream.index, frame.format.name, frame.layout.name, frame.rate
        if kind not in self._resamplers:
            self._resamplers[kind] = av.AudioResampler(stream.format, stream.layout, stream.rate)
        return self._resamplers[kind]

    def _add(self, stream: av.stream.Stream) -> Any:
        container, kind = self._container, self._encoder.container
        if stream.type == "attachment" and kind == "matroska":
            return container.add_stream_from_template(stream)
        if stream.type not in _DROPS or not stream.codec_context:
            return None
        if isinstance(stream, av.AudioStream) and not stream.channels:
            return None  # A broadcast may list a sound that it never sends.
        if _can_copy(stream, kind):
            return container.add_stream_from_template(stream, opaque=True)
        self._converted.add(stream.index)
        if isinstance(stream, av.AudioStream):
            name = next(name for name in _SOUND_ENCODERS if name in codecs_of(kind))
            rates = av.Codec(name, "w").audio_rates or ()
            layout = _LAYOUTS.get(stream.channels, stream.layout.name)
            rate = stream.rate if stream.rate in rates else _OPUS_RATE
            return container.add_stream(name, rate, layout=layout)
        added = container.add_stream(_SUBTITLE_ENCODERS[kind], time_base=stream.time_base)
        decoder, encoder = cast(Any, stream.codec_context), cast(Any, added.codec_context)
        decoder.open()
        encoder.subtitle_header = decoder.subtitle_header
        return added


def _can_copy(stream: av.stream.Stream, container: str) -> bool:
    """Try to write a header, since MOV lists codecs such as Opus that only MP4 may hold."""
    context = stream.codec_context
    if not context or context.codec.canonical_name not in codecs_of(container):
        return False
    if (context.codec.canonical_name, container) == ("aac", "avi") and not context.extradata:
        return False  # That is ADTS, from an MPEG stream. AVI refuses it only at the first packet.
    with suppress(av.FFmpegError), av.open(io.BytesIO(), "w", format=container) as trial:
        trial.add_stream_from_template(stream, opaque=True)
        trial.start_encoding()
        return True
    return False


def _can_hold_subtitles(stream: av.stream.Stream, container: str) -> bool:
    is_text = stream.codec_context and stream.codec_context.codec.canonical_name in _TEXT_SUBTITLES
    return bool(is_text and container in _SUBTITLE_ENCODERS) or _can_copy(stream, container)


def _shifted(chapter: Any, start: Fraction) -> Any:
    ticks = round(start / (chapter["time_base"] or 1))
    times = max(chapter["start"] - ticks, 0), max(chapter["end"] - ticks, 0)
    return chapter | {"start": times[0], "end": times[1]}
