"""Run an op over single files or whole folders."""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeGuard

import typer

from gridwarp import _files
from gridwarp._calls import PreparedCall, split_arguments
from gridwarp._cli import folders, services
from gridwarp._cli.flags import Command, flags_from
from gridwarp._inputs import StoredField, Upload, to_upload
from gridwarp._pipelining import DEFAULT_CONCURRENCY, FAULTS, pipeline
from gridwarp._sending import Sender, finish
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import (
    AuthenticationError,
    GridwarpError,
    InvalidInputError,
    RequestWarning,
    TooLargeError,
)
from gridwarp.contract.formats import FILE_TYPES
from gridwarp.contract.ops import Op
from gridwarp.contract.options import FieldOptions

_ALL_FAILED, _SOME_FAILED = 1, 3

ImagePath = Annotated[Path, typer.Argument(help="An image or a volume, or a folder of them.")]
FieldPath = Annotated[
    Path, typer.Argument(help="One file for all images, or a folder with one each.")
]
OutputPath = Annotated[
    Path,
    typer.Option("--output", "-o", help="The file to write, or for folders the folder to fill."),
]
SkipFrame = Annotated[
    folders.Frame | None,
    typer.Option(help="Leave out a folder's first or last image, when there is one flow fewer."),
]
Concurrency = Annotated[
    int, typer.Option(min=1, help="How many of a folder's files are in flight.")
]


def command_for(op: Op) -> Command:
    """An op's command: an argument for each part that it needs, and flags for all the rest."""

    def command(**arguments: Any) -> None:
        paths, flags = split_arguments(op, arguments)
        run(op, paths, **flags)

    def parameter(part: str) -> inspect.Parameter:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        if part in op.required_parts:
            return inspect.Parameter(
                part, kind, annotation=ImagePath if part == "image" else FieldPath
            )
        flag = typer.Option(help=f"{op.parts[part]}: a file, or a folder.")
        return inspect.Parameter(part, kind, default=None, annotation=Annotated[Path | None, flag])

    vars(command)["__signature__"] = inspect.Signature(list(map(parameter, op.parts)))
    return flags_from(op.options, run)(command)


def run(
    op: Op,
    paths: Mapping[str, Path],
    *,
    output: OutputPath,
    skip_frame: SkipFrame = None,
    concurrency: Concurrency = DEFAULT_CONCURRENCY,
    url: services.Url = None,
    api_key: services.ApiKey = None,
    ca_file: services.CaFile = None,
    cert_file: services.CertFile = None,
    key_file: services.KeyFile = None,
    timeout: services.Timeout = None,
    device: services.Device = None,
    backend: services.Backend = None,
    threads: services.Threads = None,
    **options: Any,
) -> None:
    """The keyword-only parameters are flags of every op's command."""
    tls_files = ca_file, cert_file, key_file
    service = services.open_service(
        url, api_key, tls_files, timeout, device=device, backend=backend, threads=threads
    )
    directories = {part: path for part, path in paths.items() if path.is_dir()}
    if skip_frame and "image" not in directories:
        raise InvalidInputError("--skip-frame is for a folder of images. Leave it out.")

    # Whatever can be refused is refused first: starting a worker takes seconds.
    if not directories:
        # The service writes the output's own format, so that the result is encoded once.
        format = options["format"] or _files.format_of(output)
        prepared = PreparedCall.of(op, {**paths, **options, "format": format})
        with service as sender:
            reply = finish(sender.send(prepared))
        _files.write_whole(output, reply.files[0].content)
        for warning in reply.warnings:
            print(_spell(warning), file=sys.stderr)
        return

    op.options.parse(options)
    rows = folders.pair(directories, skip_frame)
    shared = {part: to_upload(paths[part], part) for part in paths if part not in directories}
    if output.exists() and any(output.samefile(folder) for folder in directories.values()):
        raise InvalidInputError(f"{output} holds the inputs. Give -o another folder.")
    with service as sender:
        sources = {**shared, **_stored(sender, op, shared, options)}
        output.mkdir(parents=True, exist_ok=True)
        replies = pipeline(
            rows,
            lambda row: PreparedCall.of(op, row | sources | options),
            lambda prepared: finish(sender.send(prepared)),
            concurrency,
        )
        failures = _write_all([next(iter(row.values())) for row in rows], replies, output)
    if failures:
        raise typer.Exit(_ALL_FAILED if failures == len(rows) else _SOME_FAILED)


def explain(fault: Exception) -> str:
    """One line for the user."""
    if isinstance(fault, OSError) and fault.filename:
        return f"{fault.filename}: {fault.strerror}"
    return str(fault)


def _spell(warning: RequestWarning) -> str:
    return f"gridwarp: warning: {warning.detail} [{warning.code}]"


def _stored(
    sender: Sender, op: Op, shared: Mapping[str, Upload], options: Mapping[str, Any]
) -> dict[str, StoredField]:
    """Upload the field that serves a whole folder once, if the server has room to keep it."""
    if op.field is None or op.field not in shared:
        return {}
    how = FieldOptions.parse({name: options[name] for name in FieldOptions.model_fields})
    try:
        return {op.field: finish(sender.store_field(shared[op.field], how))}
    except TooLargeError:
        return {}


def _write_all(inputs: Sequence[Path], replies: Iterable[Reply | Exception], folder: Path) -> int:
    """Write each reply under its input's name, report those that fail, and count them."""
    from tqdm import tqdm

    written: dict[Path, Path] = {}
    warned: set[str] = set()
    with tqdm(total=len(inputs), unit="file", disable=None, leave=False) as progress:
        for source, reply in zip(inputs, replies, strict=True):
            if _concerns_every_file(reply):
                raise reply
            try:
                _write_one(source, reply, folder, written)
            except FAULTS as fault:
                reason = explain(fault).removeprefix(f"{source}: ")
                progress.write(f"gridwarp: {source}: {reason}", sys.stderr)
            for warning in reply.warnings if isinstance(reply, Reply) else ():
                if warning.code not in warned:
                    warned.add(warning.code)
                    progress.write(_spell(warning), sys.stderr)
            progress.update()
    if failures := len(inputs) - len(written):
        print(f"gridwarp: {failures} of {len(inputs)} files failed.", file=sys.stderr)
    return failures


def _write_one(
    source: Path, reply: Reply | Exception, folder: Path, written: dict[Path, Path]
) -> None:
    if isinstance(reply, Exception):
        raise reply
    [file] = reply.files
    target = folder / f"{source.stem}{FILE_TYPES[file.format].suffix}"
    if target in written:
        raise InvalidInputError(f"{target} is the result of {written[target]}. Rename one of them.")
    _files.write_whole(target, file.content)
    written[target] = source


def _concerns_every_file(reply: object) -> TypeGuard[GridwarpError]:
    is_unreachable = isinstance(reply, GridwarpError) and reply.code == "unreachable"
    return is_unreachable or isinstance(reply, AuthenticationError)
