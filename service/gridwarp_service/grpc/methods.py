"""From a request's bytes to its reply's, within the memory budget and the deadlines.

gRPC would parse and serialise on the event loop, and report a malformed message as a fault of the
server's. So it hands over bytes, and that work is done here.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from gridwarp import GridwarpError, RequestError
from gridwarp.contract import messages, statuses
from gridwarp.contract.calls import Call, Part, bytes_in
from gridwarp.contract.payloads import Payloads, Pieces
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service.front.access import Caller, RequestRecord
from gridwarp_service.front.front import Front
from gridwarp_service.front.plans import Copies
from gridwarp_service.grpc.reading import MESSAGE_COPIES

_T = TypeVar("_T")
_SMALL_BYTES = 2**20
# A result is on the heap in the reply's bytes, and in gRPC's copy of them.
_COPIES = Copies(request=MESSAGE_COPIES, reply=2)


class Received:
    """A message's bytes, which are let go as soon as they are parsed."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.nbytes = len(data)
        self._unparsed = [data]

    def take(self) -> bytes | memoryview:
        return self._unparsed.pop()

    def parse(self, kind: type[Message], payloads: Payloads) -> Message:
        try:
            return payloads.parse(kind, self.take())
        except DecodeError:
            detail = f"The message is not a {kind.DESCRIPTOR.name}. Build it from gridwarp.proto."
            raise RequestError(detail, code="malformed_body") from None


async def answer_request(
    front: Front, method: str, data: Received, record: RequestRecord, prefer: str
) -> bytes:
    """The reply of a unary method, or the `GridwarpError` that says why there is none."""
    with front.arena.budget.claim(MESSAGE_COPIES * data.nbytes):
        kind = messages.request_type(method)
        call = await _copying(data.nbytes, _read_call, front, kind, data, record)
        return await _answer(front, call.preferring(prefer), record)


async def answer_chunked(
    front: Front, method: str, data: Received, record: RequestRecord, prefer: str
) -> Pieces:
    """Likewise for a request that lies in shared memory, where its reply's values stay too."""
    call = await _copying(
        data.nbytes, _read_call, front, messages.request_type(method), data, record
    )
    reply = await front.pipeline.answer(call.preferring(prefer), Copies(reply=call.wants_arrays))
    record.note(reply)
    return await _copying(reply.nbytes * call.wants_arrays, messages.write_reply, call.op, reply)


async def answer_frame(front: Front, caller: Caller, index: int, frame: Received) -> bytes:
    """Each frame of a stream counts as a request, and its error does not end the stream."""
    try:
        with (
            front.record(caller, "stream") as record,
            front.admission.admit(),
            front.arena.budget.claim(MESSAGE_COPIES * frame.nbytes),
        ):
            call = await _copying(frame.nbytes, _read_call, front, pb.Frame, frame, record)
            return await _answer(front, call, record, index)
    except GridwarpError as error:
        return pb.FrameReply(index=index, error=statuses.to_message(error)).SerializeToString()


async def _answer(
    front: Front, call: Call, record: RequestRecord, frame: int | None = None
) -> bytes:
    reply = await front.pipeline.answer(call, _COPIES)
    message = await _copying(
        reply.nbytes, lambda: b"".join(messages.write_reply(call.op, reply, frame))
    )
    record.note(reply)
    return message


def _read_call(front: Front, kind: type[Message], data: Received, record: RequestRecord) -> Call:
    def to_shared_memory(part: Part) -> Part:
        if front.arena.offset_of(bytes_in(part)) is not None:
            return part
        if isinstance(part, np.ndarray):
            return front.arena.copy_of(part)
        return front.arena.copy_of(np.frombuffer(part, np.uint8)).data

    request, limits = data.parse(kind, payloads := Payloads()), front.settings
    record.route = messages.op_of(request).route
    return messages.read_call(
        request, payloads, to_shared_memory, limits.max_parts, limits.max_option_bytes
    )


async def _copying(nbytes: int, work: Callable[..., _T], *arguments: object) -> _T:
    """On a thread, unless there is so little to copy that the trip would take longer."""
    if nbytes <= _SMALL_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)
