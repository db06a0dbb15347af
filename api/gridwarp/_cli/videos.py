"""Run an op over every frame of a video."""

import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from gridwarp._cli.chains import part_of
from gridwarp._cli.fields import store_shared_fields
from gridwarp._cli.folders import one_each
from gridwarp._cli.output import unseen_warnings
from gridwarp._cli.pairing import SkippedFrame
from gridwarp._client.inputs import load_part
from gridwarp._client.mapping import pipeline
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import CallSender, finish
from gridwarp._results.files import read_image
from gridwarp.contract.errors import GridwarpError, InvalidInputError, RequestWarning
from gridwarp.contract.ops import Op

if TYPE_CHECKING:
    from gridwarp._cli.video_files import Clip, Recording

FLAGS = ("codec", "crf", "skip_frame")
Codec = Annotated[
    str | None, typer.Option(help="A video's encoder, such as libx265 or ffv1. Default: its own.")
]
Crf = Annotated[int | None, typer.Option(min=0, help="Its loss: lower is finer. Default: 18.")]

_WRITTEN = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_READ = (*_WRITTEN, ".3gp", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf", ".ts", ".wmv", ".y4m")
_NOT_FOR_VIDEO = (
    *("format", "precision", "quality", "range", "mask", "layout", "subsampling"),
    *("out_layout", "mean", "std", "return_matrix"),
)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _READ


class VideoJob:
    """Sends a video's frames to the service as arrays, a few at a time, and records the results."""

    def __init__(
        self,
        op: Op,
        paths: Mapping[str, Any],
        listings: Mapping[str, Sequence[Path]],
        options: Mapping[str, Any],
        skip_frame: SkippedFrame | None,
        concurrency: int,
    ) -> None:
        """Check the options. `listings` has the files of each of `paths` that is a folder."""
        self._op, self._skip_frame, self._concurrency = op, skip_frame, concurrency
        self._source: Path = paths["image"]
        self._others = {part: path for part, path in paths.items() if part != "image"}
        self._listings = listings
        self._options = {**options, "format": "npy", "layout": "HWC"}
        self._warned: set[str] = set()
        asked = {*map(part_of, paths), *(name for name, value in options.items() if value)}
        targets = ("labels", "points", "boxes") if op.gives == "targets" else ()
        if name := next((name for name in (*_NOT_FOR_VIDEO, *targets) if name in asked), None):
            raise InvalidInputError(f"--{name.replace('_', '-')} is not for a video. Leave it out.")

    def run(
        self,
        service: AbstractContextManager[CallSender],
        output: Path,
        codec: str | None,
        crf: int | None,
    ) -> None:
        if not find_spec("av"):
            detail = "Video needs the `video` extra: pip install 'gridwarp[video]'"
            raise GridwarpError(detail, code="missing_extra")
        from gridwarp._cli.video_files import Clip, Recording

        if output.suffix.lower() not in _WRITTEN:
            detail = f"{output.name!r} names no video. End it in one of {', '.join(_WRITTEN)}."
            raise InvalidInputError(detail, code="unwritable_result")
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with closing(
                Clip(self._source, self._options["exif_orientation"] is not False)
            ) as clip:
                columns = self._columns(clip.count)
                with Recording(output, clip, codec, crf) as recording, service as sender:
                    self._warp(sender, clip, columns, recording)
        finally:
            signal.signal(signal.SIGTERM, before)

    def _columns(self, frames: int) -> dict[str, Sequence[Any]]:
        """Collect the arguments that differ by frame: a folder's files, or the rows of an array."""
        count = frames - bool(self._skip_frame)
        columns = one_each(self._op, self._options, count, "frames")
        for part, path in self._others.items():
            column = self._listings.get(part) or (None if part == "onto" else _rows_of(path))
            if column is None:
                continue
            if len(column) != count:
                is_one_short = len(column) == frames - 1
                cure = (
                    "Say which frame has none with --skip-frame"
                    if is_one_short
                    else "Give one each"
                )
                detail = (
                    f"{path} holds {len(column)}, for {count} frames of {self._source}. {cure}."
                )
                raise InvalidInputError(detail, code="batch_mismatch")
            columns[part] = column
        if self._skip_frame and not (columns and self._op.field == "flow"):
            raise InvalidInputError("--skip-frame is for a flow for each frame. Leave it out.")
        return columns

    def _warp(
        self,
        sender: CallSender,
        clip: "Clip",
        columns: Mapping[str, Sequence[Any]],
        recording: "Recording",
    ) -> None:
        from tqdm import tqdm

        shared = {
            name: load_part(path, part_of(name))
            for name, path in self._others.items()
            if name not in columns
        }
        stored = store_shared_fields(sender, self._op, shared, self._options)
        arguments = {**self._options, **shared, **stored}

        def warp(row: dict[str, Any]) -> tuple[Any, Sequence[RequestWarning]]:
            frame = row.pop("frame")
            pixels, warnings = clip.pixels_of(frame), list[RequestWarning]()
            if row or not columns:
                call = PreparedCall.of(self._op, arguments | row | {"image": pixels}, copy=False)
                reply = finish(sender.send(call))
                pixels, warnings = read_image("npy", reply.files[0].content), [*reply.warnings]
            return recording.frame_of(pixels, frame), warnings

        rows = self._rows(clip.frames(recording.carry), columns)
        with tqdm(total=clip.count, unit="frame", disable=None, leave=False) as progress:
            for number, outcome in enumerate(pipeline(rows, dict, warp, self._concurrency), 1):
                if isinstance(outcome, GridwarpError):
                    outcome.args = (f"Frame {number} of {self._source}: {outcome}",)
                if isinstance(outcome, Exception):
                    raise outcome
                recording.add(outcome[0])
                for line in unseen_warnings(outcome[1], self._warned):
                    progress.write(line, sys.stderr)
                progress.update()

    def _rows(
        self, frames: Iterator[Any], columns: Mapping[str, Sequence[Any]]
    ) -> Iterator[dict[str, Any]]:
        """Yield each frame with its own arguments. A skipped frame comes with none."""
        length = min(map(len, columns.values()), default=0)
        count = 0
        for count, frame in enumerate(frames, 1):
            index = count - 1 - (self._skip_frame is SkippedFrame.FIRST)
            has_own = 0 <= index < length
            yield {"frame": frame} | {
                name: each[index] for name, each in columns.items() if has_own
            }
        if columns and count != length + bool(self._skip_frame):
            detail = (
                f"{self._source} turned out to hold {count} frames. Give one for each of those."
            )
            raise InvalidInputError(detail, code="batch_mismatch")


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
