"""Refuse to write a result over one of the command's inputs, or over another result."""

import os
import stat
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from gridwarp.contract.errors import InvalidInputError

_PIPES = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFSOCK)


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
