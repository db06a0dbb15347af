"""Run an op over single files or whole folders."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeGuard

import typer

from gridwarp import _files
from gridwarp._calls import Call, Op, OpName
from gridwarp._cli import folders, services
from gridwarp._errors import (
    AuthenticationError,
    GridwarpError,
    InvalidInputError,
    TooLargeError,
)
from gridwarp._pipelining import DEFAULT_CONCURRENCY, FAULTS, pipeline
from gridwarp._sending import Sender
from gridwarp._transport import Reply
from gridwarp._uploads import StoredField, Upload, to_upload

_ALL_FAILED, _SOME_FAILED = 1, 3

Output = Annotated[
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


def run(
    name: OpName,
    paths: Mapping[str, Path],
    *,
    output: Output,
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
    op = Op.named(name)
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
        call = Call.prepare(op, {**paths, **options, "format": format})
        with service as sender:
            _files.write_whole(output, sender.send(call).content)
        return

    op.schema.parse(options)
    rows = folders.pair(directories, skip_frame)
    shared = {part: to_upload(paths[part], part) for part in paths if part not in directories}
    if output.exists() and any(output.samefile(folder) for folder in directories.values()):
        raise InvalidInputError(f"{output} holds the inputs. Give -o another folder.")
    with service as sender:
        sources = {**shared, **_stored(sender, op, shared, options)}
        output.mkdir(parents=True, exist_ok=True)
        replies = pipeline(
            rows, lambda row: Call.prepare(op, row | sources | options), sender.send, concurrency
        )
        failures = _write_all([next(iter(row.values())) for row in rows], replies, output)
    if failures:
        raise typer.Exit(_ALL_FAILED if failures == len(rows) else _SOME_FAILED)


def explain(fault: Exception) -> str:
    """One line for the user."""
    if isinstance(fault, OSError) and fault.filename:
        return f"{fault.filename}: {fault.strerror}"
    return str(fault)


def _stored(
    sender: Sender, op: Op, shared: Mapping[str, Upload], options: Mapping[str, Any]
) -> dict[str, StoredField]:
    """Upload the field that serves a whole folder once, if the server has room to keep it."""
    if op.field is None or op.field not in shared:
        return {}
    keywords = {name: options[name] for name in ("field_key", "vector_axis")}
    try:
        return {op.field: sender.store_field(shared[op.field], keywords)}
    except TooLargeError:
        return {}


def _write_all(inputs: Sequence[Path], replies: Iterable[Reply | Exception], folder: Path) -> int:
    """Write each reply under its input's name, report those that fail, and count them."""
    from tqdm import tqdm

    written: dict[Path, Path] = {}
    with tqdm(total=len(inputs), unit="file", disable=None, leave=False) as progress:
        for source, reply in zip(inputs, replies, strict=True):
            if _concerns_every_file(reply):
                raise reply
            try:
                _write_one(source, reply, folder, written)
            except FAULTS as fault:
                reason = explain(fault).removeprefix(f"{source}: ")
                progress.write(f"gridwarp: {source}: {reason}", sys.stderr)
            progress.update()
    if failures := len(inputs) - len(written):
        print(f"gridwarp: {failures} of {len(inputs)} files failed.", file=sys.stderr)
    return failures


def _write_one(
    source: Path, reply: Reply | Exception, folder: Path, written: dict[Path, Path]
) -> None:
    if isinstance(reply, Exception):
        raise reply
    target = folder / f"{source.stem}{_files.SUFFIXES[_files.format_in(reply.content)]}"
    if target in written:
        raise InvalidInputError(f"{target} is the result of {written[target]}. Rename one of them.")
    _files.write_whole(target, reply.content)
    written[target] = source


def _concerns_every_file(reply: object) -> TypeGuard[GridwarpError]:
    is_unreachable = isinstance(reply, GridwarpError) and reply.code == "unreachable"
    return is_unreachable or isinstance(reply, AuthenticationError)
