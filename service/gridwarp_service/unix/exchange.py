"""One request and its reply, as they lie in a client's memory.

The client can rewrite that memory at any moment. So whatever is parsed, hashed or used as a
coordinate is first copied into the arena. Only the pixels of an array, whose dtype and shape came
on the socket, may be read where they lie: changing those changes only the client's own result.
"""

import asyncio
import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from gridwarp import RequestError, TooLargeError
from gridwarp.contract.calls import PREFER, TENSOR_DTYPES, TENSOR_MAX_RANK, Call, Part, Reply
from gridwarp.contract.ops import ALL_OPS
from gridwarp.contract.shared_memory import Memory, lay_out
from gridwarp_service.front.arguments import Arguments
from gridwarp_service.front.front import Front
from gridwarp_service.front.upload import TURN_BYTES, Upload

MAX_LINE_BYTES = 2**16

_OPS = {op.route: op for op in ALL_OPS}
_DTYPES = {np.dtype(name).str: np.dtype(name) for name in TENSOR_DTYPES if name != "bfloat16"}
_PIXELS = ("image", "labels", "onto")
# Copying less than this is quicker than having a worker map the client's memory.
_LEAST_IN_PLACE_BYTES = 2**16

_Length = Annotated[int, Field(ge=0, lt=2**40)]
_Shape = Annotated[tuple[_Length, ...], Field(max_length=TENSOR_MAX_RANK)]


class _FormField(NamedTuple):
    name: str
    length: _Length
    array: tuple[str, _Shape] | None
    """Its dtype and shape, unless it is text or a file."""


class _Line(BaseModel):
    op: str
    headers: dict[str, str]
    fields: list[_FormField]


class Exchange:
    """Reads the request that a line describes, and writes its reply behind it."""

    def __init__(self, front: Front, memory: Memory, line: bytes) -> None:
        request = _parse(line)
        self.op, self.headers = _OPS[request.op], request.headers
        self._front = front
        self._memory = memory
        self._fields = request.fields
        self._places, self._end = lay_out(field.length for field in request.fields)
        self._written_in_place: memoryview | None = None

    async def read(self, *, in_place: bool) -> Call:
        """Validate the request. With `in_place`, arrays of pixels stay in the client's memory."""
        front = self._front
        if self._end > (limit := front.settings.max_body_bytes):
            detail = f"The request is longer than `max_body_bytes`, {limit:,}. Send less at a time."
            raise TooLargeError(detail)
        if self._end > self._memory.nbytes:
            raise _malformed("its fields are longer than the memory that it has allocated")
        shared, fields = self._memory.view(self._end), self._fields
        staying = [
            in_place and field.name in self.op.parts and _may_stay(field) for field in fields
        ]
        to_copy = sum(
            field.length for field, stays in zip(fields, staying, strict=True) if not stays
        )
        parts: dict[str, list[Part]] = {}
        async with front.admission.uploading() as deadline:
            upload = Upload(front, deadline, to_copy)
            arguments = Arguments(self.op, upload, front.settings)
            for field, place, stays in zip(fields, self._places, staying, strict=True):
                arguments.begin(field.name)
                content = shared[place] if stays else await upload.add(shared[place])
                if field.name in self.op.parts:
                    parts.setdefault(field.name, []).append(_as_part(field, content))
                else:
                    arguments.check_length(field.name, content)
                    arguments.set_option(field.name, content)
        call = Call.parse(self.op, parts, arguments.options)
        return call.preferring(self.headers.get(PREFER, ""))

    def room_for(self, header_bytes: int, nbytes: int) -> memoryview | None:
        """Give where a worker may write the values of an npy reply, if the memory has the room."""
        _, end = lay_out([header_bytes + nbytes], self._end)
        fits = nbytes >= _LEAST_IN_PLACE_BYTES and end <= self._memory.nbytes
        self._written_in_place = self._memory.view(end)[-nbytes:] if fits else None
        return self._written_in_place

    def end_of(self, reply: Reply) -> int:
        return lay_out((file.nbytes for file in reply.files), self._end)[1]

    async def write(self, reply: Reply) -> None:
        """Copy the reply's files into the memory, which must reach to `end_of` it."""
        places, end = lay_out((file.nbytes for file in reply.files), self._end)
        shared, next_turn = self._memory.view(end), self._end + TURN_BYTES
        for file, place in zip(reply.files, places, strict=True):
            at = place.start
            for piece in (each for each in file.pieces if each is not self._written_in_place):
                for start in range(0, len(piece), TURN_BYTES):
                    if at >= next_turn:
                        next_turn = at + TURN_BYTES
                        await asyncio.sleep(0)
                    step = memoryview(piece)[start : start + TURN_BYTES]
                    shared[at : at + len(step)] = step
                    at += len(step)


def _parse(line: bytes) -> _Line:
    if len(line) > MAX_LINE_BYTES:
        raise TooLargeError(
            f"The request's headers and list of parts pass the limit of {MAX_LINE_BYTES:,} bytes."
        )
    try:
        request = _Line.model_validate_json(line)
    except ValidationError:
        raise _malformed("its line is not the JSON that the SDK sends") from None
    if request.op not in _OPS:
        raise _malformed(f"there is no op {request.op[:80]!r}")
    return request


def _may_stay(field: _FormField) -> bool:
    return bool(field.array) and field.name in _PIXELS and field.length >= _LEAST_IN_PLACE_BYTES


def _as_part(field: _FormField, content: memoryview) -> Part:
    if field.array is None:
        return content
    dtype, shape = _DTYPES.get(field.array[0]), field.array[1]
    if dtype is None or not 0 < math.prod(shape) * dtype.itemsize == field.length:
        raise _malformed(f"`{field.name}` is no array of the dtype and shape that it states")
    return np.frombuffer(content, dtype).reshape(shape)


def _malformed(fault: str) -> RequestError:
    return RequestError(f"The request cannot be read: {fault}.", code="malformed_body")
