"""Write what a command gives, and tell a fault of one file from a fault of the place it goes to."""

import errno
import os
import re
import sys
import tempfile
from pathlib import Path

from gridwarp._saving import write_whole
from gridwarp.contract.errors import GridwarpError, RequestWarning

_OF_THE_DEVICE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EPIPE)
# Control characters, line separators, marks that reorder text, and bytes that are not UTF-8.
# `str.isprintable` would also rule out the spaces and joiners of Japanese or Persian names.
_UNSAFE = re.compile(r"[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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
    """Say what went wrong, without the number that an `OSError` would print."""
    if isinstance(fault, OSError) and fault.filename:
        return f"{fault.filename}: {fault.strerror}"
    return str(fault)


def spell_message(text: str) -> str:
    """Make a line for stderr of text that may quote file names, files or a server."""
    return f"gridwarp: {escape(text)}"


def spell_warning(warning: RequestWarning) -> str:
    return spell_message(f"warning: {warning.detail} [{warning.code}]")


def escape(text: str) -> str:
    """Spell, as Python does, each character that could steer a terminal or start a new line."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def _takes_files(folder: Path) -> bool:
    """The error's number cannot tell: one file or its whole folder may be forbidden."""
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", buffering=0) as probe:
            probe.write(b"\0")
    except OSError:
        return False
    return True
