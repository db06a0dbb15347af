"""Where an array lies for a worker: in the arena, or in the memory of a socket's client."""

import os

import numpy as np

from gridwarp.contract.shared_memory import MappedMemory
from gridwarp_service.memory.arena import Arena, address_of
from gridwarp_service.protocol import ClientMemory, Place


def place_of(data: memoryview, arena: Arena) -> Place | None:
    """Give where a worker finds these bytes, or None if they are this process's alone."""
    if (offset := arena.offset_of(data)) is not None:
        return offset, None
    owner: object = data
    while isinstance(owner, memoryview | np.ndarray):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if not (isinstance(owner, MappedMemory) and data):
        return None
    # The view keeps this descriptor open, and a job keeps its views.
    path = f"/proc/{os.getpid()}/fd/{owner.descriptor.fd}"
    memory = ClientMemory(path, owner.descriptor.inode, len(owner))
    return address_of(data) - address_of(owner), memory
