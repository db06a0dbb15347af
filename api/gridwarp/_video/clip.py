"""Decode a video file into whole, progressive frames, each with its time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.codec.context import ThreadType
from av.format import Flags

from gridwarp._video.appearance import Appearance, has_alpha_apart
from gridwarp._video.pixels import filter_graph, filtered
from gridwarp.contract.errors import InvalidInputError

Carry = Callable[["av.Packet[Any]"], None]

# Containers round their duration, and some count an audio encoder's padding in it.
_SPARE_SECONDS, _SPARE_FRAMES = 0.1, 1.5
# An MPEG stream's clock has been reset if it jumps further than this, as FFmpeg's command holds.
_LONGEST_GAP_SECONDS = 10
_MAY_JUMP: Any = Flags.ts_discont.value
# A greater average is the rate of a clock, such as raw DV's 60,000, and so FFmpeg's guess counts.
_MOST_AVERAGE_FPS = 1000
_INDEXED = ("mov", "matroska")
# yadif leaves some of the other field beside an edge, so it is given rows beyond the edges.
_MIRRORED_ROWS = "pad=h=ih+8:y=4", "fillborders=top=4:bottom=4:mode=reflect"
# How many frames at each end of a clip an encoder's reordering can reach.
_REORDERED_FIRST, _REORDERED_LAST = 4, 10


class Frame(NamedTuple):
    picture: av.VideoFrame
    appearance: Appearance
    start: Fraction
    """When it is shown, in seconds from the start of the clip."""
    end: Fraction
    number: int
    """Counted from 0. The two fields of an interlaced frame have the same."""
    is_second_field: bool = False


class _Clock:
    """Counts packets' times from the start of a clip, and on across the joins of an MPEG stream.

    The first stream to reach a join sets the new offset. The others take that when they get there,
    and so stay in step with it.
    """

    def __init__(self, start: Fraction) -> None:
        self.offset = start
        self._offsets: dict[int, Fraction] = {}
        self._expected: dict[int, Fraction] = {}
        self._latest: dict[int, Fraction] = {}

    def follow(self, packet: "av.Packet[Any]") -> bool:
        """Note any jump. Tell whether the packet then falls among its stream's earlier ones."""
        if packet.dts is None:
            return False
        index, stated = packet.stream.index, packet.dts * packet.time_base
        own = self._offsets.setdefault(index, self.offset)
        jump = stated - self._expected.get(index, stated)
        if not -_SPARE_SECONDS <= jump <= _LONGEST_GAP_SECONDS:
            self.offset += jump if own == self.offset else 0
            own = self._offsets[index] = self.offset
        self._expected[index] = stated + (packet.duration or 0) * packet.time_base
        if index in self._latest and stated - own <= self._latest[index]:
            return True
        self._latest[index] = stated - own
        return False

    def shift(self, packet: "av.Packet[Any]") -> None:
        ticks = round(self._offsets.get(packet.stream.index, self.offset) / packet.time_base)
        times = packet.pts, packet.dts
        packet.pts, packet.dts = (None if each is None else each - ticks for each in times)


class Clip:
    """An input video. Opening it reads every packet, so a truncated file is refused at once.

    It holds no open file, and can be read any number of times.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._absolute = path, path.absolute()
        with self.open() as container:
            video = self._video_of(container)
            self.index, self.codec = video.index, video.codec_context.codec.canonical_name
            average = video.average_rate or 0
            is_plausible = 0 < average <= _MOST_AVERAGE_FPS
            self.rate = Fraction(average if is_plausible else video.guessed_rate or average or 25)
            self.base_rate = video.guessed_rate or self.rate
            self.time_base = video.time_base or 1 / self.rate
            self.start = Fraction(max(container.start_time or 0, 0), av.time_base)
            self._is_indexed = container.format.name.startswith(_INDEXED)
            self._is_avi = container.format.name == "avi"
            self._survey(container)
        with self.open() as container:
            video = self._video_of(container)
            packets = (each for each in self._packets(container) if each.stream is video)
            first = next((frame for each in packets for frame in video.decode(each)), None)
            if first is None:
                raise self._damaged("it has no frame that can be decoded")
            # AVI has only times of decoding, so with B-frames each frame comes out a little late.
            is_late = self._is_avi and video.codec_context.has_b_frames
            self._delay = (first.dts or 0) if is_late else 0
            self.appearance = Appearance.of(video, first)
            self.is_interlaced = first.interlaced_frame

    @contextmanager
    def open(self) -> Iterator[av.container.InputContainer]:
        # An absolute path, so that FFmpeg takes no name with a colon for a URL.
        name = str(self._absolute)
        with self._blaming_the_file(), av.open(name, "r", metadata_errors="replace") as container:
            yield container

    @cached_property
    def count(self) -> int:
        """How many frames it has. They are decoded for that where a packet may not be a frame."""
        if self._is_indexed and not self.is_interlaced and self.codec != "vp8":
            return self.packet_count
        return sum(1 for _ in self._decoded(None))

    def first_frame(self, deinterlace: bool) -> Frame:
        with closing(self.frames(deinterlace)) as frames:  # type: ignore[type-var]
            return next(frames)

    def frames(
        self, deinterlace: bool, every_field: bool = False, carry: Carry | None = None
    ) -> Iterator[Frame]:
        """Yield the frames in display order.

        Args:
            deinterlace: Whether an interlaced frame becomes the picture of its first field.
            every_field: Whether that of its second field follows.
            carry: Takes the packets of the other streams, with times from the start of the clip.
        """
        frames = self._timed(self._decoded(carry))
        make_whole: Any = partial(_deinterlaced, every_field=every_field) if deinterlace else iter
        with self._blaming_the_file():
            for _, alike in groupby(frames, lambda each: _layout_of(each.picture)):
                yield from map(_cropped, make_whole(alike))

    def _decoded(self, carry: Carry | None) -> Iterator[tuple[av.VideoFrame, Appearance]]:
        first = self.appearance
        with self.open() as container:
            video = self._video_of(container)
            decoder, stated_aspect = video.codec_context, video.codec_context.sample_aspect_ratio
            if has_alpha_apart(video):
                name = "libvpx" if self.codec == "vp8" else "libvpx-vp9"
                decoder = av.Codec(name, "r").create("video")
            # On several frames at once, H.264's decoder may fail to mark a damaged one. Only that
            # mark shows that an MPEG stream was cut.
            needs_marks = self.codec == "h264" and not self._is_indexed
            decoder.thread_type = ThreadType.SLICE if needs_marks else ThreadType.AUTO
            coded_aspect = None
            for packet in self._packets(container):
                if packet.stream is not video:
                    if carry:
                        carry(packet)
                    continue
                for picture in decoder.decode(packet):
                    # A broadcast may go from 4:3 to 16:9. Until then the container's word counts.
                    now = decoder.sample_aspect_ratio or stated_aspect
                    coded_aspect = coded_aspect or now
                    aspect = now if now and now != coded_aspect else first.pixel_aspect
                    left, right, top, bottom = first.crop
                    size = picture.width - left - right, picture.height - top - bottom
                    colours, format = first.colours.overruled_by(picture), picture.format.name
                    own = replace(first, size=size, format=format, colours=colours)
                    yield picture, replace(own, pixel_aspect=aspect)

    def _packets(self, container: av.container.InputContainer) -> Iterator["av.Packet[Any]"]:
        """Yield all streams' packets, on a clock that starts with the clip and never jumps."""
        is_broadcast = bool(container.format.flags & _MAY_JUMP)
        clock, has_keyframe = _Clock(self.start), not is_broadcast
        for packet in container.demux():
            is_own = packet.stream.index == self.index
            has_keyframe |= is_own and packet.is_keyframe
            if is_own and packet.size and not has_keyframe:
                continue  # A recording may begin with frames that depend on earlier ones.
            if is_broadcast and packet.stream.type in ("video", "audio"):
                is_overlap = clock.follow(packet)
                self._is_joined |= clock.offset != self.start
                if is_overlap and not is_own:
                    continue
            if packet.size:
                clock.shift(packet)
            yield packet

    def _timed(self, decoded: Iterable[tuple[av.VideoFrame, Appearance]]) -> Iterator[Frame]:
        """Give each frame its start, and end it where the next one starts."""
        held: Frame | None = None
        for number, (picture, appearance) in enumerate(decoded):
            ticks = picture.dts if self._is_avi else picture.best_effort_timestamp
            start = (ticks - self._delay if ticks else 0) * self.time_base
            if picture.is_corrupt:
                raise self._damaged(f"the frame at {float(start):.2f} s has errors")
            if held:
                start = start if start > held.start else held.end  # Some containers give no times.
                yield held._replace(end=start)
            end = start + (picture.duration * self.time_base or 1 / self.rate)
            held = Frame(picture, appearance, start, end, number)
        if held:
            yield held._replace(end=max(held.end, self._stated_end))

    def _video_of(self, container: av.container.InputContainer) -> av.VideoStream:
        is_cover = av.stream.Disposition.attached_pic
        for stream in container.streams.video:
            if stream.codec_context and not stream.disposition & is_cover:
                return stream
        detail = f"{self.path} holds no video that can be decoded. Give another file."
        raise InvalidInputError(detail, code="empty_input")

    def _survey(self, container: av.container.InputContainer) -> None:
        """Count and time the frames. Refuse a file that is damaged or shorter than it declares."""
        video, name = self._video_of(container), container.format.name
        self.packet_count, reached, last_end = 0, Fraction(0), Fraction(0)
        has_corrupt = self._is_joined = False
        earliest, latest = list[Fraction](), deque[Fraction](maxlen=2 * _REORDERED_LAST)
        for packet in self._packets(container):
            has_corrupt |= packet.is_corrupt
            if not packet.size:
                continue
            start = max(packet.pts or 0, packet.dts or 0) * packet.time_base
            reached = max(reached, end := start + (packet.duration or 0) * packet.time_base)
            if packet.stream is video and not packet.is_discard:
                self.packet_count, last_end = self.packet_count + 1, max(last_end, end)
                earliest += [start] * (len(earliest) < 2 * _REORDERED_LAST)
                latest.append(start)
        if has_corrupt and not self._is_joined:  # MPEG-TS marks the packet before a join so too.
            raise self._damaged("a packet is incomplete")
        if not self.packet_count:
            raise self._damaged("it has no frames")
        # Other formats only estimate their length. FFmpeg cuts an AVI's down to the file's.
        promised = Fraction(container.duration or 0, av.time_base) * self._is_indexed
        if self._is_avi and (video.duration or 0) < video.frames:
            promised = video.frames * self.time_base
        reached += self.start
        if reached < promised - _SPARE_SECONDS - _SPARE_FRAMES / self.rate:
            raise self._damaged(f"it ends after {float(reached):.2f} of {float(promised):.2f} s")
        stated = ((video.start_time or 0) + (video.duration or 0)) * self.time_base - self.start
        self._stated_end = stated if name.startswith(("mov", "avi")) else Fraction(0)
        self.duration = max(last_end, self._stated_end)
        ends = sorted(earliest)[:_REORDERED_FIRST], [*sorted(latest), self.duration]
        gaps = [b - a for times in ends for a, b in pairwise(times[-_REORDERED_LAST:])]
        self.has_even_ends = max(gaps) <= 1.5 * min(gaps)
        """Whether the first and the last few frames are all shown for about as long."""

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise OSError(error.errno, error.strerror, str(self.path)) from None
            raise self._damaged(str(error.strerror).lower()) from None

    def _damaged(self, fault: str) -> InvalidInputError:
        detail = f"{self.path} is a damaged video: {fault}. Check that the whole file is there."
        return InvalidInputError(detail, code="damaged_file")


def _layout_of(picture: av.VideoFrame) -> tuple[int, int, str]:
    return picture.width, picture.height, picture.format.name


def _deinterlaced(frames: Iterator[Frame], every_field: bool) -> Iterator[Frame]:
    """Pass frames of one size through yadif, from the first that is interlaced."""
    for first in frames:
        if first.picture.interlaced_frame:
            break
        yield first
    else:
        return
    yadif = f"yadif=deint=interlaced:mode={'send_field' if every_field else 'send_frame'}"
    filters = *_MIRRORED_ROWS, yadif, "crop=h=ih-8:y=4", f"format={first.picture.format.name}"
    graph, pending = filter_graph(first.picture, filters, threads=0), dict[int, Frame]()
    for frame in chain([first], frames, [None]):
        if frame:
            frame.picture.pts, pending[frame.number] = frame.number, frame
        graph.vpush(frame and frame.picture)
        with suppress(av.BlockingIOError, av.EOFError):
            while picture := graph.vpull():
                number, is_second = divmod(picture.pts or 0, 2)  # yadif counts fields.
                pending.pop(number - 1, None)
                own = pending[number]._replace(picture=picture, is_second_field=bool(is_second))
                if every_field and pending[number].picture.interlaced_frame:
                    middle = (own.start + own.end) / 2
                    own = own._replace(start=middle) if is_second else own._replace(end=middle)
                yield own


def _cropped(frame: Frame) -> Frame:
    if not any(crop := frame.appearance.crop):
        return frame
    width, height = frame.appearance.size
    cut = f"crop={width}:{height}:{crop[0]}:{crop[2]}:exact=1"
    return frame._replace(picture=filtered(frame.picture, cut))
