"""A lane's mappings of the memories of the socket's clients."""

import mmap
from contextlib import suppress
from pathlib import Path

from gridwarp_service.protocol import ClientMemory

_MAX_MAPPED = 128


class ClientMemoryError(Exception):
    """The memory of one of the socket's clients cannot be opened."""


class MappedClients:
    """Keeps mappings between jobs, which saves each a page fault for every 4 KiB that it writes.

    A mapping also keeps the pages of a closed connection. So those are dropped whenever a new
    memory comes, and the lane calls `clear` once it is idle.
    """

    def __init__(self) -> None:
        self._mapped: dict[ClientMemory, mmap.mmap] = {}

    def map(self, memory: ClientMemory) -> mmap.mmap:
        if memory not in self._mapped:
            kept = list(filter(_is_open, self._mapped))[1 - _MAX_MAPPED :]
            self._mapped = {each: self._mapped[each] for each in kept} | {memory: _map(memory)}
        return self._mapped[memory]

    def clear(self) -> None:
        self._mapped = {}


def _is_open(memory: ClientMemory) -> bool:
    """Tell whether its front still holds it. The path may have come to name another file."""
    with suppress(OSError):
        return Path(memory.path).stat().st_ino == memory.inode
    return False


def _map(memory: ClientMemory) -> mmap.mmap:
    try:
        if not _is_open(memory):
            raise FileNotFoundError(f"{memory.path} is out of reach")
        with Path(memory.path).open("r+b") as file:
            return mmap.mmap(file.fileno(), memory.nbytes)
    except OSError as error:
        raise ClientMemoryError(f"a worker cannot map a client's memory ({error}).") from None
