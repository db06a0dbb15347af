"""Each unary method, from a request's bytes to its reply.

gRPC would parse and serialise on the event loop, and report a malformed message as a fault of the
server's. So it hands over bytes, and that work is done here.
"""

from collections.abc import Mapping
from typing import NamedTuple

from google.protobuf.message import Message

from gridwarp._errors import InvalidInputError, TooLargeError
from gridwarp._grpc import replies, requests
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service._gate import Visit
from gridwarp_service._grpc import _payloads
from gridwarp_service._grpc._copying import Received, copying
from gridwarp_service._ops import BACKWARD, OPS, Op
from gridwarp_service._reply import Reply
from gridwarp_service._request import Request
from gridwarp_service._service import Service

_OPS_BY_MESSAGE = {f"{requests.method_of(name)}Request": op for name, op in OPS.items()}
# A result is on the heap as a file, as a field of the reply, and in the reply's bytes.
_RESULT_COPIES = 3


class _Call(NamedTuple):
    request: Request
    wants_tensors: bool


class Methods:
    """Every method raises a `GridwarpError` for what it cannot answer."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def run(self, kind: type[Message], data: Received, visit: Visit, reply: pb.Reply) -> int:
        """Answer an op's request, `BackwardRequest` or `Frame` into `reply`, and say its size."""
        call = await copying(data.nbytes, self._read_call, kind, data)
        visit.op = call.request.op.route
        answer = await self._service.pipeline.run(call.request, copies=_RESULT_COPIES)
        nbytes = sum(file.nbytes for file in answer.files)
        requests.check_length(nbytes, "The reply")
        await copying(nbytes, _write_results, reply, answer, call.wants_tensors)
        _write_account(reply, answer, visit.caller.request_id)
        visit.note(answer)
        return nbytes

    async def store_field(self, data: Received) -> bytes:
        given = await copying(data.nbytes, self._read_field, pb.StoreFieldRequest, data, "field")
        id = await self._service.pipeline.store_field(*given)
        return pb.StoreFieldReply(id=id).SerializeToString()

    async def flow_view(self, data: Received) -> bytes:
        given = await copying(data.nbytes, self._read_field, pb.FlowViewRequest, data, "flow")
        png = await self._service.pipeline.view_flow(*given)
        return await copying(png.nbytes, pb.FlowViewReply(png=png.content).SerializeToString)

    def _read_call(self, kind: type[Message], data: Received) -> _Call:
        message = data.parse(kind)
        contents, op = requests.read(message), _op_of(message)
        options = contents.options
        images = contents.parts.get("image", ())
        all_tensors = all(image.HasField("tensor") for image in images)
        wants_tensors = options["format"] == "tensor" if "format" in options else all_tensors
        if wants_tensors:
            options["format"] = _payloads.TENSOR_FORMAT
        return _Call(Request(op, self._to_files(contents), options), wants_tensors)

    def _read_field(
        self, kind: type[Message], data: Received, part: str
    ) -> tuple[memoryview, Mapping[str, str]]:
        contents = requests.read(data.parse(kind))
        if part not in contents.parts:
            detail = f"`{part}` is missing. Send it as a file or a tensor."
            raise InvalidInputError(detail, code="missing_part")
        return self._to_files(contents)[part][0], contents.options

    def _to_files(self, contents: requests.Contents) -> dict[str, list[memoryview]]:
        arena, limit = self._service.arena, self._service.settings.max_parts
        if sum(map(len, contents.parts.values())) > limit:
            raise TooLargeError(f"The request has more parts than `max_parts`, {limit}. Split it.")
        return {
            name: [
                _payloads.to_file(input, name if len(inputs) == 1 else f"{name}[{index}]", arena)
                for index, input in enumerate(inputs)
            ]
            for name, inputs in contents.parts.items()
        }


def _op_of(message: Message) -> Op:
    name = message.DESCRIPTOR.name
    if name in _OPS_BY_MESSAGE:
        return _OPS_BY_MESSAGE[name]
    if (chosen := message.WhichOneof("op")) is None:
        choices = ", ".join(field.name for field in message.DESCRIPTOR.oneofs[0].fields)
        raise InvalidInputError(f"The {name} has no `op`. Set one of {choices}.", code="missing_op")
    is_backward = isinstance(message, pb.BackwardRequest)
    return BACKWARD[chosen] if is_backward else _op_of(getattr(message, chosen))


def _write_results(reply: pb.Reply, answer: Reply, as_tensors: bool) -> None:
    for file in answer.files:
        if as_tensors:
            _payloads.write_tensors(reply.results.add(), file.content)
        else:
            result = reply.results.add(media_type=file.media_type)
            result.file = file.content


def _write_account(reply: pb.Reply, answer: Reply, request_id: str) -> None:
    """Say what REST says in its headers."""
    for stage, seconds in answer.seconds.items():
        setattr(reply.timing, f"{stage}_ms", 1000 * seconds)
    reply.batch_size, reply.backend, reply.request_id = (
        answer.batch_size,
        answer.backend,
        request_id,
    )
    if turns := answer.notes.get("X-Exif-Orientation"):
        for result, turn in zip(reply.results, map(int, turns.split(",")), strict=True):
            result.exif_orientation = 0 if turn == replies.UPRIGHT else turn
