"""The socket's protocol: lines of JSON on a Unix socket, and all else in shared memory.

    server → client   a greeting, with the descriptor of this connection's memory
    client → server   {"op": ROUTE, "headers": {...}, "fields": [FIELD, ...]}            ┐
    server → client   {"needs": BYTES}, if the reply would not fit   ┐ any number        │ any
    client → server   {}, once it has grown the memory               ┘ of times          │ number
    server → client   {"files": [[FORMAT, TARGET, LENGTHS], ...], ...}, or {"problem"}   ┘ of times

A field is one of REST's form: [NAME, LENGTH], and for an array also its dtype and shape. The fields
and then the reply's files lie one after another in the memory, each at a multiple of 64 bytes.

The server creates the memory, empty and sealed against shrinking, so no client can make it fault.
Only the client grows it, so the pages count against the client's own memory limit.
"""

import json
import mmap
import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from itertools import accumulate, pairwise
from typing import Any

from gridwarp.contract.calls import File, Reply
from gridwarp.contract.errors import GridwarpError, RequestWarning, UnavailableError

GREETING = b'{"gridwarp": 1}\n'

# An npy file aligns its values to 64 bytes from its start, so kernels can use them in place.
_ALIGNMENT = 64
_BLOCK_BYTES = 512


class Descriptor:
    """A file descriptor that stays open for as long as anything refers to this."""

    def __init__(self, fd: int) -> None:
        self.fd, self.inode = fd, os.fstat(fd).st_ino
        weakref.finalize(self, os.close, fd).atexit = False


class MappedMemory(mmap.mmap):
    """A connection's memory as one process has mapped it. Each view of it leads back here."""

    descriptor: Descriptor


class Memory:
    """The memory that one connection's two ends share. It lasts until its last view is gone."""

    def __init__(self, fd: int) -> None:
        self.descriptor = Descriptor(fd)
        self._mapped = memoryview(b"")

    @classmethod
    def create(cls) -> "Memory":
        import fcntl  # Windows has none, and imports the rest of this module.

        memory = cls(fd := os.memfd_create("client", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING))
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL)
        return memory

    @property
    def nbytes(self) -> int:
        """How much of it has pages. Touching a hole would allocate one, at the toucher's cost."""
        status = os.fstat(self.descriptor.fd)
        return min(status.st_size, status.st_blocks * _BLOCK_BYTES)

    def grow(self, nbytes: int) -> None:
        """Allocate pages for the first `nbytes`. Raises `OSError` if the system has none."""
        if nbytes > self.nbytes:
            os.posix_fallocate(self.descriptor.fd, 0, nbytes)

    def view(self, nbytes: int) -> memoryview:
        """View the first `nbytes`, which it must have."""
        if nbytes > len(self._mapped):
            mapped = MappedMemory(self.descriptor.fd, nbytes)
            mapped.descriptor, self._mapped = self.descriptor, memoryview(mapped)
        return self._mapped[:nbytes]


def lay_out(lengths: Iterable[int], end: int = 0) -> tuple[list[slice], int]:
    """Give where fields or files of these lengths lie after `end`, and where the last one ends."""
    places = []
    for length in lengths:
        start = -(-end // _ALIGNMENT) * _ALIGNMENT
        places.append(slice(start, end := start + length))
    return places, end


def write_line(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def describe_reply(reply: Reply) -> dict[str, Any]:
    return {
        "files": [(file.format, file.target, list(map(len, file.pieces))) for file in reply.files],
        "warnings": list(map(astuple, reply.warnings)),
        "facts": {
            name: getattr(reply, name)
            for name in ("field_id", "request_id", "timing", "backend", "batch_size", "is_in_place")
        },
    }


def read_reply(message: Mapping[str, Any], memory: Memory, after: int) -> Reply:
    """Give the reply that follows a request of `after` bytes. Its files are views of the memory."""
    places, end = lay_out((sum(lengths) for _, _, lengths in message["files"]), after)
    files = []
    for (format, target, lengths), place in zip(message["files"], places, strict=True):
        bounds = pairwise(accumulate(lengths, initial=place.start))
        files.append(File(format, [memory.view(end)[slice(*each)] for each in bounds], target))
    warnings = [RequestWarning(*each) for each in message["warnings"]]
    return Reply(files, warnings=warnings, **message["facts"])


def describe_error(error: GridwarpError, request_id: str) -> dict[str, Any]:
    retry_after = 1.0 if isinstance(error, UnavailableError) else None
    return {"problem": error.to_problem(), "request_id": request_id, "retry_after": retry_after}


def read_error(message: Mapping[str, Any]) -> GridwarpError:
    error = GridwarpError.from_problem(message["problem"], retry_after=message["retry_after"])
    error.request_id = message["request_id"]
    return error


def ends_connection(status: int) -> bool:
    """Tell whether an error is a connection's last word.

    After these the two ends may disagree on whose turn it is, or a worker may still be writing.
    """
    return status in (400, 408) or status >= 500
