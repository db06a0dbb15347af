"""Reads a request that comes as `Chunk`s straight into shared memory."""

from google.protobuf.message import DecodeError

from gridwarp import RequestError, TooLargeError
from gridwarp.contract import chunks
from gridwarp.contract.ops import ALL_OPS
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service.front.front import Front
from gridwarp_service.front.upload import Upload
from gridwarp_service.grpc.methods import Received
from gridwarp_service.grpc.reading import Read

_METHODS = sorted({op.method for op in ALL_OPS})


async def read_request(front: Front, first: Received, read: Read) -> tuple[str, Received]:
    """The method that the first chunk names, and its serialised request."""
    head, data = _parse(first.take())
    if head.method not in _METHODS or not head.length:
        raise _malformed(f"The first needs a `length` and a `method`: {', '.join(_METHODS)}")
    if head.length > (limit := front.settings.max_body_bytes):
        detail = f"The request is longer than `max_body_bytes`, {limit:,}. Send less at a time."
        raise TooLargeError(detail)
    async with front.admission.uploading() as deadline:
        upload = Upload(front, deadline, head.length)
        while True:
            if upload.received + len(data) > head.length:
                raise _malformed("They hold more than their `length`")
            await upload.expect(len(data))
            upload.write(data)
            if upload.received == head.length:
                return head.method, Received(upload.view(upload.finish()))
            _, data = _parse(await read())


def _parse(wire: object) -> tuple[pb.Chunk, memoryview]:
    if not isinstance(wire, bytes):
        raise _malformed("They end before their `length`")
    try:
        return chunks.read(wire)
    except DecodeError:
        raise _malformed("One is not a Chunk") from None


def _malformed(fault: str) -> RequestError:
    return RequestError(f"The chunks are no request. {fault}.", code="malformed_body")
