"""Choose a video's encoder and settings, and find out what the file will keep.

What survives depends on the container, the codec and FFmpeg's version. So no table says it: one
frame is encoded in memory, and read back as a player would.
"""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple, Self

import av
import numpy as np
from av.codec.codec import find_best_pix_fmt_of_list
from av.video.reformatter import ColorRange

from gridwarp._cli.video import side_data
from gridwarp._cli.video.flags import CONTAINERS, Drop, VideoFlags
from gridwarp._video.appearance import BT709, NO_TURN, RGB, Appearance
from gridwarp._video.pixels import from_rgb
from gridwarp.contract.errors import InvalidInputError

# A result keeps these codecs where it can.
_KEPT = {
    "h264": "libx264",
    "vp9": "libvpx-vp9",
    "hevc": "libx265",
    "av1": "libsvtav1",
    "ffv1": "ffv1",
}
# Otherwise it takes the first of these, or the second for alpha or for HDR's depth. MP4 has only
# HEVC's alpha, which few players but Apple's show.
_OTHERS = {
    "mp4": ["libx264"],
    "mov": ["libx264", "prores_ks"],
    "matroska": ["libx264", "ffv1"],
    "webm": ["libvpx-vp9", "libsvtav1"],
    "avi": ["libx264", "ffv1"],
}
_DEFAULT_CRF = 18
# Beyond these, x264 clamps the value and SVT-AV1 takes its own default, both without a word.
_CRF_RANGES = {"libx264": (0, 51), "libx264rgb": (0, 51), "libx265": (0, 51), "libsvtav1": (1, 63)}
_VPX_CRF_RANGE = 0, 63
_PARAMETERS = {"libx264": "x264-params", "libx265": "x265-params", "libsvtav1": "svtav1-params"}
_REORDERING_DELAY = 2
_MPEG4_CLOCK = Fraction(1, 60_000)


class Timing(NamedTuple):
    rate: Fraction
    time_base: Fraction
    frames: int
    has_even_ends: bool = True


@dataclass(frozen=True)
class Encoder:
    """An encoder that an output's container can hold."""

    output: Path
    name: str
    flags: VideoFlags

    @classmethod
    def candidates(cls, output: Path, own_codec: str, flags: VideoFlags) -> list[Self]:
        """List the encoders to try, best first. Refuse flags that the best does not take."""
        container, found = CONTAINERS[output.suffix.lower()], []
        fitting, usual = codecs_of(container), [_KEPT.get(own_codec, ""), *_OTHERS[container]]
        for name in [flags.codec] if flags.codec else dict.fromkeys(usual):
            with suppress(ValueError):
                if (codec := av.Codec(name, "w")).type == "video" and codec.name in fitting:
                    found.append(cls(output, codec.name, flags))
        if not found:
            known = ", ".join(name for name in _KEPT.values() if name in fitting)
            detail = f"--codec {flags.codec} is no encoder for {output.name}. Try one of {known}."
            raise InvalidInputError(detail, code="invalid_option")
        found[0].check_crf()
        return found

    def check_crf(self) -> None:
        if self.flags.crf is None:
            return
        least, most = _CRF_RANGES.get(self.name, _VPX_CRF_RANGE)
        if not self.takes("crf"):
            detail = f"{self.name} has no --crf. Leave it out, or give a --codec that has."
            raise InvalidInputError(detail, code="invalid_option")
        if not least <= self.flags.crf <= most:
            detail = f"{self.name} takes a --crf from {least} to {most}."
            raise InvalidInputError(detail, code="invalid_option")

    @property
    def container(self) -> str:
        return CONTAINERS[self.output.suffix.lower()]

    def takes(self, option: str) -> bool:
        return option in _options_of(self.name)

    def refuse_losing(self, lost: Iterable[Drop]) -> None:
        lost = {what for what in lost if not self.flags.drops(what)}
        cure = "Give" if Drop.DYNAMIC_HDR in lost else "Try another container or --codec, or give"
        self.flags.refuse_losing(lost, f"{self.output.name} ({self.name})", cure)


@dataclass(frozen=True)
class Encoding:
    """All the settings of an output's video stream."""

    encoder: Encoder
    appearance: Appearance
    timing: Timing

    @classmethod
    def plan(
        cls, encoders: Sequence[Encoder], wanted: Appearance, timing: Timing, is_opaque: bool
    ) -> Self:
        """Find settings that play as `wanted`, given whether the first frame is opaque."""
        flags, chosen = encoders[0].flags, None
        wanted = _without_dropped(wanted, flags)
        attempts = (cls._attempt(encoder, wanted, timing, is_opaque) for encoder in encoders)
        for encoding, lost in filter(None, attempts):
            if all(map(flags.drops, {Drop.ALPHA, Drop.BIT_DEPTH} & lost)):
                chosen = encoding, lost
                break
            chosen = chosen or (encoding, lost)  # If none keeps those, the first is refused.
        if not chosen:
            (width, height), first = wanted.size, encoders[0]
            cure = "Give even sides" if width % 2 or height % 2 else "Try another --codec"
            detail = f"{first.name} cannot write {width}×{height} frames into {first.output.name}."
            raise InvalidInputError(f"{detail} {cure}.", code="unwritable_result")
        encoding, lost = chosen
        encoding.encoder.check_crf()
        encoding.encoder.refuse_losing(lost)
        return encoding

    @classmethod
    def _attempt(
        cls, encoder: Encoder, wanted: Appearance, timing: Timing, is_opaque: bool
    ) -> tuple[Self, set[Drop]] | None:
        """Give the nearest settings that an encoder takes, and what they lose."""
        for tried in _nearest_codings(encoder, wanted):
            shown = cls(encoder, tried, timing._replace(frames=1))._rehearse()
            if shown and shown.has_alpha == tried.has_alpha:
                break
        else:
            return None
        if shown.turn != wanted.turn != NO_TURN:
            return cls._attempt(encoder, wanted.upright(), timing, is_opaque)
        lost = side_data.lost_of(wanted.side_data, shown.side_data)
        is_ordinary = wanted.colours.is_like_srgb
        is_lost = {
            Drop.ALPHA: not (is_opaque or shown.has_alpha),
            Drop.BIT_DEPTH: not is_ordinary and wanted.bits > 8 >= shown.bits,
            Drop.COLOUR_TAGS: not is_ordinary and shown.colours[2:] != wanted.colours[2:],
            Drop.PIXEL_ASPECT: abs(shown.square_width - wanted.square_width) > 2,
        }
        lost |= {what for what in is_lost if is_lost[what]}
        lost -= {Drop.CAPTIONS} if encoder.takes("a53cc") else set()  # The rehearsal had none.
        # Where the file cannot say how colours are coded, they are coded as a player will assume.
        colours = wanted.colours.coded_like(shown.colours)
        return cls(encoder, replace(tried, colours=colours, siting=shown.siting), timing), lost

    def _rehearse(self) -> Appearance | None:
        """Write a frame in memory, and say how a player shows it. None if it cannot be written."""
        how, file = self.appearance, io.BytesIO()
        with suppress(av.FFmpegError):
            with self.open(file) as container:
                stream = self.add_stream(container)
                stream.codec_context.open()
                frame = from_rgb(np.zeros((*how.turned(how.size)[::-1], 3), np.uint8), how)
                frame.pts, frame.time_base = 0, self.time_base
                container.mux([*stream.encode(frame), *stream.encode(None)])
            self.mend(file)
            with av.open(io.BytesIO(file.getvalue()), "r") as written:
                stream = written.streams.video[0]
                return next((Appearance.of(stream, each) for each in written.decode(stream)), None)
        return None

    @property
    def time_base(self) -> Fraction:
        """The source's unit of time, unless the codec can only count in a coarser one."""
        finest = {"mpeg4": _MPEG4_CLOCK, "mpeg2video": 1 / self.timing.rate}
        return max(self.timing.time_base, finest.get(self.encoder.name, Fraction(0)))

    def open(self, file: str | IO[bytes]) -> av.container.OutputContainer:
        # FFmpeg holds MP4's boxes for projection and stereo to be unofficial.
        options = {"strict": "unofficial"}
        options |= {"movflags": "prefer_icc"} if "ICC_PROFILE" in self.appearance.side_data else {}
        return av.open(file, "w", format=self.encoder.container, container_options=options)

    def mend(self, file: IO[bytes]) -> None:
        """Correct what FFmpeg has written, once it has closed the file."""
        if self.encoder.container == "mp4" and self.appearance.side_data:
            side_data.void_apples_box(file)

    def add_stream(self, container: av.container.OutputContainer) -> av.VideoStream:
        how, name = self.appearance, self.encoder.name
        stream = container.add_stream(name)
        assert isinstance(stream, av.VideoStream)
        side_data.attach(how.side_data, stream)
        context = stream.codec_context
        context.options, context.framerate = self._options(), self.timing.rate
        (context.width, context.height), context.pix_fmt = how.size, how.format
        stream.time_base = context.time_base = self.time_base
        context.sample_aspect_ratio = how.pixel_aspect.limit_denominator(2**12)
        context.thread_type = av.codec.context.ThreadType.AUTO
        how.colours.tag(context)
        # With B-frames, an MP4 whose ends are uneven states a wrong length, and x265 gives a few
        # frames senseless times. AVI has no room for another order of decoding.
        is_short = self.timing.frames <= _REORDERING_DELAY
        if is_short or not self.timing.has_even_ends or self.encoder.container == "avi":
            context.max_b_frames = 0
        if name == "libx265" and self.encoder.container in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players take no other.
        if how.turn != NO_TURN:
            stream.set_display_matrix(how.turn.matrix)
        return stream

    def _options(self) -> dict[str, str]:
        encoder, how = self.encoder, self.appearance
        os.environ.setdefault("SVT_LOG", "0")  # It would list its settings on stderr.
        options = {"chroma_sample_location": how.siting, "field_order": "progressive"}
        if encoder.takes("crf"):
            options["crf"] = str(_DEFAULT_CRF if encoder.flags.crf is None else encoder.flags.crf)
        if encoder.takes("mpv_flags"):  # MPEG-4 and its kin, which would aim at 200 kbit/s.
            options |= {"b": "1G", "bt": "1G", "qmin": "2", "qmax": "2"}
        if encoder.name == "libvpx":  # VP8's crf holds only under a bit rate, 256 kbit/s if unset.
            options |= {"b": "1G", "auto-alt-ref": "0" if how.has_alpha else "1"}
        if encoder.takes("a53cc"):
            options["a53cc"] = "1"
        parameters = side_data.hdr_parameters(how.side_data, encoder.name)
        parameters += ["log-level=none"] * (encoder.name == "libx265")
        return options | ({_PARAMETERS[encoder.name]: ":".join(parameters)} if parameters else {})


@cache
def codecs_of(container: str) -> set[str]:
    with av.open(io.BytesIO(), "w", format=container) as empty:
        return empty.supported_codecs


def subsampling_of(format: str) -> tuple[int, int]:
    """Give how many pixels share a chroma sample, across and down."""
    layout = av.VideoFormat(format)
    return 4 // layout.chroma_width(4), 4 // layout.chroma_height(4)


@cache
def _options_of(encoder: str) -> set[str]:
    return {each.name for each in av.Codec(encoder, "w").create().supported_options.private}


def _without_dropped(wanted: Appearance, flags: VideoFlags) -> Appearance:
    kinds = {name: side_data.KINDS[name] for name in wanted.side_data.keys() & side_data.KINDS}
    kept = {name: wanted.side_data[name] for name, kind in kinds.items() if not flags.drops(kind)}
    wanted = replace(wanted, side_data=kept)
    return wanted.unstretched() if flags.drops(Drop.PIXEL_ASPECT) else wanted


def _nearest_codings(encoder: Encoder, wanted: Appearance) -> Iterator[Appearance]:
    """Yield `wanted` in each of the encoder's pixel formats, nearest first."""
    own, flags = wanted.format.replace("yuvj", "yuv"), encoder.flags
    formats = av.Codec(encoder.name, "w").video_formats or ()
    names = [each.name for each in formats if each.components] or [own]  # A GPU's own have none.
    own = "yuv420p" if own == "yuv411p" and own not in names else own  # Phones refuse 4:2:2.
    colours = wanted.colours
    if colours.colorspace == RGB:
        colours = colours._replace(colorspace=BT709, color_range=ColorRange.MPEG)
    if names[0].startswith("yuvj"):  # JPEG has no other range.
        colours = colours._replace(color_range=ColorRange.JPEG)
    left = {name: replace(wanted, format=name, colours=colours) for name in names}
    most_bits = 8 if flags.drops(Drop.BIT_DEPTH) else 16
    left = {
        name: each
        for name, each in left.items()
        if each.bits <= most_bits and not (name.startswith("yuvj") or each.is_grey)
    }
    for has_alpha in [True, False] if wanted.has_alpha and not flags.drops(Drop.ALPHA) else [False]:
        while alike := [name for name, each in left.items() if each.has_alpha == has_alpha]:
            best = find_best_pix_fmt_of_list(alike, own, has_alpha=has_alpha)[0]
            assert best
            in_yuv = left.pop(best.name)
            yield wanted.in_rgb(best.name) if best.is_rgb else in_yuv
