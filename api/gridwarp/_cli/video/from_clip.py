"""Run an op over a clip's frames, into another clip, a folder or a tensor file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from gridwarp._cli.folders import one_each
from gridwarp._cli.output import Inputs
from gridwarp._cli.pairing import SkippedFrame
from gridwarp._cli.video import frame_files
from gridwarp._cli.video.calls import (
    NOT_FOR_ONE_FILE,
    NOT_FOR_VIDEO,
    FrameCalls,
    Outcome,
    refuse_flags,
)
from gridwarp._cli.video.encoding import Encoder, Encoding, Timing, subsampling_of
from gridwarp._cli.video.flags import CONTAINERS, Drop, VideoFlags, names_a_video
from gridwarp._cli.video.planes import have_like_planes, resize_planes
from gridwarp._cli.video.recording import Recording, is_opaque
from gridwarp._cli.video.tracks import lost_tracks
from gridwarp._client.sending import CallSender
from gridwarp._results.saving import is_stream
from gridwarp._video.appearance import RGB, Appearance, Colours
from gridwarp._video.clip import Carry, Clip, Frame
from gridwarp._video.pixels import rgb_format_of, size_of, to_rgb
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import PICTURE_FORMATS, format_named, suffix_of
from gridwarp.contract.ops import Op
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import Picture, png
from gridwarp.contract.pictures.colour import SRGB_CODES

_AS_PLAIN = dict.fromkeys((*NOT_FOR_VIDEO, "range", "channels")) | {"layout": "HWC"}
_TENSOR_FORMATS = "npy", "npz", "safetensors"
_NEEDING_RGB = "linear_light", "colorspace", "channels", "nodata", "align_corners"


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
        targets = ("labels", "points", "boxes") if op.gives == "targets" else ()
        refuse_flags(("layout", *targets), {**options, **paths}, "a video")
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
        first = self._clip.first_frame(self._deinterlaces)
        how = first.appearance
        calls.geometry.check_projection(how)
        is_stretched = how.square_width != how.size[0] and not self._counts_stored
        if is_stretched and calls.geometry.may_count_stored_pixels:
            try:
                size = calls.array(0, image=to_rgb(first.picture, how), **_AS_PLAIN).shape[1::-1]
                self._counts_stored = calls.geometry.ends_in_a_map and size == how.turned(how.size)
            except InvalidInputError as error:  # Any other fault comes up again with its frame.
                self._counts_stored = error.code == "size_mismatch"
        return calls

    def _files(self, calls: FrameCalls, format: str) -> Iterator[Any]:
        def work(frame: Frame) -> Any:
            image = self._image_of(frame, format in PICTURE_FORMATS)
            return calls.send(self._row_of(frame), **image, format=format).files[0]

        return self._over_frames(calls, work, every_field=False)

    def _record(self, calls: FrameCalls, encoders: list[Encoder], recording: Recording) -> None:
        clip, first = self._clip, self._clip.first_frame(self._deinterlaces)
        [pixels] = calls.over([first], partial(self._warp, calls), self._name_of, 1, 1)
        wanted = self._describe(calls, first.appearance, pixels)
        encoding = Encoding.plan(encoders, wanted, self._timing(encoders[0]), is_opaque(pixels))
        recording.start(encoding, wanted.format, clip)
        needs_rgb = any(self._options.get(name) for name in _NEEDING_RGB)
        is_by_planes = self._op.name == "resize" and calls.geometry.is_one_whole_resize
        is_by_planes &= not needs_rgb and have_like_planes(first.appearance, encoding.appearance)

        def resize(planes: NDArray[Any], **sides: Any) -> NDArray[Any]:
            plain = {"scale": None, "fit": None, "upscale": None, "layout": "CHW"}
            return calls.array(0, image=planes, **plain, **sides).reshape(
                len(planes), sides["height"], -1
            )

        def work(frame: Frame) -> tuple[av.VideoFrame, Any, Any]:
            if is_by_planes and frame.appearance == first.appearance:
                result = resize_planes(frame.picture, frame.appearance, encoding.appearance, resize)
            else:
                result = recording.frame_of(self._warp(calls, frame))
            return recording.with_captions(result, frame.picture), frame.start, frame.end

        for outcome in self._over_frames(calls, work, True, recording.tracks.carry):
            recording.add(*outcome)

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
        if source.is_grey:  # It may have been filled with a colour, and few players take it.
            result = result.in_420(has_alpha, source.bits)
        elif source.has_alpha != has_alpha:
            result = result.in_rgb(rgb_format_of(pixels))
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
        return Timing(rate, unit, clip.packet_count, clip.has_even_ends)

    def _over_frames(
        self,
        calls: FrameCalls,
        work: Callable[[Frame], Outcome],
        every_field: bool,
        carry: Carry | None = None,
    ) -> Iterator[Outcome]:
        clip = self._clip
        frames = clip.frames(self._deinterlaces, every_field, carry)
        total = clip.packet_count * (
            1 + (every_field and clip.is_interlaced and self._deinterlaces)
        )
        return calls.over(frames, work, self._name_of, total, self._concurrency)

    def _name_of(self, frame: Frame) -> str:
        return f"Frame {frame.number + 1} of {self._clip.path}"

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
