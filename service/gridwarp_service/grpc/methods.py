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
from gridwarp.contract.calls import Call, Part
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service.front.front import Front
from gridwarp_service.front.pipeline import Copies
from gridwarp_service.front.records import Caller, RequestRecord
from gridwarp_service.grpc.pacing import MESSAGE_COPIES

_T = TypeVar("_T")
_SMALL_BYTES = 2**20
# A result is on the heap as a file, as a field of the reply, and in the reply's bytes.
_COPIES = Copies(request=MESSAGE_COPIES, reply=3)


class Received:
    """A message's bytes, which are let go as soon as they are parsed."""

    def __init__(self, data: bytes) -> None:
        self.nbytes = len(data)
        self._unparsed = [data]

    def parse(self, kind: type[Message]) -> Message:
        try:
            return kind.FromString(self._unparsed.pop())
        except DecodeError:
            detail = f"The message is not a {kind.DESCRIPTOR.name}. Build it from gridwarp.proto."
            raise RequestError(detail, code="malformed_body") from None


async def answer_request(front: Front, method: str, data: Received, record: RequestRecord) -> bytes:
    """The reply of a unary method, or the `GridwarpError` that says why there is none."""
    with front.arena.budget.claim(MESSAGE_COPIES * data.nbytes):
        message, nbytes = await _answer(front, messages.request_type(method), data, record)
        return await _copying(nbytes, message.SerializeToString)


async def answer_frame(front: Front, caller: Caller, index: int, frame: Received) -> bytes:
    """Each frame of a stream counts as a request, and its error does not end the stream."""
    outcome, nbytes = pb.FrameReply(index=index), 0
    try:
        with (
            front.record(caller, "stream") as record,
            front.admission.admit(),
            front.arena.budget.claim(MESSAGE_COPIES * frame.nbytes),
        ):
            _, nbytes = await _answer(front, pb.Frame, frame, record, outcome.reply)
    except GridwarpError as error:
        outcome.error.CopyFrom(statuses.to_message(error))
    return await _copying(nbytes, outcome.SerializeToString)


async def _answer(
    front: Front,
    kind: type[Message],
    data: Received,
    record: RequestRecord,
    into: pb.Reply | None = None,
) -> tuple[Message, int]:
    """The reply's message and its size. Shared memory is free again before that is serialised."""
    call = await _copying(data.nbytes, _read_call, front, kind, data, record)
    reply = await front.pipeline.answer(call, _COPIES)
    message = await _copying(reply.nbytes, messages.write_reply, call.op, reply, into)
    record.note(reply)
    return message, reply.nbytes


def _read_call(front: Front, kind: type[Message], data: Received, record: RequestRecord) -> Call:
    def to_shared_memory(part: Part) -> Part:
        if isinstance(part, np.ndarray):
            return front.arena.copy_of(part)
        return front.arena.copy_of(np.frombuffer(part, np.uint8)).data

    request, limits = data.parse(kind), front.settings
    record.route = messages.op_of(request).route
    return messages.read_call(request, to_shared_memory, limits.max_parts, limits.max_option_bytes)


async def _copying(nbytes: int, work: Callable[..., _T], *arguments: object) -> _T:
    """On a thread, unless there is so little to copy that the trip would take longer."""
    if nbytes <= _SMALL_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)
