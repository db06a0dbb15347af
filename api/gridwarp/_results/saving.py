"""Write files atomically, keeping symbolic links and permissions. Pipes and devices work too."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DESCRIPTORS = Path("/dev/fd")


def write_whole(path: Path, content: bytes) -> None:
    """Write `content` to a file, a pipe or a device. An `OSError` names `path`."""
    try:
        if is_stream(path):
            with _open_stream(path) as stream:
                stream.write(content)
        else:
            with _replacing(path) as draft:
                draft.write_bytes(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def draft_for(path: Path) -> Iterator[Path]:
    """Give a temporary file to fill. Its content goes to `path` unless the block raises."""
    if is_stream(path):
        with tempfile.NamedTemporaryFile() as file:
            yield Path(file.name)
            with _open_stream(path) as stream:
                shutil.copyfileobj(file, stream)
    else:
        with _replacing(path) as draft:
            yield draft


def is_stream(path: Path) -> bool:
    """Tell whether `path` is a pipe, a device or an open descriptor, which no file may replace."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or _is_descriptor(target_of(path))


def target_of(path: Path) -> Path:
    """Follow symbolic links to the name that is to be written, which need not exist yet."""
    with suppress(FileNotFoundError):
        path.stat()  # Raises for links that form a loop.
    while path.is_symlink() and not _is_descriptor(path):
        path = path.parent / path.readlink()
    return path


def _is_descriptor(path: Path) -> bool:
    return path.parent.resolve() == _DESCRIPTORS.resolve()


def _open_stream(path: Path) -> BinaryIO:
    """Open a stream. A descriptor is used as it is, since opening it anew would undo `>>`."""
    target = target_of(path)
    return os.fdopen(os.dup(int(target.name)), "wb") if _is_descriptor(target) else path.open("wb")


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Give a hidden file beside the target, and rename it to the target unless the block raises."""
    target = target_of(path)
    older = target.stat() if target.exists() else None
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        # The old file may be private, so the new one is private until it gets that mode.
        draft.touch(0o600 if older else 0o666, exist_ok=False)
        yield draft
        if older:
            _copy_permissions(older, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):  # A read-only disk refuses this too, which would hide the cause.
            draft.unlink()


def _copy_permissions(older: os.stat_result, draft: Path) -> None:
    """Copy what can be: only root may give a file away, and some file systems have no modes."""
    if os.name == "posix":
        for user, group in ((-1, older.st_gid), (older.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, user, group)
    with suppress(OSError):
        draft.chmod(older.st_mode & 0o777)  # Set-ID bits do not outlive a write.
