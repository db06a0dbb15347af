"""Encode frames into a video file, beside its source's other tracks."""

import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from gridwarp._cli.output import spell_warning
from gridwarp._cli.video.calls import changing_size
from gridwarp._cli.video.encoding import Encoding, subsampling_of
from gridwarp._cli.video.flags import Drop
from gridwarp._cli.video.side_data import KINDS
from gridwarp._cli.video.tracks import Tracks, blaming_the_output
from gridwarp._results.saving import draft_for
from gridwarp._video.appearance import side_data_of
from gridwarp._video.clip import Clip, Frame
from gridwarp._video.pixels import from_rgb, rows_of, size_of
from gridwarp.contract.errors import RequestWarning

_QUEUED_FRAMES = 8


def is_opaque(pixels: NDArray[Any]) -> bool:
    return pixels.shape[2] == 3 or bool(pixels[..., 3].min() == np.iinfo(pixels.dtype).max)


class Recording:
    """An output video, as a context manager. The file appears only if the block does not raise."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._durations: dict[int | None, int] = {}
        self._last_pts: int | None = None
        # A thread of its own, so that decoding goes on while the encoder makes a frame wait.
        self._encoder_thread = ThreadPoolExecutor(1)
        self._queued: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        with blaming_the_output(self._path):
            self._draft = self._cleanup.enter_context(draft_for(self._path))
        return self

    def __exit__(self, *raised: Any) -> None:
        with blaming_the_output(self._path):
            self._cleanup.__exit__(*raised)

    def start(self, encoding: Encoding, wanted_format: str, clip: Clip | None = None) -> None:
        """Add the streams: the video, and any others that `clip` has."""
        self._encoding, self._container = encoding, encoding.open(str(self._draft.absolute()))
        self._cleanup.push(self._close)
        self.tracks = Tracks(self._container, encoding.encoder)
        if clip:
            with clip.open() as source, blaming_the_output(self._path):
                self.tracks.add_all(source, clip, self._add_video)
        else:
            self._add_video()
        with blaming_the_output(self._path):
            self._container.start_encoding()
        how, wanted = encoding.appearance, subsampling_of(wanted_format)
        if any(np.mod(how.size, wanted)) and subsampling_of(how.format) < wanted:
            detail = "An odd side rules out 4:2:0, which phones and QuickTime need."
            print(spell_warning(RequestWarning("odd_side", detail)), file=sys.stderr)

    def frame_of(self, pixels: NDArray[Any]) -> av.VideoFrame:
        """Convert an upright result into a frame for the encoder. Any thread may call this."""
        how = self._encoding.appearance
        if how.turned(size_of(pixels)) != how.size:
            raise changing_size()
        if not (how.has_alpha or is_opaque(pixels)):
            self._encoding.encoder.refuse_losing([Drop.ALPHA])
            alpha = pixels[..., 3:] / np.float32(np.iinfo(pixels.dtype).max)
            pixels = np.rint(pixels[..., :3] * alpha).astype(pixels.dtype)  # Laid on black.
        return from_rgb(pixels, how)

    def with_captions(self, frame: av.VideoFrame, source: Frame) -> av.VideoFrame:
        """Give a frame its source's closed captions. Refuse other side data that is lost."""
        encoder, how = self._encoding.encoder, self._encoding.appearance
        kinds = {KINDS.get(name) for name in side_data_of(source.picture)}
        unkept = {Drop.DYNAMIC_HDR, *[Drop.CAPTIONS] * (not encoder.takes("a53cc"))}
        encoder.refuse_losing([what for what in unkept if what in kinds])
        if (
            Drop.CAPTIONS not in kinds
            or encoder.flags.drops(Drop.CAPTIONS)
            or source.is_second_field
        ):
            return frame
        # PyAV cannot set a frame's side data, but a scaled frame inherits it.
        carrier = source.picture.reformat(*how.size, how.format, interpolation="POINT", threads=1)
        carrier.make_writable()
        for own, theirs in zip(frame.planes, carrier.planes, strict=True):
            shared = min(own.line_size, theirs.line_size)
            rows_of(theirs)[:, :shared] = rows_of(own)[:, :shared]
        carrier.pict_type = av.video.frame.PictureType.NONE
        how.colours.tag(carrier)
        return carrier

    def add(self, frame: av.VideoFrame, start: Fraction, end: Fraction) -> None:
        unit = frame.time_base = self._encoding.time_base
        pts = round(start / unit)
        frame.pts = self._last_pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        frame.duration = self._durations[frame.pts] = max(round(end / unit) - frame.pts, 1)
        self._queued.append(self._encoder_thread.submit(self._encode, frame))
        if len(self._queued) > _QUEUED_FRAMES:
            self._queued.popleft().result()

    def _add_video(self) -> av.VideoStream:
        self._video = self._encoding.add_stream(self._container)
        return self._video

    def _encode(self, frame: av.VideoFrame | None) -> None:
        with blaming_the_output(self._path):
            packets = self._video.encode(frame)
        for packet in packets:
            # Without a duration, the container would cut the last frame short.
            packet.duration = self._durations.pop(packet.pts, 0) or packet.duration
        self.tracks.mux(packets)

    def _close(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                for queued in self._queued:
                    queued.result()
                self._encode(None)
                self.tracks.finish()
                self._container.close()
                with self._draft.open("r+b") as file:
                    self._encoding.mend(file)
        finally:
            self._encoder_thread.shutdown(cancel_futures=True)
            with suppress(av.FFmpegError):
                self._container.close()
