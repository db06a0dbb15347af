"""What the hub and its workers say to each other. Pixels are not part of it.

    hub → worker   WorkerConfig, once, on the first lane
    worker → hub   Ready, or the StartupError that it then exits with
    hub → worker   a batch: a list of PackedJobs              ┐
    worker → hub   None, for progress         ┐ any number    │ in turn,
    hub → worker   whether to go on           ┘ of times      │ on every lane
    worker → hub   an Answer                                  ┘

A lane is a private socket between parent and child, which is why pickle is safe here. Fronts
in processes of their own use the same framing. Any child ends when its stdin closes.
"""

import asyncio
import ctypes
import functools
import os
import pickle
import signal
import socket
import struct
import sys
import threading
from collections.abc import Hashable, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple, Self, TypeVar

import numpy as np

from gridwarp import GridwarpError, ServerError
from gridwarp.contract.options import Backend as Backend

LaneKind = Literal["short", "side", "medium", "long"]
"""Jobs go by their length. A short one moves to the side lane if it turns out to need more time."""
Codecs = Literal["host", "device"]
FILE_LENGTH = struct.Struct("<Q")
"""Precedes a result that the worker has encoded."""
DEVICE_CODEC_FAILED = "device_codec_failed"
"""The code of an error that no caller sees: the front runs that job again, with its own codecs."""
CLIENT_MEMORY_FAILED = "client_memory_failed"
"""Likewise: the front runs the job again, on a copy of the client's pixels."""
_T = TypeVar("_T")
_LENGTH = struct.Struct("<Q")
_PR_SET_PDEATHSIG = 1
_MAX_KEPT_BYTES = 2**14
_load_once = functools.lru_cache(maxsize=256)(pickle.loads)


class StartupError(ServerError):
    """The service cannot start. Its detail is one line for the operator."""

    code = "startup_failed"


class UnusableDeviceError(StartupError):
    """No backend could run on a device."""


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out anew each time, which a small request would notice."""
    return dtype.name


class ClientMemory(NamedTuple):
    """How a worker opens the memory that a front shares with one of the socket's clients."""

    path: str
    inode: int
    nbytes: int


Place = tuple[int, ClientMemory | None]
"""An offset into a client's memory, or with None into the arena."""


class ArrayRef(NamedTuple):
    """Where a dense array lies in shared memory. The offset counts bytes, the strides elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    field_id: str | None = None
    """Set for a stored field. Equal ids mean equal values, so a worker may keep its copy."""
    memory: ClientMemory | None = None


class JpegInput(NamedTuple):
    """A file that lies where its pixels would, and the turn that sets those upright."""

    nbytes: int
    swaps_sides: bool
    flipped_axes: str
    """Of H and W, after any swap."""


class Task(NamedTuple):
    """One call of a function of the kernel library."""

    kernel: str
    inputs: tuple[ArrayRef, ...]
    options: dict[str, Any]
    outputs: dict[str, ArrayRef]
    """`out` and perhaps `mask`; in a backward task, the inputs' gradients in order."""
    grad: ArrayRef | None = None
    """The gradient of the call's result, which makes this a backward task."""
    jpeg_input: JpegInput | None = None
    """Set if the worker is to decode the image."""
    jpeg_quality: int | None = None
    """Set if it is to encode `out`, and put the file where the pixels would lie."""
    key: Hashable = None
    """Equal for tasks that differ only in where their arrays lie, and which so share a plan."""


PackedJob = tuple[bytes, Sequence[Place]]
"""A request's tasks from `pack_tasks`, and the places of its arrays.

In place of its offset, each array of those tasks has an index into the places. So the tasks of a
repeated call are the same bytes, which a worker reads and plans once.
"""


def unpack_job(packed: bytes, places: Sequence[Place]) -> list[Task]:
    def locate(ref: ArrayRef) -> ArrayRef:
        offset, memory = places[ref.offset]
        return ArrayRef(offset, ref.shape, ref.strides, ref.dtype, ref.field_id, memory)

    is_kept = len(packed) <= _MAX_KEPT_BYTES
    return [
        Task(
            task.kernel,
            tuple(map(locate, task.inputs)),
            task.options,
            {name: locate(ref) for name, ref in task.outputs.items()},
            task.grad and locate(task.grad),
            task.jpeg_input,
            task.jpeg_quality,
            key=(packed, index) if is_kept else None,
        )
        for index, task in enumerate((_load_once if is_kept else pickle.loads)(packed))
        if all(all(ref.shape) for ref in task.outputs.values())  # An empty batch takes no work.
    ]


def pack_tasks(tasks: Sequence[Task]) -> bytes:
    return pickle.dumps(tasks, pickle.HIGHEST_PROTOCOL)


class WorkerConfig(NamedTuple):
    device: str
    backend: Backend
    codecs: Codecs
    threads: int
    lanes: tuple[LaneKind, ...]
    arena_fd: int
    resident_bytes: int
    field_bytes: int
    """How much of a GPU's memory may hold stored fields."""
    heap_bytes: int
    """How much a worker on the CPU may allocate for its jobs."""


class Ready(NamedTuple):
    """The worker has passed its start-up check."""

    backend: Backend
    device_name: str


class Outcome(NamedTuple):
    """How one job of a batch ended."""

    batch_size: int
    error: GridwarpError | None = None
    needs_side_lane: bool = False
    """Whether it has yet to run, since it would have held a short lane up."""


Answer = tuple[list[Outcome] | None, int | None]
"""Each job's outcome, or None if all ran together and succeeded; and the GPU memory now held."""


def unless_error(answer: _T | GridwarpError) -> _T:
    """An answer that is an error is raised."""
    if isinstance(answer, GridwarpError):
        # Raising the answer itself would tie its holder's frame, and its memory, into a cycle.
        raise type(answer)(answer.detail, code=answer.code, status=answer.status)
    return answer


def pack(message: object) -> bytes:
    """Frame a message for `receive` or a `Link`."""
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(payload)) + payload


def receive(stream: BinaryIO) -> Any:
    """Read one message, or raise `EOFError` if the other side is gone."""
    header = stream.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        raise EOFError
    return pickle.loads(stream.read(*_LENGTH.unpack(header)))


class Link:
    """One end of a socket between a parent and its child, on an event loop."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self.close = writer.close

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(pack(message))

    async def receive(self) -> Any:
        """Raises `EOFError` or `ConnectionError` if the other side is gone."""
        header = await self._reader.readexactly(_LENGTH.size)
        return pickle.loads(await self._reader.readexactly(*_LENGTH.unpack(header)))


def follow_parent() -> None:
    """Called in a child: end when the parent does, however it ends."""
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    if sys.platform == "linux":  # This also reaches a process that is stopped, or holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _exit_when_stdin_closes() -> None:
    # The parent never writes to this pipe, and the system closes it however the parent ends.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
