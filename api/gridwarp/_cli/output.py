"""Name and write a command's files and messages, and refuse to overwrite its inputs."""

import errno
import os
import re
import stat
import sys
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gridwarp._cli.pairing import stem_of
from gridwarp._results.saving import is_stream, write_whole
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import GridwarpError, InvalidInputError, RequestWarning

_OF_THE_DEVICE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EPIPE)
# Control characters, line separators, marks that reorder text, and bytes that are not UTF-8.
# `str.isprintable` would also rule out the spaces and joiners of Japanese or Persian names.
_UNSAFE = re.compile(r"[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_PIPES = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFSOCK)


class OutputError(GridwarpError):
    """No further result can be written. It is not an `OSError`, since typer hides broken pipes."""

    code = "unwritable_result"


def write_file(path: Path, content: bytes) -> None:
    """Write a result. Raise `OutputError` if other files would fail too, and else `OSError`."""
    try:
        write_whole(path, content)
    except OSError as error:
        if error.errno in _OF_THE_DEVICE or not _takes_files(path.parent):
            raise OutputError(f"Cannot write {path}: {error.strerror}.") from None
        raise


def write_line(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python flushes again as it exits, and would report that failure too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OutputError(f"Cannot write to stdout: {error.strerror}.") from None


def explain(fault: Exception) -> str:
    """Say what went wrong, without the number that an `OSError` would print."""
    if isinstance(fault, OSError) and fault.filename:
        return f"{fault.filename}: {fault.strerror}"
    return str(fault)


def spell_message(text: str) -> str:
    """Make a line for stderr of text that may quote file names, files or a server."""
    return f"gridwarp: {escape(text)}"


def spell_warning(warning: RequestWarning) -> str:
    return spell_message(f"warning: {warning.detail} [{warning.code}]")


def unseen_warnings(warnings: Iterable[RequestWarning], seen: set[str]) -> Iterator[str]:
    """Yield a line for each warning whose code is not in `seen`, and add the code to it."""
    for warning in warnings:
        if warning.code not in seen:
            seen.add(warning.code)
            yield spell_warning(warning)


def escape(text: str) -> str:
    """Escape each character that could control a terminal or start a new line, as `repr` would."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def _takes_files(folder: Path) -> bool:
    """Test whether a folder is writable. An errno does not say if file or folder was at fault."""
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", buffering=0) as probe:
            probe.write(b"\0")
    except OSError:
        return False
    return True


class Inputs:
    """The files and folders that a command reads, under whatever names they can be reached."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {identity(path): path for path in paths if os.path.lexists(path)}

    def protect_from(self, *outputs: Path) -> None:
        """Raise `InvalidInputError` if any of `outputs` is one of the inputs."""
        for output in outputs:
            if source := self._paths.get(identity(output)):
                raise InvalidInputError(
                    f"The output {output} is the input {source}. Give -o another name.",
                    code="unwritable_result",
                )


def paths_for(reply: Reply, output: Path, is_folder: bool) -> list[Path]:
    """Name a reply's files. Several fill a folder, or are named after the output.

    A batch is numbered. Of a chain's targets, all but the first have their own name added.
    """
    count, names = len(reply.files), reply.file_names()
    if is_folder:
        pairs = zip(names, reply.files, strict=True)
        return [output / f"{name.replace('/', '-')}{file.suffix}" for name, file in pairs]
    if count == 1:
        return [output]
    if count and is_stream(output):
        raise InvalidInputError(
            f"{output} takes one file, and there are {count}. Give a folder, or --format npy.",
            code="unwritable_result",
        )
    stem, paths = stem_of(output), []
    for name, file in zip(names, reply.files, strict=True):
        is_first = file.target == reply.files[0].target
        words = name.removeprefix(file.target * is_first).split("/")
        suffix = output.name.removeprefix(stem) if is_first else file.suffix
        paths.append(output.with_name("-".join(filter(None, [stem, *words])) + suffix))
    return paths


def check_distinct(outputs: Iterable[Path]) -> None:
    """Raise `InvalidInputError` if symbolic links lead two of `outputs` to one file.

    Hard links do no harm here, since each name gets a new file.
    """
    seen: dict[str, Path] = {}
    for output in outputs:
        if (other := seen.setdefault(os.path.realpath(output), output)) != output:
            raise InvalidInputError(
                f"The outputs {other} and {output} are one file. Give -o another name.",
                code="unwritable_result",
            )


def identity(path: Path) -> Hashable:
    """Give a key that is equal for all names of one file: its device and inode, if it exists."""
    # `new/../a.png` leads nowhere yet, but will be `a.png` once the command has created `new`.
    resolved = os.path.realpath(path)
    for name in (path, Path(resolved)):
        with suppress(OSError):
            status = name.stat()
            # A pipe or a terminal holds nothing to lose, and may well be both stdin and stdout.
            return path if stat.S_IFMT(status.st_mode) in _PIPES else (status.st_dev, status.st_ino)
    return resolved
