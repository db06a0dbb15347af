"""A job's files, each named by an absolute path or by a URL that fsspec reads."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gridwarp._results.saving import write_whole
from gridwarp.contract.errors import GridwarpError

_URL = re.compile(r"(?:\w[\w+.-]+::)*\w[\w+.-]+://")
_PASSWORD = re.compile(r"://[^/]*@")
_SAME_STORES = {"s3a": "s3", "gcs": "gs", "az": "abfs"}


class Location(str):
    """Where a file is. Whatever goes wrong with it raises an `OSError` that names it."""

    @classmethod
    def of(cls, name: str, folder: str) -> "Location":
        """Locate a name that, if it is relative, counts from `folder`."""
        name = name.removeprefix("file://")
        if _URL.match(name):
            return cls(name)
        if (scheme := _URL.match(folder)) and not name.startswith("/"):
            return cls(scheme[0] + posixpath.normpath(f"{folder[scheme.end() :]}/{name}"))
        return cls(os.path.join(folder, name))  # noqa: PTH118  # A `Path` would drop a final slash.

    @property
    def is_url(self) -> bool:
        return bool(_URL.match(self))

    @property
    def folder(self) -> str:
        return posixpath.dirname(self) if self.is_url else os.path.dirname(self)  # noqa: PTH120

    @property
    def name(self) -> str:
        return self[len(self.folder) :].lstrip("/\\")

    @property
    def shown(self) -> str:
        """It for a message: a URL's password and query, which may be a signature, are left out."""
        return _PASSWORD.sub("://***@", self.partition("?")[0]) if self.is_url else str(self)

    def real_name(self) -> bytes:
        """Give a name that is the same however the file is reached, hard links and mounts aside."""
        if not self.is_url:
            return os.fsencode(os.path.realpath(self))
        scheme, _, rest = self.partition("://")
        return os.fsencode(f"{_SAME_STORES.get(scheme, scheme)}://{rest}")

    def version(self) -> str:
        """Give a text that changes whenever the file does."""
        if not self.is_url:
            status = os.stat(self)  # noqa: PTH116
            return f"{status.st_size} {status.st_mtime_ns}"
        with self._remote() as (filesystem, path):
            return str(filesystem.ukey(path))

    def open(self) -> AbstractContextManager[BinaryIO]:
        if not self.is_url:
            return Path(self).open("rb")
        with self._remote() as (filesystem, path):
            return filesystem.open(path)  # type: ignore[no-any-return]

    def read(self) -> bytes:
        if not self.is_url:
            return Path(self).read_bytes()
        with self._remote() as (filesystem, path):
            return bytes(filesystem.cat_file(path))

    def write(self, content: bytes) -> None:
        """Write the file, which on a disk or an object store appears whole or not at all."""
        if self.is_url:
            with self._remote() as (filesystem, path):
                filesystem.pipe_file(path, content)
        else:
            Path(self.folder).mkdir(parents=True, exist_ok=True)
            write_whole(Path(self), content)

    @contextmanager
    def _remote(self) -> Iterator[tuple[Any, str]]:
        try:
            from fsspec import url_to_fs
        except ModuleNotFoundError:
            detail = "URLs need fsspec: pip install fsspec"
            raise GridwarpError(detail, code="missing_extra") from None
        try:
            yield url_to_fs(str(self))
        except Exception as error:  # Each store's library has errors of its own.
            is_missing = isinstance(error, FileNotFoundError)
            cause = "No such file" if is_missing else str(error).replace(self, self.shown)
            raise OSError(None, cause or type(error).__name__, self.shown) from None
