"""Run an op over whole folders."""

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeGuard, cast

import typer

from gridwarp._cli.chains import part_of
from gridwarp._cli.output import (
    Inputs,
    OutputError,
    explain,
    identity,
    spell_message,
    unseen_warnings,
    write_file,
)
from gridwarp._cli.pairing import stem_of
from gridwarp._client.inputs import LoadedPart, StoredField, load_part
from gridwarp._client.mapping import FAULTS, pipeline
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import CallSender, finish
from gridwarp._results.saving import target_of
from gridwarp.contract.calls import Reply
from gridwarp.contract.chains import in_step
from gridwarp.contract.errors import (
    AuthenticationError,
    GridwarpError,
    InvalidInputError,
    TooLargeError,
)
from gridwarp.contract.formats import format_named, suffix_of
from gridwarp.contract.ops import Op
from gridwarp.contract.options import FieldOptions, FlowResultOptions, Options

_ALL_FAILED, _SOME_FAILED = 1, 3


def run_folders(
    op: Op,
    rows: Sequence[Mapping[str, Path]],
    shared: Mapping[str, Any],
    options: Mapping[str, Any],
    service: AbstractContextManager[CallSender],
    output: Path,
    inputs: Inputs,
    concurrency: int,
) -> None:
    """Run an op once for each of `rows`, and write the results into the folder `output`.

    `rows` has each call's own files, and `shared` has the files that every call uses.
    """
    columns = one_each(op, options, len(rows), "files")
    # A result is named after the first file of its row.
    leaders = [next(iter(row.values())) for row in rows]
    parsed = cast(Options | FlowResultOptions, op.options.parse(options))
    for row, leader in zip(rows, leaders, strict=True):
        suffix = _expected_suffix(
            parsed, {**shared, **row}.get("onto") or {**shared, **row}.get(op.subject, leader)
        )
        inputs.protect_from(_path_for(leader, suffix, output))
    loaded = {name: load_part(path, part_of(name)) for name, path in shared.items()}
    with service as sender:
        sources = {**loaded, **store_shared_fields(sender, op, loaded, options), **options}
        target_of(output).mkdir(parents=True, exist_ok=True)
        replies = pipeline(
            (
                {**row, **{name: each[i] for name, each in columns.items()}}
                for i, row in enumerate(rows)
            ),
            lambda row: PreparedCall.of(op, sources | row),
            lambda prepared: finish(sender.send(prepared)),
            concurrency,
        )
        failures = _write_all(leaders, replies, output, inputs)
    if failures:
        raise typer.Exit(_ALL_FAILED if failures == len(rows) else _SOME_FAILED)


def one_each(
    op: Op, options: Mapping[str, Any], count: int, things: str
) -> dict[str, Sequence[Any]]:
    """Split the matrices, points or boxes that have an N axis among `count` files or frames."""
    columns: dict[str, Sequence[Any]] = {}
    for name, array in op.options.parse(options).batched().items():
        if len(array) not in (1, count):
            raise InvalidInputError(
                f"{_as_typed(name)} has {len(array)}, and there are {count} {things}. "
                "Give one for all, or one for each.",
                code="batch_mismatch",
            )
        columns[name] = array * (count // len(array))
    return columns


def _as_typed(option: str) -> str:
    return f"`{option}`" if option.startswith("steps[") else f"--{option.replace('_', '-')}"


def store_shared_fields(
    sender: CallSender, op: Op, shared: Mapping[str, LoadedPart], options: Mapping[str, Any]
) -> dict[str, StoredField]:
    """Upload each field that serves every image once, if the server has room to keep it."""
    stored = {}
    steps = enumerate(options.get("steps") or ())
    fields = {in_step(n, part): step for n, step in steps for part in ("flow", "map", "grid")}
    for name in shared.keys() & {op.field, *fields}:
        own = {**options, **fields.get(name or "", {})}
        how = FieldOptions.parse({option: own[option] for option in FieldOptions.model_fields})
        with suppress(TooLargeError):
            stored[name] = finish(sender.store_field(shared[name], how))
    return stored


def _expected_suffix(options: Options | FlowResultOptions, subject: Path) -> str:
    """Predict a result's suffix, assuming that its image's name matches its content."""
    format = options.format or "npy"
    if isinstance(options, Options):
        format = options.result_format(format_named(subject.name))
    return suffix_of(format, is_gzipped=subject.suffix.lower() == ".gz")


def _write_all(
    sources: Sequence[Path], replies: Iterable[Reply | Exception], folder: Path, inputs: Inputs
) -> int:
    """Write each reply under its source's name, report those that fail, and count them."""
    from tqdm import tqdm

    written: dict[Hashable, Path] = {}
    warned: set[str] = set()
    with tqdm(total=len(sources), unit="file", disable=None, leave=False) as progress:
        for source, reply in zip(sources, replies, strict=True):
            if _concerns_every_file(reply):
                raise reply
            try:
                _write_one(source, reply, folder, inputs, written)
            except OutputError as error:
                done = f"{len(written)} of {len(sources)} files"
                raise OutputError(f"{error} Stopped with {done} written.") from None
            except FAULTS as fault:
                reason = explain(fault).removeprefix(f"{source}: ")
                progress.write(spell_message(f"{source}: {reason}"), sys.stderr)
            for line in unseen_warnings(reply.warnings if isinstance(reply, Reply) else (), warned):
                progress.write(line, sys.stderr)
            progress.update()
    if failures := len(sources) - len(written):
        print(spell_message(f"{failures} of {len(sources)} files failed."), file=sys.stderr)
    return failures


def _write_one(
    source: Path,
    reply: Reply | Exception,
    folder: Path,
    inputs: Inputs,
    written: dict[Hashable, Path],
) -> None:
    if isinstance(reply, Exception):
        raise reply
    if len({file.target for file in reply.files}) != len(reply.files) or not reply.files:
        raise InvalidInputError(
            "It is a batch, and a folder takes one file each. Use --format npy."
        )
    # A chain's other targets have a folder each.
    first, *others = reply.files
    target = _path_for(source, first.suffix, folder)
    beside = {_path_for(source, file.suffix, folder / file.target): file for file in others}
    inputs.protect_from(target, *beside)  # A suffix is unexpected if a name was misleading.
    if other := written.get(identity(target)):
        raise InvalidInputError(f"{target} is the result of {other}. Rename one of them.")
    for path, file in beside.items():
        path.parent.mkdir(exist_ok=True)
        write_file(path, file.content)
    write_file(target, first.content)
    written[identity(target)] = source  # Writing gave it a new inode.


def _path_for(source: Path, suffix: str, folder: Path) -> Path:
    return folder / f"{stem_of(source)}{suffix}"


def _concerns_every_file(reply: object) -> TypeGuard[GridwarpError]:
    is_unreachable = isinstance(reply, GridwarpError) and reply.code == "unreachable"
    return is_unreachable or isinstance(reply, AuthenticationError)
