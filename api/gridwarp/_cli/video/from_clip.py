"""Run an op over a clip's frames, into another clip, a folder or a tensor file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from gridwarp._cli.folders import one_each
from gridwarp._cli.output import Inputs
from gridwarp._cli.pairing import SkippedFrame
from gridwarp._cli.video import frame_files, planes
from gridwarp._cli.video.calls import (
    NOT_FOR_ONE_FILE,
    NOT_FOR_VIDEO,
    FrameCalls,
    blaming,
    in_order,
    refuse_flags,
    targets_of,
)
from gridwarp._cli.video.encoding import Encoder, Encoding, Timing, subsampling_of
from gridwarp._cli.video.flags import CONTAINERS, Drop, VideoFlags, names_a_video
from gridwarp._cli.video.recording import Recording, is_opaque
from gridwarp._cli.video.tracks import lost_tracks
from gridwarp._client.sending import CallSender
from gridwarp._results.saving import is_stream
from gridwarp._video.appearance import RGB, Appearance, Colours
from gridwarp._video.clip import Clip, Frame
from gridwarp._video.pixels import rgb_format_of, size_of, to_rgb
from gridwarp.contract.calls import File
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import PICTURE_FORMATS, format_named, suffix_of
from gridwarp.contract.ops import Op
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import Picture, png
from gridwarp.contract.pictures.colour import SRGB_CODES

_NOT_IN_A_TRIAL = dict.fromkeys({*NOT_FOR_VIDEO, "range"} - {"format"})
_TENSOR_FORMATS = "npy", "npz", "safetensors"


class ClipJob:
    """Sends a clip's frames to the service, a few at a time, and writes the results."""

    def __init__(
        self,
        op: Op,
        paths: Mapping[str, Any],
        listings: Mapping[str, Sequence[Path]],
        options: Mapping[str, Any],
        flags: VideoFlags,
        skip_frame: SkippedFrame | None,
        concurrency: int,
    ) -> None:
        """Check the options. `listings` has the files of each of `paths` that is a folder."""
        refuse_flags(("layout", *targets_of(op)), {**options, **paths}, "a video")
        self._op, self._options, self._flags = op, options, flags
        self._skip_frame, self._concurrency = skip_frame, concurrency
        self._parsed = cast(Options, op.options.parse(options))
        self._clip = Clip(paths["image"])
        others = {part: path for part, path in paths.items() if part != "image"}
        self._columns = self._find_columns(others, listings)
        self._shared = {part: path for part, path in others.items() if part not in self._columns}
        self._deinterlaces = not flags.drops(Drop.INTERLACING)
        self._is_turned = self._parsed.exif_orientation
        self._counts_stored = not self._is_turned or flags.drops(Drop.PIXEL_ASPECT)
        self._even_sides: dict[tuple[int, int], dict[str, Any]] = {}

    def run(
        self, service: AbstractContextManager[CallSender], output: Path, inputs: Inputs
    ) -> None:
        clip, options = self._clip, self._parsed
        if names_a_video(output):
            refuse_flags((*NOT_FOR_VIDEO, "range"), self._options, "a video")
            encoders = Encoder.candidates(output, clip.codec, self._flags)
            self._flags.refuse_losing(lost_tracks(clip, encoders[0].container), output.name)
            with Recording(output) as recording, service as sender:
                self._record(self._connect(sender), encoders, recording)
        elif output.is_dir() or not (output.suffix or is_stream(output)):
            format = options.result_format("png")
            if output.is_dir():  # Counting the frames may take a decoding of its own.
                frame_files.check_folder(output, clip.count, suffix_of(format, is_gzipped=False))
            with service as sender:
                frame_files.write_folder(self._files(self._connect(sender), format), output, inputs)
        elif (named := options.format or format_named(output.name)) in _TENSOR_FORMATS:
            refuse_flags(NOT_FOR_ONE_FILE, self._options, "one file of all frames")
            each, has_n = "npy" if named == "npz" else named, "N" in (options.out_layout or "")
            with service as sender:
                files = self._files(self._connect(sender), each)
                frame_files.write_tensor(files, clip.count, output, named, has_n)
        else:
            suffixes = ", ".join([*CONTAINERS, *(f".{format}" for format in _TENSOR_FORMATS)])
            detail = (
                f"{output.name!r} names no video. End it in one of {suffixes}, or give a folder."
            )
            raise InvalidInputError(detail, code="unwritable_result")

    def _connect(self, sender: CallSender) -> FrameCalls:
        """Upload the fields, and settle whether they count the stored pixels or the shown ones."""
        calls = FrameCalls(self._op, sender, self._shared, self._options, self._columns)
        how = self._clip.appearance
        calls.geometry.check_projection(how)
        is_stretched = how.square_width != how.size[0] and not self._counts_stored
        if is_stretched and calls.geometry.may_count_stored_pixels:
            stored = how.turned(how.size)
            size = _result_size(calls, how.shown_size)
            is_stored_map = calls.geometry.ends_in_a_map and size == stored
            self._counts_stored = is_stored_map or bool(not size and _result_size(calls, stored))
        return calls

    def _files(self, calls: FrameCalls, format: str) -> Iterator[File]:
        def work(frame: Frame) -> File:
            with self._blaming(frame):
                image = self._image_of(frame, format in PICTURE_FORMATS)
                return calls.send(self._row_of(frame), **image, format=format).files[0]

        files = in_order(work, self._clip.frames(self._deinterlaces), self._concurrency)
        return calls.with_progress(files, self._clip.packet_count)

    def _record(self, calls: FrameCalls, encoders: list[Encoder], recording: Recording) -> None:
        clip, first = self._clip, self._clip.first_frame(self._deinterlaces)
        with self._blaming(first):
            pixels = self._warp(calls, first)
        source, timing = first.appearance, self._timing(encoders[0])
        wanted = self._describe(calls, source, pixels)
        encoding = Encoding.plan(encoders, wanted, timing, is_opaque(pixels))
        recording.start(encoding, wanted.format, clip)
        is_by_planes = planes.can_resize(calls, source, encoding.appearance)

        def work(frames: list[Frame]) -> list[tuple[av.VideoFrame, Fraction, Fraction]]:
            with self._blaming(frames[0]):
                if is_by_planes and all(each.appearance == source for each in frames):
                    pictures = [each.picture for each in frames]
                    results = planes.resize(calls, pictures, source, encoding.appearance)
                else:
                    results = [recording.frame_of(self._warp(calls, each)) for each in frames]
                return [
                    (recording.with_captions(result, each), each.start, each.end)
                    for result, each in zip(results, frames, strict=True)
                ]

        frames = clip.frames(self._deinterlaces, every_field=True, carry=recording.tracks.carry)
        count = planes.frames_per_call(source, encoding.appearance) if is_by_planes else 1
        batches = iter(lambda: list(islice(frames, count)), [])
        results = chain.from_iterable(in_order(work, batches, self._concurrency))
        for result in calls.with_progress(results, timing.frames):
            recording.add(*result)

    def _warp(self, calls: FrameCalls, frame: Frame) -> NDArray[Any]:
        """Give a frame's result as upright RGB or RGBA, with sides that its chroma divides."""
        how, row = frame.appearance, self._row_of(frame)
        call = partial(calls.array, row, **self._image_of(frame, for_a_picture=False))
        seen = self._as_seen(how)
        if (even := self._even_sides.get(seen.shown_size)) is None:
            pixels, even = call(), {}
            if how.is_grey or subsampling_of(how.format) != (1, 1):
                even = calls.geometry.even_sides(size_of(pixels), seen.shape)
            if not self._columns:  # Otherwise each frame's result may have a size of its own.
                self._even_sides[seen.shown_size] = even
            pixels = call(**even) if even else pixels
        else:
            pixels = call(**even)
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype.kind != "u":
            detail = f"a video cannot hold {pixels.dtype} of shape {pixels.shape}."
            raise InvalidInputError(detail, code="unwritable_result")
        return pixels if self._is_turned else how.turn.upright(pixels)

    def _as_seen(self, how: Appearance) -> Appearance:
        """Leave out of an appearance what the op is not to see."""
        if not self._is_turned:
            return how.as_stored()
        return how.unstretched() if self._counts_stored else how

    def _image_of(self, frame: Frame, for_a_picture: bool) -> dict[str, Any]:
        """Give a frame as an array, or as a PNG where the op must know its alpha or its colours."""
        how, options = self._as_seen(frame.appearance), self._parsed
        pixels = to_rgb(frame.picture, how)
        if not (for_a_picture or how.has_alpha or options.linear_light or options.colorspace):
            return {"image": pixels, "layout": "HWC"}
        codes = bytes([*how.colours[2:], RGB, 1])
        tags = b"" if how.colours.is_like_srgb else b"".join(png.chunk(b"cICP", codes))
        picture = Picture(how.has_alpha, profile=how.side_data.get("ICC_PROFILE"), png_colour=tags)
        return {"image": png.draft(pixels, picture)}

    def _describe(self, calls: FrameCalls, source: Appearance, pixels: NDArray[Any]) -> Appearance:
        """Say how the result should be shown, given its first frame."""
        size = source.turned(size_of(pixels))
        result = calls.geometry.result_of(source, size, self._counts_stored)
        if "STEREO3D" in source.side_data and not calls.geometry.keeps_the_frame(source, result):
            self._flags.refuse_losing([Drop.STEREO], "this op, which takes them for one picture")
        has_alpha = pixels.shape[2] == 4
        # Grey may have been filled with a colour, and few players take it.
        if source.is_grey or source.has_alpha != has_alpha:
            is_rgb = source.colours.colorspace == RGB
            in_420 = result.in_420(has_alpha, source.bits)
            result = result.in_rgb(rgb_format_of(pixels)) if is_rgb else in_420
        if self._parsed.colorspace:
            unprofiled = {k: v for k, v in result.side_data.items() if k != "ICC_PROFILE"}
            srgb = Colours(*result.colours[:2], *SRGB_CODES)
            colours = result.colours if result.colours.is_like_srgb else srgb
            result = replace(result, colours=colours, side_data=unprofiled)
        return result

    def _timing(self, encoder: Encoder) -> Timing:
        clip, is_avi = self._clip, encoder.container == "avi"
        fields = 2 if clip.is_interlaced and self._deinterlaces else 1
        # AVI counts frames, and has no room for times.
        rate = fields * (clip.base_rate if is_avi else clip.rate)
        unit = 1 / rate if is_avi else clip.time_base / fields
        return Timing(rate, unit, fields * clip.packet_count, clip.has_even_ends)

    def _blaming(self, frame: Frame) -> AbstractContextManager[None]:
        return blaming(f"Frame {frame.number + 1} of {self._clip.path}")

    def _row_of(self, frame: Frame) -> int | None:
        """Give a frame's place in the columns, or None for the one that is skipped."""
        row = frame.number - (self._skip_frame is SkippedFrame.FIRST)
        rows = min(map(len, self._columns.values()), default=row + 1)
        if frame.number >= rows + bool(self._skip_frame):
            detail = "The video has more frames than it lists. Give one field for all of them."
            raise InvalidInputError(detail, code="batch_mismatch")
        return row if 0 <= row < rows else None

    def _find_columns(
        self, parts: Mapping[str, Any], listings: Mapping[str, Sequence[Path]]
    ) -> dict[str, Sequence[Any]]:
        """Collect the arguments that differ by frame: a folder's files, or the rows of an array."""
        columns: dict[str, Sequence[Any]] = {}
        for part, path in parts.items():
            if column := listings.get(part) or (None if part == "onto" else _rows_of(path)):
                columns[part] = column
        if self._skip_frame and not (columns and self._op.field == "flow"):
            raise InvalidInputError("--skip-frame is for a flow for each frame. Leave it out.")
        if not (columns or self._parsed.batched()):
            return {}
        frames = self._clip.count
        count = frames - bool(self._skip_frame)
        for part, column in columns.items():
            if len(column) != count:
                is_one_short = len(column) == frames - 1
                cure = (
                    "Say which frame has none with --skip-frame"
                    if is_one_short
                    else "Give one each"
                )
                detail = (
                    f"{parts[part]} holds {len(column)}, for {count} frames of {self._clip.path}."
                )
                raise InvalidInputError(f"{detail} {cure}.", code="batch_mismatch")
        return one_each(self._op, self._options, count, "frames") | columns


def _result_size(calls: FrameCalls, size: tuple[int, int]) -> tuple[int, int] | None:
    """Try the op on a blank frame of this size. None if it is refused."""
    blank = np.zeros((*size[::-1], 3), np.uint8)
    with suppress(InvalidInputError):  # If every size is, the first frame will bring that up.
        return size_of(calls.array(0, image=blank, layout="HWC", **_NOT_IN_A_TRIAL))
    return None


def _rows_of(path: Path | str) -> Sequence[Any] | None:
    """Split an npy file into a field for each frame. None if it holds only one.

    The file is memory-mapped, so it may be larger than memory.
    """
    if not isinstance(path, Path):
        return None
    try:
        array = np.load(path, mmap_mode="r") if path.suffix.lower() == ".npy" else np.empty(0)
    except (ValueError, EOFError):  # The service will say what is wrong with it.
        return None
    has_frames = array.ndim == 4 or (array.ndim == 3 and min(array.shape[::2]) > 2)
    return list(array) if has_frames and len(array) > 1 else None
