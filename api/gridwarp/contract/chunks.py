"""Cuts a long message into `Chunk`s, and joins them again.

gRPC copies a message up to three times, and a long one goes into fresh pages each time. Chunks
reuse the same few pages, and one is copied while the next is on its way.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from gridwarp.contract.payloads import Payloads
from gridwarp.v1 import gridwarp_pb2 as pb

METHOD = "Chunked"
CHUNK_BYTES = 2**20


def cut(pieces: Sequence[bytes | memoryview], method: str = "") -> Iterator[bytes]:
    """Yield the serialised chunks of the message that these pieces make up."""
    chunk = pb.Chunk(method=method, length=sum(map(len, pieces)))
    for slices in _grouped(pieces):
        chunk.data = (payloads := Payloads()).put(*slices)
        yield b"".join(payloads.serialise(chunk))
        chunk.Clear()


def read(wire: bytes | memoryview) -> tuple[pb.Chunk, memoryview]:
    """Parse a chunk. Give it, and a view of its data that is not a copy."""
    chunk = (payloads := Payloads()).parse(pb.Chunk, wire)
    return chunk, memoryview(payloads.get(chunk.data))


def join(wires: Iterable[bytes]) -> bytes | memoryview:
    """Give the message that these serialised chunks make up."""
    message, filled = memoryview(b""), 0
    for chunk, data in map(read, wires):
        message = message or np.empty(chunk.length, np.uint8).data  # A bytearray would be zeroed.
        if filled + len(data) > len(message):
            raise DecodeError("The chunks hold more than their `length`.")
        message[filled : (filled := filled + len(data))] = data
    return message[:filled]


def _grouped(pieces: Sequence[bytes | memoryview]) -> Iterator[list[memoryview]]:
    """Yield slices of the pieces, in groups of `CHUNK_BYTES`."""
    slices, room = list[memoryview](), CHUNK_BYTES
    for piece in pieces:
        rest = memoryview(piece)
        while len(rest) > room:
            yield [*slices, rest[:room]]
            slices, rest, room = [], rest[room:], CHUNK_BYTES
        slices.append(rest)
        room -= len(rest)
    yield slices
