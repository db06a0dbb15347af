"""Run an op's command: check its arguments, then process one file, folders or a video."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gridwarp._cli.chains import is_file_name, read_chain
from gridwarp._cli.folders import FolderJob, Row
from gridwarp._cli.output import (
    Inputs,
    check_distinct,
    escape,
    paths_for,
    spell_warning,
    write_file,
    write_line,
)
from gridwarp._cli.pairing import Pairing, SkippedFrame, files_in, inner_folders
from gridwarp._cli.services import Service
from gridwarp._cli.video.flags import VideoFlags, is_video, names_a_video
from gridwarp._client.mapping import DEFAULT_CONCURRENCY
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import finish
from gridwarp._results import files
from gridwarp._results.saving import is_stream, target_of
from gridwarp._video.video import require_video_extra
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.ops import Op
from gridwarp.contract.spelling import RANKS

OutputPath = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="The file to write, or the folder to fill.  [required]"),
]
SkipFrame = Annotated[
    SkippedFrame | None,
    typer.Option(help="Which frame has no flow, when there is one flow fewer."),
]
ByPosition = Annotated[
    bool,
    typer.Option("--by-position", help="Pair folders in natural order, whatever the files' names."),
]
Recursive = Annotated[
    bool, typer.Option("--recursive", help="Take inner folders too, and mirror them in the output.")
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Pass over each file whose result is there, and is newer.")
]
Concurrency = Annotated[
    int, typer.Option(min=1, help="How many of a folder's files or a video's frames are in flight.")
]


def run(
    op: Op,
    paths: Mapping[str, Any],
    *,
    output: OutputPath = None,
    skip_frame: SkipFrame = None,
    by_position: ByPosition = False,
    recursive: Recursive = False,
    resume: Resume = False,
    concurrency: Concurrency = DEFAULT_CONCURRENCY,
    **options: Any,
) -> None:
    """Run an op on `paths`. Each keyword-only parameter becomes a flag of every op's command."""
    where, video_flags = Service.take_from(options), VideoFlags.take_from(options)
    service = where.open()
    # Whatever can be refused is refused first: starting a worker takes seconds.
    read = list[Path]()
    if op.gives == "targets":
        paths, options, read = read_chain(paths, options)
    array_files = {
        name: Path(options[name]) for name in RANKS if is_file_name(name, options.get(name), ())
    }
    options |= {name: file.read_bytes() for name, file in array_files.items()}
    directories = {part: Path(path) for part, path in paths.items() if _is_folder(path)}
    reads_video = "image" in paths.keys() - directories.keys() and is_video(paths["image"])
    writes_video = names_a_video(output) and (reads_video or bool(directories and "image" in paths))
    video_flags.check(reads_video, writes_video)
    if skip_frame and "image" not in directories and not reads_video:
        raise InvalidInputError("--skip-frame is for a folder of images or a video. Leave it out.")
    if (recursive or resume) and (reads_video or writes_video or not directories):
        raise InvalidInputError("--recursive and --resume are for folders. Leave them out.")
    if options.get("store"):
        if output or directories or where.is_local:
            raise InvalidInputError("--store keeps one flow on a server. Give --url, and no -o.")
        prepared = PreparedCall.of(op, {**paths, **options})
        with service as sender:
            return write_line(escape(finish(sender.send(prepared)).field_id))
    if output is None:
        raise typer.BadParameter("It is missing.", param_hint="'--output' / '-o'")
    named = map(
        Path, filter(None, [*paths.values(), *array_files.values(), *read, *where.tls_files])
    )
    inner = inner_folders(directories.values(), output) if recursive else [Path()]
    folders = [folder / each for folder in directories.values() for each in inner]
    inputs = Inputs([*named, *folders, *(file for each in folders for file in files_in(each))])
    inputs.protect_from(output)

    pairing = Pairing(skip_frame, by_position)
    if reads_video:
        with _working_on_video():
            from gridwarp._cli.video.from_clip import ClipJob

            listings = pairing.list_for_video(directories)
            clip = ClipJob(op, paths, listings, options, video_flags, skip_frame, concurrency)
            return clip.run(service, output, inputs)
    if directories:
        rows = [
            Row(own, each)
            for each in inner
            for own in pairing.pair({part: folder / each for part, folder in directories.items()})
        ]
        shared = {part: path for part, path in paths.items() if part not in directories}
        if writes_video:
            with _working_on_video():
                from gridwarp._cli.video.from_folder import record_folder

                arguments = op, rows, shared, options, video_flags
                return record_folder(*arguments, service, output, concurrency)
        job = FolderJob(op, rows, shared, options, output, inputs)
        also_read = [*array_files.values(), *read]
        return job.run(service, concurrency, job.finished(also_read) if resume else set())

    prepared = PreparedCall.of(op, {**paths, **options})
    is_batch = bool(prepared.options.batched()) and "onto" not in paths
    is_folder = output.is_dir() or (is_batch and not output.suffix and not is_stream(output))
    if not (options["format"] or is_folder):
        # The service writes the output's own format, so that the result is encoded once.
        prepared = prepared.with_options(format=files.format_of(output, is_flow=op.gives == "flow"))
    with service as sender:
        reply = finish(sender.send(prepared))
    return _write(reply, output, is_folder and (is_batch or len(reply.files) != 1), inputs)


@contextmanager
def _working_on_video() -> Iterator[None]:
    """Check that PyAV is there, and let SIGTERM unwind, so that a long run leaves no draft."""
    require_video_extra()
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _is_folder(source: Path | str) -> bool:
    """Tell whether an argument names a folder. `equirect` always means the camera model."""
    is_word = source in ("equirect", "equirectangular")
    return not is_word and os.path.isdir(source)  # noqa: PTH112  # pathlib raises on long JSON.


def _write(reply: Reply, output: Path, is_folder: bool, inputs: Inputs) -> None:
    """Write all of a reply's files, or none if any of their names is refused."""
    paths = paths_for(reply, output, is_folder)
    inputs.protect_from(*paths)
    check_distinct(paths)
    if is_folder:
        target_of(output).mkdir(parents=True, exist_ok=True)
    for path, file in zip(paths, reply.files, strict=True):
        write_file(path, files.as_named(path, file.format, file.content))
    for warning in reply.warnings:
        print(spell_warning(warning), file=sys.stderr)
