"""Run an op over whole folders."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from gridwarp._cli.chains import part_of
from gridwarp._cli.fields import store_shared_fields
from gridwarp._cli.output import Inputs, OutputError, explain, identity, write_file
from gridwarp._cli.pairing import stem_of
from gridwarp._cli.progress import Progress, concerns_every_file
from gridwarp._client.inputs import load_part
from gridwarp._client.mapping import FAULTS, pipeline
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import CallSender, finish
from gridwarp._results.saving import target_of
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import format_named, suffix_of
from gridwarp.contract.ops import Op
from gridwarp.contract.options import FlowResultOptions, Options


class Row(NamedTuple):
    """The files that are one call's own."""

    files: Mapping[str, Path]
    inner_folder: Path
    """Where they lie within their folders, and so where the result goes within the output."""

    @property
    def leader(self) -> Path:
        """The file that the result is named after."""
        return next(iter(self.files.values()))

    def result_in(self, folder: Path, suffix: str) -> Path:
        return folder / self.inner_folder / f"{stem_of(self.leader)}{suffix}"


class FolderJob:
    """An op's call for each of `rows`, into the folder `output`. Every call uses `shared`."""

    def __init__(
        self,
        op: Op,
        rows: Sequence[Row],
        shared: Mapping[str, Any],
        options: Mapping[str, Any],
        output: Path,
        inputs: Inputs,
    ) -> None:
        self._op, self._rows, self._shared, self._options = op, rows, shared, options
        self._output, self._inputs = output, inputs
        self._columns = one_each(op, options, len(rows), "files")
        parsed = cast(Options | FlowResultOptions, op.options.parse(options))
        self._expected = [row.result_in(output, self._expected_suffix(row, parsed)) for row in rows]
        inputs.protect_from(*self._expected)
        self._written: dict[Hashable, Path] = {}
        """The source of each result so far."""

    def finished(self, also_read: Iterable[Path]) -> set[int]:
        """Give the rows whose result is there, and no older than any file that it is made from.

        A result appears whole or not at all, and after those of its chain's other targets.
        """
        common = _last_change([*self._shared.values(), *also_read])
        indices = set()
        for index, (row, result) in enumerate(zip(self._rows, self._expected, strict=True)):
            with suppress(OSError):
                status, sources = result.stat(), max(common, _last_change(row.files.values()))
                # A power cut can leave an empty file.
                is_current = result.is_file() and status.st_size and status.st_mtime_ns >= sources
                if (
                    is_current
                    and self._written.setdefault(identity(result), row.leader) == row.leader
                ):
                    indices.add(index)
        return indices

    def run(
        self, service: AbstractContextManager[CallSender], concurrency: int, finished: Set[int]
    ) -> None:
        """Do the rows that are not `finished`. Raise `typer.Exit` if any fails."""
        op, indices = self._op, [i for i in range(len(self._rows)) if i not in finished]
        loaded = {name: load_part(path, part_of(name)) for name, path in self._shared.items()}
        with ExitStack() as stack:
            if indices:
                sender = stack.enter_context(service)
                stored = store_shared_fields(sender, op, loaded, self._options)
                target_of(self._output).mkdir(parents=True, exist_ok=True)
            progress = stack.enter_context(Progress(len(self._rows), "file"))
            for _ in finished:
                progress.pass_over()
            replies = pipeline(
                map(self._arguments_of, indices),
                lambda own: PreparedCall.of(op, {**loaded, **stored, **self._options, **own}),
                lambda prepared: finish(sender.send(prepared)),
                concurrency,
            )
            for index, reply in zip(indices, replies, strict=True):
                self._settle(self._rows[index], reply, progress)

    def _arguments_of(self, index: int) -> dict[str, Any]:
        return {**self._rows[index].files, **{k: each[index] for k, each in self._columns.items()}}

    def _expected_suffix(self, row: Row, options: Options | FlowResultOptions) -> str:
        """Predict a result's suffix, assuming that its image's name matches its content."""
        files = {**self._shared, **row.files}
        subject = files.get("onto") or files.get(self._op.subject, row.leader)
        format = options.format or format_named(subject.name, ["nifti"]) or "npy"
        if isinstance(options, Options):
            own = format_named(subject.name)
            format = options.result_format(own, own == "gif" and _is_animated(subject))
        return suffix_of(format, is_gzipped=subject.suffix.lower() == ".gz")

    def _settle(self, row: Row, reply: Reply | Exception, progress: Progress) -> None:
        try:
            if isinstance(reply, Exception):
                raise reply
            self._write(row, reply)
            progress.succeed(reply.warnings)
        except OutputError as error:
            written = progress.of_all(progress.written)
            raise OutputError(f"{error} Stopped with {written} written.") from None
        except FAULTS as fault:
            if concerns_every_file(fault):
                raise
            progress.fail(row.leader, explain(fault))

    def _write(self, row: Row, reply: Reply) -> None:
        if len({file.target for file in reply.files}) != len(reply.files) or not reply.files:
            detail = "It is a batch, and a folder takes one file each. Use --format npy."
            raise InvalidInputError(detail)
        # A chain's other targets have a folder each.
        first, *others = reply.files
        files = {row.result_in(self._output / each.target, each.suffix): each for each in others}
        files[row.result_in(self._output, first.suffix)] = first
        self._inputs.protect_from(*files)  # A suffix is unexpected if a name was misleading.
        for path in files:
            if other := self._written.get(identity(path)):
                raise InvalidInputError(f"{path} is the result of {other}. Rename one of them.")
        for path, file in files.items():
            if path.parent != self._output:
                path.parent.mkdir(parents=True, exist_ok=True)
            write_file(path, file.content)
            self._written[identity(path)] = row.leader  # Writing gave it a new inode.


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


def _last_change(sources: Iterable[Path | str]) -> int:
    """Give when the newest of these files was changed. A camera given as text is no file."""
    files = filter(os.path.exists, sources)
    return max((Path(file).stat().st_mtime_ns for file in files), default=0)


def _is_animated(gif: Path) -> bool:
    from PIL.GifImagePlugin import GifImageFile

    # What is wrong with a file is for the service to say.
    with suppress(Exception), GifImageFile(gif) as image:
        return image.is_animated
    return False
