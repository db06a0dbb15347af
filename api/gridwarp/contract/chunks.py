"""A long message as `Chunk`s.

gRPC holds any one message three times over, in fresh pages. Chunks pass through the same few.
"""

from collections.abc import Iterable, Iterator, Sequence

from gridwarp.contract.payloads import Payloads
from gridwarp.v1 import gridwarp_pb2 as pb

METHOD = "Chunked"
CHUNK_BYTES = 2**20


def cut(pieces: Sequence[bytes | memoryview], method: str = "") -> Iterator[bytes]:
    """Serialised chunks of the message that these pieces make up."""
    chunk = pb.Chunk(method=method, length=sum(map(len, pieces)))
    for slices in _grouped(pieces):
        chunk.data = (payloads := Payloads()).put(*slices)
        yield b"".join(payloads.serialise(chunk))
        chunk.Clear()


def read(wire: bytes) -> tuple[pb.Chunk, memoryview]:
    """A chunk, and its data where that lies."""
    chunk = (payloads := Payloads()).parse(pb.Chunk, wire)
    return chunk, memoryview(payloads.get(chunk.data))


def join(wires: Iterable[bytes]) -> bytearray:
    message, filled = bytearray(), 0
    for chunk, data in map(read, wires):
        message = message or bytearray(chunk.length)
        message[filled : (filled := filled + len(data))] = data
    del message[filled:]
    return message


def _grouped(pieces: Sequence[bytes | memoryview]) -> Iterator[list[memoryview]]:
    slices, room = list[memoryview](), CHUNK_BYTES
    for piece in pieces:
        rest = memoryview(piece)
        while len(rest) > room:
            yield [*slices, rest[:room]]
            slices, rest, room = [], rest[room:], CHUNK_BYTES
        slices.append(rest)
        room -= len(rest)
    yield slices
