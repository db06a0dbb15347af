"""The socket's protocol: lines of JSON on a Unix socket, and all else in shared memory.

    server → client   a line, with the descriptor of this connection's memory
    client → server   {"op": ROUTE, "headers": {...}, "fields": [[NAME, LENGTH], ...]}  ┐
    server → client   {"needs": BYTES}, if the reply would not fit   ┐ any number       │ any
    client → server   {}, once it has grown the memory               ┘ of times         │ number
    server → client   {"files": [[FORMAT, TARGET, LENGTH], ...], ...}, or {"problem"}   ┘ of times

A request's fields are those of REST's form. They, and then the reply's files, lie one after another
from the start of the memory, each at a multiple of 64 bytes.

The server creates the memory, empty and sealed against shrinking, so no client can make it fault.
Only the client grows it, so the pages count against the client's own memory limit.
"""

import json
import mmap
import os
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from typing import Any

from gridwarp.contract.calls import File, Reply
from gridwarp.contract.errors import GridwarpError, RequestWarning, UnavailableError

GREETING = b'{"gridwarp": 1}\n'

# An npy file aligns its values to 64 bytes from its start, so kernels can read them in place.
_ALIGNMENT = 64
_BLOCK_BYTES = 512


class Memory:
    """The memory that one connection's two ends share. It owns the descriptor."""

    def __init__(self, fd: int) -> None:
        self._file = open(fd, "r+b", buffering=0)  # noqa: SIM115
        self._mapped = memoryview(b"")

    @classmethod
    def create(cls) -> "Memory":
        import fcntl  # Windows has none, and imports the rest of this module.

        memory = cls(os.memfd_create("gridwarp-client", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING))
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL)
        return memory

    def fileno(self) -> int:
        return self._file.fileno()

    @property
    def nbytes(self) -> int:
        """How much of it has pages. Touching a hole would allocate one, at the toucher's cost."""
        status = os.fstat(self.fileno())
        return min(status.st_size, status.st_blocks * _BLOCK_BYTES)

    def grow(self, nbytes: int) -> None:
        """Allocate pages for the first `nbytes`. Raises `OSError` if the system has none."""
        if nbytes > self.nbytes:
            os.posix_fallocate(self.fileno(), 0, nbytes)

    def view(self, nbytes: int) -> memoryview:
        """View the first `nbytes`, which it must have."""
        if nbytes > len(self._mapped):
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            self._mapped = memoryview(mmap.mmap(self.fileno(), nbytes, flags))
        return self._mapped[:nbytes]

    def close(self) -> None:
        """Let go of it. It is unmapped once its last view is gone."""
        self._mapped = memoryview(b"")
        self._file.close()


def lay_out(lengths: Iterable[int]) -> tuple[list[slice], int]:
    """Give where fields or files of these lengths lie, and where the last one ends."""
    places, end = [], 0
    for length in lengths:
        start = -(-end // _ALIGNMENT) * _ALIGNMENT
        places.append(slice(start, end := start + length))
    return places, end


def write_line(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def describe_reply(reply: Reply) -> dict[str, Any]:
    return {
        "files": [(file.format, file.target, file.nbytes) for file in reply.files],
        "warnings": list(map(astuple, reply.warnings)),
        "facts": {
            name: getattr(reply, name)
            for name in ("field_id", "request_id", "timing", "backend", "batch_size")
        },
    }


def describe_error(error: GridwarpError, request_id: str) -> dict[str, Any]:
    retry_after = 1.0 if isinstance(error, UnavailableError) else None
    return {"problem": error.to_problem(), "request_id": request_id, "retry_after": retry_after}


def read_reply(message: Mapping[str, Any], memory: Memory) -> Reply:
    """Copy a reply out of the memory, so that it outlasts the next call."""
    places, end = lay_out(length for _, _, length in message["files"])
    shared = memory.view(end)
    files = [
        File(format, [bytes(shared[place])], target)
        for (format, target, _), place in zip(message["files"], places, strict=True)
    ]
    warnings = [RequestWarning(*each) for each in message["warnings"]]
    return Reply(files, warnings=warnings, **message["facts"])


def read_error(message: Mapping[str, Any]) -> GridwarpError:
    error = GridwarpError.from_problem(message["problem"], retry_after=message["retry_after"])
    error.request_id = message["request_id"]
    return error
