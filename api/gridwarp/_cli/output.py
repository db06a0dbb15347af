"""Write what a command gives, and tell a fault of one file from a fault of the place it goes to."""

import errno
import os
import sys
import tempfile
from pathlib import Path

from gridwarp._files import write_whole
from gridwarp.contract.errors import GridwarpError, RequestWarning

_OF_THE_DEVICE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EPIPE)


class OutputError(GridwarpError):
    """No further result can be written. It is no `OSError`, since typer hides a closed pipe's."""

    code = "unwritable_result"


def write_file(path: Path, content: bytes) -> None:
    """Raises `OutputError` if other files would fail there too, and else `OSError`."""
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
    """One line for the user."""
    if isinstance(fault, OSError) and fault.filename:
        return f"{fault.filename}: {fault.strerror}"
    return str(fault)


def spell_warning(warning: RequestWarning) -> str:
    return f"gridwarp: warning: {warning.detail} [{warning.code}]"


def _takes_files(folder: Path) -> bool:
    """The error's number cannot tell: one file or its whole folder may be forbidden."""
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", buffering=0) as probe:
            probe.write(b"\0")
    except OSError:
        return False
    return True
